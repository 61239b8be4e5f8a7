import json
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

import graphfuzz
from graphfuzz.campaign import known
from graphfuzz.campaign.folder import Folder
from graphfuzz.campaign.marks import Names
from graphfuzz.campaign.store import Store
from graphfuzz.files import read_folder
from graphfuzz.report.bug_report import finding_files
from graphfuzz.triage.finding import Finding, Fingerprint
from graphfuzz.triage.status import read_status, update_status
from support import TESTS

pytestmark = pytest.mark.xdist_group("nights")
PLUGIN = TESTS / "configurable.py"
RELEASED = TESTS / "released/e350bf0"
NOTE = 'a <b>"note"</b> with \' and \\'


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    """Monday meets a fault in Abs. Tuesday's compiler has it too, but runs no Abs."""
    folder = tmp_path_factory.mktemp("nights")
    menu = {"backends": "configurable", "plugins": PLUGIN, "options": {"wrong": True}, "dtypes": "float32"}
    menu |= {"nodes": 1, "seed": 1, "jobs": 1, "plain": True, "guided": False, "coverage": False}
    assert len(graphfuzz.fuzz(folder / "monday", operators="Abs", cases=4, **menu).findings) == 1
    assert not graphfuzz.fuzz(folder / "tuesday", operators="Relu", cases=1, **menu).findings
    return folder


@pytest.fixture(autouse=True)
def fault(nights, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(nights, tmp_path / "copy"))
    return next(Path("monday/findings").iterdir()).name


def stored(name, *signatures, version=2, former="", release="1.0", **facts):
    """A campaign that has hit each of these faults twice."""
    record = json.loads(next(RELEASED.glob("graph/findings/*/finding.json")).read_text())
    findings = [
        replace(Finding.from_record(record), signature=text, signature_version=version, **facts)
        for text in signatures
    ]
    with Folder(Path(name)) as folder:
        store = folder.store
        store.set("versions", {"onnxruntime": release})
        store.add_timeline(sum(name.encode()), {"cases": 5, "functions": {}})
        store.count("onnxruntime", "verdicts", {"pass": 5})
        for finding in findings:
            folder.write_finding(finding, finding_files(finding), [])
            store.add_finding(finding, 1)
            store.count("onnxruntime", "hits", {finding.id: 2})
            mark = Fingerprint(
                finding.id, "", frozenset(), (), "", "", finding.signature, "", version, former
            )
            store.add_fingerprint("onnxruntime", mark)
        store.commit()
    return [finding.id for finding in findings]


def change(campaign, key, value):
    with closing(Store(Path(campaign), writable=True)) as store:
        store.set(key, store.get(key, {}) | value)
        store.commit()


def statuses(cli, *arguments):
    summary = cli("report", *arguments, "--json").json
    return {row["id"]: row["status"] for row in summary["findings"] + summary["marked"]}


def groups(ran):
    since = ran.json["since"]
    return {name: [row["id"] for row in rows] for name, rows in since.items() if name != "path" and rows}


def test_a_marked_finding_no_longer_fails_the_night(cli, fault):
    with Folder(Path("monday")):  # as while it runs
        assert (
            cli("mark", "wont-fix", "monday", fault[-8:-4], "--note", NOTE, "--link", "http://x/1").status
            == 0
        )
    ran = cli("report", "monday", "--json", "--junit", "xml", "--html", "page")
    assert (ran.status, ran.json["findings"]) == (0, [])
    assert [(row["status"], row["note"]) for row in ran.json["marked"]] == [("wont-fix", NOTE)]
    assert NOTE in ElementTree.parse("xml").find(f".//testcase[@name='{fault}']/skipped").get("message")
    assert fault in Path("page").read_text() and "<b>" not in Path("page").read_text()
    assert NOTE in cli("report", "monday").out
    cli("known", "monday", "-o", "known.toml")
    assert {(e.note, e.link) for e in known.read_known(Path("known.toml"))} == {(NOTE, "http://x/1")}
    cli("mark", "monday", fault, "open", "--link", "")
    ran = cli("report", "monday", "--json")
    assert (ran.status, ran.json["findings"][0]["note"], ran.json["findings"][0]["link"]) == (1, NOTE, "")


@pytest.mark.parametrize("alone", [False, True])
def test_a_finding_is_marked_from_its_folder(cli, fault, monkeypatch, alone):
    folder = Path("monday/findings", fault).resolve()
    folder = shutil.copytree(folder, Path("reduced").resolve()) if alone else folder
    update_status(folder, releases={"summary": "all"})
    assert cli("mark", "fixed", folder).status == 0
    monkeypatch.chdir(folder / "original")
    assert cli("mark", "--note", "soon", "--json").json["marked"][0]["id"] == fault
    status = read_status(folder)
    assert (status.status, status.note, status.releases) == ("fixed", "soon", {"summary": "all"})


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("mark fixed", "neither a finding's folder nor a campaign"),
        ("mark fixed a", "which finding"),
        ("mark fixed a ONE nothing", "no finding 'nothing'"),
        ("mark fixed a onnx", "fits 2 findings"),
        ("mark wontfix a ONE", "did you mean 'wont-fix'"),
        ("mark a ONE", "give a status"),
        ("mark duplicate a ONE", "--of"),
        ("mark duplicate a ONE --of ONE", "of itself"),
        ("merge a -o monday", "was run, not merged"),
        ("merge a -o a/all", "lies inside"),
        ("merge a nowhere -o all", "not a campaign"),
        ("report a --since a", "another campaign"),
        ("report a --since monday -b onnxruntim", "did you mean"),
    ],
)
def test_bad_input_changes_nothing(cli, line, words):
    one, _ = stored("a", "one", "two")
    before = read_folder(Path())
    ran = cli(*line.replace("ONE", one).split())
    assert (ran.status, words in ran.err, read_folder(Path()) == before) == (2, True, True), ran.err


def test_a_damaged_mark_is_named_and_kept(cli, fault):
    (file := Path("monday/findings", fault, "status.json")).write_text('{"status": 3}')
    ran = cli("report", "monday")
    assert ran.status == 1 and f"{file} is damaged" in ran.out
    assert cli("mark", "fixed", "monday", fault).status == 2 and file.read_text() == '{"status": 3}'


def test_a_fixed_finding_that_is_hit_again_has_returned(cli, fault):
    cli("known", "monday", "-o", "known.toml")
    cli("mark", "fixed", "monday", fault)
    assert cli("report", "monday").status == 0
    ran = cli("fuzz", "-o", "monday", "--cases", 12, "--known", "known.toml", "--json")
    assert (ran.status, [row["status"] for row in ran.json["findings"]]) == (1, ["returned"])
    cli("mark", "monday", fault, "--note", "again")
    assert statuses(cli, "monday") == {fault: "returned"}
    cli("mark", "fixed", "monday", fault)
    assert cli("report", "monday").status == 0


def test_marks_carry_over_nights_that_do_not_meet_the_fault(cli):
    fixed, twin, left = stored("a", "fixed", "twin", "left")
    stored("b")
    *_, new = stored("c", "fixed", "twin", "left", "new")
    cli("mark", "fixed", "a", fixed)
    cli("mark", "a", twin, "--of", fixed)
    assert "already a duplicate" in cli("mark", "a", fixed, "--of", twin).err
    cli("mark", "wont-fix", "a", left)
    assert list(groups(cli("report", "b", "--since", "a", "--json"))) == ["not_replayed"]
    ran = cli("report", "c", "--since", "b", "--json")
    assert groups(ran) == {"new": [new], "still_there": [left], "returned": sorted([fixed, twin])}
    wanted = {fixed: "returned", twin: "returned", left: "wont-fix", new: "open"}
    assert statuses(cli, "c") == wanted and "RETURNED" in cli("report", "c").out
    cli("merge", "c", "-o", "all")
    assert statuses(cli, "all") == wanted
    cli("mark", "fixed", "c", fixed)
    assert statuses(cli, "c", "--since", "b") == wanted | {fixed: "fixed", twin: "duplicate"}


def test_an_unmet_finding_is_gone_only_if_it_passes(cli, fault):
    def since(*flags):
        ran = cli(
            "report", "tuesday", "--since", "monday", "--json", "--junit", "xml", "--html", "page", *flags
        )
        ((group, (name,)),) = groups(ran).items()
        assert name == fault and fault in Path("page").read_text()
        test = ElementTree.parse("xml").find(f".//testcase[@name='{fault}']")
        return (ran.status, group, test[0].tag), ran.json["since"][group][0]["replay"]

    result, reason = since()
    assert result == (0, "not_replayed", "skipped") and f"--plugin {PLUGIN}" in reason
    assert since("--plugin", PLUGIN)[0] == (1, "still_there", "failure")
    cli("mark", "fixed", "monday", fault)
    assert since("--trust-code")[0] == (1, "returned", "failure")
    change("tuesday", "settings", {"options": {"wrong": False}})
    assert since("--trust-code")[0] == (0, "gone", "system-out")
    change("tuesday", "versions", {"configurable": "0.1"})
    result, reason = since("--trust-code")
    assert result == (0, "not_replayed", "skipped") and "ran configurable 0.1" in reason


@pytest.mark.parametrize("label", ["onnxruntime@/bin/python", "onnxruntime"])
def test_no_code_that_a_campaign_names_runs_untrusted(cli, label):
    stored("a", "one")
    change("tuesday", "versions", {label: "1.0"})
    change("tuesday", "settings", {"plugins": [], "options": {} if "@" in label else {"key": "text"}})
    (row,) = cli("report", "tuesday", "--since", "a", "--json").json["since"]["not_replayed"]
    assert "--trust-code" in row["replay"]


def test_a_finding_of_one_tool_is_not_replayed_on_another(cli):
    stored("a", "one", backend="function", argument="mine:slim")
    change("tuesday", "versions", {"function@mine:fold": "1.0"})
    (row,) = cli("report", "tuesday", "--since", "a", "--trust-code", "--json").json["since"]["not_replayed"]
    assert row["replay"] == "tuesday did not run function@mine:slim"


def test_a_former_signature_does_not_join_two_faults(cli):
    stored("old", "vague", version=1)
    ids = stored("a", "one", former="vague") + stored("b", "two", former="vague")
    assert groups(cli("report", "a", "--since", "old", "--json")) == {"still_there": ids[:1]}
    cli("merge", "old", "-o", "all")
    rows = cli("merge", "a", "b", "old", "-o", "all", "--json").json["findings"]
    assert {row["id"]: row["hits"] for row in rows} == dict(zip(ids, (4, 2)))
    assert sorted(path.name for path in Path("all/findings").iterdir()) == sorted(ids)
    assert not Names(("one",), ("vague",), 2).matches(Names(("two",), ("vague",), 2))


def test_a_merge_counts_each_campaign_once(cli):
    both, only = stored("a", "both", "only")
    stored("b", "both", release="2.0")
    cli("mark", "wont-fix", "b", both, "--note", NOTE)
    shutil.copytree("a", "copy")
    sources = [read_folder(Path(name)) for name in "ab"]
    for line in ("a b a copy -o all", "b -o all", "all a -o more"):
        summary = cli("merge", *line.split(), "--json").json
        (row,) = summary["marked"]
        assert (summary["cases"], row["hits"], row["note"]) == (10, 4, NOTE)
        assert [(Path(at["campaign"]).name, at["version"]) for at in row["seen_in"]] == [
            ("a", "1.0"),
            ("b", "2.0"),
        ]
        assert [(row["id"], row["hits"]) for row in summary["findings"]] == [(only, 2)]
    assert [read_folder(Path(name)) for name in "ab"] == sources
    assert "merged campaign" in cli("fuzz", "-o", "all", "--cases", 1).err


def test_a_merge_hides_nothing_that_a_campaign_reported(cli):
    both, only = stored("a", "both", "only")
    stored("b", "both")
    with closing(Store(Path("a"), writable=True)) as store:
        store.set("known", [{"pattern": "both|only"}])
        store.commit()
    assert not cli("merge", "a", "-o", "all", "--json").json["findings"]
    summary = cli("merge", "b", "-o", "all", "--json").json
    paths = [row["path"] for row in summary["findings"] + summary["known"]]
    assert paths == [f"all/findings/{both}", f"all/known/{only}"]


def test_released_campaigns_merge_with_new_ones(cli, fault):
    names = ["graph", "tir", "einsum", "waiting"]
    before = [json.loads((RELEASED / f"{name}.json").read_text()) for name in names]
    cli("merge", "monday", *(shutil.copytree(RELEASED / name, name) for name in names), "-o", "all")
    summary = cli("report", "all", "--json", "--html", "page", "--junit", "xml").json
    ids = {fault, *(row["id"] for then in before for row in then["findings"])}
    assert {row["id"] for row in summary["findings"]} == ids
    assert {test.get("name") for test in ElementTree.parse("xml").findall(".//testcase[failure]")} == ids
    assert summary["cases"] == 4 + sum(then["cases"] for then in before)
    assert summary["untriaged"] == len(list(Path("all/failures").glob("*/*"))) == before[-1]["untriaged"]


def test_a_finding_on_the_shipped_list_is_labelled_and_still_fails(cli):
    entry = next(e for e in known.read_known(Path("shipped")) if e.link and e.signature)
    (name,) = stored("a", entry.signature)
    ran = cli("report", "a", "--json")
    assert (ran.status, [(row["note"], row["link"]) for row in ran.json["findings"]]) == (
        1,
        [(entry.note, entry.link)],
    )
    assert entry.link in Path("a/findings", name, "report.md").read_text()
    assert cli("report", "a", "--known", "shipped").status == 0

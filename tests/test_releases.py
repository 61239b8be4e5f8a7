"""NAME@RELEASE, NAME@python, regress and bisect."""

import json
import shutil
import sys
from math import inf
from xml.etree import ElementTree

import onnx
import onnxruntime
import pytest

from graphfuzz.errors import InputError
from graphfuzz.files import write_folder
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.sandbox import releases
from graphfuzz.sandbox.target import known_targets, select_targets
from graphfuzz.triage.bisect import Point, bisect
from graphfuzz.triage.regress import Change, change
from support import KNOWN_CASES, PLANTED, case_from, known_case

PASS, WRONG, DECLINED = Verdict.PASS, Verdict.WRONG_RESULT, Verdict.UNSUPPORTED
pytestmark = pytest.mark.xdist_group("releases")


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("known")
    for name, known in KNOWN_CASES.items():
        if known["backend"] == "onnxruntime" and {"1.23.2", "1.32.0"} <= {
            *known["fails_on"],
            *known["passes_on"],
        }:
            write_folder(folder / name, known_case(name).files())
    return folder


@pytest.mark.parametrize(
    ("spec", "at", "levels"),
    [
        ("onnxruntime@1.23.2", "1.23.2", ()),
        ("onnxruntime@v1.23.2:all,none", "1.23.2", ("none", "all")),
        ("tvm@0.27.0.post1:fused", "0.27.0.post1", ("fused",)),
        (f"onnxruntime@{sys.executable}:all", sys.executable, ("all",)),
        (f"onnxruntime@{sys.prefix}", f"{sys.prefix}/bin/python", ()),
    ],
)
def test_a_backend_is_parsed(spec, at, levels):
    (target,) = select_targets([spec])
    assert (target.at, target.levels) == (at, levels)


@pytest.mark.parametrize("at", ["", "no/such/python", "1.2 --index-url x", "../1.2"])
def test_what_is_neither_a_release_nor_a_python_is_refused(at):
    with pytest.raises(InputError, match="neither a release"):
        select_targets([f"onnxruntime@{at}"])


def test_a_failed_or_interrupted_install_leaves_nothing(cli, cases, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    ran = cli("repro", cases / "div-mul-integer", "-b", "onnxruntime@0.0.7")
    assert ran.status == 2 and "has no onnxruntime==0.0.7" in ran.err

    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(releases.pip, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        releases.environment(known_targets()["onnxruntime"].backend, "1.23.2")
    assert not [path for path in (tmp_path / "graphfuzz/releases").iterdir() if path.is_dir()]


def test_regress_sorts_the_known_cases_between_two_real_releases(cli, cases, tmp_path):
    files = "--html", tmp_path / "r.html", "--junit", tmp_path / "r.xml"
    ran = cli("regress", "--old", "onnxruntime@1.23.2", "--new", "onnxruntime", cases, "--json", *files)
    assert (ran.status, ran.json["new"]["version"]) == (1, "1.32.0")
    for kind, fails_on in (
        ("regressed", (False, True)),
        ("fixed", (True, False)),
        ("still_failing", (True, True)),
    ):
        expected = {
            str(path)
            for path in cases.iterdir()
            if tuple(v in KNOWN_CASES[path.name]["fails_on"] for v in ("1.23.2", "1.32.0")) == fails_on
        }
        assert expected and {row["case"] for row in ran.json[kind]} == expected
    assert ElementTree.parse(tmp_path / "r.xml").getroot().get("failures") == str(len(ran.json["regressed"]))
    assert "reducesum-int64-exact" in (tmp_path / "r.html").read_text()
    fixed = cli(
        "regress", "--old", "onnxruntime@1.23.2", "--new", "onnxruntime", cases / "pad-maxpool-zero-fill"
    )
    assert fixed.status == 0 and "1 fixed" in fixed.out


def test_another_interpreter_needs_no_graphfuzz_and_sets_the_opset(cli, cases, tmp_path):
    python = releases.environment(known_targets()["onnxruntime"].backend, "1.23.2")
    ran = cli("repro", cases / "reducesum-int64-exact", "-b", f"onnxruntime@{python}:all", "--json")
    assert [(r["version"], r["verdict"]) for r in ran.json["results"]] == [("1.23.2", "pass")]
    cli("gen", "-b", "onnxruntime@1.23.2", "--cases", 12, "--nodes", 1, "-o", tmp_path / "cases")
    for model in tmp_path.glob("cases/*/model.onnx"):
        assert onnx.load(model).opset_import[0].version <= 23


def test_a_finding_records_its_release_but_cannot_name_a_program(cli, cases, tmp_path):
    finding = tmp_path / "finding"
    cli("reduce", cases / "pad-maxpool-zero-fill", "-b", "onnxruntime@1.23.2", "-o", finding)
    assert {r["version"] for r in cli("repro", finding, "--json").json["results"]} == {"1.23.2"}
    record = json.loads((finding / "finding.json").read_text())
    program = shutil.which("false")
    (finding / "finding.json").write_text(
        json.dumps(record | {"backend": f"onnxruntime@{program}", "release": program})
    )
    assert {r["version"] for r in cli("repro", finding, "--json").json["results"]} == {
        onnxruntime.__version__
    }


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (PASS, DECLINED, Change.REGRESSED),
        (PASS, Verdict.CRASH, Change.REGRESSED),
        (WRONG, PASS, Change.FIXED),
        (WRONG, DECLINED, Change.STILL_FAILING),
        (DECLINED, WRONG, Change.STILL_FAILING),
        (DECLINED, PASS, Change.NEWLY_SUPPORTED),
        (PASS, Verdict.INCONCLUSIVE, Change.NOT_JUDGED),
    ],
)
def test_changes(old, new, expected):
    assert change(old, new) == expected


def test_fuzzing_both_finds_what_is_newly_wrong_and_newly_declined(cli, tmp_path, monkeypatch):
    def until_both_are_found(_):
        return 0 if len(list(tmp_path.glob("run/findings/forgetful-*"))) >= 2 else inf

    monkeypatch.setattr("graphfuzz.campaign.schedule.Schedule._cases_left", until_both_are_found)
    ran = cli(
        *("regress", "--old", "onnxruntime:none", "--new", "forgetful", "--plugin", PLANTED, "--json"),
        *("--time", "5m", "--ops", "Abs,Sub,Floor", "--dtypes", "float32", "--nodes", 3, "--seed", 1),
        *("--plain", "--jobs", 1, "-o", tmp_path / "run"),
    )
    assert ran.status == 1
    assert {(row["old"], row["new"]) for row in ran.json["regressed"]} == {
        ("pass", WRONG),
        ("pass", DECLINED),
    }
    replayed = cli(
        "regress", "--old", "forgetful", "--new", "onnxruntime", "--plugin", PLANTED, tmp_path / "run"
    )
    assert replayed.status == 0 and "fixed" in replayed.out


def test_regress_needs_something_to_do(cli, tmp_path):
    assert cli("regress", "--old", "onnxruntime", "--new", "onnxruntime").status == 2
    write_folder(tmp_path / "c", case_from("g (float[1] x) => (float[1] y) { y = Abs(x) }", x=[1]).files())
    assert cli("regress", "--old", "refuser", "--new", "refuser", "--plugin", PLANTED, tmp_path).status == 125


@pytest.mark.parametrize("first_bad", range(1, 10))
def test_bisection_skips_what_cannot_judge(first_bad):
    def judge(version):
        special = {"4": "cannot be installed", "5": DECLINED}
        return special.get(version, PASS if int(version) < first_bad else WRONG)

    found = bisect(Point("0", PASS), Point("9", WRONG), list("12345678"), judge)
    if first_bad in (4, 5, 6):
        assert (found.before.version, found.after.version, list(found.skipped)) == ("3", "6", ["4", "5"])
    else:
        assert (found.before, found.after, found.skipped) == (
            (str(first_bad - 1), PASS),
            (str(first_bad), WRONG),
            {},
        )


def test_bisection_finds_where_support_was_dropped():
    found = bisect(
        Point("0", PASS), Point("4", DECLINED), list("123"), lambda v: PASS if v < "2" else DECLINED
    )
    assert found.after == ("2", DECLINED)


def test_bisect_refuses_ends_that_agree(cli, cases):
    ran = cli("bisect", cases / "div-mul-integer", "--old", "onnxruntime@1.23.2", "--new", "onnxruntime")
    assert ran.status == 2 and "nothing to bisect" in ran.err

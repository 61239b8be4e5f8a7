"""`graphfuzz releases`"""

import json
import shutil
from importlib import import_module
from itertools import product

import pytest
from packaging.version import Version

from graphfuzz.files import write_folder
from graphfuzz.triage.release_range import Answer, ReleaseRange, Trial
from support import TESTS, known_case

pytestmark = pytest.mark.xdist_group("releases")
ANSWERS = {"F": Trial(Answer.HAS_IT), ".": Trial(Answer.PASSES), "?": Trial(Answer.SKIPPED, "too old: why")}


def searched(history, start=-1):
    found = ReleaseRange("p", [str(n) for n in range(len(history))])
    found.search(found.versions[start], lambda version: ANSWERS[history[int(version)]])
    return found.to_json()


def test_every_range_is_found_whatever_cannot_be_judged():
    for before, after, skipped in product(range(4), range(4), product([False, True], repeat=6)):
        truth = ("." * before).ljust(3, "F") + "F" + ("." * after).rjust(3, "F")
        skips = [*skipped[:3], False, *skipped[3:]]
        history = "".join("?" if skip else answer for answer, skip in zip(truth, skips))
        found = searched(history, 3)
        places = history.find("F"), history.rfind("F"), history.rfind(".", 0, 3), history.find(".", 3)
        expected = [None if place < 0 else str(place) for place in places]
        assert [found[key] for key in ("first", "last", "last_without", "fixed_in")] == expected, history


@pytest.mark.parametrize(
    ("history", "start", "sentences"),
    [
        ("..FFFFFFFF", -1, ["in p 2 to 9, the newest release.", "without it is 1.", "are inferred."]),
        ("FFF", -1, ["as far back as can be installed", "seen on 0 and 2; one other"]),
        ("?" * 20 + "FF", -1, ["as far back as the case could be judged", "were not tried", "(too old)"]),
        (".?F..", 2, ["0 does not have it", "It is gone in 3. The newest release, 4, passes."]),
        ("F?", 0, ["The newest release, 1, cannot tell."]),
        ("...", -1, ["No published release that was tried has the fault. The case passes on p 2."]),
    ],
)
def test_the_summary_says_only_what_was_tried(history, start, sentences):
    found = searched(history, start)
    assert all(sentence in found["summary"] for sentence in sentences), found["summary"]
    assert len(found["tried"]) <= 11 and not set(found["inferred"]) & set(found["tried"])


@pytest.fixture
def finding(cli, tmp_path, monkeypatch):
    """Of onnxruntime 1.32.0, and not of 1.23.2."""
    command = import_module("graphfuzz.cli.releases")
    monkeypatch.setattr(command, "published", lambda *_, **__: [Version("1.23.2"), Version("1.32.0")])
    write_folder(tmp_path / "case", known_case("reducesum-int64-exact").files())
    cli("reduce", tmp_path / "case", "-b", "onnxruntime", "-o", tmp_path / "finding")
    return tmp_path / "finding"


def test_real_releases_are_added_to_the_status_and_the_report(cli, finding):
    report = finding / "report.md"
    report.write_text(before := report.read_text() + "My own remark.\n")
    assert "as far back as was asked for" in cli("releases", finding, "--oldest", "1.30").out
    ran = cli("releases", finding, "--json")
    found = ran.json["findings"][0]["releases"]
    assert (ran.status, found["tried"]) == (1, {"1.23.2": "passes", "1.32.0": "has it"})
    assert json.loads((finding / "status.json").read_text())["releases"] == found
    assert report.read_text().replace(found["summary"] + "\n\n", "", 1) == before

    record = json.loads((finding / "finding.json").read_text())
    other = {"version": "1.33.0", "detail": "", "signature": "onnxruntime | wrong shape | ReduceSum"}
    (finding / "finding.json").write_text(json.dumps(record | other | {"former_signatures": []}))
    ran = cli("releases", finding, "--oldest", "1.30")
    assert ran.status == 125 and "fails in another way" in ran.out
    assert json.loads((finding / "status.json").read_text())["releases"] == found


def test_bad_input_and_large_releases_are_refused(cli, tmp_path):
    assert "neither a finding nor a campaign" in cli("releases", tmp_path).err
    assert "not the number of a release" in cli("releases", tmp_path, "--oldest", "old").err
    source = next(TESTS.glob("released/**/findings/onnxruntime-*/finding.json")).parent
    file = shutil.copytree(source, tmp_path / "finding") / "finding.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"backend": "torch"}))
    ran = cli("releases", file.parent)
    assert ran.status == 2 and "gigabytes" in ran.err

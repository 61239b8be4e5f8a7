"""What an earlier release stored, and what users wrote against it, keeps working."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from graphfuzz.campaign.known import first_match, read_known
from graphfuzz.report.bug_report import finding_files
from graphfuzz.triage.finding import Finding
from support import COMMAND, TESTS, run_script

CAMPAIGNS = ["graph", "tir", "einsum", "waiting"]


@pytest.fixture(autouse=True)
def copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(TESTS / "released/e350bf0", tmp_path / "copy"))


def printed(campaign):
    return json.loads(Path(f"{campaign}.json").read_text())


def holds(new, old):
    """Keys may be added, but none may go or change. Only a title may be put in better words."""
    if isinstance(old, dict):
        return all(key in new and (key == "title" or holds(new[key], value)) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def finding_in(folder):
    return Finding.from_record(json.loads(Path(folder, "finding.json").read_text()))


@pytest.mark.parametrize("campaign", CAMPAIGNS)
def test_a_campaign_opens(cli, campaign):
    then, ran = printed(campaign), cli("report", campaign, "--json", "--html", "page", "--junit", "xml")
    assert holds(ran.json, then)
    for finding in ran.json["findings"]:
        assert finding["severity"] in ("medium", "low") and not re.search(r"\b[NT]\b", finding["title"])
    assert ran.status == (0 if campaign == "einsum" else 1)
    ids = [finding["id"] for finding in then["findings"]]
    assert all(name in Path("page").read_text() and name in cli("report", campaign).out for name in ids)
    assert [test.get("name") for test in ElementTree.parse("xml").findall(".//testcase[failure]")] == ids


@pytest.mark.parametrize("campaign", ["graph", "tir", "einsum"])
def test_a_campaign_resumes(cli, campaign):
    then = printed(campaign)
    now = cli("fuzz", "-o", campaign, "--cases", then["cases"] + 2, "--no-triage", "--json").json
    assert (now["cases"], now["seed"], now["graphfuzz_faults"]) == (then["cases"] + 2, then["seed"], 0)
    for key, name in (("findings", "id"), ("backends", "name")):
        assert [row[name] for row in now[key]] == [row[name] for row in then[key]]


def test_waiting_failures_are_triaged(cli):
    now = cli("fuzz", "-o", "waiting", "--triage", "--json").json
    assert (now["untriaged"], now["graphfuzz_faults"]) == (0, 0)
    assert [finding["id"] for finding in now["findings"]] == ["onnxruntime-7ed8aeb0"]  # as e350bf0 names it


@pytest.mark.parametrize("campaign", ["graph", "tir"])
def test_a_finding_fails_again_and_keeps_its_id(cli, campaign):
    (then,) = printed(campaign)["findings"]
    ran = cli("repro", campaign, "--json")
    assert ran.status == 1
    assert {(row["case"], row["backend"]) for row in ran.json["results"]} == {(then["path"], then["backend"])}
    assert cli("reduce", then["path"], "-o", "again", "--json").json["id"] == then["id"]
    assert first_match(read_known(Path("known.toml")), finding_in("again"))
    assert cli("report", campaign, "--known", "known.toml").status == 0


@pytest.mark.parametrize("campaign", ["graph", "tir"])
def test_a_finding_still_makes_a_report(campaign):
    (then,) = printed(campaign)["findings"]
    report = finding_files(finding_in(then["path"]))["report.md"].decode()
    stored = Path(then["path"], "report.md").read_text()
    assert all(block in report for block in re.findall(r"(?s)```.*?```", stored))
    assert "**Severity: " in report and "Disabling passes does not help" not in report


def test_a_script_runs():
    ran = run_script("script.py")
    assert ran.stdout.splitlines() == [
        "onnxruntime none pass False False",
        "onnxruntime all pass False False",
        "5 True 5",
        "True wrong-result [] 1 graph reference",
        "['onnxruntime']",
        "refused pass",
    ], ran.stderr


def test_a_plugin_runs():
    """In another process, since it registers an operator."""
    options = "--plugin plugin.py -b mine --ops Det --dtypes float32 --nodes 1 --cases 3 --seed 1 -j 1 --json"
    ran = subprocess.run([*COMMAND, "fuzz", *options.split()], capture_output=True, text=True)
    assert {tuple(row["culprit"]) for row in json.loads(ran.stdout)["findings"]} == {("NegateDet",)}

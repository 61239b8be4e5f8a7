import os
import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from playwright.sync_api import sync_playwright

import graphfuzz
from graphfuzz.campaign.known import Known
from graphfuzz.report.bug_report import finding_files
from graphfuzz.report.html import html
from graphfuzz.report.junit import junit
from graphfuzz.report.terminal import print_summary
from support import PLANTED
from tools import require_program

pytestmark = pytest.mark.xdist_group("report")
HOSTILE = '</pre></svg><script>window.hacked=1</script><img src=x onerror="window.hacked=1">[red]```\x1b[2J'


@pytest.fixture(scope="module")
def summary(tmp_path_factory):
    """Each fault among its own operators, where a campaign meets it whatever its timing."""
    options = {"dtypes": "float32", "nodes": 3, "seed": 1, "jobs": 1, "plain": True, "guided": False}
    options |= {"plugins": PLANTED, "backends": "planted", "coverage": False}
    folder = tmp_path_factory.mktemp("run")
    for operators, cases in (("Sin", 2), ("Add,Div", 100), ("Sub,Abs", 200)):
        summary = graphfuzz.fuzz(folder, operators=operators, cases=cases, **options)
    return summary


@pytest.fixture
def hostile(summary):
    boxes = [{"role": "node", "title": HOSTILE, "note": HOSTILE}]
    texts = dict.fromkeys(("title", "detail", "text", "log", "stage", "script", "pass_diff"), HOSTILE)
    texts |= {"realistic": {"text": HOSTILE, "detail": HOSTILE, "comparison": []}}
    texts |= {"definitions": {HOSTILE: "javascript:alert(1)"}, "stack": [HOSTILE]}
    finding = replace(
        summary.findings[0], signature=f"planted | {HOSTILE}", drawing={"boxes": boxes, "arrows": []}, **texts
    )
    known = [(finding, Known(link="javascript:alert(1)", note=HOSTILE))]
    backends = [replace(summary.backends[0], findings=[finding.id])]
    return replace(summary, findings=[finding], known=known, backends=backends)


@pytest.fixture(scope="module")
def page():
    path = require_program(
        *(os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"),
        reason="needs Chromium on the PATH, or in the variable CHROMIUM",
    )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path)
        yield browser.new_page()
        browser.close()


@pytest.mark.parametrize(("in_ci", "outcome"), [("", pytest.skip), ("1", pytest.fail)])
def test_a_missing_program_skips_a_test_but_fails_it_in_ci(monkeypatch, in_ci, outcome):
    monkeypatch.setenv("GRAPHFUZZ_CI", in_ci)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match="needs it") as raised:
        require_program("no-such-program", reason="needs it")
    assert raised.type is outcome.Exception


def column(page, number):
    return page.locator(f"#findings .row:visible td:nth-child({number})").all_inner_texts()


def test_the_page_sorts_filters_and_draws(cli, summary, page, tmp_path):
    assert cli("report", summary.path, "--html", tmp_path / "page.html").status == 1
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "page.html").as_uri())
    assert len(requests) == 1

    hits = sorted(finding.hits for finding in summary.findings)
    for order in (hits, hits[::-1]):
        page.get_by_role("button", name="Hits").click()
        assert list(map(int, column(page, 5))) == order
    page.select_option("#verdict", "wrong-result")
    assert sorted(column(page, 3)) == ["DropAbsOfSub", "SwapDivOfAdd"]
    page.fill("#search", "dropabs")
    assert column(page, 3) == ["DropAbsOfSub"]

    page.locator(".row:visible").click()
    assert page.locator(".graph:visible .node text:not(.note)").all_text_contents() == ["Sub", "Abs"]
    assert page.get_by_role("columnheader", name="Expected", exact=True).is_visible()
    assert page.locator(".plot polyline").count() >= 2


def test_hostile_text_stays_text_in_the_page(hostile, page):
    page.set_content(html(hostile))
    page.locator(".row").click()
    assert page.evaluate("window.hacked") is None
    assert page.locator("img, a").count() == 0
    assert "<script>window.hacked=1</script>" in page.locator(".detail pre").first.inner_text()


def test_junit_has_a_failure_for_each_finding(cli, summary, tmp_path):
    cli("report", summary.path, "--junit", tmp_path / "junit.xml")
    root = ElementTree.parse(tmp_path / "junit.xml").getroot()
    assert root.get("failures") == "3"
    assert {test.get("name") for test in root.findall(".//testcase[failure]")} == {
        f.id for f in summary.findings
    }


# What Jenkins' junit-10.xsd says of each element: the attributes it needs, those it allows, its children.
JENKINS = {
    "testsuites": ("", "name time tests failures errors", "testsuite"),
    "testsuite": ("name tests failures errors", "time skipped", "testcase"),
    "testcase": ("name", "time classname", "failure error skipped"),
    **dict.fromkeys(("failure", "error", "skipped"), ("", "type message", "")),
}


def test_junit_fits_the_schema_of_jenkins(cli, hostile, summary, tmp_path):
    pair = "--old", "onnxruntime", "--new", "planted", "--plugin", PLANTED
    finding = next(finding for finding in summary.findings if finding.verdict == "wrong-result")
    assert cli("regress", *pair, finding.path, "--junit", tmp_path / "junit.xml").status == 1
    for text in (junit(hostile), (tmp_path / "junit.xml").read_text()):
        for element in ElementTree.fromstring(text).iter():
            needed, allowed, children = (set(words.split()) for words in JENKINS[element.tag])
            assert needed <= element.attrib.keys() <= needed | allowed
            assert {child.tag for child in element} <= children
            assert re.fullmatch(r"\d+(\.\d{1,3})?", element.get("time", "0"))


def test_hostile_text_stays_text_elsewhere(hostile, capsys):
    root = ElementTree.fromstring(junit(hostile))
    assert "<script>" in root.find(".//failure").text and root[0].get("skipped") == "1"
    print_summary(hostile)
    out = capsys.readouterr().out
    assert "[red]" in out and "\x1b" not in out
    assert "````\n</pre>" in finding_files(hostile.findings[0])["report.md"].decode()


def test_report_json_matches_the_campaigns_own(cli, summary):
    assert cli("report", summary.path, "--json").json == summary.to_json()

import os
import shutil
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

pytestmark = pytest.mark.xdist_group("report")
HOSTILE = '</pre></svg><script>window.hacked=1</script><img src=x onerror="window.hacked=1">[red]```\x1b[2J'


@pytest.fixture(scope="module")
def summary(tmp_path_factory):
    options = {"operators": "Add,Sub,Abs,Div,Sin", "dtypes": "float32", "nodes": 3, "seed": 1, "jobs": 1}
    return graphfuzz.fuzz(
        tmp_path_factory.mktemp("run"), plugins=PLANTED, backends="planted", cases=400, **options
    )


@pytest.fixture
def hostile(summary):
    boxes = [{"role": "node", "title": HOSTILE, "note": HOSTILE}]
    texts = dict.fromkeys(("title", "detail", "text", "log", "stage"), HOSTILE)
    finding = replace(
        summary.findings[0], signature=f"planted | {HOSTILE}", drawing={"boxes": boxes, "arrows": []}, **texts
    )
    known = [(finding, Known(link="javascript:alert(1)", note=HOSTILE))]
    backends = [replace(summary.backends[0], findings=[finding.id])]
    return replace(summary, findings=[finding], known=known, backends=backends)


@pytest.fixture(scope="module")
def page():
    with sync_playwright() as playwright:
        path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
        assert path, "these tests need Chromium on the PATH, or in the variable CHROMIUM"
        browser = playwright.chromium.launch(executable_path=path)
        yield browser.new_page()
        browser.close()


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


def test_hostile_text_stays_text_elsewhere(hostile, capsys):
    root = ElementTree.fromstring(junit(hostile))
    assert "<script>" in root.find(".//failure").text and root.get("skipped") == "1"
    print_summary(hostile)
    out = capsys.readouterr().out
    assert "[red]" in out and "\x1b" not in out
    assert "````\n</pre>" in finding_files(hostile.findings[0])["report.md"].decode()


def test_report_json_matches_the_campaigns_own(cli, summary):
    assert cli("report", summary.path, "--json").json == summary.to_json()

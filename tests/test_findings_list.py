"""The list of findings, in the terminal, the page and JUnit."""

import os
import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from playwright.sync_api import sync_playwright

from graphfuzz.campaign.summary import read_summary
from graphfuzz.oracle.caveats import Caveat
from graphfuzz.report.html import html
from graphfuzz.report.junit import junit
from graphfuzz.report.terminal import print_summary
from graphfuzz.triage.finding import worst_first
from support import TESTS
from tools import require_program

pytestmark = pytest.mark.xdist_group("list")
MARKUP = '</pre><img src=x onerror="window.hacked=1">[red]'
SCRIPT = f"import numpy as np\n\nif True:\n    print('{MARKUP}', {'1 + ' * 60}1)"


@pytest.fixture(scope="module")
def summary():
    """Two backends, whose findings alternate in rank."""
    stored = read_summary(TESTS / "released/e350bf0/graph")
    plain = replace(stored.findings[0], caveats={}, disputed=False, note="", link="", culprit=["Fuse"])
    worst = replace(
        plain,
        backend="b",
        verdict="wrong-result",
        title="Fuse gives wrong values for Transpose followed by MatMul with a vector",
        realistic={
            "text": "the realistic text",
            "detail": f"the realistic detail {MARKUP}",
            "comparison": [],
        },
        script=SCRIPT,
        script_runs={"repro.py": "", "minimal.py": "it died of a NameError"},
        pass_diff=f"--- before\n+++ after\n@@ -1 +1 @@\n-old {MARKUP}\n+new\n same",
        diff_caption=f"Without `{MARKUP}`",
        stack=["innermost()", MARKUP],
        definitions={"MatMul": "https://example.com/MatMul", "Odd": "javascript:alert(1)"},
        platform={"cpu": "Some CPU (avx2)"},
        status="returned",
        note=f"See {MARKUP}",
        link="https://example.com/7",
        releases={"summary": "1.2 to 1.4"},
    )
    loud = replace(plain, backend="a", verdict="error", title="An error", link="javascript:alert(1)")
    rare = replace(loud, backend="b", signature="rare", title="Rare", caveats={"a switch": Caveat.OPT_IN})
    findings = worst_first([rare, loud, worst])
    backends = [
        replace(stored.backends[0], name=name, findings=[f.id for f in findings if f.backend == name])
        for name in "ab"
    ]
    backends[0].passes_fired.update({"Often": 1200, "Seldom": 30})
    backends[0].passes_never_fired.append("Never")
    return replace(stored, findings=findings, backends=backends, known=[])


@pytest.fixture(scope="module")
def browser():
    path = require_program(
        *(os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"),
        reason="needs Chromium on the PATH, or in the variable CHROMIUM",
    )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path)
        yield browser
        browser.close()


@pytest.mark.parametrize("width", [80, 120, 200])
def test_the_terminal_keeps_titles_and_words_whole(summary, width, monkeypatch, capsys):
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": str(width)}.items():
        monkeypatch.setenv(name, value)
    print_summary(summary)
    text = re.sub("\x1b\\[[0-9;]*m", "", capsys.readouterr().out)
    assert re.findall("^(high|medium|low) ", text, re.MULTILINE) == ["high", "medium", "low"]
    assert "\nRETURNED " in text and "Fuse gives wrong values for Transpose followed by MatMul" in text
    for finding in summary.findings:
        assert finding.id in text and set(finding.severity_reason.split()) <= set(text.split())
    assert all(words in text for words in ("https://example.com/7", "1.2 to 1.4", "[red]", "backend "))


def test_junit_has_the_order_of_the_json_across_backends(summary):
    tests = ElementTree.fromstring(junit(summary)).findall(".//testcase[failure]")
    listed = summary.to_json()["findings"]
    assert [(test.get("classname"), test.get("name")) for test in tests] == [
        (f"graphfuzz.{finding['backend']}", finding["id"]) for finding in listed
    ]
    for test, finding in zip(tests, listed):
        assert re.fullmatch(rf"\[{finding['severity']}.*\] {finding['title']}", test[0].get("message"))
        assert finding["severity_reason"] in test[0].text
    assert "returned" in tests[0][0].get("message") and "the realistic text" in tests[0][0].text


def test_the_page_leads_with_severity_and_shows_all_of_a_finding(summary, browser):
    page = browser.new_page(viewport={"width": 400, "height": 800})
    page.set_content(html(summary))

    def severities():
        return page.locator("#findings .row:visible .severity").all_text_contents()

    assert page.locator(".row button").all_inner_texts() == [finding.title for finding in summary.findings]
    page.get_by_role("button", name="Severity").click()
    page.get_by_role("button", name="Severity").click()
    assert severities() == ["low", "medium", "high"]
    page.select_option("#severity", "high")
    assert severities() == ["high"] and "1.2 to 1.4" in page.locator(".row:visible").inner_text()

    page.locator(".row:visible button").click()
    detail = page.locator(".detail:visible")
    assert detail.locator("pre").first.inner_text() == f"the realistic detail {MARKUP}"
    assert detail.locator(".added, .removed").all_text_contents() == [f"-old {MARKUP}\n", "+new\n"]
    assert detail.locator("p code", has_text="<img").inner_text() == MARKUP
    shown = detail.inner_text()
    for words in (summary.findings[0].severity_reason, "innermost()", "Some CPU (avx2)", "of a NameError"):
        assert words in shown
    links = page.locator("a").evaluate_all("links => links.map(link => link.href)")
    assert (
        links == ["https://example.com/7", "https://example.com/MatMul"] and not page.locator("img").count()
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= 400

    page.evaluate("addEventListener('copy', () => window.copied = getSelection().toString())")
    detail.get_by_role("button", name="Copy").click()
    assert page.evaluate("window.copied") == SCRIPT

    passes = page.locator(".passes").first
    assert passes.locator("td").first.inner_text() == "Fuse"
    assert "never fired" in passes.locator("tr", has_text=re.compile(r"\bNever\b")).inner_text()
    for _ in range(2):
        passes.get_by_role("button", name="Cases it fired in").click()
    assert passes.locator("td").first.inner_text() == "Often"

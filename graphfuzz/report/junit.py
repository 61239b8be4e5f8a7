"""JUnit XML: a failed test for each finding, a skipped one for each known or marked one."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from graphfuzz.campaign.summary import BackendSummary, Summary
from graphfuzz.report.labels import annotations
from graphfuzz.report.since import add_tests
from graphfuzz.report.terminal import headline
from graphfuzz.triage.finding import Finding
from graphfuzz.triage.regress import Change, Regressions
from graphfuzz.triage.status import RETURNED

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def junit(summary: Summary) -> str:
    root = Element("testsuites", name="graphfuzz", time=f"{summary.seconds:.1f}")
    suites: list[tuple[BackendSummary, Element]] = []

    def add_suite(backend: BackendSummary) -> Element:
        suite = SubElement(root, "testsuite", name=backend.title)
        if not any(earlier is backend for earlier, _ in suites):
            _test(suite, backend, "campaign").set("time", f"{backend.fuzz_seconds:.1f}")
        suites.append((backend, suite))
        return suite

    for finding in summary.findings:
        for backend in (backend for backend in summary.backends if finding.id in backend.findings):
            # To keep the order, a backend gets another suite wherever its turn comes again.
            suite = suites[-1][1] if suites and suites[-1][0] is backend else add_suite(backend)
            test = _test(suite, backend, finding.id)
            message = _message(finding, is_new=bool(summary.since and finding in summary.since.new))
            SubElement(test, "failure", type=finding.verdict, message=message).text = _text(finding)
    for backend in summary.backends:
        own = [suite for owner, suite in suites if owner is backend]
        suite = own[-1] if own else add_suite(backend)
        for finding, entry in (pair for pair in summary.known if pair[0].id in backend.findings):
            test = _test(suite, backend, finding.id)
            SubElement(test, "skipped", message=f"known: {entry.note} {entry.link}".strip())
        for finding in (finding for finding in summary.marked if finding.id in backend.findings):
            test = _test(suite, backend, finding.id)
            SubElement(test, "skipped", message=" ".join(annotations(finding)))
    if summary.since:
        add_tests(root, summary.since)
    return _serialized(root)


def _test(suite: Element, backend: BackendSummary, name: str) -> Element:
    return SubElement(suite, "testcase", classname=f"graphfuzz.{backend.name}", name=name)


def _message(finding: Finding, is_new: bool) -> str:
    change = f", {RETURNED}" if finding.status == RETURNED else ", new" if is_new else ""
    return f"[{finding.severity}{change}] {headline(finding.title, 300)}"


def _text(finding: Finding) -> str:
    form = finding.realistic or {"detail": finding.detail, "text": finding.text}
    about = [f"Severity: {finding.severity}. {finding.severity_reason}", *annotations(finding)]
    where = f"Signature: {finding.signature}\nFolder: {finding.path}"
    return "\n\n".join(["\n".join(about), form["detail"], form["text"], where])


def regress_junit(report: Regressions) -> str:
    """A test for each case. Only a regression fails it."""
    root = Element("testsuites", name="graphfuzz")
    suite = SubElement(root, "testsuite", name=report.title)
    for row in report.rows:
        test = SubElement(suite, "testcase", classname="graphfuzz.regress", name=row.case)
        message = f"{row.change.words}: {row.old.verdict}, then {row.new.verdict}"
        if row.change == Change.REGRESSED:
            SubElement(test, "failure", type=row.new.verdict, message=message).text = row.detail
        elif row.change in (Change.STILL_FAILING, Change.NOT_JUDGED):
            SubElement(test, "skipped", message=message)
    return _serialized(root)


def _serialized(root: Element) -> str:
    """As Jenkins' junit-10.xsd has it: a suite must count its errors, and the root may not count skips."""
    for element in (root, *root):
        for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    for suite in root:
        suite.set("skipped", str(len(suite.findall(".//skipped"))))
    indent(root)
    return _NOT_XML.sub("\ufffd", tostring(root, "unicode", xml_declaration=True)) + "\n"

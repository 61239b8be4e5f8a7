"""Self-contained pages."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from graphfuzz.campaign.modes import DEFAULT
from graphfuzz.campaign.summary import BackendSummary, Summary
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.report import figures, labels, since, terminal
from graphfuzz.report.validation import extent, share
from graphfuzz.sandbox.options import spelled
from graphfuzz.triage.regress import Change, Regressions
from graphfuzz.triage.severity import SEVERITIES
from graphfuzz.validation.result import Validation

_RATE_POINTS = 60
_DIFF_ROLES = {"+": "added", "-": "removed", "@": "heading"}


class _Pass(NamedTuple):
    name: str
    findings: int  # that are blamed on it
    fired: int


def _template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader("graphfuzz.report"), undefined=StrictUndefined, autoescape=True
    )
    environment.filters.update(duration=terminal.duration, layout=figures.layout, thousands="{:,}".format)
    environment.filters.update(
        diff_lines=_diff_lines, status_words=labels.status_words, spelled=lambda option: spelled(*option)
    )
    environment.filters.update(seen_in=labels.seen_in)
    environment.tests["web_address"] = lambda link: bool(re.fullmatch(r"(?i)https?://\S+", link))
    return environment.get_template(name)


def regress_html(report: Regressions) -> str:
    return _template("regress.html").render(report=report, changes=list(Change))


def validation_html(validation: Validation) -> str:
    return _template("validation.html").render(v=validation, mode=DEFAULT, share=share, extent=extent)


def html(summary: Summary) -> str:
    return _template("campaign.html").render(
        summary=summary,
        mode=terminal.mode_of_campaign(summary),
        status=terminal.status_line(summary),
        remarks=terminal.remarks(summary),
        verdicts=[verdict.value for verdict in Verdict if summary.verdicts[verdict]],
        plots=[] if summary.sources else _plots(summary),
        origin=labels.origin(summary),
        since=since.groups(summary.since) if summary.since else [],
        severities=SEVERITIES,
        tally=labels.tally(summary.findings),
        known=labels.known_findings(summary),
        passes=[(backend, _passes(backend, summary)) for backend in summary.backends],
    )


def _diff_lines(diff: str) -> Iterator[tuple[str, str]]:
    """Each line of a unified diff, after its role."""
    for line in diff.splitlines():
        yield "heading" if line.startswith(("--- ", "+++ ")) else _DIFF_ROLES.get(line[:1], ""), line


def _passes(backend: BackendSummary, summary: Summary) -> list[_Pass]:
    """The guilty ones first, then by how often they fired. None of a backend that does not trace."""
    names = {*backend.passes_fired, *backend.passes_never_fired}
    findings = (
        f
        for f in (*summary.findings, *summary.marked, *labels.known_findings(summary))
        if f.id in backend.findings
    )
    blamed = Counter(name for finding in findings for name in finding.culprit if names)
    rows = [_Pass(name, blamed[name], backend.passes_fired[name]) for name in names | blamed.keys()]
    return sorted(rows, key=lambda row: (-row.findings, -row.fired, row.name))


def _plots(summary: Summary) -> list[dict[str, Any]]:
    points = [(0.0, 0), *((point["seconds"], point["cases"]) for point in summary.timeline)]
    points = points[:: -(len(points) // _RATE_POINTS + 1)][::-1]
    rates = [(t1, (n1 - n0) / (t1 - t0)) for (t0, n0), (t1, n1) in pairwise(points) if t1 > t0 + 0.5]
    steps = [(0.0, 0.0)]
    for count, age in enumerate(sorted(summary.found_after.values())):
        steps += [(age, count), (age, count + 1)]
    steps.append((summary.seconds, len(summary.found_after)))
    coverage = {
        f"Native functions of {backend.name} reached, of {backend.functions:,}": [
            (point["seconds"], count)
            for point in summary.timeline
            if (count := point["functions"].get(backend.name))
        ]
        for backend in summary.backends
        if backend.functions
    }
    return [
        figures.plot("Cases per second", rates, summary.seconds),
        figures.plot("Distinct findings, known ones included", steps, summary.seconds),
        *(figures.plot(title, points, summary.seconds) for title, points in coverage.items()),
    ]

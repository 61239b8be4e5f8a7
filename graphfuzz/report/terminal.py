"""Tables and summaries for the terminal."""

import re
import shlex
from collections.abc import Sequence
from itertools import groupby

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from graphfuzz.campaign.folder import FAILURES, FINDINGS, OWN_FAULTS
from graphfuzz.campaign.modes import DEFAULT, MODES
from graphfuzz.campaign.summary import BackendSummary, Summary
from graphfuzz.oracle.check import Result
from graphfuzz.oracle.mode import Mode
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.report import labels
from graphfuzz.triage.finding import Finding
from graphfuzz.triage.regress import Change, Regressions
from graphfuzz.triage.severity import HIGH, LOW, MEDIUM
from graphfuzz.triage.status import RETURNED

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_PIPED_WIDTH, _WIDE, _BLAMED_WIDTH = 200, 160, 32
_SEVERITY_STYLES = {HIGH: "bold red", MEDIUM: "yellow", LOW: "dim"}


def console(stderr: bool = False) -> Console:
    """It reads no markup, so that names from a model stay text."""
    result = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not result.is_terminal:
        result.width = _PIPED_WIDTH
    return result


def printable(text: str) -> str:
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text)


def say(message: str, stderr: bool = False) -> None:
    console(stderr).print(printable(message), soft_wrap=True)


def table(*headings: str, numeric: Sequence[str] = ()) -> Table:
    result = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in headings:
        result.add_column(heading, justify="right" if heading in numeric else "left", overflow="fold")
    return result


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def headline(detail: str, length: int = 160) -> str:
    text = printable(" ".join(detail.split()))
    return text if len(text) <= length else text[: length - 3] + "..."


def is_installed(file: str) -> bool:
    """Rather than a source build."""
    return bool(re.search("(site|dist)-packages", file))


def coloured(verdict: str) -> Text:
    kind = Verdict(verdict)
    return Text(verdict, "bold red" if kind.is_finding else "green" if kind.is_judged else "yellow")


def percent(share: float) -> str:
    """Rounded down, so that 100% is all."""
    return f"{int(share * 100)}%" if share >= 0.01 else "<1%" if share else "-"


def print_results(title: str, results: Sequence[Result]) -> None:
    """A row for each backend and level, then the details of what did not pass."""
    say(title)
    grid = table("backend", "version", "level", "verdict", "judged", numeric=["judged"])
    for _, rows in groupby(results, lambda result: (result.backend, result.version)):
        for index, result in enumerate(rows):
            names = ("", "") if index else (result.backend, result.version)
            grid.add_row(*names, result.level, coloured(result.verdict), percent(result.judged))
    console().print(grid)
    for (backend, detail), rows in groupby(results, lambda result: (result.backend, result.detail)):
        if detail:
            say(f"{backend}:{','.join(result.level for result in rows)}: {headline(detail, 600)}")
    say("")


def reach(backend: BackendSummary) -> tuple[str, str]:
    """The passes that changed some case, and the native code that ran."""
    passes = len(backend.passes_fired) + len(backend.passes_never_fired)
    blocks = f" ({backend.blocks_reached:,} blocks)" if backend.blocks else ""
    return (
        f"{len(backend.passes_fired)}/{passes}" if passes else "-",
        f"{backend.functions_reached:,}{blocks}" if backend.functions else "-",
    )


def backends_table(summary: Summary) -> Table:
    seen = [verdict.value for verdict in Verdict if summary.verdicts[verdict]]
    numbers = ["time", "cases", *seen, "findings", "passes fired", "functions"]
    grid = table("backend", *numbers, numeric=numbers)
    for backend in summary.backends:
        findings = sum(finding.id in backend.findings for finding in summary.findings)
        counts = [backend.cases, *(backend.verdicts[verdict] for verdict in seen), findings]
        spent = duration(backend.fuzz_seconds + backend.triage_seconds)
        grid.add_row(printable(backend.title), spent, *(f"{count:,}" for count in counts), *reach(backend))
    screen = console()
    fits = (
        screen.measure(grid, options=screen.options.update_width(10 * _PIPED_WIDTH)).maximum <= screen.width
    )
    return grid if fits else _backends_in_words(summary, seen)


def _backends_in_words(summary: Summary, verdicts: Sequence[str]) -> Table:
    """For a screen that has no room for a column each."""
    grid = table("backend", "results")
    for backend in summary.backends:
        findings = sum(finding.id in backend.findings for finding in summary.findings)
        spent = duration(backend.fuzz_seconds + backend.triage_seconds)
        counts = [f"{backend.verdicts[v]:,} {v}" for v in verdicts if backend.verdicts[v]]
        reached = [
            f"{what}: {n}" for what, n in zip(("passes fired", "functions"), reach(backend)) if n != "-"
        ]
        lines = [f"{counted(backend.cases, 'case')} in {spent}, {counted(findings, 'finding')}"]
        lines += [", ".join(words) for words in (counts, reached) if words]
        grid.add_row(printable(backend.title), "\n".join(lines))
    return grid


def mode_of_campaign(summary: Summary) -> Mode:
    return MODES.get(summary.mode, DEFAULT)  # a later release may have written it


def findings_table(findings: Sequence[Finding], mode: Mode = DEFAULT, brief: bool = False) -> Table:
    """What would be columns on a wide screen goes under the title on a narrow one."""
    size, is_wide = f"{mode.unit}s", console().width >= _WIDE
    facts = ("id", "verdict", "blamed", size) if is_wide else ()
    grid = table("severity", "finding", *facts, "hits", numeric=(size, "hits"))
    for column in grid.columns:
        column.no_wrap = column.header not in ("finding", "blamed")
        column.max_width = _BLAMED_WIDTH if column.header == "blamed" else None
    for finding in findings:
        title = headline(finding.title, 300) + (" (disputed)" if finding.disputed else "")
        lines = [Text(title, "bold")]
        if not brief:
            lines.append(Text(printable(finding.severity_reason)))
            lines += [Text(headline(line, 600), "cyan") for line in labels.annotations(finding)]
        name, blamed = printable(finding.id), headline(finding.blamed)
        if not is_wide:
            about = name if brief else f"{name}, {counted(finding.nodes, mode.unit)}, {blamed}"
            lines.append(Text(about, "dim"))
        cells = (name, coloured(finding.verdict), blamed, str(finding.nodes)) if is_wide else ()
        grid.add_row(_severity(finding), Text("\n").join(lines), *cells, f"{finding.hits:,}")
    return grid


def _severity(finding: Finding) -> Text:
    text = Text(finding.severity, _SEVERITY_STYLES[finding.severity])
    if finding.status == RETURNED:
        text.append("\n").append(finding.status.upper(), "bold reverse")
    return text


def print_finding(finding: Finding) -> None:
    console().print(Text(headline(finding.title, 300), "bold"), soft_wrap=True)
    reason = Text.assemble("Severity: ", _severity(finding), f". {printable(finding.severity_reason)}")
    console().print(reason, soft_wrap=True)
    for line in labels.annotations(finding):
        say(line)
    say(f"{finding.id}: {finding.verdict} at level {finding.level}, blamed on {finding.blamed}")
    say(f"{headline(finding.detail, 600)}\n\n{finding.text}\n")
    if finding.realistic:
        say(f"It also shows in a realistic form: {headline(finding.realistic['detail'], 600)}")
        say(f"\n{finding.realistic['text']}\n")


def status_line(summary: Summary) -> str:
    rate = summary.cases / max(summary.seconds, 1e-9)
    parts = [f"{counted(summary.cases, 'case')} in {duration(summary.seconds)} ({rate:.1f}/s)"]
    tally = ", ".join(f"{count} {severity}" for severity, count in labels.tally(summary.findings).items())
    parts.append(counted(len(summary.findings), "finding") + (f" ({tally})" if tally else ""))
    returned = sum(finding.status == RETURNED for finding in summary.findings)
    parts += [f"{returned} RETURNED"] if returned else []
    parts += [f"{len(summary.marked)} marked"] if summary.marked else []
    parts += [f"{len(summary.known)} known"] if summary.known else []
    parts += [f"{summary.untriaged} not triaged"] if summary.untriaged else []
    return ", ".join(parts)


def progress_view(summary: Summary) -> RenderableType:
    latest = sorted(summary.findings, key=lambda finding: summary.found_after[finding.id])[-5:]
    parts: list[RenderableType] = [backends_table(summary)]
    if latest:
        parts += ["", findings_table(latest, mode_of_campaign(summary), brief=True)]
    return Group(*parts)


def print_summary(summary: Summary) -> None:
    say(f"{summary.path} ({labels.origin(summary)}): {status_line(summary)}\n")
    console().print(backends_table(summary))
    if summary.findings:
        console().print("", findings_table(summary.findings, mode_of_campaign(summary)))
    say("")
    for finding in summary.marked:
        say(" ".join([f"{finding.id}, {counted(finding.hits, 'hit')}.", *labels.annotations(finding)]))
    for finding in labels.known_findings(summary):
        say(" ".join([f"Known: {finding.id}, {counted(finding.hits, 'hit')}.", *labels.annotations(finding)]))
    for line in remarks(summary):
        say(line)


def print_regressions(report: Regressions) -> None:
    grid = table("change", "case", "old", "new", "what")
    for change in (Change.REGRESSED, Change.FIXED, Change.NEWLY_SUPPORTED, Change.STILL_FAILING):
        for row in report.of(change):
            verdicts = coloured(row.old.verdict), coloured(row.new.verdict)
            grid.add_row(change.words, printable(row.case), *verdicts, headline(row.detail, 90))
    if grid.rows:
        console().print(grid, "")
    say(f"{report.title}: {report.tally}")


def remarks(summary: Summary) -> list[str]:
    path = summary.path
    counts = {
        f"Failing cases that are not triaged yet, in {path / FAILURES}": summary.untriaged,
        "Failing cases not saved, as many like them were waiting": summary.dropped,
        "Failures that did not happen again": summary.unconfirmed,
        f"Cases on which graphfuzz itself failed, in {path / OWN_FAULTS}": summary.own_faults,
    }
    lines = [f"{label}: {count:,}." for label, count in counts.items() if count]
    for entry in summary.unconfirmed_failures:
        where = ", ".join(str(path / folder) for folder in entry.folders[:1])
        lines.append(
            f"Unconfirmed on {entry.backend}, {counted(entry.count, 'time')}: {entry.symptom}. See {where}"
        )
    lines += [
        f"{name} fired in {fired:,} of {counted(cases, 'case')}." for name, fired, cases in summary.focus
    ]
    if not all(aim.fired for aim in summary.focus):
        lines.append("To aim at a pass that never fired, give models that fire it with --corpus.")
    lines += [f"{problem}." for problem in summary.damaged_marks]
    if summary.deleted:
        lines.append(f"Findings whose folders are gone, and are not listed: {', '.join(summary.deleted)}.")
    lines += [f"{b.name} was imported from {b.imported}" for b in summary.backends if b.imported]
    if summary.findings:
        lines.insert(0, f"Each finding's folder in {path / FINDINGS} has a report.md and a repro.py.")
    if hint := mode_of_campaign(summary).hint([b.name.partition("@")[0] for b in summary.backends]):
        lines.append(hint)
    if summary.stopped:
        lines.append(f"Stopped early: {summary.stopped}")
    if summary.interrupted:
        lines.append(f"Interrupted. `graphfuzz fuzz -o {shlex.quote(str(path))}` resumes.")
    return lines

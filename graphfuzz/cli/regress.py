"""`graphfuzz regress`"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from graphfuzz.campaign.campaign import run_campaign
from graphfuzz.campaign.folder import FAILURES, new_campaign_path
from graphfuzz.campaign.modes import DEFAULT, MODES
from graphfuzz.campaign.settings import parse_duration
from graphfuzz.campaign.summary import Summary
from graphfuzz.cli import common
from graphfuzz.cli.replay import Replay, Stored, loading_from
from graphfuzz.errors import InputError
from graphfuzz.files import write_text
from graphfuzz.oracle.mode import Loading
from graphfuzz.report.bug_report import finding_files
from graphfuzz.report.junit import regress_junit
from graphfuzz.report.progress import Progress
from graphfuzz.report.terminal import print_regressions, say, status_line
from graphfuzz.triage.regress import Change, Comparison, Regressions


def regress(
    old: common.Old,
    new: common.New,
    paths: Annotated[
        list[Path] | None, Argument(metavar="[PATH...]", help="Models, cases, findings or campaigns.")
    ] = None,
    time: Annotated[str | None, Option(metavar="DURATION", help="Also fuzz both for this long.")] = None,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="DIR", help="The folder of that campaign.")
    ] = None,
    mode: common.Mode = None,
    jobs: common.Jobs = None,
    seed: Annotated[int | None, Option(min=0, metavar="S", help="For fuzzing and the input search.")] = None,
    nodes: common.Nodes = None,
    operators: common.Operators = None,
    exclude_operators: common.ExcludedOperators = None,
    dtypes: common.Dtypes = None,
    plain: common.Plain = None,
    html_file: common.Html = None,
    junit_file: common.Junit = None,
    inputs: common.Inputs = None,
    shapes: common.Shapes = None,
    max_elements: common.MaxElements = None,
    oracles: common.Oracles = None,
    timeout: common.Timeout = None,
    memory: common.Memory = None,
    options: common.CompilerOptions = None,
    trust_code: common.TrustCode = False,
    plugins: common.Plugins = None,
    json: common.Json = False,
) -> None:
    """Compare two releases on stored cases, and on new ones with --time. Only a regression exits 1."""
    from graphfuzz.cli.replay import Replay
    from graphfuzz.report.html import regress_html

    if not paths and not time:
        raise InputError("give cases to replay, or --time to fuzz, or both")
    seconds = time and parse_duration("time", time)
    campaign = None
    flags: dict[str, Any] = {"backends": [old, new], "plugins": plugins, "timeout": timeout, "memory": memory}
    with Replay(
        flags | {"mode": mode, "oracles": oracles, "options": options, "trust_code": trust_code}, paired=True
    ) as replay:
        files = replay.find(paths or ())
        modes = {stored.mode.name for stored in files} | ({mode} if mode else set()) or {DEFAULT.name}
        if len(modes) > 1:
            raise InputError(f"compare one kind of case at a time, not {' and '.join(sorted(modes))}")
        (mode,) = modes
        earlier, later = map(replay.worker, replay.targets(MODES[mode]))
        report = Regressions(earlier, later)
        if seconds and report.old.target.label == report.new.target.label:
            raise InputError("--time needs two different releases or builds")
        say(f"Comparing {report.title}", stderr=True)
        report.rows += _compare(replay, files, loading_from(inputs, shapes, seed or 0, max_elements))
        if seconds:
            given = flags | {"compare": True, "time": seconds, "seed": seed, "jobs": jobs}
            given |= {"mode": mode, "oracles": oracles, "nodes": nodes, "options": options, "plain": plain}
            given |= {"operators": operators, "exclude_operators": exclude_operators, "dtypes": dtypes}
            with Progress() as progress:
                campaign = run_campaign(
                    output or new_campaign_path(), given, finding_files, progress, progress.activity
                )
            say(f"{campaign.path}: {status_line(campaign)}", stderr=True)
            if campaign.interrupted:
                raise typer.Exit(common.Exit.INTERRUPTED)
            report.rows += _compare_campaign(replay, campaign)
    if json:
        common.print_json(
            report.to_json() | {"errors": replay.errors, "campaign": campaign and campaign.to_json()}
        )
    else:
        print_regressions(report)
    for file, render in ((html_file, regress_html), (junit_file, regress_junit)):
        if file:
            write_text(file, render(report))
    if report.of(Change.REGRESSED):
        raise typer.Exit(common.Exit.FINDING)
    if replay.errors:
        raise typer.Exit(common.Exit.BAD_INPUT)
    judged = len(report.rows) > len(report.of(Change.NOT_JUDGED)) or (campaign and campaign.judged)
    raise typer.Exit(common.Exit.NOTHING_FOUND if judged else common.Exit.NOTHING_JUDGED)


def _compare(replay: Replay, files: Sequence[Stored], loading: Loading) -> Iterator[Comparison]:
    for stored, cases in replay.loaded(files, loading):
        old, new = replay.workers_for(stored)  # with the options that a finding records
        probes = [probe for case in cases.values() for _, probe, _ in replay.checks(stored, case, [new])]
        if probes:
            yield Regressions(old, new).compare(str(stored.label), probes, replay.recurrence(stored))


def _compare_campaign(replay: Replay, campaign: Summary) -> Iterator[Comparison]:
    def rows(path: Path) -> Iterator[Comparison]:
        own = [stored._replace(trusted=True) for stored in replay.find([path])]
        return _compare(replay, own, Loading())

    for path in (Path(finding.path) for finding in campaign.findings):
        for row in rows(path):
            # Reduction may have slipped from a new fault to an old one with the same symptom.
            originals = () if row.change == Change.REGRESSED else rows(path / "original")
            yield next((original for original in originals if original.change == Change.REGRESSED), row)
    waiting = rows(campaign.path / FAILURES) if campaign.untriaged else ()
    yield from (row for row in waiting if row.change == Change.REGRESSED)

"""`graphfuzz regress`"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from graphfuzz.campaign.campaign import run_campaign
from graphfuzz.campaign.folder import FAILURES, new_campaign_path
from graphfuzz.campaign.modes import mode_of
from graphfuzz.campaign.settings import parse_duration
from graphfuzz.campaign.summary import Summary
from graphfuzz.cli import common
from graphfuzz.errors import InputError
from graphfuzz.files import write_text
from graphfuzz.report.bug_report import finding_files
from graphfuzz.report.junit import regress_junit
from graphfuzz.report.progress import Progress
from graphfuzz.report.terminal import print_regressions, say, status_line
from graphfuzz.triage.regress import Change, Comparison, Regressions

if TYPE_CHECKING:
    from graphfuzz.cli.replay import Replay
    from graphfuzz.graph.load.cases import Loading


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
    html_file: common.Html = None,
    junit_file: common.Junit = None,
    inputs: common.Inputs = None,
    shapes: common.Shapes = None,
    max_elements: common.MaxElements = None,
    oracles: common.Oracles = None,
    timeout: common.Timeout = None,
    memory: common.Memory = None,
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
    with Replay([old, new], plugins, timeout, memory, oracles) as replay:
        models = replay.models(paths or ())
        modes = {mode_of(model) for _, model in models} | ({mode} if mode else set()) or {"graph"}
        if len(modes) > 1:
            raise InputError(f"compare one kind of case at a time, not {' and '.join(sorted(modes))}")
        (mode,) = modes
        report = Regressions(replay.worker(replay.target(old, mode)), replay.worker(replay.target(new, mode)))
        if seconds and report.old.target.label == report.new.target.label:
            raise InputError("--time needs two different releases or builds")
        say(f"Comparing {report.title}", stderr=True)
        report.rows += _compare(
            report, replay, models, replay.loading(inputs, shapes, seed or 0, max_elements)
        )
        if seconds:
            options = {"backends": [old, new], "compare": True, "time": seconds, "seed": seed, "jobs": jobs}
            options |= {"mode": mode, "oracles": oracles, "nodes": nodes, "plugins": plugins}
            options |= {"operators": operators, "exclude_operators": exclude_operators, "dtypes": dtypes}
            options |= {"timeout": timeout, "memory": memory}
            with Progress() as progress:
                campaign = run_campaign(output or new_campaign_path(), options, finding_files, progress)
            say(f"{campaign.path}: {status_line(campaign)}", stderr=True)
            if campaign.interrupted:
                raise typer.Exit(common.Exit.INTERRUPTED)
            report.rows += _compare_campaign(report, replay, campaign)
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


def _compare(
    report: Regressions, replay: "Replay", models: Sequence[tuple[Path, Path]], loading: "Loading"
) -> Iterator[Comparison]:
    for label, loaded in groupby(replay.cases(models, loading), lambda entry: entry[0]):
        cases = [probe for *_, case in loaded for _, probe, _ in replay.under_oracles(case, [report.new])]
        if cases:
            yield report.compare(str(label), cases)


def _compare_campaign(report: Regressions, replay: "Replay", campaign: Summary) -> Iterator[Comparison]:
    loading = replay.loading(None, None, 0, None)

    def rows(*paths: Path) -> Iterator[Comparison]:
        return _compare(report, replay, replay.models(paths), loading)

    for path in (Path(finding.path) for finding in campaign.findings):
        for row in rows(path):
            # Reduction may have slipped from a new fault to an old one with the same symptom.
            originals = () if row.change == Change.REGRESSED else rows(path / "original")
            yield next((original for original in originals if original.change == Change.REGRESSED), row)
    waiting = rows(campaign.path / FAILURES) if campaign.untriaged else ()
    yield from (row for row in waiting if row.change == Change.REGRESSED)

"""`graphfuzz reduce`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from graphfuzz.campaign.settings import parse_duration
from graphfuzz.cli import common
from graphfuzz.files import require_unused, write_folder
from graphfuzz.oracle.check import check_everywhere
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.report.bug_report import finding_files
from graphfuzz.report.terminal import counted, headline, say


def reduce(
    path: Annotated[Path, Argument(metavar="PATH", help="A model, case or finding.")],
    output: Annotated[
        Path, Option("-o", "--output", metavar="DIR", help="A new or empty folder for the finding.")
    ],
    backends: common.Backends = None,
    inputs: common.Inputs = None,
    shapes: common.Shapes = None,
    seed: common.InputSeed = 0,
    max_elements: common.MaxElements = None,
    time: Annotated[str, Option(metavar="DURATION", help="Stop reducing after this long.")] = "30m",
    oracles: common.Oracles = None,
    timeout: common.Timeout = None,
    memory: common.Memory = None,
    plugins: common.Plugins = None,
    json: common.Json = False,
) -> None:
    """Reduce a failing model, blame a pass, and write a finding's folder."""
    from graphfuzz.cli.replay import Replay
    from graphfuzz.triage.document import triage

    seconds = parse_duration("time", time)
    require_unused(output)
    found, verdicts = None, set()
    with Replay(backends, plugins, timeout, memory, oracles) as replay:
        model = replay.only_model(path)
        for case in replay.load(model, replay.loading(inputs, shapes, seed, max_elements)).values():
            for _, probe, workers in replay.under_oracles(case, replay.workers_for(model)):
                for worker in workers:
                    if found is None:
                        results = check_everywhere(probe, [worker])
                        verdicts |= {result.verdict for result in results}
                        found = triage(replay.kind(model), probe, worker, results, seconds)
    if found is None:
        seen = ", ".join(sorted(verdicts)) or "no oracle applies"
        flaky = any(verdict.is_finding for verdict in verdicts)
        reason = f"it failed once ({seen}), but not again" if flaky else f"it does not fail ({seen})"
        say(f"Nothing to reduce in {path}: {reason}", stderr=json)
        if json:
            common.print_json(
                {"id": None, "path": None, "verdict": min(verdicts, default=None), "detail": reason}
            )
        common.exit_for_verdicts([Verdict.INCONCLUSIVE] if flaky else verdicts)
    finding, files = found
    write_folder(output, files | finding_files(finding))
    finding.path = str(output)
    if json:
        common.print_json(finding.to_json())
    else:
        say(f"{finding.id}: {finding.verdict} at level {finding.level}, blamed on {finding.blamed}")
        say(f"{headline(finding.detail, 600)}\n\n{finding.text}\n")
        say(f"Reduced from {counted(finding.original_nodes, 'node')} to {finding.nodes}, in {output}")
    common.exit_for_verdicts([Verdict(finding.verdict)])

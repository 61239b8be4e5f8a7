"""`graphfuzz reduce`"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from graphfuzz.campaign.settings import parse_duration
from graphfuzz.cli import common
from graphfuzz.cli.replay import Replay, loading_from
from graphfuzz.errors import InputError
from graphfuzz.files import require_unused, write_folder
from graphfuzz.oracle.check import Checkable, Result, program_for
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.report.bug_report import finding_files
from graphfuzz.report.progress import TriageProgress
from graphfuzz.report.terminal import counted, headline, print_finding, say
from graphfuzz.sandbox.worker import Worker
from graphfuzz.triage.document import triage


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
    options: common.CompilerOptions = None,
    trust_code: common.TrustCode = False,
    plugins: common.Plugins = None,
    json: common.Json = False,
) -> None:
    """Reduce a failing model, blame a pass, and write a finding's folder."""
    seconds = parse_duration("time", time)
    require_unused(output)
    found, checked = None, list[Result]()
    flags = {"backends": backends, "plugins": plugins, "timeout": timeout, "memory": memory}
    with Replay(flags | {"oracles": oracles, "options": options, "trust_code": trust_code}) as replay:
        stored = replay.find_one(path)
        recurrence = replay.recurrence(stored)
        for case in replay.load(stored, loading_from(inputs, shapes, seed, max_elements)).values():
            for _, probe, workers in replay.checks(stored, case, replay.workers_for(stored)):
                for worker in workers:
                    if found is None:
                        with TriageProgress(f"{path} on {worker.target.label}", stored.mode.unit):
                            results = recurrence.check_everywhere(probe, [worker])
                            checked += results
                            _require_small(path, probe, worker, results)
                            found = triage(
                                replay.kind(stored), probe, worker, results, seconds, recurrence.earlier
                            )
    if found is None:
        verdicts = {result.verdict for result in checked}
        flaky = any(verdict.is_finding for verdict in verdicts)
        reason = _why_not(checked)
        say(f"Nothing to reduce in {path}: {reason}", stderr=json)
        if json:
            common.print_json(
                {"id": None, "path": None, "verdict": min(verdicts, default=None), "detail": reason}
            )
        common.exit_for_verdicts(verdicts if Verdict.CRASH in verdicts or not flaky else [])
    finding, files = found
    write_folder(output, files | finding_files(finding))
    finding.path = str(output)
    if json:
        common.print_json(finding.to_json())
    else:
        print_finding(finding)
        before = counted(finding.original_nodes, stored.mode.unit)
        say(f"Reduced from {before} to {finding.nodes}, in {output}")
    common.exit_for_verdicts([Verdict(finding.verdict)])


def _require_small(path: Path, case: Checkable, worker: Worker, results: Sequence[Result]) -> None:
    if any(result.verdict.is_finding for result in results) and program_for(case, worker).beside:
        raise InputError(
            f"{path} fails, but is above 2 GiB; `graphfuzz validate` cuts out the part that fails, "
            "and reduces that"
        )


def _why_not(results: Sequence[Result]) -> str:
    seen = ", ".join(sorted({result.verdict for result in results}))
    if any(result.verdict.is_finding for result in results):
        return f"it failed once ({seen}), but not again"
    if not (unjudged := [result for result in results if not result.verdict.is_judged]):
        return f"it does not fail ({seen})" if results else "no oracle applies"
    places = ", ".join(f"{result.backend}:{result.level}" for result in unjudged)
    where = f" on {places}" if len(unjudged) < len(results) else ""
    return f"it could not be judged{where} ({seen}): {headline(unjudged[0].detail, 600)}"

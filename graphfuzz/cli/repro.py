"""`graphfuzz repro`"""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

from graphfuzz.cli import common
from graphfuzz.oracle.check import Result, check_everywhere
from graphfuzz.report.terminal import counted, print_results, say


def repro(
    paths: Annotated[
        list[Path], Argument(metavar="PATH...", help="A model, case, finding, or a folder of them.")
    ],
    backends: common.Backends = None,
    inputs: common.Inputs = None,
    shapes: common.Shapes = None,
    seed: common.InputSeed = 0,
    max_elements: common.MaxElements = None,
    oracles: common.Oracles = None,
    timeout: common.Timeout = None,
    memory: common.Memory = None,
    plugins: common.Plugins = None,
    json: common.Json = False,
) -> None:
    """Check models at every level of each backend: by default all, or the one that a finding records."""
    from graphfuzz.cli.replay import Replay

    rows: list[tuple[dict[str, str], Result]] = []
    with Replay(backends, plugins, timeout, memory, oracles) as replay:
        loading = replay.loading(inputs, shapes, seed, max_elements)
        models = replay.models(paths)
        for label, model, source, case in replay.cases(models, loading):
            for oracle, probe, workers in replay.under_oracles(case, replay.workers_for(model)):
                results = check_everywhere(probe, workers)
                rows += [({"case": str(label), "inputs": source, "oracle": oracle}, r) for r in results]
                if not json:
                    note = f"; oracle: {oracle}" * (oracle != "reference")
                    print_results(f"{label} (inputs: {source}{note})", results)
    if json:
        common.print_json(
            {"results": [where | result.to_json() for where, result in rows], "errors": replay.errors}
        )
    elif len(models) > 1:
        verdicts = Counter(result.verdict for _, result in rows)
        say(
            f"{counted(len(models), 'model')}: "
            + ", ".join(f"{n} {verdict}" for verdict, n in verdicts.items())
        )
    if replay.errors:
        raise typer.Exit(common.Exit.BAD_INPUT)
    common.exit_for_verdicts(result.verdict for _, result in rows)

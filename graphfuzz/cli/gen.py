"""`graphfuzz gen`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from graphfuzz.campaign.settings import Settings
from graphfuzz.cli import common
from graphfuzz.files import require_unused, write_folder
from graphfuzz.report.terminal import counted, say
from graphfuzz.sandbox.worker import open_workers


def gen(
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="A new or empty folder.")],
    cases: Annotated[int, Option(min=1, metavar="N")] = 1,
    seed: Annotated[int, Option(min=0, metavar="S")] = 0,
    nodes: common.Nodes = None,
    backends: Annotated[
        list[str] | None,
        Option("-b", "--backend", metavar="NAME", help="Keep to what this backend supports."),
    ] = None,
    operators: common.Operators = None,
    exclude_operators: common.ExcludedOperators = None,
    dtypes: common.Dtypes = None,
    solver: common.Solver = None,
    plugins: common.Plugins = None,
    json: common.Json = False,
) -> None:
    """Write random valid models, each in a folder with its inputs and expected outputs."""
    from graphfuzz.campaign.supported import supported_cases

    filters = {"operators": operators, "exclude_operators": exclude_operators, "dtypes": dtypes}
    settings = Settings().updated(
        {"nodes": nodes, "solver": solver, "backends": backends, "plugins": plugins} | filters
    )
    options = settings.generation()
    require_unused(output)
    paths = [output / f"{index:0{max(len(str(cases - 1)), 5)}}" for index in range(cases)]
    with open_workers(settings.targets() if backends else [], settings.limits()) as workers:
        for path, case in zip(paths, supported_cases(seed, options, workers)):
            write_folder(path, case.files())
    if json:
        common.print_json({"cases": cases, "seed": seed, "paths": list(map(str, paths))})
    else:
        say(f"Wrote {counted(cases, 'case')} to {output}")

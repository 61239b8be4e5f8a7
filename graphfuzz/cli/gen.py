"""`graphfuzz gen`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from graphfuzz.campaign.modes import MODES
from graphfuzz.campaign.settings import Settings
from graphfuzz.cli import common
from graphfuzz.files import require_unused, write_folder
from graphfuzz.report.terminal import counted, say
from graphfuzz.sandbox.worker import open_workers


def gen(
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="A new or empty folder.")],
    cases: Annotated[int, Option(min=1, metavar="N", help="How many to write.")] = 1,
    seed: Annotated[int, Option(min=0, metavar="S", help="The same seed gives the same cases.")] = 0,
    mode: common.Mode = None,
    nodes: common.Nodes = None,
    backends: Annotated[
        list[str] | None,
        Option("-b", "--backend", metavar="NAME", help="Keep to what this backend supports."),
    ] = None,
    operators: common.Operators = None,
    exclude_operators: common.ExcludedOperators = None,
    dtypes: common.Dtypes = None,
    focus: common.Focus = None,
    solver: common.Solver = None,
    plain: common.Plain = None,
    options: common.CompilerOptions = None,
    plugins: common.Plugins = None,
    json: common.Json = False,
) -> None:
    """Write random valid cases, each in a folder with its inputs."""
    flags = {"mode": mode, "nodes": nodes, "solver": solver, "backends": backends, "options": options}
    filters = {"operators": operators, "exclude_operators": exclude_operators, "dtypes": dtypes}
    settings = Settings().updated(flags | filters | {"plugins": plugins, "focus": focus, "plain": plain})
    MODES[settings.mode].check(settings)
    require_unused(output)
    paths = [output / f"{index:0{max(len(str(cases - 1)), 5)}}" for index in range(cases)]
    with open_workers(settings.case_targets(), settings.limits(), warm=False) as workers:
        for worker in (worker for worker in workers if worker.target.options):
            worker.is_usable()  # raises InputError for a bad option
        for path, case in zip(paths, MODES[settings.mode].cases(seed, settings, workers)):
            write_folder(path, case.files())
    if json:
        common.print_json({"cases": cases, "seed": seed, "paths": list(map(str, paths))})
    else:
        say(f"Wrote {counted(cases, 'case')} to {output}")

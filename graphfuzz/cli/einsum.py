"""`graphfuzz einsum`"""

from math import prod
from pathlib import Path
from random import Random
from typing import Annotated

from typer import Argument, Option

from graphfuzz.campaign.settings import Settings, split_list
from graphfuzz.cli import common
from graphfuzz.einsum.case import make_case, split
from graphfuzz.einsum.generate import mutated, random_tensor
from graphfuzz.einsum.mode import bounds
from graphfuzz.errors import InputError
from graphfuzz.files import read_arrays, require_unused, write_folder
from graphfuzz.oracle.check import check_everywhere
from graphfuzz.report.terminal import print_results
from graphfuzz.sandbox.worker import open_workers

_MUTANTS = 8
_MOST_POINTS = 10**8


def einsum(
    equation: Annotated[str, Argument(metavar="EQUATION", help="Such as ij,jk->ik.")],
    backends: common.Backends = None,
    formats: Annotated[
        str | None,
        Option(
            metavar="A,B", help="The storage of the operands, then of the result. [default: several, drawn]"
        ),
    ] = None,
    dims: Annotated[str, Option(metavar="i=3,j=5", help="Sizes of indices. [default: 4]")] = "",
    density: common.Density = None,
    patterns: common.Patterns = None,
    inputs: Annotated[list[Path] | None, Option(metavar="FILE", help="Operands, as .npz or .npy.")] = None,
    seed: Annotated[int, Option(min=0, metavar="S", help="The seed of the operands and formats.")] = 0,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="DIR", help="Save the cases, for repro and reduce.")
    ] = None,
    timeout: common.Timeout = None,
    options: common.CompilerOptions = None,
    plugins: common.Plugins = None,
    json: common.Json = False,
) -> None:
    """Check one einsum against NumPy, in the given storage formats or in several."""
    flags = {"mode": "einsum", "backends": backends, "plugins": plugins, "timeout": timeout}
    settings = Settings().updated(flags | {"options": options, "density": density, "patterns": patterns})
    random, (terms, _) = Random(seed), split(equation)
    if inputs:
        arrays = [array for file in inputs for _, array in read_arrays(file)]
    else:
        sizes = _sizes(dims, set("".join(terms)))
        arrays = [
            random_tensor(random, [sizes[i] for i in term], "float64", bounds(settings)) for term in terms
        ]
    case = make_case(equation, split_list(formats or ""), arrays)
    cases = [case, *(mutated(case, random) for _ in range(0 if formats else _MUTANTS))]
    if output:
        require_unused(output)
        write_folder(
            output, {f"{n}/{name}": data for n, c in enumerate(cases) for name, data in c.files().items()}
        )
    if not (targets := settings.targets()):
        raise InputError("no sparse compiler is installed; install graphfuzz with its `sparse` extra")
    rows = []
    with open_workers(targets, settings.limits()) as workers:
        for case in cases:
            name, results = f"{case.equation} as {','.join(case.formats)}", check_everywhere(case, workers)
            rows += [(name, result) for result in results]
            if not json:
                print_results(name, results)
    if json:
        common.print_json({"results": [{"case": name} | result.to_json() for name, result in rows]})
    common.exit_for_verdicts(result.verdict for _, result in rows)


def _sizes(dims: str, indices: set[str]) -> dict[str, int]:
    sizes = dict.fromkeys(indices, 4)
    for setting in split_list(dims):
        index, _, size = setting.partition("=")
        if index not in indices or not size.isdecimal() or not int(size):
            raise InputError(
                f"--dims {setting!r}: write INDEX=SIZE, with an index of the einsum and a size above 0"
            )
        sizes[index] = int(size)
    if (points := prod(sizes.values())) > _MOST_POINTS:
        raise InputError(f"these sizes make {points:,} products; the limit is {_MOST_POINTS:,}")
    return sizes

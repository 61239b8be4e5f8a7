"""Exit codes, and the options that several commands share."""

import json
from collections.abc import Iterable
from enum import IntEnum
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer import Option

from graphfuzz.campaign.modes import MODES, choices
from graphfuzz.campaign.summary import Summary
from graphfuzz.files import require_file
from graphfuzz.oracle.mode import MAX_ELEMENTS
from graphfuzz.oracle.verdict import Verdict


class Exit(IntEnum):
    NOTHING_FOUND = 0
    FINDING = 1
    BAD_INPUT = 2
    OWN_FAULT = 3
    NOTHING_JUDGED = 125  # `git bisect run` skips on it
    INTERRUPTED = 130


def exit_for_verdicts(verdicts: Iterable[Verdict]) -> NoReturn:
    seen = set(verdicts)
    if any(verdict.is_finding for verdict in seen):
        raise typer.Exit(Exit.FINDING)
    raise typer.Exit(Exit.NOTHING_FOUND if Verdict.PASS in seen else Exit.NOTHING_JUDGED)


def exit_for_campaign(summary: Summary) -> NoReturn:
    if summary.interrupted:
        raise typer.Exit(Exit.INTERRUPTED)
    if summary.has_failed:
        raise typer.Exit(Exit.FINDING)
    if summary.judged and not summary.stopped and all(aim.fired for aim in summary.focus):
        raise typer.Exit(Exit.NOTHING_FOUND)
    raise typer.Exit(Exit.OWN_FAULT if summary.own_faults > summary.cases else Exit.NOTHING_JUDGED)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2))


_BACKEND = "NAME[@RELEASE|@PYTHON][:LEVEL,...]"

Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Backends = Annotated[
    list[str] | None,
    Option("-b", "--backend", metavar="BACKEND", help=f"The compiler, as {_BACKEND}. Repeat it for more."),
]
Old = Annotated[str, Option(metavar="BACKEND", help=f"The earlier release, as {_BACKEND}.")]
New = Annotated[str, Option(metavar="BACKEND", help="The later release.")]
Mode = Annotated[str | None, Option(metavar="|".join(MODES), help="The kind of case. [default: graph]")]
Oracles = Annotated[
    list[str] | None,
    Option("--oracle", metavar="A,B", help=f"How to judge: {', '.join(choices('oracles'))}; or all."),
]
Density = Annotated[
    float | None, Option(metavar="0..1", help="The share of elements that are not zero. [default: drawn]")
]
Patterns = Annotated[
    list[str] | None,
    Option("--pattern", metavar="A,B", help=f"Where those elements lie: {', '.join(choices('patterns'))}."),
]
Jobs = Annotated[
    int | None,
    Option("-j", "--jobs", metavar="J", help="How many jobs run at once. [default: the cores, up to 4]"),
]
Html = Annotated[
    Path | None,
    Option("--html", metavar="FILE", callback=require_file, help="Write one self-contained page."),
]
Junit = Annotated[
    Path | None, Option("--junit", metavar="FILE", callback=require_file, help="Write JUnit XML.")
]
Plugins = Annotated[
    list[Path] | None,
    Option("--plugin", metavar="FILE", help="A Python file with backends or operator specs."),
]
CompilerOptions = Annotated[
    list[str] | None,
    Option("--option", metavar="KEY=VALUE", help="A setting of the compiler; repeat it for more."),
]
TrustCode = Annotated[
    bool, Option("--trust-code", help="Run whatever code the programs in folders and findings hold or name.")
]
Timeout = Annotated[
    str | None, Option(metavar="DURATION", help="The limit for one compile and run, such as 30s.")
]
Memory = Annotated[str | None, Option(metavar="SIZE", help="The memory limit for one worker. [default: 4G]")]
KnownFile = Annotated[
    Path | None, Option("--known", metavar="FILE", help="Findings to count but not report; or `shipped`.")
]

Focus = Annotated[
    list[str] | None, Option(metavar="PASS", help="Aim at this pass; repeat it for more. See `passes`.")
]
Nodes = Annotated[int | None, Option(metavar="K", help="The size of each case. [default: 10]")]
Operators = Annotated[
    list[str] | None, Option("--operators", "--ops", metavar="A,B", help="Use only these operators.")
]
ExcludedOperators = Annotated[
    list[str] | None,
    Option("--exclude-operators", "--exclude-ops", metavar="A,B", help="Leave these operators out."),
]
Dtypes = Annotated[
    list[str] | None, Option(metavar="A,B", help="Use only these dtypes, such as float32,int64.")
]
Plain = Annotated[
    bool | None,
    Option(
        "--plain/--wide", help="Only small graphs of standard operators, on ordinary values. [default: wide]"
    ),
]
Solver = Annotated[
    str | None, Option(metavar="auto|z3", help="z3 sends every node through Z3. [default: auto]")
]

Inputs = Annotated[
    list[Path] | None,
    Option(
        metavar="FILE", help="The inputs, as .npz, .npy, .pb, .json, .safetensors or .pt; may be repeated."
    ),
]
Shapes = Annotated[
    list[str] | None,
    Option("--shape", metavar="NAME=SIZES", help="Set a symbolic dim (batch=4) or an input's shape (x=4,3)."),
]
InputSeed = Annotated[int, Option("--seed", min=0, metavar="S", help="The seed of the search for inputs.")]
MaxElements = Annotated[
    int | None, Option(min=1, metavar="N", help=f"The largest tensor to accept. [default: {MAX_ELEMENTS}]")
]

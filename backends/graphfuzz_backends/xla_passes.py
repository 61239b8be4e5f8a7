"""XLA's HLO passes: those that a compile can do without, and what XLA's own dumps show of them."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from graphfuzz_backends.sides import Show, around, without_and_with

CLEAN_UPS = ("tuple-simplifier", "cse")
# The general ones come late, since they also prepare what a special one gets wrong.
OPTIONAL = (
    "dot-library-rewriter",
    "cpu-parallel-task-assigner",
    "small-while-loop-hoisting",
    "transpose-folding",
    "topk-rewriter",
    "gemv-rewriter",
    "batch-dot-simplification",
    "tree_reduction_rewriter",
    "reduce-window-rewriter",
    "simplify-sorts",
    "reshape-mover",
    "dynamic-dimension-simplifier",
    "conditional-to-select",
    "simplify-conditional",
    "while-loop-invariant-code-motion",
    "while-loop-constant-sinking",
    "simplify-while-loops",
    "while-loop-trip-count-annotator",
    "literal-canonicalizer",
    "fusion",
    "algsimp",
    "constant_folding",
    *CLEAN_UPS,
)

_OPCODE = re.compile(r"(?m)^ +(?:ROOT )?%\S+ = (?:\(.*?\)|\S+) ([\w-]+)\(")
_PLUMBING = {"negate", "parameter", "constant", "broadcast", "bitcast", "reshape", "copy", "fusion", "tuple"}
_DUMP = re.compile(r"\.\d{4,}\.[^.]+\.after_([^.]+)\.before_([^.]+)\.txt$")
_SOURCE_PLACES = re.compile(
    r", metadata=\{[^}]*\}|^(FileNames|FunctionNames|FileLocations|StackFrames)\n(.+\n)*\n*", re.MULTILINE
)


def compile_with(model: Any, options: Mapping[str, Any]) -> Any:
    import jax

    function, shapes = model
    return jax.jit(function).lower(*shapes).compile(dict(options))


def _dumps(folder: Path) -> list[tuple[str, str, Path]]:
    """In order, each with the pass before it and the pass after it."""
    return [(name[1], name[2], x) for x in sorted(folder.iterdir()) if (name := _DUMP.search(x.name))]


def traced(model: Any, options: Mapping[str, Any], folder: Path) -> tuple[Any, dict[str, bool]]:
    # For just this pattern, XLA leaves out the passes that change nothing.
    compiled = compile_with(model, {**options, "xla_dump_to": str(folder), "xla_dump_hlo_pass_re": ".*"})
    return compiled, dict.fromkeys(OPTIONAL, False) | {
        name: True for name, _, _ in _dumps(folder) if name in OPTIONAL
    }


def show_around(
    model: Any, options: Callable[[Sequence[str]], Mapping[str, Any]], culprit: Sequence[str], show: Show
) -> None:
    """A crash leaves no time to read the dumps, so the result without the culprit is shown first."""
    without = _plain(compile_with(model, options(culprit)).as_text())
    show(without_and_with("The optimized HLO", culprit, without, None))
    with tempfile.TemporaryDirectory() as folder:
        try:
            compile_with(model, {**options([]), "xla_dump_to": folder, "xla_dump_hlo_pass_re": ".+"})
        finally:
            show(without_and_with("The optimized HLO", culprit, without, without))  # which withdraws it
            dumps = _dumps(Path(folder))
            for name in culprit:
                befores = (place for place, (_, following, _) in enumerate(dumps) if following == name)
                for run, place in enumerate(befores, 1):
                    before, *after = (_plain(path.read_text()) for _, _, path in dumps[place : place + 2])
                    show(around("HLO", name, before, after[0] if after else None, run))


def rewrite(without: str, with_: str) -> str:
    """Such as "multiply to select". A rule belongs to the last instruction that it replaces."""
    old, new = map(_opcodes, (without, with_))
    if not (gone := [name for name in old if name not in new]):
        return ", ".join(sorted(new))
    return f"{gone[-1]} to {', '.join(sorted(set(new) - set(old))) or 'nothing'}"


def _opcodes(hlo: str) -> list[str]:
    """Signs do not matter to the code that fuses an addition."""
    names = (name.replace("subtract", "add") for name in _OPCODE.findall(hlo))
    return list(dict.fromkeys(name for name in names if name not in _PLUMBING))


def _plain(hlo: str) -> str:
    return re.sub(r"\n{3,}", "\n\n", _SOURCE_PLACES.sub("", hlo))

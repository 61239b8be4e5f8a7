"""Edits towards the form that all cases of one fault share."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from graphfuzz.errors import InputError
from graphfuzz.oracle.judge import first_mismatch
from graphfuzz.sandbox.outcome import ServiceFailed
from graphfuzz.sandbox.worker import Worker
from graphfuzz.tir import ir
from graphfuzz.tir.arithmetic import Undefined
from graphfuzz.tir.case import Source, TirCase
from graphfuzz.tir.interpreter import interpret
from graphfuzz.tir.lowering import PHASES, Pass
from graphfuzz.tir.parser import parse
from graphfuzz.tir.shrink import Edit, checked
from graphfuzz.tir.sites import Site, sites
from graphfuzz_backends.tir_causes import ADVANCE

_PLAINEST = {"float32": ir.FLOATS[1:], "int32": (*ir.INTEGERS[1:], *ir.FLOATS)}
_ON_ANY_NUMBER = {"+", "-", "*", "min", "max", "abs", "Cast", *ir.COMPARISONS, *ir.CHOICES}
_SYNONYMS = {"truncdiv": "//", "truncmod": "%", "Select": "if_then_else"}


def advance(worker: Worker, case: TirCase) -> list[Edit]:
    """Has TVM apply steps and passes beforehand. Those that only lead up to a fault then drop out of it."""
    steps, passes = list(case.source.steps), list(case.source.passes)
    cut = [entry.name for entry in passes].index("tirx.FlattenBuffer")
    edits = []
    if case.func.blocks or any(entry.name not in PHASES for entry in passes[:cut]):
        later = [entry for entry in passes[:cut] if entry.name in PHASES] + passes[cut:]
        edits.append(partial(_advanced, worker, case, len(steps), passes[:cut], later))
    edits += [partial(_advanced, worker, case, count, [], passes) for count in range(len(steps), 0, -1)]
    for place, entry in enumerate(() if case.func.blocks else passes):
        if entry.name not in PHASES:
            edits.append(
                partial(_advanced, worker, case, 0, [entry], [*passes[:place], *passes[place + 1 :]])
            )
    return list(edits)


def _advanced(
    worker: Worker, case: TirCase, steps: int, now: Sequence[Pass], later: Sequence[Pass]
) -> TirCase | None:
    """None if that has changed the result, for then the fault lies in what was applied."""
    source = case.source
    try:
        text = worker.service(ADVANCE, text=Source(case.func, source.steps[:steps], now).text)["text"]
        (func,) = parse(text).values()
    except (ServiceFailed, InputError):
        return None
    if func.params != case.func.params or not _agree(func, case):
        return None
    return checked(case, func=func, steps=source.steps[steps:], passes=later)


def _agree(func: ir.Func, case: TirCase) -> bool:
    try:
        results = [allowed.value for allowed in interpret(func, case.inputs)]
    except Undefined:
        return False
    return not first_mismatch(case.expected.allowed, results)


def forward_stores(case: TirCase) -> list[Edit]:
    """A local buffer that is written in one place gives way to the value written."""
    places = [] if case.func.blocks else sites(case.func)
    stores = [site for site in places if isinstance(site.node, ir.Store)]
    counts = Counter(site.node.buffer for site in stores)
    local = (s for s in stores if counts[s.node.buffer] == 1 and s.node.buffer not in case.func.params)
    return [partial(_forwarded, case, site) for site in local]


def _forwarded(case: TirCase, store: Site) -> TirCase | None:
    func = ir.put(case.func, store.path)
    for site in reversed(sites(func)):  # so that the paths yet to come stay valid
        if isinstance(site.node, ir.Load | ir.Alloc) and site.node.buffer == store.node.buffer:
            func = ir.put(func, site.path, *([store.node.value] if isinstance(site.node, ir.Load) else []))
    return checked(case, func=func) if _agree(func, case) else None


def fix_bounds(case: TirCase) -> list[Edit]:
    """A loop's bounds become constants, within which the analyzer can be questioned."""
    edits: list[Edit] = []
    for site in sites(case.func):
        if isinstance(loop := site.node, ir.For):
            start = ir.const(site.scope.bounds(loop.start)[0], loop.var.dtype)
            stop = ir.const(site.scope.bounds(loop.stop)[1], loop.var.dtype)
            if (start, stop) != (loop.start, loop.stop):
                func = ir.put(case.func, site.path, replace(loop, start=start, stop=stop))
                edits.append(partial(checked, case, func=func))
    return edits


def use_plain_types(case: TirCase) -> list[Edit]:
    """One type at a time becomes int32 or float32, so that casts go."""
    used = {node.dtype for node in ir.nodes(case.func) if isinstance(node, ir.Expr)}
    return [
        partial(_with_type, case, old, new) for new, olds in _PLAINEST.items() for old in olds if old in used
    ]


def _with_type(case: TirCase, old: str, new: str) -> TirCase | None:
    scale, (least, most) = 1, ir.LIMITS[new]
    if old in ir.FLOATS and new not in ir.FLOATS:
        scale = 4  # inputs are quarters
        if {op.name for op in _operations(case.func) if op.args[-1].dtype == old} - _ON_ANY_NUMBER:
            return None

    def retyped(node: Any) -> Any:
        if isinstance(node, tuple):
            return tuple(map(retyped, node))
        if not hasattr(node, "__dataclass_fields__"):
            return node
        if isinstance(node, ir.Const):
            return ir.const(min(max(node.value, least), most), new) if node.dtype == old else node
        parts = {name: retyped(part) for name, part in vars(node).items()}
        node = replace(node, **(parts | {"dtype": new} if parts.get("dtype") == old else parts))
        return ir.cast(node.args[0], node.dtype) if isinstance(node, ir.Op) and node.name == "Cast" else node

    inputs = {
        name: np.clip(np.nan_to_num(x.astype(float)) * scale, least, most).astype(new)
        if x.dtype == old
        else x
        for name, x in case.inputs.items()
    }
    return checked(case, inputs, func=retyped(case.func))


def use_plain_words(case: TirCase) -> list[Edit]:
    """Such as floor division for truncating division."""
    names = sorted({op.name for op in _operations(case.func)} & _SYNONYMS.keys())
    return [partial(checked, case, func=_renamed(case.func, name)) for name in names]


def _renamed(node: Any, name: str) -> Any:
    for field, index, child in ir.children(node):
        node = ir.put(node, ((field, index),), _renamed(child, name))
    return replace(node, name=_SYNONYMS[name]) if isinstance(node, ir.Op) and node.name == name else node


def _operations(func: ir.Func) -> Iterator[ir.Op]:
    return (node for node in ir.nodes(func) if isinstance(node, ir.Op))


NORMALIZERS = (forward_stores, fix_bounds, use_plain_types, use_plain_words)  # besides `advance`

"""Edits that make a low-level case simpler: its passes, its schedule, its statements and its values."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from graphfuzz.tir import ir
from graphfuzz.tir.arithmetic import Undefined
from graphfuzz.tir.case import Source, TirCase
from graphfuzz.tir.lowering import PHASES, Pass, illegality
from graphfuzz.tir.sites import is_sound, sites, written

Edit = Callable[[], TirCase | None]
_Shrinker = Callable[[TirCase], Sequence[Edit]]


def checked(case: TirCase, inputs: Mapping[str, Any] | None = None, **changes: Any) -> TirCase | None:
    source: Source = replace(case.source, **changes)
    used = {node.buffer for node in ir.nodes(source.func) if isinstance(node, ir.Load | ir.Store)}
    body = tuple(s for s in source.func.body if not isinstance(s, ir.Alloc) or s.buffer in used)
    func = ir.Func(tuple(buffer for buffer in source.func.params if buffer in used), body)
    if illegality(source.passes) or not set(written(func)) & set(func.params) or not is_sound(func):
        return None
    arrays = {buffer.name: np.zeros(buffer.shape, buffer.dtype) for buffer in func.params} | case.inputs
    fitted = {
        buffer.name: np.array((inputs or arrays)[buffer.name][tuple(map(slice, buffer.shape))])
        for buffer in func.params
    }
    try:
        return TirCase(replace(source, func=func, steps=source.steps if func.blocks else ()), fitted)
    except Undefined:
        return None


def _of_functions(variants: Callable[[ir.Func], Iterator[ir.Func]]) -> _Shrinker:
    return lambda case: [partial(checked, case, func=func) for func in variants(case.func)]


def drop_passes(case: TirCase) -> list[Edit]:
    passes = list(case.source.passes)
    optional = [place for place, entry in enumerate(passes) if entry.name not in PHASES]
    length, lists = len(optional), []
    while length:
        for start in range(0, len(optional), length):
            lists.append(
                [entry for i, entry in enumerate(passes) if i not in optional[start : start + length]]
            )
        length //= 2
    for place, (name, options) in enumerate(passes):
        fewer = ({key: value for key, value in options.items() if key != dropped} for dropped in options)
        lists += [[*passes[:place], Pass(name, kept), *passes[place + 1 :]] for kept in fewer]
    return [partial(checked, case, passes=shorter) for shorter in lists]


def drop_steps(case: TirCase) -> list[Edit]:
    steps = list(case.source.steps)
    lists = [[], *([*steps[:place], *steps[place + 1 :]] for place in range(len(steps)))] if steps else []
    return [partial(checked, case, steps=shorter) for shorter in lists]


@_of_functions
def drop_stages(func: ir.Func) -> Iterator[ir.Func]:
    """A temporary buffer at a cut becomes a parameter."""
    if func.blocks:
        yield ir.Func(func.params, ir.without_blocks(func.body))
    for place, statement in enumerate(func.body):
        others = (*func.body[:place], *func.body[place + 1 :])
        if isinstance(statement, ir.Alloc):
            yield ir.Func((*func.params, statement.buffer), others)
        elif func.blocks:
            yield ir.Func(func.params, others)


@_of_functions
def drop_statements(func: ir.Func) -> Iterator[ir.Func]:
    for site in sites(func):
        node, options = site.node, list[ir.Body]()
        match node:
            case ir.If(_, then, orelse):
                options = [then, orelse, (replace(node, orelse=()),)] if orelse else [then]
            case ir.For(var, start, stop, body, kind):
                last = ir.const(site.scope.bounds(stop)[1] - 1, var.dtype)
                options = [ir.substitute(body, {var: value}) for value in (start, last)]
                options += [] if kind == "serial" else [(replace(node, kind="serial"),)]
            case ir.Let(var, value):
                yield ir.substitute(ir.put(func, site.path), {var: value})
        if isinstance(node, ir.Stmt):
            yield from (ir.put(func, site.path, *new) for new in [(), *options])


@_of_functions
def simplify_expressions(func: ir.Func) -> Iterator[ir.Func]:
    for site in sites(func):
        node = site.node
        if isinstance(node, ir.Const) and node.dtype != ir.BOOL:
            size = min(abs(node.value), 1e300)
            sizes = (0, 1, 2, int(size**0.5), size // 2)
            smaller = [n if node.value > 0 or n <= 2 else -n for n in sizes if n < size] + (
                [-1] if size > 1 else []
            )
            options: list[ir.Expr] = [
                ir.const(n, node.dtype) for n in dict.fromkeys(smaller) if n >= ir.LIMITS[node.dtype][0]
            ]
        elif isinstance(node, ir.Var | ir.Load | ir.Op):
            parts = [part for part in ir.nodes(node) if part is not node and part.dtype == node.dtype]
            options = [ir.const(0, node.dtype), ir.const(1, node.dtype), *dict.fromkeys(parts)][:8]
        else:
            continue
        yield from (ir.put(func, site.path, option) for option in options)


@_of_functions
def shrink_sizes(func: ir.Func) -> Iterator[ir.Func]:
    """All buffers, loops and axes of one size together; then, without blocks, one buffer's axis."""
    buffers = [*func.params, *(node.buffer for node in ir.nodes(func) if isinstance(node, ir.Alloc))]
    sizes = {size for buffer in buffers for size in buffer.shape}
    sizes |= {axis.extent for block in func.blocks for axis in block.axes}
    for old in sorted(sizes, reverse=True):
        for new in sorted({n for n in (1, 2, old // 2, old - 1) if 0 < n < old}):
            table = {b: replace(b, shape=tuple(new if n == old else n for n in b.shape)) for b in buffers}
            yield _resized(ir.substitute(func, table), old, new)
    for buffer in () if func.blocks else buffers:
        for axis, old in enumerate(buffer.shape):
            for new in {1, old // 2} - {0, old}:
                shape = (*buffer.shape[:axis], new, *buffer.shape[axis + 1 :])
                yield ir.substitute(func, {buffer: replace(buffer, shape=shape)})


def _resized(node: Any, old: int, new: int) -> Any:
    for field, index, child in ir.children(node):
        if isinstance(child, ir.Stmt | ir.Axis):
            node = ir.put(node, ((field, index),), _resized(child, old, new))
    if isinstance(node, ir.For) and node.stop == ir.Const(old, node.stop.dtype):
        return replace(node, stop=ir.Const(new, node.stop.dtype))
    return replace(node, extent=new) if isinstance(node, ir.Axis) and node.extent == old else node


def simplify_values(case: TirCase) -> list[Edit]:
    return [
        partial(checked, case, case.inputs | {name: np.full_like(array, value)})
        for name, array in case.inputs.items()
        for value in (0, 1)
        if array.any() and (array != value).any()
    ]


SHRINKERS = (
    drop_steps,
    drop_passes,
    drop_stages,
    drop_statements,
    simplify_expressions,
    shrink_sizes,
    simplify_values,
)

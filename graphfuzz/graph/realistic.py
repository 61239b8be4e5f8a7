"""What sets a reduced graph apart from a real model, and the edits that take that away."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx_ir import DataType

from graphfuzz.graph.case import GraphCase
from graphfuzz.graph.edit.editing import Edit, edit, is_clear
from graphfuzz.graph.edit.order import special_kinds
from graphfuzz.graph.evaluate.cell import Cell
from graphfuzz.graph.generate.constraints import constrain
from graphfuzz.graph.generate.solver import Context, Problem
from graphfuzz.graph.ir.builder import Builder
from graphfuzz.graph.ir.graph import Node
from graphfuzz.oracle.caveats import ORDINARY_TYPES, Caveats, of_types, unusual
from graphfuzz_operators import Invalid
from graphfuzz_operators.dtypes import ANY_FLOAT, BOOL, FLOAT, INT64, INTEGERS, LIMITS, NAMES, NUMPY
from graphfuzz_operators.elementwise import Elementwise

_EXTREME = 2**24  # from here on, float32 lacks some whole numbers
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")
_FOR_INTEGERS = (DataType.INT8, DataType.UINT8, DataType.INT32, INT64, FLOAT)
_RANKS, _SIZES = (2, 1, 4), (2, 3)
_WORK_LIMIT = 500_000

_context = cache(Context)


def caveats(case: GraphCase) -> Caveats:
    runs = [one.run for one in (case, *case.later)]
    cells = [cell for run in runs for cell in (run.inner | run.cells).values() if cell.dtype]
    leaves = [cell for run in runs for cell in run.data_leaves().values() if cell.dtype]
    settings = case.graph.static_values  # such as the empty shape of a scalar
    data = (cell for run in runs for name, cell in run.cells.items() if cell.dtype and name not in settings)
    return of_types(NAMES[cell.type.dtype] for cell in cells) | unusual(
        empty=any(not cell.data.numel() for cell in data),
        scalar=_scalars(case),
        special=any(map(special_kinds, leaves)),
        extreme=any(map(_is_extreme, leaves)),
    )


def need(case: GraphCase) -> str:
    """Of a reduced case, for `Outline.need`."""
    if any(
        not case.run.cells[name].data.numel()
        for name in case.graph.constants.keys() - case.graph.static_values
    ):
        return "an empty constant"
    leaves = (cell for one in (case, *case.later) for cell in one.run.data_leaves().values())
    return "large integers" if any(cell.dtype in INTEGERS and _is_extreme(cell) for cell in leaves) else ""


def _is_extreme(cell: Cell) -> bool:
    return bool(((size := cell.data.double().abs()).isfinite() & (size > _EXTREME)).any())


def _scalars(case: GraphCase) -> list[str]:
    """The leaves of one element where a real model has more: not scales, bounds, sizes or plain numbers."""
    leaves = {
        x: cell.data for x, cell in case.run.data_leaves().items() if cell.dtype not in (None, INT64, BOOL)
    }
    is_tiny = all(data.numel() <= 1 for data in leaves.values()) and not _has_a_larger_result(case)
    single = (x for x, data in leaves.items() if data.numel() == 1 and (is_tiny or not data.ndim))
    readers = case.graph.readers
    return [
        x
        for x in single
        if not all(
            _takes_a_number(n, x, x in case.graph.constants or not is_tiny) for n in readers.get(x, ())
        )
    ]


def _has_a_larger_result(case: GraphCase) -> bool:
    cells = (case.run.cells[name] for name in case.graph.producers if name)
    return any(cell.dtype and cell.data.numel() > 1 for cell in cells)


def _takes_a_number(node: Node, value: str, in_arithmetic: bool) -> bool:
    if isinstance(node.op, Elementwise) or node.bodies or not node.signature:
        return in_arithmetic
    place = node.inputs.index(value)
    if re.search(r"(?i)._scale|zero_?point", node.signature.input(place).name):
        return True
    inputs = () if node.domain else onnx.defs.get_schema(node.op_type, node.opset).inputs
    return any(re.search(r"(?i)scalar|\b0-?D", known.description) for known in inputs[place : place + 1])


def ordinary_types(case: GraphCase) -> list[Edit]:
    """For all the others at once, and then for each."""
    found = {cell.dtype for cell in case.run.cells.values() if cell.dtype}
    odd = sorted(dtype for dtype in found if NAMES[dtype] not in ORDINARY_TYPES)
    groups = [odd, *([dtype] for dtype in odd if len(odd) > 1)] if odd else []
    tables = [
        {old: FLOAT if old in ANY_FLOAT else new for old in group}
        for group in groups
        for new in _FOR_INTEGERS
    ]
    return [edit(case, _retype, case, table) for i, table in enumerate(tables) if table not in tables[:i]]


def _retype(g: Builder, case: GraphCase, table: Mapping[DataType, DataType]) -> None:
    for name, cell in case.run.data_leaves().items():
        if cell.dtype and cell.dtype in table:
            new = table[cell.dtype]
            g.assign(name, g.array(name).astype(np.float64).clip(*LIMITS[new]).astype(NUMPY[new]))
    for node in case.graph.nodes:
        given = {key: node.attributes[key] for key in _TYPE_ATTRIBUTES if key in node.attributes}
        if changed := {key: int(table[old]) for key, old in given.items() if old in table}:
            g.replace(node, replace(node, attributes={**node.attributes, **changed}))


def ordinary_shapes(case: GraphCase) -> list[Edit]:
    """Sizes of 0 and 1 grow as far as the graph allows, and a scalar gains axes."""
    leaves = case.run.data_leaves()
    wanting = [*_scalars(case), *(x for x, cell in leaves.items() if cell.dtype and not cell.data.numel())]
    # A constant of one element is often part of the pattern that a rewrite looks for.
    groups = dict.fromkeys(map(tuple, ([x for x in wanting if x in case.inputs], wanting)))
    ranks = _RANKS if any(leaves[x].data.ndim == 0 for x in wanting) else _RANKS[:1]
    return [
        edit(case, _grow, case, group, rank, everywhere)
        for everywhere in (True, False)
        for group in filter(None, groups)
        for rank in ranks
    ]


def _grow(g: Builder, case: GraphCase, wanting: tuple[str, ...], rank: int, everywhere: bool) -> None:
    """Unless `everywhere`, only the last axis of a leaf wants to, since a fault may need a size of 1."""
    problem, shapes = Problem(_context(), _WORK_LIMIT), {}
    leaves = {name: tuple(cell.data.shape) for name, cell in case.run.data_leaves().items() if cell.dtype}
    for name in sorted(leaves, key=lambda name: name not in wanting):  # the first wishes are kept longest
        old = leaves[name] or ((1,) * rank if name in wanting else ())
        wishes = [
            _SIZES[(len(old) - axis) % 2]
            if not size or (size == 1 and name in wanting and (everywhere or axis == len(old) - 1))
            else size
            for axis, size in enumerate(old)
        ]
        shapes[name] = tuple(problem.unknown(max(size, 1), 4 * wish, wish) for size, wish in zip(old, wishes))
    try:
        constrain(case.run, problem, shapes, is_clear(case.run), free_sizes=False)
    except (TypeError, IndexError, ValueError):  # a setting does not suit the new rank
        raise Invalid from None
    if (solution := problem.solve()) is None:
        raise Invalid
    for name, old in leaves.items():
        if (shape := tuple(map(solution, shapes[name]))) != old:
            g.assign(name, _filled(g.array(name), shape))
            if (was := g.declared.pop(name, None)) and was.shape and len(was.shape) == len(shape):
                dims = (size if isinstance(dim, int) else dim for dim, size in zip(was.shape, shape))
                g.declared[name] = was._replace(shape=tuple(dims))


def _filled(array: Any, shape: tuple[int, ...]) -> Any:
    """With its own values, varied in a way that keeps them within any operator's domain."""
    tiled = np.resize(array, shape) if array.size else np.ones(shape, array.dtype)
    if array.dtype.kind != "f" or array.size > 1:
        return tiled
    factors = np.resize([1, 0.5, 0.75, 0.25, 0.625], prod(shape)).reshape(shape)
    return (tiled * factors).astype(array.dtype)

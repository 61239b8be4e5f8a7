"""Edits that shrink tensors. Z3 finds sizes for the rest of the graph that keep it valid."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import onnx_ir as ir
import z3

from graphfuzz.graph.case import GraphCase
from graphfuzz.graph.reference.plan import Step
from graphfuzz.graph.shrink.details import change_setting
from graphfuzz.graph.shrink.editor import Edit, Editor, Refused, edit, is_clear
from graphfuzz.graph.solver import Problem
from graphfuzz_operators import Call, Invalid, TensorType
from graphfuzz_operators.terms import Term

_WORK_LIMIT = 500_000
_ONE_BY_ONE_UP_TO = 15  # nodes

_context = cache(z3.Context)  # making one costs more than most queries here


def shrink_shapes(case: GraphCase) -> list[Edit]:
    """All dims at once; then every dim of one size; then single dims. Either end of the data is kept."""
    leaves = {value: tuple(cell.data.shape) for value, cell in case.data_leaves().items() if cell.dtype}
    dims = [
        (value, axis, size) for value, shape in leaves.items() for axis, size in enumerate(shape) if size > 1
    ]
    wishes = [{(v, axis): most for v, axis, size in dims if size > most} for most in (1, 2, 3, 4)]
    edits = [edit(case, _shrink, wish, False, False) for wish in wishes if wish]
    groups = [
        [dim for dim in dims if dim[2] == size] for size in sorted({dim[2] for dim in dims}, reverse=True)
    ]
    for group in groups + [[dim] for dim in dims] if case.size <= _ONE_BY_ONE_UP_TO else ():
        size = group[0][2]
        for most in sorted({1, (size + 1) // 2, size - 1}):
            wish = {(value, axis): most for value, axis, _ in group}
            edits += [edit(case, _shrink, wish, True, from_end) for from_end in (False, True)]
    return edits


def _shrink(editor: Editor, wish: dict[tuple[ir.Value, int], int], insist: bool, from_end: bool) -> None:
    problem = Problem(_context(), _WORK_LIMIT)
    cells = editor.case.run.cells
    leaves = editor.case.data_leaves()

    def dim(value: ir.Value, axis: int, size: int) -> Term:
        most = min(wish.get((value, axis), size), size)
        return problem.unknown(1, most if insist else size, most) if size > 1 else size

    shapes = {
        value: tuple(dim(value, axis, size) for axis, size in enumerate(cell.data.shape))
        for value, cell in leaves.items()
        if cell.dtype
    }
    clear = is_clear(editor.case.run)
    settings = {
        step: _constrain(step, editor.case, problem, shapes, clear) for step in editor.case.run.plan.steps
    }
    solution = problem.solve()
    if solution is None:
        raise Refused
    changed = False
    for value in shapes.keys() & leaves.keys():
        shape = tuple(map(solution, shapes[value]))
        if shape != tuple(cells[value].data.shape):
            window = tuple(
                slice(old - new, old) if from_end else slice(new)
                for old, new in zip(cells[value].data.shape, shape)
            )
            editor.assign(value, editor.recorded(value)[window])
            changed = True
    if not changed:
        raise Refused
    for step, named in settings.items():
        for name, setting in named.items():
            change_setting(editor, step, name, _each(solution, setting))


def _constrain(
    step: Step, case: GraphCase, problem: Problem, shapes: dict[ir.Value, Any], clear: bool
) -> dict[str, Any]:
    """Adds the step's constraints and its results' shapes, and returns its settings that may change."""
    cells = case.run.cells
    old = step.bind(cells)[0]
    if step.op and old:
        operands = [
            TensorType(type_.dtype, shapes.get(value, type_.shape)) if value and type_ else None
            for value, type_ in zip(step.operands, old.operands)
        ]
        free = [
            name
            for name in step.op.sizes
            if name in step.node.attributes or step.static.get(name) in case.run.plan.constants
        ]
        settings = {name: _each(partial(_at_most, problem), old.attributes[name]) for name in free}
        call = Call(step.opset, operands, old.attributes | settings, old.output_count)
        try:
            results = step.op.infer(call, clear)
        except Invalid:
            raise Refused from None
        problem.require(*call.constraints)
        for value, (_, shape) in zip(step.node.outputs, results):
            shapes[value] = shape
            problem.require(*(new >= min(size, 1) for new, size in zip(shape, cells[value].data.shape)))
        return settings
    for value in step.reads:  # with no spec to ask, its operands keep their shapes
        if value in shapes:
            problem.require(*(new == size for new, size in zip(shapes[value], cells[value].data.shape)))
    return {}


def _at_most(problem: Problem, size: int) -> Term:
    return problem.unknown(1, size, size) if size > 1 else size


def _each(function: Callable[[Any], Any], setting: Any) -> Any:
    return list(map(function, setting)) if isinstance(setting, list) else function(setting)


def drop_axes(case: GraphCase) -> list[Edit]:
    """Leading axes of size 1: of all leaves together, then of each."""
    leaves = [
        value for value, cell in case.data_leaves().items() if cell.dtype and cell.data.shape[:1] == (1,)
    ]
    return [edit(case, _squeeze, group) for group in [leaves, *([leaf] for leaf in leaves)] if group]


def _squeeze(editor: Editor, leaves: list[ir.Value]) -> None:
    for value in leaves:
        editor.assign(value, np.asarray(editor.recorded(value)[0]))

"""A whole graph's shape constraints, for Z3 to find other sizes at which it is valid."""

from collections.abc import Callable
from functools import partial
from typing import Any

import onnx_ir as ir

from graphfuzz.graph.reference.plan import Step
from graphfuzz.graph.reference.run import Run
from graphfuzz.graph.solver import Problem
from graphfuzz_operators import Call, TensorType
from graphfuzz_operators.terms import Shape, Term


def constrain(
    run: Run, problem: Problem, shapes: dict[ir.Value, Shape], clear: bool, free_sizes: bool
) -> dict[Step, dict[str, Any]]:
    """`shapes` holds the leaves that may change, and gains the results. May raise Invalid.

    With `free_sizes`, settings such as a Reshape's shape may shrink too; they are returned.
    """
    cells, settings = run.cells, {}
    for step in run.plan.steps:
        old = step.bind(cells)[0]
        if step.op is None or old is None:  # with no spec to ask, its operands keep their shapes
            for value in filter(shapes.__contains__, step.reads):
                problem.require(*(new == size for new, size in zip(shapes[value], cells[value].data.shape)))
            continue
        if any(value not in run.plan.constants for value in step.static.values()):
            continue  # its sizes are computed, and only running it tells whether they still suit
        operands = [
            TensorType(type_.dtype, shapes.get(value, type_.shape)) if value and type_ else None
            for value, type_ in zip(step.operands, old.operands)
        ]
        free = [
            name for name in step.op.sizes if free_sizes and name in (*step.node.attributes, *step.static)
        ]
        settings[step] = {name: each(partial(_at_most, problem), old.attributes[name]) for name in free}
        call = Call(step.opset, operands, old.attributes | settings[step], old.output_count)
        call.guess = problem.guess
        results = step.op.infer(call, clear)
        problem.require(*call.constraints)
        for value, (_, shape) in zip(step.node.outputs, results):
            shapes[value] = shape
            problem.require(*(new >= min(size, 1) for new, size in zip(shape, cells[value].data.shape)))
    return settings


def _at_most(problem: Problem, size: int) -> Term:
    return problem.unknown(1, size, size) if size > 1 else size


def each(function: Callable[[Any], Any], setting: Any) -> Any:
    return list(map(function, setting)) if isinstance(setting, list) else function(setting)

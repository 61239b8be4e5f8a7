"""Making input dims symbolic, with a second set of sizes for them that Z3 finds."""

from random import Random

import onnx_ir as ir
import z3
from numpy.random import Generator

from graphfuzz.errors import InputError
from graphfuzz.graph.case import GraphCase
from graphfuzz.graph.constraints import constrain
from graphfuzz.graph.reference.plan import Plan
from graphfuzz.graph.reference.run import Run
from graphfuzz.graph.reference.search import search
from graphfuzz.graph.solver import Problem
from graphfuzz.graph.values import draw_values
from graphfuzz_operators import Invalid, TensorType

_MAX_ELEMENTS = 2**16


def with_symbolic_dims(
    case: GraphCase, random: Random, values: Generator, context: z3.Context
) -> GraphCase | None:
    """None if the constants and attributes fix every size, or ONNX's checker needs them fixed."""
    old = {value: case.run.cells[value].type for value in case.model.graph.inputs}
    sizes = sorted({size for _, shape in old.values() for size in shape if size > 1})
    if not sizes:
        return None
    # Dims of one size mostly have to change together.
    wishes = {size: random.choice((size, 1, size + 1, 2 * size)) for size in sizes}
    size = random.choice(sizes)
    wishes[size] = random.choice((1, size + 1, 2 * size))
    problem = Problem(context)
    shapes = {
        value: tuple(problem.unknown(1, 2 * dim, wishes[dim]) if dim > 1 else dim for dim in shape)
        for value, (_, shape) in old.items()
    }
    try:
        constrain(case.run, problem, shapes, clear=True, free_sizes=False)
    except Invalid:
        return None
    solution = problem.solve()
    new = (
        {value: TensorType(old[value].dtype, tuple(map(solution, shapes[value]))) for value in old}
        if solution
        else old
    )
    if new == old:
        return None
    inputs = {
        v.name or "": case.inputs[v.name or ""] if new[v] == old[v] else draw_values(values, new[v])
        for v in old
    }
    plan = Plan(case.model.graph)
    run = Run(plan, plan.leaves(inputs), max_elements=_MAX_ELEMENTS)
    try:
        if not search(run, list(old), values):
            return None
    except InputError:  # a computed shape did not follow, or a tensor grew too large
        return None
    if any(cell.data.ndim != run.cells[value].data.ndim for value, cell in case.run.cells.items()):
        return None  # a Squeeze without axes, whose result no one shape could declare
    fixed = {value: value.shape for value in case.run.cells}
    _declare(case.run, run)
    second = GraphCase(case.model, {value.name or "": run.cells[value].to_numpy() for value in old}, run=run)
    if not second.passes_checker():  # some of its rules take an unknown dim for 0
        for value, shape in fixed.items():
            value.shape = shape
        return None
    return GraphCase(case.model, case.inputs, run=case.run, second=second, onnx_bytes=second.onnx_bytes)


def _declare(first: Run, second: Run) -> None:
    """Input dims that change alike share a name; other dims that change are left unnamed."""
    for value, cell in first.cells.items():
        pairs = list(zip(cell.data.shape, second.cells[value].data.shape))
        if any(a != b for a, b in pairs):
            named = value.is_graph_input()
            value.shape = ir.Shape([a if a == b else f"n{a}_{b}" if named else None for a, b in pairs])

"""Changing a case, and the checks that make the result a valid case again."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

from graphfuzz.errors import InputError
from graphfuzz.graph.case import GraphCase
from graphfuzz.graph.evaluate.run import Run, with_constants_deferred
from graphfuzz.graph.formats.protobuf import passes_checker, write_model
from graphfuzz.graph.ir.builder import Builder
from graphfuzz.graph.ir.graph import Declared, Graph
from graphfuzz_operators import Invalid
from graphfuzz_operators.dtypes import NARROW

Edit: TypeAlias = Callable[[], GraphCase | None]


def builder_of(case: GraphCase) -> Builder:
    return Builder(case.graph, case.inputs, case.run.inner | case.run.cells)


def edit(case: GraphCase, change: Callable[..., None], *arguments: Any) -> Edit:
    """`change(builder, *arguments)`, put off until it is needed."""

    def apply() -> GraphCase | None:
        try:
            g = builder_of(case)
            g.kept.update(_dead_ends(case.graph))  # a fault may need dead code; it goes as other nodes do
            change(g, *arguments)
            return _checked(g, case)
        except (Invalid, InputError):
            return None

    return apply


def _dead_ends(graph: Graph) -> list[str]:
    used = {*graph.readers, *graph.outputs} - {""}
    return [name for node in graph.nodes if used.isdisjoint(node.outputs) for name in node.outputs if name]


def _checked(g: Builder, case: GraphCase) -> GraphCase | None:
    graph, before = g.finish(), case.run
    means = before.means._replace(kept=before.means.kept and ())
    try:
        run = Run(
            graph if means.kept is None else with_constants_deferred(graph), g.fed, means, before
        ).complete()
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError):
        return None  # specs expect well-typed operands, which an edit may not leave
    if (run.breaches and not before.breaches) or (not is_clear(run) and is_clear(before)):
        return None
    if has_narrow_ends(run) and not has_narrow_ends(before):
        return None
    if not _has_shapes(run) and _has_shapes(before):
        return None
    uses = [before.notes[node].borrowed.use for node in before.borrowed]
    if any(run.notes[node].borrowed.use not in uses for node in run.borrowed):
        return None  # without a spec, a node is known to be valid only as it was
    if any(graph.opsets.keys() - {""}) and not _is_well_typed(run) and _is_well_typed(before):
        return None  # ONNX's checker knows no vendor's node
    edited = GraphCase(run.declaring(), options=case.options)
    if not passes_behind_vendors(edited) and passes_behind_vendors(case):
        return None
    return edited if edited.passes_checker() else None


def passes_behind_vendors(case: GraphCase) -> bool:
    """ONNX's checker, with inputs for vendors' results. It reports nothing behind such a node."""
    graph, cells = case.graph, case.run.cells
    vendors = [node for node in graph.nodes if node.domain and all(cells[x].dtype for x in node.outputs if x)]
    results = {x: cells[x] for node in vendors for x in node.outputs if x}
    if graph.readers.keys().isdisjoint(results) or case.beside:
        return True
    types = {x: Declared(cell.dtype, (None,) * cell.data.ndim) for x, cell in results.items()}
    nodes = tuple(node for node in graph.nodes if node not in vendors)
    standard = replace(graph, inputs=(*graph.inputs, *types), nodes=nodes, types={**graph.types, **types})
    return passes_checker(write_model(standard))


def has_narrow_ends(run: Run) -> bool:
    """An input or output of a type that few compilers can be fed or return."""
    return any(run.cells[name].dtype in NARROW for name in (*run.inputs, *run.graph.outputs))


def _has_shapes(run: Run) -> bool:
    return all(cell.shape_known for cell in run.cells.values()) and not run.misdeclares_a_body()


def is_clear(run: Run) -> bool:
    """Of ONNX's ambiguities. A case that was must stay so, or its report would invite an argument."""
    try:
        for node, call in run.calls():
            if node.op:
                node.op.require_clear(call)
    except Invalid:
        return False
    return True


def _is_well_typed(run: Run) -> bool:
    for node, note in run.notes.items():
        if node.op and node.signature and note.call:
            dtypes = [operand.dtype if operand else None for operand in note.call.operands]
            if not node.signature.accepts(node.op.static, dtypes, [*node.attributes, *node.static]):
                return False
    return True

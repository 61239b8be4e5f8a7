"""Edits that remove or replace nodes."""

from collections.abc import Collection, Sequence

import numpy as np
import onnx_ir as ir

from graphfuzz.graph.case import GraphCase
from graphfuzz.graph.reference.control_flow import unfolds
from graphfuzz.graph.reference.plan import Step
from graphfuzz.graph.shrink.editor import Edit, Editor, Refused, edit
from graphfuzz_operators import OPERATORS

# What stands in for a node that a fault needs only to be there, simplest first.
STAND_INS = ("Identity", "Neg", "Abs", "Not")
_REPLACEMENTS = (*STAND_INS, "Transpose")  # which stands for any operator that only moves elements
_ALONE_UP_TO = 60  # nodes


def drop_outputs(case: GraphCase) -> list[Edit]:
    outputs = list(case.model.graph.outputs)
    if len(outputs) < 2:
        return []
    choices = [[output] for output in outputs]
    choices += [[other for other in outputs if other is not output] for output in outputs]
    return [edit(case, _keep_outputs, kept) for kept in choices]


def _keep_outputs(editor: Editor, kept: Sequence[ir.Value]) -> None:
    editor.set_outputs(map(editor.value, kept))


def drop_nodes(case: GraphCase) -> list[Edit]:
    """One node alone, which most faults need; then without ever shorter runs of nodes."""
    steps = case.run.plan.steps
    if len(steps) < 2:
        return []
    edits = [edit(case, cut, {*steps} - {step}, None) for step in steps if len(steps) <= _ALONE_UP_TO]
    length = len(steps) // 2
    while length:
        for end in range(len(steps), 0, -length):
            edits.append(edit(case, cut, set(steps[max(end - length, 0) : end]), None))
        length //= 2
    return edits + [edit(case, cut, {step}, True) for step in steps]


def cut(editor: Editor, removed: Collection[Step], as_constants: bool | None) -> None:
    """Feed what the removed nodes made its recorded value; what only they read becomes an output."""
    plan = editor.case.run.plan
    kept = [step for step in plan.steps if step not in removed]
    read = {value for step in kept for value in step.reads}
    static = {value for step in kept for value in step.static.values()}
    constant = constant_values(editor.case)
    for value in (value for step in plan.steps if step in removed for value in step.node.outputs):
        if value in read:
            fixed = as_constants or value in constant or value in static
            editor.redirect(editor.value(value), editor.leaf(editor.recorded(value), fixed))
    editor.set_outputs(
        editor.value(value)
        for step in kept
        for value in step.node.outputs
        if value.is_graph_output() or (value.uses() and value not in read)
    )


def constant_values(case: GraphCase) -> set[ir.Value]:
    """Those that a compiler can fold."""
    constant = set(case.run.plan.constants)
    for step in case.run.plan.steps:
        if constant.issuperset(step.reads):
            constant.update(step.node.outputs)
    return constant


def inline_bodies(case: GraphCase) -> list[Edit]:
    """A branch of an If, or one trip of a Loop, in place of it."""
    steps = [step for step in case.run.plan.steps if step.op is None and unfolds(step)]
    return [edit(case, _inline, step, name) for step in steps for name in step.node.attributes]


def _inline(editor: Editor, step: Step, attribute: str) -> None:
    node = editor.node(step)
    body: ir.Graph = node.attributes[attribute].value
    if body.inputs:
        given = [editor.leaf(np.array(0), True), editor.leaf(np.array(True), True), *node.inputs[2:]]
        for value, source in zip(body.inputs, filter(None, given)):
            editor.redirect(value, source)
    for value in body.initializers.values():
        assert value.const_value is not None
        editor.redirect(value, editor.leaf(value.const_value.numpy(), constant=True))
    results, inner = list(body.outputs)[-len(node.outputs) :], list(body)
    if any(value.producer() not in inner for value in results):
        raise Refused
    body.outputs.clear()
    body.remove(inner)
    editor.graph.insert_before(node, inner)
    for old, new in zip(node.outputs, results):
        editor.redirect(old, new)
    editor.set_outputs(
        dict(zip(node.outputs, results)).get(value, value) for value in list(editor.graph.outputs)
    )


def cut_edges(case: GraphCase) -> list[Edit]:
    """Where a value has several readers, give one of them an input of its own."""
    return [
        edit(case, _cut_edge, step, index)
        for step in case.run.plan.steps
        for index, value in enumerate(step.node.inputs)
        if value is not None and len(value.uses()) > 1 and value not in step.static.values()
    ]


def _cut_edge(editor: Editor, step: Step, index: int) -> None:
    value = step.node.inputs[index]
    assert value is not None
    leaf = editor.leaf(editor.recorded(value), value in constant_values(editor.case))
    editor.node(step).replace_input_with(index, leaf)


def bypass_nodes(case: GraphCase) -> list[Edit]:
    return [
        edit(case, _bypass, step, operand)
        for step in case.run.plan.steps
        for operand in dict.fromkeys(step.operands)
        if operand is not None and step.node.outputs[0].uses()
    ]


def _bypass(editor: Editor, step: Step, operand: ir.Value) -> None:
    editor.redirect(editor.value(step.node.outputs[0]), editor.value(operand))


def simplify_operators(case: GraphCase) -> list[Edit]:
    """So that the same fault reduces to the same operators, whatever surrounded it."""
    steps = case.run.plan.steps
    return [
        edit(case, _stand_in, step, name, operand)
        for step in (steps if len(steps) > 1 else ())
        for name in _REPLACEMENTS[: (*_REPLACEMENTS, step.node.op_type).index(step.node.op_type)]
        for operand in dict.fromkeys([*(v for v in step.operands if v is not None and v.producer()), None])
    ]


def _stand_in(editor: Editor, step: Step, name: str, operand: ir.Value | None) -> None:
    """On one of the node's computed operands, or else on an input that gives the same result."""
    result = next((value for value in step.node.outputs if value.uses()), step.node.outputs[0])
    if operand is not None:
        source, array = editor.value(operand), editor.recorded(operand)
    else:
        array = editor.recorded(result)
    kinds = {"Neg": "fi", "Abs": "u", "Not": "b"}.get(name, array.dtype.kind)
    if array.dtype.kind not in kinds or (name == "Transpose" and operand is None):
        raise Refused
    if operand is None:
        source = editor.leaf(-array if name == "Neg" else ~array if name == "Not" else array, constant=False)
    _replace(editor, step, result, ir.Node("", name, [source], name=step.node.name))


def basic_operators(case: GraphCase) -> list[Edit]:
    """A fault of a basic operator also shows in those that compilers build on it."""
    return [
        edit(case, _to_core, step, *core)
        for step in case.run.plan.steps
        if step.op and (call := step.bind(case.run.cells)[0])
        for core in step.op.cores(call)
    ]


def _to_core(editor: Editor, step: Step, name: str, index: int, static: dict[str, list[int]]) -> None:
    signature, operand = OPERATORS[name].signature(step.opset), step.operands[index]
    if signature is None or operand is None:
        raise Refused
    leaves = {key: editor.leaf(np.array(value, np.int64), constant=True) for key, value in static.items()}
    inputs = [editor.value(operand), *(leaves.get(parameter.name) for parameter in signature.inputs[1:])]
    _replace(editor, step, step.node.outputs[0], ir.Node("", name, inputs, name=step.node.name))


def _replace(editor: Editor, step: Step, result: ir.Value, node: ir.Node) -> None:
    old = editor.value(result)
    editor.graph.insert_after(editor.node(step), node)
    editor.redirect(old, node.outputs[0])
    outputs = [node.outputs[0] if value is old else value for value in editor.graph.outputs]
    editor.set_outputs(value for value in outputs if value.producer() is not editor.node(step))
    if any(value.uses() for value in editor.node(step).outputs):
        raise Refused
    old.name, node.outputs[0].name = None, result.name

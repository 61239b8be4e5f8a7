"""Moving one node of a finished graph into the body of an If or a Loop."""

from random import Random
from typing import Any

import numpy as np
import onnx_ir as ir

from graphfuzz.errors import CaseError
from graphfuzz.graph.build import initializer, typed_value
from graphfuzz.graph.case import GraphCase
from graphfuzz.graph.reference.plan import Step
from graphfuzz_operators import TensorType
from graphfuzz_operators.dtypes import BOOL, INT64


def with_control_flow(case: GraphCase, name: str, random: Random) -> GraphCase | None:
    """None if no node suits, or if running it several times leaves its domain or changes a later shape."""
    cells = case.run.cells
    steps = [step for step in case.run.plan.steps if name == "If" or _carried(step, case) is not None]
    if not steps:
        return None
    chosen = random.choice(steps)
    model, inputs = case.model.clone(), dict(case.inputs)
    node = model.graph.node(chosen.node.name or "")

    def operand(label: str, array: Any) -> ir.Value:
        if random.random() < 0.5:
            model.graph.register_initializer(value := initializer(label, array))
        else:
            model.graph.inputs.append(
                value := typed_value(label, TensorType(ir.DataType.from_numpy(array.dtype), ()))
            )
            inputs[label] = array
        return value

    types = [cells[value].type for value in chosen.node.outputs]
    if name == "If":
        taken = random.random() < 0.5
        zeros = [
            _zeros(f"zero{index}", cells[value].to_numpy()) for index, value in enumerate(chosen.node.outputs)
        ]
        branches = [_body([], [_copy(node, node.inputs, types)]), _body([], zeros)]
        bodies = dict(zip(("then_branch", "else_branch"), branches if taken else branches[::-1]))
        operands = [operand("condition", np.array(taken))]
    else:
        place = _carried(chosen, case)
        assert place is not None
        count, going, carried = (
            typed_value(label, type_)
            for label, type_ in (
                ("count", TensorType(INT64, ())),
                ("going", TensorType(BOOL, ())),
                ("carried", types[0]),
            )
        )
        go_on = ir.Node("", "Identity", [going], outputs=[typed_value("go_on", TensorType(BOOL, ()))])
        inner = _copy(node, [carried if i == place else value for i, value in enumerate(node.inputs)], types)
        bodies = {"body": _body([count, going, carried], [go_on, inner])}
        operands = [operand("trips", np.array(random.randint(1, 3))), operand("start", np.array(True))]
        operands.append(node.inputs[place])  # type: ignore[arg-type]
    attributes = [ir.AttrGraph(key, body) for key, body in bodies.items()]
    outer = ir.Node("", name, operands, attributes, num_outputs=len(types), name=node.name)
    ir.convenience.replace_nodes_and_values(model.graph, node, [node], [outer], node.outputs, outer.outputs)
    try:
        wrapped = GraphCase(model, inputs)
    except CaseError:  # the node computes a shape, which more trips have changed
        return None
    return None if wrapped.run.violations or list(wrapped.run.misdeclared()) else wrapped


def _carried(step: Step, case: GraphCase) -> int | None:
    """The operand that the node's one result could replace."""
    result, *others = (case.run.cells[value].type for value in step.node.outputs)
    fits = (value for value in step.operands if value is not None and case.run.cells[value].type == result)
    value = None if others else next(fits, None)
    return None if value is None else list(step.node.inputs).index(value)


def _copy(node: ir.Node, inputs: Any, types: list[TensorType]) -> ir.Node:
    outputs = [typed_value(f"b{index}", type_) for index, type_ in enumerate(types)]
    return ir.Node("", node.op_type, inputs, list(node.attributes.values()), outputs=outputs, name="inner")


def _zeros(name: str, like: Any) -> ir.Node:
    output = typed_value(name, TensorType(ir.DataType.from_numpy(like.dtype), like.shape))
    return ir.Node(
        "", "Constant", [], [ir.AttrTensor("value", ir.Tensor(np.zeros_like(like)))], outputs=[output]
    )


def _body(inputs: list[ir.Value], nodes: list[ir.Node]) -> ir.Graph:
    return ir.Graph(inputs, [value for node in nodes for value in node.outputs], nodes=nodes, name="body")

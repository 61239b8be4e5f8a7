"""From a grown draft to an ONNX model with inputs."""

from random import Random
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.random import Generator

from graphfuzz.graph.build import initializer, typed_value
from graphfuzz.graph.generate.draft import Placed, Slot
from graphfuzz.graph.generate.grow import Grower
from graphfuzz.graph.reference.cell import Cell, look_up, to_cell
from graphfuzz.graph.reference.plan import Plan
from graphfuzz.graph.reference.run import Run
from graphfuzz.graph.values import draw_values
from graphfuzz_operators import TensorType
from graphfuzz_operators.dtypes import NUMPY
from graphfuzz_operators.schema import Parameter

_CONSTANT_NODE_SHARE = 0.15
_EXPOSED_SHARE = 0.06  # of intermediates that are outputs as well


class Emitter:
    """Builds the model first; `commit` then writes in the values that the input search settled on."""

    def __init__(self, draft: Grower, values: Generator) -> None:
        self.random: Random = draft.random
        self.opset = draft.opset
        self.leaves: dict[ir.Value, Cell] = {}
        self._nodes: list[ir.Node] = []
        self._inputs: list[ir.Value] = []
        self._initializers: list[ir.Value] = []
        self._values: dict[Slot, ir.Value] = {}

        leaves = [slot for slot in draft.slots if slot.producer is None]
        constant = {slot: self.random.random() < (0.9 if slot.weight else 0.4) for slot in leaves}
        constant[leaves[0]] &= not all(constant.values())
        for slot in leaves:
            array = draw_values(values, slot.type, slot.within, constant[slot])
            self._values[slot] = value = self._constant(array) if constant[slot] else self._input(slot.type)
            self.leaves[value] = to_cell(array)
        for index, placed in enumerate(draft.nodes):
            self._nodes.append(self._node(placed, f"n{index}"))
        results = [slot for placed in draft.nodes for slot in placed.results]
        outputs = [self._values[s] for s in results if not s.uses or self.random.random() < _EXPOSED_SHARE]
        graph = ir.Graph(
            self._inputs,
            outputs,
            nodes=self._nodes,
            initializers=self._initializers,
            opset_imports={"": self.opset},
            name="graph",
        )
        ir_version = onnx.helper.OP_SET_ID_VERSION_MAP["ai.onnx", self.opset]
        self.model = ir.Model(graph, ir_version=ir_version, producer_name="graphfuzz")

    def start_run(self) -> Run:
        plan = Plan(self.model)
        return Run(plan, plan.constants | self.leaves)

    def commit(self, run: Run) -> dict[str, Any]:
        """Returns the inputs."""
        for value, drawn in self.leaves.items():
            if run.cells[value] is not drawn and not value.is_graph_input():
                tensor = ir.Tensor(run.cells[value].to_numpy(), name=value.name)
                if node := value.producer():
                    node.attributes["value"] = ir.AttrTensor("value", tensor)
                else:
                    value.const_value = tensor
        return {value.name or "": run.cells[value].to_numpy() for value in self._inputs}

    def _input(self, type_: TensorType) -> ir.Value:
        self._inputs.append(typed_value(f"x{len(self._inputs)}", type_))
        return self._inputs[-1]

    def _constant(self, array: Any) -> ir.Value:
        if self.random.random() < _CONSTANT_NODE_SHARE:
            value = ir.Value(name=f"k{len(self._nodes)}")
            self._nodes.append(
                ir.Node("", "Constant", [], [ir.AttrTensor("value", ir.Tensor(array))], outputs=[value])
            )
            return value
        self._initializers.append(initializer(f"c{len(self._initializers)}", array))
        return self._initializers[-1]

    def _node(self, placed: Placed, name: str) -> ir.Node:
        op, signature = placed.op, placed.op.signature(self.opset)
        assert signature is not None
        operands = look_up(self._values, placed.operands)
        # ONNX's shape inference cannot read int32 axes beside Pad's int64 pads.
        narrow_indices = self.random.random() < 0.3 and all(
            ir.DataType.INT32 in p.dtypes for p in signature.inputs if p.name in op.static
        )
        for position, parameter in enumerate(signature.inputs if op.static else ()):
            if parameter.name in op.static:
                setting = placed.settings.get(parameter.name)
                array = _static_array(setting, parameter, narrow_indices)
                operands += [None] * (position - len(operands))
                operands.insert(position, None if setting is None else self._constant(array))
        while operands[-1] is None:
            operands.pop()
        attributes = [
            ir.Attr(key, signature.attributes[key], setting)
            for key, setting in placed.settings.items()
            if key in signature.attributes
        ]
        for index, slot in enumerate(placed.results):
            self._values[slot] = typed_value(f"t{name[1:]}" + (f"_{index}" if index else ""), slot.type)
        outputs = [self._values[slot] for slot in placed.results]
        return ir.Node("", op.name, operands, attributes, outputs=outputs, name=name)


def _static_array(setting: Any, parameter: Parameter, narrow_indices: bool) -> Any:
    if setting is None:
        return None
    if narrow_indices:
        return np.array(setting, np.int64).clip(-(2**31), 2**31 - 1).astype(np.int32)
    choices = (ir.DataType.INT64, ir.DataType.FLOAT, ir.DataType.BOOL)
    return np.array(setting, NUMPY[next(dtype for dtype in choices if dtype in parameter.dtypes)])

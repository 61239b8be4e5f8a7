"""From a grown draft to an ONNX model with inputs."""

from random import Random
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.random import Generator

from graphfuzz.graph.build import initializer, ir_version, typed_value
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
_INDICES = {ir.DataType.INT32, ir.DataType.INT64}
_EXPOSED_SHARE = 0.06  # of intermediates that are outputs as well


class Emitter:
    """Builds the model first; `commit` then writes in the values that the input search settled on."""

    def __init__(self, draft: Grower, values: Generator) -> None:
        self.random: Random = draft.random
        self.opset = draft.opset
        self.leaves: dict[ir.Value, Cell] = {}
        self._fixed: dict[ir.Value, Cell] = {}
        self._nodes: list[ir.Node] = []
        self._inputs: list[ir.Value] = []
        self._initializers: list[ir.Value] = []
        self._values: dict[Slot, ir.Value] = {}

        used = [slot for placed in draft.nodes for slot in placed.operands if slot]
        leaves = [slot for slot in dict.fromkeys(used) if slot.producer is None]
        constant = {slot: self._is_constant(slot) for slot in leaves}
        if all(constant.values()):  # a graph has an input
            constant[next((slot for slot in leaves if slot.fixed is None), leaves[0])] = False
        for slot in leaves:
            array = (
                draw_values(values, slot.type, slot.within, constant[slot])
                if slot.fixed is None
                else slot.fixed
            )
            self._values[slot] = value = self._constant(array) if constant[slot] else self._input(slot.type)
            (self.leaves if slot.fixed is None else self._fixed)[value] = to_cell(array)
        for index, placed in enumerate(draft.nodes):
            self._nodes.append(self._node(placed, f"n{index}"))
        results = [slot for placed in draft.nodes for slot in placed.results]
        open_ = set(draft.slots)
        exposed = [
            s
            for s in results
            if s.exposed or not s.uses or (s in open_ and self.random.random() < _EXPOSED_SHARE)
        ]
        outputs = [self._values[slot] for slot in exposed]
        graph = ir.Graph(
            self._inputs,
            outputs,
            nodes=self._nodes,
            initializers=self._initializers,
            opset_imports={"": self.opset},
            name="graph",
        )
        self.model = ir.Model(graph, ir_version=ir_version(self.opset), producer_name="graphfuzz")

    def start_run(self) -> Run:
        plan = Plan(self.model.graph)
        return Run(plan, plan.constants | self._fixed | self.leaves)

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

    def _is_constant(self, slot: Slot) -> bool:
        return (
            self.random.random() < (0.9 if slot.weight else 0.4) if slot.constant is None else slot.constant
        )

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
        static = [(place, p) for place, p in enumerate(signature.inputs) if p.name in op.static]
        # Only where all can be int32: ONNX's shape inference cannot read such axes beside Pad's int64 pads.
        narrow = (
            all(p.dtypes == _INDICES for _, p in static)
            and not placed.computed
            and self.random.random() < 0.3
        )
        for place, parameter in static:
            setting, source = placed.settings.get(parameter.name), placed.computed.get(parameter.name)
            operands += [None] * (place - len(operands))
            if source or setting is None:
                operands.insert(place, self._values[source] if source else None)
            else:
                operands.insert(place, self._constant(_static_array(setting, parameter, narrow)))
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
    if narrow_indices:
        return np.array(setting, np.int64).clip(-(2**31), 2**31 - 1).astype(np.int32)
    choices = (ir.DataType.INT64, ir.DataType.FLOAT, ir.DataType.BOOL)
    return np.array(setting, NUMPY[next(dtype for dtype in choices if dtype in parameter.dtypes)])

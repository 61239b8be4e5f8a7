"""An ONNX model with its inputs."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from graphfuzz.graph.generate.options import feature
from graphfuzz.graph.reference.borrowed import onnx_reference
from graphfuzz.graph.reference.cell import Cell
from graphfuzz.graph.reference.expected import ExpectedOutputs
from graphfuzz.graph.reference.plan import Plan
from graphfuzz.graph.reference.run import Run
from graphfuzz.sandbox.outcome import Outcome, Program


class GraphCase:
    """`onnx_bytes` is given for a user's model, so that compilers see it exactly as it was saved."""

    def __init__(
        self,
        model: ir.Model,
        inputs: dict[str, Any],
        *,
        run: Run | None = None,
        stored_outputs: Sequence[Any] = (),
        onnx_bytes: bytes | None = None,
    ) -> None:
        self.model = model
        self.inputs = inputs
        self.onnx_bytes = onnx_bytes or ir.to_proto(model).SerializeToString()
        if run is None:
            plan = Plan(model)
            run = Run(plan, plan.leaves(inputs)).complete()
        self.run = run
        self.expected = ExpectedOutputs(run, stored_outputs)

    @property
    def size(self) -> int:
        """The number of nodes, constants aside."""
        return len(self.run.plan.steps)

    def static_values(self) -> set[ir.Value]:
        """Those that configure an operator, such as a Reshape's shape, and all that they are made from."""
        static: set[ir.Value] = set()
        for step in reversed(self.run.plan.steps):
            static.update(step.static.values())
            if not static.isdisjoint(step.node.outputs) and step.node.op_type not in ("Shape", "Size"):
                static.update(step.reads)
        return static

    def data_leaves(self) -> dict[ir.Value, Cell]:
        """The inputs and constants that are not static."""
        static, constants = self.static_values(), self.run.plan.constants
        leaves = (value for value in self.run.cells if value in constants or value.is_graph_input())
        return {value: self.run.cells[value] for value in leaves if value not in static}

    def program(self, language: str) -> Program:
        return self._torch_program if language == "torch" else Program(self.onnx_bytes, self.inputs)

    @cached_property
    def _torch_program(self) -> Program:
        from graphfuzz.graph.torch_source import torch_program

        return torch_program(self.run)

    def second_opinion(self) -> dict[str, Outcome]:
        """From onnx.reference, unless the expected values already lean on it or it cannot run the model."""
        if self.run.borrowed:
            return {}
        try:
            outputs = onnx_reference(onnx.load_from_string(self.onnx_bytes), self.inputs)
        except Exception:
            return {}
        return {"onnx.reference": Outcome([np.asarray(output) for output in outputs])}

    def features(self, place: str = "") -> set[str]:
        """What the case uses; or only what the named node or operator does."""
        found = set()
        for step in self.run.plan.steps:
            if step.op and place in ("", step.node.name, step.node.op_type):
                lead = step.operands[step.op.lead]
                if lead is not None and (dtype := self.run.cells[lead].dtype):
                    found.add(feature(step.op, step.opset, dtype))
        return found

    def files(self) -> dict[str, bytes]:
        """In ONNX's test-data layout."""
        files = {"model.onnx": self.onnx_bytes}
        outputs = [(allowed.name, allowed.value) for allowed in next(self.expected.envelopes())]
        for role, named in (("input", list(self.inputs.items())), ("output", outputs)):
            for index, (name, array) in enumerate(named):
                if array is not None:
                    proto = onnx.numpy_helper.from_array(array, name)
                    files[f"test_data_set_0/{role}_{index}.pb"] = proto.SerializeToString()
        return files

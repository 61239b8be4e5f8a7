"""A case as plain data that can be planted again: the form in which a corpus keeps it."""

import json
from typing import Any

import onnx_ir as ir

from graphfuzz.graph.generate.draft import Slot
from graphfuzz.graph.generate.planter import Planter
from graphfuzz.graph.reference.run import Run

_KEPT_ELEMENTS = 4  # larger constants are drawn afresh
_MOST_NODES = 2000


def write_recipe(run: Run) -> str | None:
    """Nodes without a spec are left out; their results become inputs."""
    numbers: dict[ir.Value, int] = {}
    values: list[dict[str, Any]] = []

    def number(value: ir.Value) -> int:
        if value not in numbers:
            cell, constant = run.cells[value], value in run.plan.constants
            numbers[value] = len(values)
            values.append({"dtype": cell.dtype, "shape": list(cell.data.shape), "constant": constant})
            if constant and 0 < cell.data.numel() <= _KEPT_ELEMENTS:
                values[-1]["value"] = cell.data.tolist()
        return numbers[value]

    nodes = []
    for step in run.plan.steps[:_MOST_NODES]:
        call = step.bind(run.cells)[0]
        if call and step.operands and all(run.cells[value].dtype for value in step.node.outputs):
            settings = {name: call.attributes[name] for name in (*step.node.attributes, *step.static)}
            operands = [None if value is None else number(value) for value in step.operands]
            nodes.append([step.node.op_type, operands, settings, list(map(number, step.node.outputs))])
    return json.dumps({"opset": run.plan.opset, "values": values, "nodes": nodes}) if nodes else None


class Recipe:
    def __init__(self, text: str) -> None:
        data = json.loads(text)
        self.opset: int = data["opset"]
        self._values, self._nodes = data["values"], data["nodes"]

    def build(self, g: Planter) -> None:
        """A run of its nodes, short enough to leave the graph some room to grow."""
        length = min(len(self._nodes), max(g.graph.room - g.choice(0, 1, 2, 3, 5), 1))
        start = g.random.randint(0, len(self._nodes) - length)
        slots: dict[int, Slot] = {}
        for name, operands, settings, results in self._nodes[start : start + length]:
            for number in operands:
                if number is not None and number not in slots:
                    slots[number] = self._leaf(g, self._values[number])
            made = g.node(name, *map(slots.get, operands), outputs=len(results), **settings)
            slots.update(zip(results, made if len(results) > 1 else [made]))

    def _leaf(self, g: Planter, value: dict[str, Any]) -> Slot:
        dtype = ir.DataType(value["dtype"])
        if "value" in value:
            return g.constant(value["value"], dtype)
        return (g.weight if value["constant"] else g.other)(value["shape"], dtype)

"""If and Loop, unfolded into the steps that they take."""

from collections.abc import Iterator, MutableMapping, Sequence
from typing import NamedTuple

import onnx_ir as ir
import torch

from graphfuzz.graph.reference.cell import Cell
from graphfuzz.graph.reference.plan import Plan, Step

_MOST_TRIPS = 1000


class Undecided(Exception):
    """Which way it goes hangs on a value that is not judged."""


class Handover(NamedTuple):
    """The targets take the sources' values, all at once."""

    targets: Sequence[ir.Value]
    sources: Sequence[ir.Value]


def unfolds(step: Step) -> bool:
    """A Loop must have a trip count, and no outputs that gather a value from every trip."""
    node = step.node
    counted = (
        node.op_type == "Loop" and node.inputs[0] is not None and len(node.outputs) == len(node.inputs) - 2
    )
    return node.domain == "" and (node.op_type == "If" or counted)


def unfold(step: Step, cells: MutableMapping[ir.Value, Cell]) -> Iterator[Step | Handover]:
    """The caller must carry out each item before it asks for the next."""
    node = step.node
    if node.op_type == "If":
        body = step.body("then_branch" if _decide(cells, node.inputs[0]) else "else_branch")
        yield from _enter(body, cells)
        yield Handover(node.outputs, body.graph.outputs)
        return
    body, trips = step.body("body"), _decide(cells, node.inputs[0])
    if trips > _MOST_TRIPS:
        raise Undecided
    count, going, *carried = body.graph.inputs
    condition, state = node.inputs[1], [value for value in node.inputs[2:] if value is not None]
    for trip in range(trips):
        if condition is not None and not _decide(cells, condition):
            break
        cells[count] = Cell(ir.DataType.INT64, torch.tensor(trip))
        cells[going] = Cell(ir.DataType.BOOL, torch.tensor(True))
        yield Handover(carried, state)
        yield from _enter(body, cells)
        condition, state = None if condition is None else body.graph.outputs[0], list(body.graph.outputs[1:])
    yield Handover(node.outputs, state)


def _enter(body: Plan, cells: MutableMapping[ir.Value, Cell]) -> Iterator[Step]:
    cells.update(body.constants)
    yield from body.steps


def _decide(cells: MutableMapping[ir.Value, Cell], value: ir.Value | None) -> int:
    if value is None or cells[value].dtype is None or cells[value].unjudged is not None:
        raise Undecided
    return int(cells[value].data.item())

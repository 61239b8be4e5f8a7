"""A graph while it grows: which leaves are inputs, and all values, are not yet decided."""

from dataclasses import dataclass, field
from typing import Any

from onnx_ir import DataType

from graphfuzz_operators import Call, Operator, TensorType
from graphfuzz_operators.domains import REALS, Interval
from graphfuzz_operators.terms import Shape


@dataclass(eq=False)
class Slot:
    type: TensorType
    producer: "Placed | None" = None
    weight: bool = False  # as a leaf, it is probably a constant
    uses: int = 0
    within: Interval | None = None  # where a consumer wants its values
    claimed: bool = False  # the input search needs it to keep some operand in its domain
    constant: bool | None = None  # a pattern may decide this for a leaf
    fixed: Any = None  # a pattern's own array, which the input search leaves alone
    known: Any = None  # what a computed static operand will be
    exposed: bool = False  # an output, even though it is used

    @property
    def dtype(self) -> DataType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape


@dataclass(eq=False)
class Placed:
    op: Operator
    call: Call
    settings: dict[str, Any]  # the attributes and static operands that are written out
    operands: list[Slot | None]
    results: list[Slot] = field(default_factory=list)
    computed: dict[str, Slot] = field(default_factory=dict)  # the static operands that are not constants


def levers(slot: Slot, wanted: Interval, depth: int = 6) -> list[Slot] | None:
    """The slots through which the input search can bring all of `slot` into `wanted`, or None.

    This keeps out graphs that no input can make valid, such as Log(LogSoftmax(x)).
    """
    node = slot.producer
    if node is None:
        return None if slot.claimed or slot.fixed is not None else [slot]
    image = node.op.steers(node.call) if slot is node.results[0] else None
    if image is None or not image.overlaps(wanted) or depth == 0:
        return None
    if image != REALS and wanted.contains(image) and not wanted.open:
        return []
    if slot.claimed or node.op.favoured(node.call).keys() - node.op.indices:
        return None
    operands = [operand for i, operand in enumerate(node.operands) if operand and i not in node.op.indices]
    if len(set(operands)) < len(operands):
        return None
    found = [levers(operand, REALS, depth - 1) for operand in operands]
    if node.op.additive:
        alone = next(
            (way for way, operand in zip(found, operands) if way and operand.type == slot.type), None
        )
        if alone:
            return [slot, *alone]
    return None if None in found else [slot, *(lever for way in found for lever in way or ())]


def claim(slot: Slot, wanted: Interval | None) -> bool:
    if wanted is None:
        return True
    found = levers(slot, wanted)
    for lever in found or ():
        lever.claimed = True
        # Most operators on the way keep a value's sign and size, so this is a good first guess.
        lever.within = lever.within or wanted
    return found is not None

"""One change to one node of a pattern: where a rewrite forgets to check something, it still fires."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from graphfuzz.graph.generate.draft import Slot
from graphfuzz.graph.generate.sketch import Sketch
from graphfuzz_operators import Operator, TensorType
from graphfuzz_operators.elementwise import Elementwise

if TYPE_CHECKING:
    from graphfuzz.graph.generate.planter import Planter


@dataclass
class Request:
    op: Operator
    operands: list[Slot | None]
    settings: dict[str, Any]
    outputs: int
    exposed: bool = False  # its result is an output of the graph too


def mutate(g: "Planter", request: Request) -> None:
    """Each change returns whether it applied. The result may well be invalid; the planter checks."""
    changes = sorted(_CHANGES, key=lambda change: g.random.random() ** (1 / _CHANGES[change]), reverse=True)
    next(change for change in changes if change(g, request))


def _swap_operands(g: "Planter", request: Request) -> bool:
    if len(request.operands) < 2 or (
        not isinstance(request.op, Elementwise) and not request.op.name.endswith("Mul")
    ):
        return False
    request.operands[-2:] = reversed(request.operands[-2:])
    return True


def _use_a_sibling(g: "Planter", request: Request) -> bool:
    op, count = request.op, len(request.operands)

    def is_sibling(other: Operator) -> bool:
        if isinstance(op, Elementwise) and isinstance(other, Elementwise):
            return count in other.arities and not request.settings
        return bool(op.family) and other.family == op.family

    lead = request.operands[op.lead] if request.operands else None
    choices = g.graph.options.menu.choices(g.opset, lead.dtype, len(lead.shape))[0] if lead else []
    siblings = [other for other in choices if other is not op and is_sibling(other)]
    request.op = g.choice(*siblings or [op])
    return bool(siblings)


def _redraw_a_setting(g: "Planter", request: Request) -> bool:
    """The operator's own spec knows what its attributes can be."""
    lead = request.operands[request.op.lead] if request.operands else None
    if lead is None or len(lead.shape) not in request.op.ranks or not request.op.signature(g.opset):
        return False
    sketch = Sketch(g.graph, request.op, lead.dtype, lead.shape, None)
    request.op.draw(sketch)
    names = sorted(name for name, value in sketch.settings.items() if value != request.settings.get(name))
    if names:
        name = g.choice(*names)
        request.settings[name] = sketch.settings[name]
    return bool(names)


def _change_a_leaf(
    change: Callable[["Planter", Slot, int], Slot | None],
) -> Callable[["Planter", Request], bool]:
    def apply(g: "Planter", request: Request) -> bool:
        places = [
            i for i, slot in enumerate(request.operands) if slot and slot.producer is None and slot.constant
        ]
        if not places:
            return False
        place, rank = g.choice(*places), max(len(slot.shape) for slot in request.operands if slot)
        old = request.operands[place]
        assert old is not None
        request.operands[place] = change(g, old, rank) or old
        return request.operands[place] is not old

    return apply


@_change_a_leaf
def _other_value(g: "Planter", slot: Slot, rank: int) -> Slot | None:
    if slot.fixed is None:
        return None
    value = slot.fixed.astype(float)
    return g.constant(
        g.choice(2 * value, value + 1, -value, 0 * value, 0 * value + 1, value * 1.02), slot.dtype
    )


@_change_a_leaf
def _other_shape(g: "Planter", slot: Slot, rank: int) -> Slot | None:
    ones = (1,) * g.random.randint(1, rank + 1)
    if slot.fixed is not None:
        return g.constant(slot.fixed.reshape(*ones, *slot.shape), slot.dtype)
    shape = g.choice((), ones, (*slot.shape, 1), (1, *slot.shape), slot.shape[::-1])
    return replace(slot, type=TensorType(slot.dtype, shape), uses=0)


@_change_a_leaf
def _not_constant(g: "Planter", slot: Slot, rank: int) -> Slot | None:
    return replace(slot, constant=False, uses=0)


def _put_a_no_op_before(g: "Planter", request: Request) -> bool:
    places = [index for index, slot in enumerate(request.operands) if slot]
    if places and (slot := request.operands[place := g.choice(*places)]):
        request.operands[place] = g.Identity(slot) if g.choice(0, 1) else g.Cast(slot, to=int(slot.dtype))
    return bool(places)


def _share_an_operand(g: "Planter", request: Request) -> bool:
    inner = [slot for slot in request.operands if slot and slot.producer]
    if inner:
        g.Identity(g.choice(*inner)) if g.choice(0, 1) else g.Concat(*[g.choice(*inner)] * 2, axis=0)
    return bool(inner)


def _expose_the_result(g: "Planter", request: Request) -> bool:
    request.exposed = True
    return True


_CHANGES = {
    _redraw_a_setting: 4,
    _other_value: 4,
    _other_shape: 3,
    _swap_operands: 2,
    _use_a_sibling: 1,
    _not_constant: 1,
    _put_a_no_op_before: 1,
    _share_an_operand: 0.5,
    _expose_the_result: 0.5,
}

"""Building a pattern's nodes over the operator specs, exactly or with one thing changed."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx_ir import DataType

from graphfuzz.graph.generate.draft import Placed, Slot, claim
from graphfuzz.graph.generate.near_miss import Request, mutate
from graphfuzz.graph.generate.options import feature
from graphfuzz.graph.generate.sketch import some_dim
from graphfuzz_operators import OPERATORS, Call, Invalid, TensorType
from graphfuzz_operators.domains import Interval
from graphfuzz_operators.dtypes import FLOATS, INT64, LIMITS, NUMPY
from graphfuzz_operators.spec import MAX_RANK
from graphfuzz_operators.terms import Shape

if TYPE_CHECKING:
    from graphfuzz.graph.generate.grow import Grower

_MAX_ELEMENTS = 2**16  # more than random nodes get, for blocked layouts and for pieces of users' models


class Planter:
    """What a pattern is written against: `g.Add(x, 1)` adds a node, and raises Invalid if it cannot be.

    Nothing joins the graph until it adopts `nodes`. The node numbered `mutate_at` gets a near miss.
    """

    def __init__(
        self, graph: "Grower", dtype: DataType, lead: Slot | None, mutate_at: int | None = None
    ) -> None:
        self.graph, self.random, self.opset = graph, graph.random, graph.opset
        self.dtype = dtype
        self.nodes: list[Placed] = []
        self._lead = lead
        self._measures: set[Slot] = set()  # computed from shapes; a near miss there would make `known` a lie
        self._mutate_at = mutate_at

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in OPERATORS:
            raise AttributeError(name)
        return partial(self.node, name)

    def choice(self, *options: Any) -> Any:
        return self.random.choice(options)

    def maybe(self, build: Callable[..., Slot], x: Slot, *others: Any) -> Slot:
        """`build(x, *others)` or just x."""
        return build(x, *others) if self.random.random() < 0.5 else x

    def dim(self) -> int:
        return some_dim(self.graph)

    def input(self, *ranks: int, shape: Shape | None = None) -> Slot:
        """Where the pattern is tied to the graph: of one of these ranks, or of this shape."""
        if lead := self._lead:
            if (ranks and len(lead.shape) not in ranks) or shape not in (None, lead.shape):
                raise Invalid
            return lead
        rank = self.choice(*ranks or range(MAX_RANK))
        return self.other(tuple(self.dim() for _ in range(rank)) if shape is None else shape)

    def other(self, shape: Sequence[int], dtype: DataType | None = None) -> Slot:
        """One more value from outside, which is seldom a constant."""
        return Slot(TensorType(dtype or self.dtype, tuple(shape)), constant=self.random.random() < 0.1)

    def weight(
        self, shape: Sequence[int], dtype: DataType | None = None, within: Interval | None = None
    ) -> Slot:
        return Slot(TensorType(dtype or self.dtype, tuple(shape)), constant=True, within=within)

    def constant(self, value: Any, dtype: DataType = INT64) -> Slot:
        """The input search leaves it alone."""
        array = np.array(value, np.float64) if dtype in FLOATS else np.array(value).astype(np.int64)
        array = array.clip(*LIMITS[dtype]).astype(NUMPY[dtype])
        return Slot(TensorType(dtype, array.shape), constant=True, fixed=np.asarray(array))

    def known(self, slot: Slot, value: Any) -> Slot:
        """Says what a computed value will be, so that it can stand for a static operand."""
        slot.known = value
        return slot

    def sketched(self, x: Slot, *names: str) -> tuple[Callable[..., Slot], list[Slot | None]]:
        """A node on x as its spec draws it, of one of these operators or of any: its builder and operands."""
        sketch = self.graph.some_sketch(x.type, self.choice(*names) if names else None)
        operands = [
            x
            if role == "lead"
            else (self.weight if role else self.other)(type_.shape, type_.dtype)
            if type_
            else None
            for role, type_ in zip(sketch.roles, sketch.operands)
        ]

        def build(*slots: Slot | None) -> Slot:
            results = self.node(sketch.op.name, *slots, outputs=sketch.output_count, **sketch.settings)
            return results[0] if sketch.output_count > 1 else results

        return build, operands

    def any_of(self, x: Slot, *names: str) -> Slot:
        build, operands = self.sketched(x, *names)
        return build(*operands)

    def node(self, name: str, *operands: Any, outputs: int = 1, **settings: Any) -> Any:
        """An operand may be a number. Returns the result, or a list if there are several."""
        like = next((operand.dtype for operand in operands[::-1] if isinstance(operand, Slot)), self.dtype)
        slots = [x if x is None or isinstance(x, Slot) else self.constant(x, like) for x in operands]
        request = Request(
            OPERATORS[name], slots, {k: v for k, v in settings.items() if v is not None}, outputs
        )
        measures = name == "Shape" or not self._measures.isdisjoint(slots)
        if len(self.nodes) == self._mutate_at and not measures:
            self._mutate_at = None
            mutate(self, request)
        results = self._place(request).results
        self._measures.update(results if measures else ())
        results[0].exposed |= request.exposed
        return results if outputs > 1 else results[0]

    def _place(self, request: Request) -> Placed:
        op, operands, options = request.op, request.operands, self.graph.options
        signature = op.signature(self.opset)
        if signature is None or op.name not in options.menu.operators or len(self.nodes) >= self.graph.room:
            raise Invalid
        if not signature.accepts(
            op.static, [slot.dtype if slot else None for slot in operands], request.settings
        ):
            raise Invalid
        if request.outputs > len(signature.outputs) and signature.outputs[-1].option != "Variadic":
            raise Invalid  # a near miss has put a sibling in, such as AveragePool for MaxPool with indices
        lead = operands[op.lead] if operands else None
        unit = feature(op, self.opset, lead.dtype) if lead else op.name
        if (lead and lead.dtype not in op.dtypes) or not self.graph.keeps(unit):
            raise Invalid
        computed = {name: value for name, value in request.settings.items() if isinstance(value, Slot)}
        settings = request.settings | {name: slot.known for name, slot in computed.items()}
        settings |= {name: float(np.float32(v)) for name, v in settings.items() if isinstance(v, float)}
        types = [slot.type if slot else None for slot in operands]
        call = Call(self.opset, types, signature.defaults | settings, request.outputs)
        try:
            results = op.infer(call, clear=True)
        except (TypeError, IndexError, ValueError, ZeroDivisionError):
            raise Invalid from None  # specs expect what ONNX's checker lets through; a near miss may not be
        allowed = (options.menu.dtypes & signature.output(index).dtypes for index in range(len(results)))
        if not op.covers(call) or any(result.dtype not in dtypes for result, dtypes in zip(results, allowed)):
            raise Invalid
        if not all(0 < prod(shape) <= _MAX_ELEMENTS for _, shape in filter(None, (*types, *results))):
            raise Invalid
        if not self.graph.keeps_call(unit, call, results, settings):
            raise Invalid
        for index, wanted in op.favoured(call).items():
            if index < len(operands) and (slot := operands[index]) and slot.fixed is None:
                claim(slot, wanted)
        node = Placed(op, call, settings, operands, computed=computed)
        node.results = [Slot(type_, node) for type_ in results]
        self.nodes.append(node)
        return node

"""Growing a connected graph, one node at a time."""

from collections import defaultdict
from functools import cached_property
from math import prod
from random import Random

import z3
from onnx_ir import DataType

from graphfuzz.graph.generate.draft import Placed, Slot, levers
from graphfuzz.graph.generate.options import DTYPE_WEIGHTS, Options, feature
from graphfuzz.graph.generate.sketch import MAX_DIM, Sketch, SolvedSketch, some_dim
from graphfuzz_operators import Call, Invalid, Operator, TensorType
from graphfuzz_operators.domains import REALS, Interval
from graphfuzz_operators.spec import MAX_RANK
from graphfuzz_operators.terms import Shape

MAX_ELEMENTS = 2048
_BACKWARD_SHARE = 0.25
_DRAWS = 4
# Z3 costs as much as compiling several graphs, so most nodes that the draws miss are given up.
_SOLVER_SHARE = 0.04
_ATTEMPTS_PER_NODE = 60


class Stuck(Exception):
    """The chosen operators offer no way to go on from this start."""


class Grower:
    def __init__(self, random: Random, options: Options) -> None:
        self.random = random
        self.options = options
        self.opset = random.choice(options.menu.opsets(options.max_opset))
        self.nodes: list[Placed] = []  # producers first
        self.slots: list[Slot] = []
        self._by_type: dict[TensorType, list[Slot]] = defaultdict(list)

    def grow(self) -> "Grower":
        for _ in range(_ATTEMPTS_PER_NODE * self.options.nodes):
            try:
                if self.nodes and self.random.random() < _BACKWARD_SHARE:
                    self._add_producer()
                else:
                    self._add_consumer()
            except Invalid:
                continue
            if len(self.nodes) == self.options.nodes:
                return self
        raise Stuck

    def some_shape(self, dtype: DataType | None = None) -> Shape:
        slots = [slot for slot in self.slots[-12:] if dtype in (None, slot.type.dtype)]
        return self.random.choice(slots).type.shape if slots else ()

    def some_dtype(self, among: frozenset[DataType]) -> DataType:
        dtypes = sorted(among & self.options.menu.dtypes)
        if not dtypes:
            raise Invalid
        return self.random.choices(dtypes, [DTYPE_WEIGHTS[dtype] for dtype in dtypes])[0]

    def _add_consumer(self) -> None:
        lead = self._some_lead() if self.nodes else self._first_leaf()
        dtype, shape = lead.type
        sketch, call, results = self._sketch(self._some_operator(dtype, len(shape)), dtype, shape, None)
        self.nodes.append(self._place(sketch, call, results, lead))

    def _add_producer(self) -> None:
        """In place of a leaf. It reads only leaves, so it can go first."""
        leaves = [
            slot for slot in self.slots if slot.producer is None and not (slot.weight and self._chance(0.8))
        ]
        if not leaves:
            raise Invalid
        target = self.random.choice(leaves)
        dtype = target.type.dtype if self._chance(0.85) else self.some_dtype(self.options.menu.dtypes)
        op = self._some_operator(dtype, None)
        sketch, call, results = self._sketch(op, dtype, None, target.type)
        if target.claimed:  # the search must still be able to steer it
            image = op.steers(call)
            if image is None or not image.overlaps(target.within or REALS) or op.favoured(call):
                raise Invalid
        node = self._place(sketch, call, results, None, target)
        for operand in filter(None, node.operands):
            operand.claimed |= target.claimed
            operand.within = operand.within or target.within
        self.nodes.insert(0, node)

    def _first_leaf(self) -> Slot:
        dtype = self.some_dtype(self.options.menu.dtypes)
        rank = self.random.choices(range(MAX_RANK + 1), (1, 2, 5, 4, 6, 1.5))[0]
        shape = tuple(some_dim(self) for _ in range(rank))
        if rank >= 2 and self._chance(0.2):
            shape = (*shape[:-1], shape[-2])
        _require_size(TensorType(dtype, shape))
        return Slot(TensorType(dtype, shape))

    def _some_lead(self) -> Slot:
        """Mostly a loose end, so that graphs are deep rather than wide."""
        if self._chance(0.7):
            return self.random.choice([slot for slot in self.slots if not slot.uses])
        return self.random.choice(self.random.choice(self.nodes).results if self._chance(0.7) else self.slots)

    def _some_operator(self, dtype: DataType, rank: int | None) -> Operator:
        operators, weights = self.options.menu.choices(self.opset, dtype, rank)
        if not operators:
            raise Invalid
        (op,) = self.random.choices(operators, cum_weights=weights)
        if not self._chance(self.options.steering.get(feature(op, self.opset, dtype), 1)):
            raise Invalid
        return op

    def _sketch(
        self, op: Operator, dtype: DataType, lead: Shape | None, result: TensorType | None
    ) -> tuple[Sketch, Call, list[TensorType]]:
        for _ in range(0 if self.options.always_solve else _DRAWS):
            sketch = Sketch(self, op, dtype, lead, result)
            try:
                return self._admit(sketch, *sketch.finish())
            except Invalid:
                continue
        if not self.options.always_solve and not self._chance(_SOLVER_SHARE):
            raise Invalid
        solved = SolvedSketch(self, op, dtype, lead, result)
        return self._admit(solved, *solved.solve(self._solver_context))

    def _admit(
        self, sketch: Sketch, call: Call, results: list[TensorType]
    ) -> tuple[Sketch, Call, list[TensorType]]:
        for type_ in filter(None, (*call.operands, *results)):
            _require_size(type_)
        return sketch, call, results

    @cached_property
    def _solver_context(self) -> z3.Context:
        return z3.Context()

    def _place(
        self,
        sketch: Sketch,
        call: Call,
        results: list[TensorType],
        lead: Slot | None,
        target: Slot | None = None,
    ) -> Placed:
        favoured = sketch.op.favoured(call)
        operands: list[Slot | None] = [None] * len(call.operands)
        # The lead comes first: it is the only operand that can still fail.
        for index in sorted(range(len(operands)), key=lambda index: sketch.roles[index] != "lead"):
            type_, role, wanted = call.operands[index], sketch.roles[index], favoured.get(index)
            if type_ is None:
                continue
            slot = lead if role == "lead" and lead else self._reuse(type_, role, lead, target)
            if slot is None or not _claim(slot, wanted):
                if role == "lead" and lead:
                    raise Invalid
                slot = Slot(type_, weight=role == "weight")
                _claim(slot, wanted)
            if slot.producer is None and not slot.uses:
                self._add_slot(slot)
            slot.uses += 1
            operands[index] = slot
        node = Placed(sketch.op, call, sketch.settings, operands)
        node.results = [
            target if target and not i else self._add_slot(Slot(t)) for i, t in enumerate(results)
        ]
        for slot in node.results:
            slot.producer = node
        return node

    def _reuse(self, type_: TensorType, role: str, lead: Slot | None, target: Slot | None) -> Slot | None:
        candidates = self._by_type.get(type_)
        if not candidates or not self._chance(0.15 if role == "weight" or target else 0.7):
            return None
        slot = self.random.choice(candidates)
        if target:
            return None if slot.producer or slot is target or target.claimed else slot
        return None if slot is lead and self._chance(0.7) else slot

    def _add_slot(self, slot: Slot) -> Slot:
        self.slots.append(slot)
        self._by_type[slot.type].append(slot)
        return slot

    def _chance(self, probability: float) -> bool:
        return self.random.random() < probability


def _claim(slot: Slot, wanted: Interval | None) -> bool:
    if wanted is None:
        return True
    found = levers(slot, wanted)
    for lever in found or ():
        lever.claimed = True
        # Most operators on the way keep a value's sign and size, so this is a good first guess.
        lever.within = lever.within or wanted
    return found is not None


def _require_size(type_: TensorType) -> None:
    shape = type_.shape
    if len(shape) > MAX_RANK + 1 or not 0 < prod(shape) <= MAX_ELEMENTS or max(shape, default=0) > MAX_DIM:
        raise Invalid

"""Growing a connected graph, one node at a time."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from math import prod
from random import Random
from typing import Any

import z3
from onnx_ir import DataType

from graphfuzz.graph.generate.draft import Placed, Slot, claim
from graphfuzz.graph.generate.options import DTYPE_WEIGHTS, Options, feature, lead_dtypes, refinements
from graphfuzz.graph.generate.patterns import PATTERNS
from graphfuzz.graph.generate.planter import Planter
from graphfuzz.graph.generate.recipe import Recipe
from graphfuzz.graph.generate.sketch import MAX_DIM, Sketch, SolvedSketch, some_dim
from graphfuzz_operators import OPERATORS, Call, Invalid, Operator, TensorType
from graphfuzz_operators.domains import REALS
from graphfuzz_operators.dtypes import ALL, FLOAT
from graphfuzz_operators.spec import MAX_RANK
from graphfuzz_operators.terms import Shape

_USUAL_ELEMENTS, _LARGE_ELEMENTS = 2048, 2**17
_BACKWARD_SHARE = 0.25
_CORPUS_SHARE = 0.15
_PATTERN_SHARE = 0.55  # of attempts at a start; some patterns do not fit the opset or the size
_LATER_PATTERN_SHARE = 0.04
_EXACT_SHARE = 0.45
_EMPTY_SHARE = 0.03
_PATTERN_WEIGHTS = [pattern.weight for pattern in PATTERNS]
_RANK_WEIGHTS = (1, 2, 5, 4, 6, 1.5)
_RARE = 3  # uses of a feature
_RECENT = 40  # slots
_DRAWS, _BACKWARD_DRAWS = 4, 2
# Z3 costs as much as compiling several graphs, so most nodes that the draws miss are given up.
_SOLVER_SHARE = 0.01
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
        self.has_near_miss = False
        self._allows_empty = self._chance(_EMPTY_SHARE) and not options.large
        self.scale = random.choice((4, 8, 16, 64)) if options.large else 1

    @property
    def room(self) -> int:
        return self.options.nodes - len(self.nodes)

    def grow(self) -> "Grower":
        for _ in range(_ATTEMPTS_PER_NODE * self.options.nodes):
            try:
                (self._extend if self.nodes else self._start)()
            except Invalid:
                continue
            if (
                not self.room
                and self.options.large
                and max(prod(s.shape) for s in self.slots) < _LARGE_ELEMENTS / 16
            ):
                break
            if not self.room:
                return self
        raise Stuck

    def _start(self) -> None:
        """With a case from the corpus, a pattern, or an operator drawn evenly, so that rare ones appear."""
        options = self.options
        self.opset = self.random.choice(options.menu.opsets(options.max_opset))
        can_plant = options.patterns and options.nodes > 1 and not self._allows_empty
        if options.corpus and not options.always_solve and self._chance(_CORPUS_SHARE):
            recipe = Recipe(self.random.choice(options.corpus))
            self.opset = min(options.menu.opsets(options.max_opset), key=lambda n: abs(n - recipe.opset))
            self.plant(recipe.build, FLOAT, None, exact=False)
        elif can_plant and self._chance(_PATTERN_SHARE):
            self._plant_pattern(None)
        else:
            starts = [self._some_start() for _ in range(4 if options.usage else 1)]
            op, self.opset, dtype = min(starts, key=self._usage)
            self._add_consumer(self._first_leaf(dtype, op.ranks), op)

    def _extend(self) -> None:
        luck = self.random.random()
        if luck < _BACKWARD_SHARE:
            self._add_producer()
        elif luck < _BACKWARD_SHARE + _LATER_PATTERN_SHARE and self.options.patterns and self.room > 2:
            self._plant_pattern(self._some_lead())
        else:
            lead = self._some_lead()
            self._add_consumer(lead, self._some_operator(lead.dtype, len(lead.shape)))

    def _plant_pattern(self, lead: Slot | None) -> None:
        (pattern,) = self.random.choices(PATTERNS, _PATTERN_WEIGHTS)
        usual = pattern.dtype in self.options.menu.dtypes and self._chance(0.8)
        dtype = lead.dtype if lead else pattern.dtype if pattern.dtype and usual else self.some_dtype(ALL)
        self.plant(pattern.build, dtype, lead, exact=self._chance(_EXACT_SHARE))

    def plant(
        self, build: Callable[[Planter], object], dtype: DataType, lead: Slot | None, exact: bool
    ) -> None:
        """A near miss repeats the exact build's draws, now that the number of nodes is known."""
        state = None if exact else self.random.getstate()
        build(planter := Planter(self, dtype, lead))
        if state:
            target = self.random.randrange(len(planter.nodes))
            self.random.setstate(state)
            try:
                build(planter := Planter(self, dtype, lead, target))
            except IndexError:  # the change has cost a value an axis that the pattern asks about
                raise Invalid from None
        self.nodes += planter.nodes
        self.has_near_miss |= not exact
        used = [slot for node in planter.nodes for slot in (*node.operands, *node.computed.values()) if slot]
        for slot in used:
            slot.uses += 1
        # Only its ends are open to other nodes: a reader of a value inside it would stop the rewrite.
        ends = [slot for slot in used if slot.producer is None and not slot.constant and slot is not lead]
        ends += [slot for node in planter.nodes for slot in node.results if not slot.uses]
        for slot in dict.fromkeys(ends):
            self._add_slot(slot)

    def keeps(self, unit: str) -> bool:
        """Whether to keep a drawn feature, which the backend may have declined."""
        share = self.options.steering.get(unit)
        return share is None or self._chance(share)

    def keeps_call(self, unit: str, call: Call, results: list[TensorType], settings: dict[str, Any]) -> bool:
        """Likewise for the one of its refinements that is most often declined."""
        steering = self.options.steering
        if unit not in steering:
            return True
        dtypes = [type_.dtype for type_ in (*call.operands, *results) if type_]
        finer = refinements(unit, dtypes, settings)
        return self.keeps(min(finer, key=lambda name: steering.get(name, 1), default=""))

    def some_sketch(self, lead: TensorType, name: str | None = None) -> Sketch:
        op = OPERATORS[name] if name else self._some_operator(lead.dtype, len(lead.shape))
        if len(lead.shape) not in op.ranks or lead.dtype not in lead_dtypes(op, self.opset):
            raise Invalid
        return self._sketch(op, lead.dtype, lead.shape, None)[0]

    def some_shape(self, dtype: DataType | None = None) -> Shape:
        slots = [slot for slot in self.slots[-12:] if dtype in (None, slot.type.dtype)]
        return self.random.choice(slots).type.shape if slots else ()

    def some_dtype(self, among: frozenset[DataType]) -> DataType:
        dtypes = sorted(among & self.options.menu.dtypes)
        if not dtypes:
            raise Invalid
        return self.random.choices(dtypes, [DTYPE_WEIGHTS[dtype] for dtype in dtypes])[0]

    def _add_consumer(self, lead: Slot, op: Operator) -> None:
        sketch, call, results = self._sketch(op, lead.dtype, lead.shape, None)
        self.nodes.append(self._place(sketch, call, results, lead))

    def _add_producer(self) -> None:
        """In place of a leaf. It reads only leaves, so it can go first."""
        leaves = [
            slot
            for slot in self.slots[-_RECENT:]
            if slot.producer is None and not (slot.weight and self._chance(0.8))
        ]
        if not leaves:
            raise Invalid
        target = self.random.choice(leaves)
        dtype = target.type.dtype if self._chance(0.85) else self.some_dtype(self.options.menu.dtypes)
        op = self._some_operator(dtype, None)
        if target.claimed and op.image is None:
            raise Invalid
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

    def _some_start(self) -> tuple[Operator, int, DataType]:
        op, opsets = self.random.choice(self.options.menu.starts(self.options.max_opset))
        opset = self.random.choice(opsets)
        dtype = self.some_dtype(lead_dtypes(op, opset))
        if not self.keeps(feature(op, opset, dtype)):
            raise Invalid
        return op, opset, dtype

    def _usage(self, choice: tuple[Operator, int, DataType]) -> int:
        return self.options.usage.get(feature(*choice), 0)

    def _first_leaf(self, dtype: DataType, ranks: range) -> Slot:
        (rank,) = self.random.choices(ranks, [_RANK_WEIGHTS[rank] for rank in ranks])
        shape = [some_dim(self) for _ in range(rank)]
        if rank >= 2 and self._chance(0.2):
            shape[-1] = shape[-2]
        if rank and self._allows_empty and self._chance(0.7):
            shape[self.random.randrange(rank)] = 0
        return Slot(TensorType(dtype, tuple(shape)))

    def _some_lead(self) -> Slot:
        """Mostly a loose end, so that graphs are deep rather than wide."""
        loose = [slot for slot in self.slots[-_RECENT:] if not slot.uses] if self._chance(0.7) else []
        computed = (
            [slot for slot in self.slots[-_RECENT:] if slot.producer]
            if not loose and self._chance(0.7)
            else []
        )
        return self.random.choice(loose or computed or self.slots)

    def _some_operator(self, dtype: DataType, rank: int | None) -> Operator:
        operators, weights = self.options.menu.choices(self.opset, dtype, rank)
        if not operators:
            raise Invalid
        drawn = self.random.choices(operators, cum_weights=weights, k=3 if self.options.usage else 1)
        kept = [op for op in drawn if self.keeps(feature(op, self.opset, dtype))]
        if not kept:
            raise Invalid
        # What has hardly run yet comes first; after that the usual weights hold.
        return min(kept, key=lambda op: min(self._usage((op, self.opset, dtype)), _RARE))

    def _sketch(
        self, op: Operator, dtype: DataType, lead: Shape | None, result: TensorType | None
    ) -> tuple[Sketch, Call, list[TensorType]]:
        if not op.takes_empty and 0 in (result.shape if result else lead or ()):
            raise Invalid
        for _ in range(0 if self.options.always_solve else _DRAWS if result is None else _BACKWARD_DRAWS):
            sketch = Sketch(self, op, dtype, lead, result)
            try:
                return self._admit(sketch, *sketch.finish())
            except Invalid:
                continue
        if not self.options.always_solve and not self._chance(_SOLVER_SHARE):
            raise Invalid
        solved = SolvedSketch(self, op, dtype, lead, result)
        return self._admit(solved, *solved.solve(self.solver_context))

    def _admit(
        self, sketch: Sketch, call: Call, results: list[TensorType]
    ) -> tuple[Sketch, Call, list[TensorType]]:
        least = 0 if self._allows_empty and sketch.op.takes_empty else 1
        for _, shape in filter(None, (*call.operands, *results)):
            if (
                len(shape) > MAX_RANK + 1
                or not least <= prod(shape) <= (_LARGE_ELEMENTS if self.options.large else _USUAL_ELEMENTS)
                or max(shape, default=0) > MAX_DIM
            ):
                raise Invalid
        if not self.keeps_call(feature(sketch.op, self.opset, sketch.dtype), call, results, sketch.settings):
            raise Invalid
        return sketch, call, results

    @cached_property
    def solver_context(self) -> z3.Context:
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
            if slot is None or not claim(slot, wanted):
                if role == "lead" and lead:
                    raise Invalid
                slot = Slot(type_, weight=role == "weight")
                claim(slot, wanted)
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

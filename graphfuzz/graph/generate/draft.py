"""A builder that draws: it keeps to what may be generated, and leaves the contents of tensors for later."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cached_property
from math import prod
from random import Random
from typing import Any

import numpy as np
import z3
from onnx_ir import DataType

from graphfuzz.graph.evaluate.run import Run
from graphfuzz.graph.generate.domains import Claims
from graphfuzz.graph.generate.options import (
    DTYPE_WEIGHTS,
    OLDEST_OPSET,
    Generation,
    feature,
    lead_dtypes,
    refinements,
)
from graphfuzz.graph.generate.sizes import MOST_ELEMENTS, Sizes, TiledSizes, TimedSizes
from graphfuzz.graph.generate.sketch import Sketch, SolvedSketch
from graphfuzz.graph.generate.solver import Context
from graphfuzz.graph.ir.builder import Builder, Value, empty_graph
from graphfuzz.graph.ir.graph import Node
from graphfuzz.oracle.support import any_form
from graphfuzz_operators import OPERATORS, Call, Invalid, Operator, TensorType
from graphfuzz_operators.domains import Interval
from graphfuzz_operators.dtypes import FLOAT, NARROW
from graphfuzz_operators.spec import MAX_RANK
from graphfuzz_operators.terms import Shape
from graphfuzz_operators.vendor import MICROSOFT

Sketched = tuple[Sketch, Call, list[TensorType]]

_NOTABLE_ELEMENTS = 4  # a constant this small is often what a rewrite looks for, so the search leaves it
_INDICES = {DataType.INT32, DataType.INT64}
_CONSTANT_NODE_SHARE = 0.15
_EMPTY_SHARE = 0.03
_OLDEST_WITH_MICROSOFT = 11  # some of those operators expand into nodes that older opsets lack
_RARE = 3  # uses of a feature
_DRAWS, _BACKWARD_DRAWS = 4, 2
# Z3 costs as much as compiling several graphs, so most nodes that the draws miss are given up.
_SOLVER_SHARE = 0.01


class Draft(Builder):
    """Also what a pattern is written against."""

    def __init__(self, random: Random, options: Generation, start: int | Run) -> None:
        """It starts from an opset, or as a child of a case's run."""
        self.parent = parent = start if isinstance(start, Run) else None
        if isinstance(start, Run):
            super().__init__(start.graph, start.inputs, start.cells)
        else:
            super().__init__(empty_graph(start), {}, {})
        self.random, self.options, self.claims = random, options, Claims(self)
        self.limit = max(options.nodes, len(self.nodes))
        self.sizes = (TiledSizes if options.tiled else TimedSizes if options.large else Sizes)(random)
        self.dtype: DataType = FLOAT  # of the pattern that is being planted
        self.lead: Value | None = None  # where that is tied to the graph
        self.open: list[str] = []  # the values that new nodes may read
        self.free: set[str] = set()  # the leaves that the input search may move
        self.weights: set[str] = set()
        self.core: frozenset[str] = frozenset()  # the results of the pattern that it started from
        self.checked, self.retyped = set(self.nodes), set[str]()  # so that a change is followed downstream
        # By the specs alone; otherwise ONNX's checker has to agree.
        self.is_vouched_for = self.opset >= OLDEST_OPSET
        if parent:
            self._inherit(parent)
        else:
            self.allows_empty = self.chance(_EMPTY_SHARE) and not self.sizes.least

    def _inherit(self, parent: Run) -> None:
        graph = parent.graph
        self.outputs = [name for name in graph.outputs if name in graph.readers]
        leaves = (name for name in parent.arrays if name not in graph.static_values)
        self.free = {x for x in leaves if x in parent.inputs or parent.arrays[x].size > _NOTABLE_ELEMENTS}
        self.open = [name for name in (*parent.inputs, *graph.producers) if name not in graph.static_values]
        self.allows_empty = any(0 in parent.cells[name].data.shape for name in self.open)

    @property
    def room(self) -> int:
        return self.limit - len(self.nodes)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """All of it is undone if it raises Invalid."""
        saved = {
            key: copy(part) if isinstance(part, list | dict | set) else part
            for key, part in vars(self).items()
        }
        try:
            yield
        except Invalid:
            vars(self).update(saved)
            raise

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def choice(self, *options: Any) -> Any:
        if not options:
            raise Invalid
        return self.random.choice(options)

    def maybe(self, build: Callable[..., Value], x: Value, *others: Any) -> Value:
        """`build(x, *others)` or just x."""
        return build(x, *others) if self.chance(0.5) else x

    def dim(self) -> int:
        if self.chance(0.25) and (shape := self.some_shape()):
            return self.random.choice(shape) or 1
        return self.sizes.dim()

    def shape(self, rank: int) -> Shape:
        return self.sizes.shape(rank) or tuple(self.dim() for _ in range(rank))

    def some_shape(self, dtype: DataType | None = None) -> Shape:
        shapes = [t.shape for t in map(self.type, self.open[-12:]) if dtype in (None, t.dtype)]
        return self.random.choice(shapes) if shapes else ()

    def some_dtype(self, among: frozenset[DataType]) -> DataType:
        dtypes = sorted(among & self.options.menu.dtypes)
        if not dtypes:
            raise Invalid
        return self.random.choices(dtypes, [DTYPE_WEIGHTS[dtype] for dtype in dtypes])[0]

    def some_operator(self, dtype: DataType, rank: int | None) -> Operator:
        operators, weights = self.options.menu.choices(self.opset, dtype, rank)
        usage = self.options.usage
        drawn = self.random.choices(operators, cum_weights=weights, k=3 if usage else 1) if operators else []
        kept = [op for op in drawn if self.keeps(feature(op, self.opset, dtype))]
        if not kept:
            raise Invalid
        # What has hardly run yet comes first; after that the usual weights hold.
        return min(kept, key=lambda op: min(usage.get(feature(op, self.opset, dtype), 0), _RARE))

    def input(self, *ranks: int, shape: Shape | None = None) -> Value:
        """Where a pattern is tied to the graph: of one of these ranks, or of this shape."""
        if lead := self.lead:
            if (ranks and len(lead.shape) not in ranks) or shape not in (None, lead.shape):
                raise Invalid
            return lead
        rank = self.choice(*ranks or range(MAX_RANK))
        return self.other(self.shape(rank) if shape is None else shape)

    def other(self, shape: Sequence[int], dtype: DataType | None = None, constant: float = 0.1) -> Value:
        """One more value from outside, which is a constant with that chance."""
        return self.value(
            self.leaf(None, self.chance(constant), TensorType(dtype or self.dtype, tuple(shape)))
        )

    def weight(
        self, shape: Sequence[int], dtype: DataType | None = None, within: Interval | None = None
    ) -> Value:
        return self.confined(self.other(shape, dtype, constant=1), within)

    def confined(self, leaf: Value, within: Interval | None) -> Value:
        if within:
            self.claims.within[leaf.name] = within
        return leaf

    def symbolic(self, *sizes: int) -> None:
        """The inputs' dims of these sizes, so that the compiler cannot fold what is computed from them."""
        for size in () if self.options.static else (size for size in sizes if size > 1):
            self.make_symbolic(size)
            self.is_vouched_for = False

    def known(self, value: Value, contents: Any) -> Value:
        """Says what a computed value will be, so that it can stand for a static operand."""
        self.foretold[value.name] = contents
        return value

    def leaf(self, array: Any, constant: bool, type_: TensorType | None = None) -> str:
        name = super().leaf(array, constant, type_)
        if array is None:
            self.free.add(name)
        if constant and self.chance(_CONSTANT_NODE_SHARE):
            self.as_nodes.add(name)
        return name

    def restore_as_input(self, name: str) -> None:
        """A constant, or what a node has made, with the contents that it had."""
        old = self.parent.cells.get(name) if self.parent else None
        array = self.constants.pop(name, old.to_numpy() if old and old.type == self.type(name) else None)
        if self.type(name).dtype in NARROW:  # few compilers can be fed it
            self.constants[name] = array
        else:
            self.fed[name] = array
            self.inputs.append(name)
        self.free.update([name] if array is None or name in self.original.producers else ())

    def forget(self, names: Collection[str]) -> None:
        """No new node reads them."""
        self.open = [name for name in self.open if name not in names]

    def make(
        self, op: Operator, operands: Sequence[str], given: Mapping[str, Any], results: Sequence[str]
    ) -> Node:
        node = super().make(op, operands, given, results)
        # Only where all can be int32: ONNX's shape inference cannot read such axes beside Pad's int64 pads.
        if op.static and node.signature and self.chance(0.3):
            are_indices = all(p.dtypes == _INDICES for p in node.signature.inputs if p.name in op.static)
            if are_indices and not any(isinstance(setting, Value) for setting in given.values()):
                for name in node.static.values():
                    self.assign(name, self.array(name).clip(-(2**31), 2**31 - 1).astype(np.int32))
        return node

    def add(self, node: Node, types: Sequence[TensorType] | None = None) -> list[Value]:
        return super().add(node, self.admit(node) if types is None else self._noted(node, types))

    def admit(self, node: Node) -> Sequence[TensorType]:
        """The results' types, of a node that is valid and may be generated."""
        (call, results), op, menu = self.infer(node), node.op, self.options.menu
        assert op is not None
        unit = feature(op, self.opset, call.operand(op.lead).dtype) if call.operands else op.name
        if op.name not in menu.operators or any(type_.dtype not in menu.dtypes for type_ in results):
            raise Invalid
        if not self.keeps(unit):
            raise Invalid
        self._require_fit(op, unit, call, results, node.attributes, max(MOST_ELEMENTS, self.sizes.most))
        if self.options.tiled and not self.sizes.affords(op, call, results):
            raise Invalid
        for index, wanted in op.favoured(call).items():
            if index < len(node.operands) and node.operands[index]:
                self.claims.claim(node.operands[index], wanted)
        return self._noted(node, results)

    def _noted(self, node: Node, types: Sequence[TensorType]) -> Sequence[TensorType]:
        self.checked.add(node)
        for name, type_ in zip(node.outputs, types):
            if (name in self.types or name in self.original.producers) and self.type(name) != type_:
                self.retyped.add(name)
        return types

    def _require_fit(
        self,
        op: Operator,
        unit: str,
        call: Call,
        results: list[TensorType],
        settings: Mapping[str, Any],
        most: int,
    ) -> None:
        if op.namespace == MICROSOFT and self.opset < _OLDEST_WITH_MICROSOFT:
            raise Invalid
        least = 0 if self.allows_empty and op.takes_empty else 1
        types = [type_ for type_ in (*call.operands, *results) if type_]
        if not all(least <= prod(shape) <= most and len(shape) <= MAX_RANK + 1 for _, shape in types):
            raise Invalid
        if unit in (steering := self.options.steering):  # then by the refinement that is most often declined
            finer = refinements(unit, [dtype for dtype, _ in types], settings)
            if not self.keeps(min(finer, key=lambda name: steering.get(name, 1), default="")):
                raise Invalid

    def keeps(self, unit: str) -> bool:
        """Whether to keep a drawn feature, which the backend may have declined."""
        steering = self.options.steering
        share = steering.get(unit, steering.get(any_form(unit)))
        return share is None or self.chance(share)

    def sketch(
        self, op: Operator, dtype: DataType, lead: Shape | None, result: TensorType | None = None
    ) -> Sketched:
        """A node as its spec draws it, on a lead of that shape or else for that result."""
        if not op.takes_empty and 0 in (result.shape if result else lead or ()):
            raise Invalid
        if dtype not in lead_dtypes(op, self.opset) or (lead is not None and len(lead) not in op.ranks):
            raise Invalid
        for _ in range(0 if self.options.always_solve else _DRAWS if result is None else _BACKWARD_DRAWS):
            sketch = Sketch(self, op, dtype, lead, result)
            try:
                return self._fitting(sketch, *sketch.finish())
            except Invalid:
                continue
        may_solve = not self.parent and self.sizes.is_solvable
        if not self.options.always_solve and not (may_solve and self.chance(_SOLVER_SHARE)):
            raise Invalid
        solved = SolvedSketch(self, op, dtype, lead, result)
        return self._fitting(solved, *solved.solve(self.solver_context))

    def _fitting(self, sketch: Sketch, call: Call, results: list[TensorType]) -> Sketched:
        unit = feature(sketch.op, self.opset, sketch.dtype)
        self._require_fit(sketch.op, unit, call, results, sketch.settings, self.sizes.most)
        if not self.sizes.affords(sketch.op, call, results):
            raise Invalid
        return sketch, call, results

    @cached_property
    def solver_context(self) -> z3.Context:
        return Context()

    def sketched(self, x: Value, *names: str) -> tuple[Callable[..., Value], list[Value | None]]:
        """A node on x as its spec draws it, of one of these operators or of any: its builder and operands."""
        op = OPERATORS[self.choice(*names)] if names else self.some_operator(x.dtype, len(x.shape))
        sketch = self.sketch(op, x.dtype, x.shape)[0]
        operands = [
            x if role == "lead" else type_ and self.other(type_.shape, type_.dtype, 1 if role else 0.1)
            for role, type_ in zip(sketch.roles, sketch.operands)
        ]

        def build(*values: Value | None) -> Value:
            results = self.node(op.name, *values, outputs=sketch.output_count, **sketch.settings)
            return results[0] if sketch.output_count > 1 else results

        return build, operands

    def any_of(self, x: Value, *names: str) -> Value:
        build, operands = self.sketched(x, *names)
        return build(*operands)

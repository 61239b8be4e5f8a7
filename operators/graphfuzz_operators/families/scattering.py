"""Reading and writing elements at lists of places."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from onnx_ir import DataType
from torch import Tensor

from graphfuzz_operators.call import Call
from graphfuzz_operators.domains import NON_NEGATIVE, Interval
from graphfuzz_operators.draw import Draw
from graphfuzz_operators.dtypes import BOOL, EPSILON, INT64, TINY
from graphfuzz_operators.movement import Movement, draw_rows, index_domain
from graphfuzz_operators.spec import MAX_RANK, Operator, register
from graphfuzz_operators.terms import Shape, product

_REDUCERS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}


def _tuple_domain(sizes: Shape) -> Interval:
    """What suits every place of an index tuple; `slack` has the exact bounds."""
    smallest = min(sizes, default=1)
    return Interval(-smallest, smallest - 1)


def _tuple_slack(indices: Tensor, sizes: Shape) -> Tensor:
    bounds = torch.tensor(sizes, dtype=torch.float64)
    return (
        torch.minimum(indices + bounds + 1, bounds - indices).min()
        if indices.numel()
        else bounds.new_ones(())
    )


def _flat_places(indices: Tensor, sizes: Shape) -> Tensor:
    places = indices.new_zeros(indices.shape[:-1], dtype=torch.int64)
    for size, column in zip(sizes, indices.unbind(-1)):
        places = places * size + column.long() % max(size, 1)
    return places


@register
class GatherND(Movement):
    indices = (1,)
    ranks = range(1, MAX_RANK + 1)
    takes_empty = False

    def draw(self, d: Draw) -> None:
        x = d.lead()
        batch = d.random.randrange(len(x)) if d.has("batch_dims") and d.chance(0.3) else 0
        rows = draw_rows(d, many=d.chance(0.5))
        d.operand((*x[:batch], *rows, d.random.randint(1, len(x) - batch)), INT64, weight=True)
        d.set(batch_dims=batch or d.maybe(0))

    def shape(self, c: Call, x: Shape, indices: Shape) -> Shape:
        batch = c.batch_dims or 0
        c.require(len(indices) > batch)
        depth = c.settle(indices[-1])
        c.require(1 <= depth <= len(x) - batch)
        c.require_equal(x[:batch], indices[:batch])
        return (*indices[:-1], *x[batch + depth :])

    def indexed(self, c: Call) -> Shape:
        return c.operand(0).shape[c.batch_dims :][: c.operand(1).shape[-1]]

    def favoured(self, c: Call) -> dict[int, Interval]:
        return {1: _tuple_domain(self.indexed(c))}

    def slack(self, c: Call, x: Tensor, indices: Tensor) -> Tensor:
        return _tuple_slack(indices, self.indexed(c))

    def compute(self, c: Call, x: Tensor, indices: Tensor) -> Tensor:
        sizes, batches = self.indexed(c), prod(x.shape[: c.batch_dims or 0])
        shape = self.shape(c, tuple(x.shape), tuple(indices.shape))
        if 0 in x.shape:  # every index is out of range
            return x.new_zeros(shape)
        places = (
            _flat_places(indices, sizes).reshape(batches, -1) + prod(sizes) * torch.arange(batches)[:, None]
        )
        return x.reshape(batches * prod(sizes), -1)[places].reshape(shape)


class _Scatter(Operator):
    """Subclasses say where, in the flattened data, each update goes."""

    family = "Scatter"
    modes_since = {"max": 18, "min": 18}
    indices = (1,)
    ranks = range(1, MAX_RANK + 1)
    weight = 1.5
    takes_infinity = True

    def draw_reduction(self, d: Draw) -> bool:
        """Whether any number of updates may go to one place."""
        names = self.modes(d.opset, "none", *(["add", "mul"] if d.dtype != BOOL else []), "max", "min")
        reduction = d.maybe(d.choice(names), 0.6) if d.has("reduction") else None
        d.set(reduction=reduction)
        return reduction in ("add", "max", "min")  # a long product overflows

    def places(self, c: Call, x: Tensor, indices: Tensor) -> Tensor:
        raise NotImplementedError

    def covers(self, c: Call) -> bool:
        return c.reduction != "mean" and (c.dtype != BOOL or c.reduction not in ("add", "mul"))

    def combine(self, c: Call, x: Tensor, indices: Tensor, updates: Tensor, reduction: str | None) -> Tensor:
        places, flat, values = self.places(c, x, indices).flatten(), x.flatten(), updates.flatten()
        if reduction in _REDUCERS:
            return flat.scatter_reduce(0, places, values, _REDUCERS[reduction]).reshape(x.shape)
        return flat.scatter(0, places, values).reshape(x.shape)

    def compute(self, c: Call, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return self.combine(c, x, indices, updates, c.reduction)

    def selects(self, c: Call) -> bool:
        return c.reduction not in _REDUCERS

    def writes(self, c: Call, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return self.combine(c, torch.zeros(x.shape), indices, torch.ones(updates.shape), "add")

    def unspecified(self, c: Call, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor | None:
        """ONNX forbids writing twice to a place; the others do not depend on how it is done."""
        if c.reduction == "mul":  # in another order, the other factors of an infinity may underflow
            return self.compute(c, x, indices, updates).isinf() & (self.writes(c, x, indices, updates) > 1)
        return None if c.reduction in _REDUCERS else self.writes(c, x, indices, updates) > 1

    def peak(self, c: Call, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor | None:
        if c.reduction not in ("add", "mul"):
            return None
        least = int(c.reduction == "mul")
        return self.compute(c, x.abs().clamp(min=least), indices, updates.abs().clamp(min=least))

    def error(self, c: Call, y: Tensor, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor | None:
        if c.reduction not in ("add", "mul"):
            return None
        writes = self.writes(c, x, indices, updates)
        size = self.compute(c, x.abs(), indices, updates.abs())
        if c.reduction == "add":
            return torch.minimum(writes, 1 + writes.sqrt() + writes / 32) * size  # as `accumulated`
        # A partial product may underflow, and the remaining factors then magnify what was lost.
        lost = self.compute(c, x.abs().clamp(min=1), indices, updates.abs().clamp(min=1)) * (size > 0)
        return writes * (size + lost * TINY[c.dtype] / EPSILON[c.dtype])

    def spread(self, c: Call, operands: Sequence[Any], masks: Sequence[Any]) -> Tensor:
        return (self.combine(c, masks[0].double(), operands[1], masks[2].double(), "add") > 0) | masks[
            1
        ].any()


@register
class ScatterElements(_Scatter):
    def draw(self, d: Draw) -> None:
        x = d.lead()
        shape = [d.integer(1, dim) if d.chance(0.6) else dim for dim in x]
        axis = d.maybe(d.axis(len(x)), 0.8)
        if self.draw_reduction(d) and d.chance(0.6):
            shape[axis or 0] = d.dim() if d.chance(0.5) else d.choice((2, 4, 8, 16)) * x[axis or 0]
        d.operand(shape, d.dtype_for("indices"), weight=True)
        d.operand(shape)
        d.set(axis=axis)

    def shape(self, c: Call, x: Shape, indices: Shape, updates: Shape) -> Shape:
        axis = c.from_front(c.axis, len(x))
        c.require_equal(indices, updates)
        c.require(len(indices) == len(x), *(n <= m for i, (n, m) in enumerate(zip(indices, x)) if i != axis))
        return x

    def domain(self, c: Call) -> dict[int, Interval]:
        return {1: index_domain(c, c.operand(0).shape[c.axis])}

    def places(self, c: Call, x: Tensor, indices: Tensor) -> Tensor:
        return torch.arange(x.numel()).reshape(x.shape).gather(c.axis, indices.long() % x.shape[c.axis])


@register
class Scatter(ScatterElements):
    """Its name until opset 11."""


@register
class ScatterND(_Scatter):
    def draw(self, d: Draw) -> None:
        x = d.lead()
        depth, may_repeat = d.random.randint(1, len(x)), self.draw_reduction(d)
        if may_repeat and d.chance(0.5):  # so many for each place that threads meet there
            rows = [d.choice((2, 4, 8, 16, 32)), product(x[:depth])]
        else:
            rows = draw_rows(d, many=may_repeat)
        d.operand((*rows, depth), INT64, weight=True)
        d.operand((*rows, *x[depth:]))

    def shape(self, c: Call, x: Shape, indices: Shape, updates: Shape) -> Shape:
        c.require(len(indices) > 0)
        depth = c.settle(indices[-1])
        c.require(depth <= len(x))
        c.require_equal(updates, (*indices[:-1], *x[depth:]))
        return x

    def indexed(self, c: Call) -> Shape:
        return c.operand(0).shape[: c.operand(1).shape[-1]]

    def favoured(self, c: Call) -> dict[int, Interval]:
        return {1: _tuple_domain(self.indexed(c))}

    def slack(self, c: Call, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return _tuple_slack(indices, self.indexed(c))

    def places(self, c: Call, x: Tensor, indices: Tensor) -> Tensor:
        return torch.arange(x.numel()).reshape(prod(self.indexed(c)), -1)[
            _flat_places(indices, self.indexed(c)).flatten()
        ]


@register
class TensorScatter(Movement):
    ranks = range(2, MAX_RANK + 1)
    takes_empty = monotone = False
    image = None

    def draw(self, d: Draw) -> None:
        cache = d.lead()
        axis = d.random.randrange(1, len(cache))
        d.operand((*cache[:axis], d.integer(1, cache[axis]), *cache[axis + 1 :]))
        if d.chance(0.8):
            d.operand(cache[:1], INT64)
        is_default = axis == len(cache) - 2 and d.chance(0.5)
        d.set(axis=None if is_default else d.spell_axis(axis, len(cache)))
        d.set(mode=d.choice((None, "linear", "circular")))

    def shape(self, c: Call, cache: Shape, update: Shape, starts: Shape | None = None) -> Shape:
        axis = c.from_front(c.axis, len(cache))
        c.require(axis > 0, len(update) == len(cache))
        c.require_equal(update, (*cache[:axis], update[axis], *cache[axis + 1 :]))
        c.require(update[axis] <= cache[axis])
        c.require_equal(cache[:1] if starts is None else starts, cache[:1])
        return cache

    def domain(self, c: Call) -> dict[int, Interval]:
        room = c.operand(0).shape[c.axis] - c.operand(1).shape[c.axis]
        return {2: Interval(0, 2**62 if c.mode == "circular" else room)} if any(c.operands[2:]) else {}

    def may_trap(self, c: Call) -> bool:
        return any(c.operands[2:])

    def compute(self, c: Call, cache: Tensor, update: Tensor, starts: Tensor | None = None) -> Tensor:
        later = cache.dim() - 1 - c.axis % cache.dim()
        places = torch.arange(update.shape[c.axis]).reshape(-1, *[1] * later)
        if starts is not None:
            places = (places + starts.long().reshape(-1, *[1] * (cache.dim() - 1))) % cache.shape[c.axis]
        return cache.scatter(c.axis, places.expand(update.shape), update)

    def spread(self, c: Call, operands: Sequence[Any], masks: Sequence[Any]) -> Tensor:
        moved = self.compute(c, masks[0], masks[1], *operands[2:])
        return moved | masks[2].any() if any(c.operands[2:]) else moved


@register
class OneHot(Operator):
    static = scalars = sizes = ("depth",)
    dtypes = frozenset({DataType.INT32, INT64})
    ranks = range(1, MAX_RANK)

    def draw(self, d: Draw) -> None:
        rank = len(d.lead())
        d.set(depth=d.integer(1, 6), axis=d.maybe(d.axis(rank + 1)))
        d.operand((2,), d.dtype_for("values"), weight=True)

    def depth(self, c: Call) -> Any:
        depth = c.depth[0] if isinstance(c.depth, list) else c.depth
        return int(depth) if isinstance(depth, float) else depth

    def shape(self, c: Call, x: Shape, values: Shape) -> Shape:
        axis = c.from_front(c.axis, len(x) + 1)
        c.require_equal(values, (2,))
        return (*x[:axis], self.depth(c), *x[axis:])

    def domain(self, c: Call) -> dict[int, Interval]:
        return {0: NON_NEGATIVE} if c.opset < 11 else {}

    def selects(self, c: Call) -> bool:
        return True

    def compute(self, c: Call, x: Tensor, values: Tensor) -> Tensor:
        depth = self.depth(c)
        hot = torch.where(x < 0, x + depth, x).unsqueeze(-1) == torch.arange(depth)
        return torch.where(hot, values[1], values[0]).movedim(-1, c.axis)

    def spread(self, c: Call, operands: Sequence[Any], masks: Sequence[Any]) -> Tensor:
        return masks[0].unsqueeze(c.axis) | masks[1].any()


@register
class Compress(Movement):
    static = ("condition",)
    ranks = range(1, MAX_RANK + 1)
    takes_empty = False
    weight = 0.5

    def draw(self, d: Draw) -> None:
        axis = d.maybe(d.axis(len(d.lead())), 0.7)
        d.set(axis=axis, condition=[d.chance(0.7) for _ in range(d.random.randint(1, 4))])

    def shape(self, c: Call, x: Shape) -> Shape:
        axis = 0 if c.axis is None else c.from_front(c.axis, len(x))
        x = (product(x),) if c.axis is None else x
        c.require(len(c.condition) <= x[axis])
        return (*x[:axis], sum(c.condition), *x[axis + 1 :])

    def compute(self, c: Call, x: Tensor) -> Tensor:
        kept = torch.tensor([place for place, keep in enumerate(c.condition) if keep], dtype=torch.long)
        return x.flatten()[kept] if c.axis is None else x.index_select(c.axis, kept)


@register
class ReverseSequence(Movement):
    indices = (1,)
    ranks = range(2, MAX_RANK + 1)
    takes_empty = False
    weight = 0.5

    def draw(self, d: Draw) -> None:
        batch = d.choice((0, 1))
        d.operand((d.lead()[batch],), INT64, weight=True)
        d.set(batch_axis=batch, time_axis=1 - batch)

    def shape(self, c: Call, x: Shape, lengths: Shape) -> Shape:
        c.require(len(x) >= 2, {c.batch_axis, c.time_axis} == {0, 1})
        c.require_equal(lengths, (x[c.batch_axis],))
        return x

    def domain(self, c: Call) -> dict[int, Interval]:
        return {1: Interval(0, c.operand(0).shape[c.time_axis])}

    def compute(self, c: Call, x: Tensor, lengths: Tensor) -> Tensor:
        x = x.transpose(0, c.time_axis)
        times = torch.arange(x.shape[0])[:, None]
        sources = torch.where(times < lengths, lengths - 1 - times, times)
        return x[sources, torch.arange(x.shape[1])].transpose(0, c.time_axis)

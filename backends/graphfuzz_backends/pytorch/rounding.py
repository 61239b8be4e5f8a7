"""How far one operator's results may be from eager's, given how far its operands may be.

A bound is a float64 tensor of the value's shape: 0 is exact, `TIED` leaves open only the sign of a zero, and
infinity leaves the element unjudged. The bound of an integer is 0 or infinity.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from math import inf
from typing import Any

import torch
from torch import Tensor

from graphfuzz_backends.pytorch.step import (
    ARITHMETIC,
    INDICES,
    LIBM,
    MEANS,
    SIGNED,
    SUMS,
    Step,
    is_inexact,
    wide,
)

TIED = 1e-300
_ULPS = 4  # of the precision that an operator computes in
_PATTERNS = 3  # of random signs, each also used reversed

_INNER: ContextVar[torch.dtype | None] = ContextVar("inner", default=None)

Bound = Callable[[Tensor], Tensor]


class Unstable(Exception):
    """Rounding decides the shape of a result."""


def distance(a: Tensor, b: Tensor) -> Tensor:
    if a.shape != b.shape:
        raise Unstable
    if not is_inexact(a):
        return torch.where(a == b, 0.0, inf).double()
    a, b = wide(a), wide(b)
    if a.is_complex():
        return distance(torch.view_as_real(a), torch.view_as_real(b.to(a.dtype))).amax(-1)
    gap = (a - b).abs().nan_to_num(inf, inf)
    gap = torch.where((a == b) | (a.isnan() & b.isnan()), 0.0, gap)
    return torch.where((a == 0) & (b == 0) & (a.signbit() != b.signbit()), TIED, gap)


def unit(dtype: torch.dtype, ulps: float = _ULPS) -> float:
    """Narrow types compute in float32, and round once more."""
    eps = torch.finfo(dtype).eps
    inner = _INNER.get()
    return eps + ulps * (torch.finfo(inner).eps if inner else min(eps, torch.finfo(torch.float32).eps))


@contextmanager
def computing_in(dtype: torch.dtype | None) -> Iterator[None]:
    """For a compiler that keeps the steps inside an operator in a narrow type."""
    token = _INNER.set(dtype)
    try:
        yield
    finally:
        _INNER.reset(token)


class Estimate:
    """Made before the step runs, since it may overwrite its operands."""

    def __init__(self, step: Step, bound: Bound) -> None:
        self.step, self._bound = step, bound
        self._random = torch.Generator().manual_seed(0)
        self.values = [wide(x) for x in step.operands]
        self.bounds = [bound(x).clone() for x in step.operands]
        self.dtypes = [x.dtype for x in step.operands if is_inexact(x)]
        self.exact = step.again(lambda _, x: wide(x))
        self.carried = self._moved() or self._sampled()
        self.magnitudes = step.again(_magnitude) if self._sums else []

    @property
    def _sums(self) -> bool:
        return self.step.name in SUMS | MEANS and not self.step.moves and bool(self.dtypes)

    def bounds_of(self, results: list[Tensor]) -> list[Tensor]:
        found = []
        for index, (y, exact, carried) in enumerate(zip(results, self.exact, self.carried, strict=True)):
            bound = carried + distance(y, exact)  # an overflow of the narrow type ends here, as infinity
            if is_inexact(y) and y.numel():
                bound = bound + self._own(y, exact, index).nan_to_num(inf, inf)
                # Eager negates a whole-number alpha before it multiplies, which loses the sign of a zero.
                if self.step.name not in SIGNED or y.is_complex() or self.step.named.get("alpha") == 0:
                    bound = bound + (exact == 0).double() * TIED
                if self.step.name == "_to_copy" and self.dtypes and self.dtypes[0].is_complex:
                    bound = bound + (exact == 0).double() * TIED
            found.append(torch.where((bound > 0) & (bound < 1e3 * TIED), TIED, bound))
        return found

    def _moved(self) -> list[Tensor]:
        step = self.step
        indices = {id(x) for name in INDICES for x in _listed(step.named.get(name))}
        if not step.moves or any(id(x) in indices and b.any() for x, b in zip(step.operands, self.bounds)):
            return []

        def as_bound(name: str, x: Any) -> Any:
            if isinstance(x, Tensor):
                return x if id(x) in indices else self._bound(x).clone()
            return 0 if name in ("value", "fill") else x

        moved = step.again(as_bound)
        return [b if is_inexact(y) else _all_or_nothing(b) for b, y in zip(moved, self.exact)]

    def _sampled(self) -> list[Tensor]:
        """From the same call with its operands moved up, down and by random signs."""
        step, pointwise = self.step, self.step.is_pointwise
        unknown = [b.isinf() for b in self.bounds]
        if not pointwise and any(mask.any() for mask in unknown):
            return [torch.full(y.shape, inf, dtype=torch.float64) for y in self.exact]
        spreads = {id(x): self._spread(x, v, b) for x, v, b in zip(step.operands, self.values, self.bounds)}
        found = [torch.zeros(y.shape, dtype=torch.float64) for y in self.exact]
        if any(spread.any() for spread in spreads.values()):
            samples = [self._sample(spreads, pattern) for pattern in range(2 + 2 * _PATTERNS)]
            gaps = (torch.stack([distance(y, s[i]) for s in samples]) for i, y in enumerate(self.exact))
            found = [self._combined(gap, y) for gap, y in zip(gaps, self.exact)]
        for mask in unknown if pointwise else ():
            found = [torch.where(mask, inf, bound) for bound in found]
        return found

    def _spread(self, x: Tensor, value: Tensor, bound: Tensor) -> Tensor:
        """An operator that is built from others may round its operands anew, which cancellation magnifies."""
        step, spread = self.step, bound.nan_to_num(posinf=0)
        if not is_inexact(x) or step.chooses or self._sums or not any(map(is_inexact, self.exact)):
            return spread
        own = value.abs().nan_to_num(0, 0) * unit(x.dtype, 1)
        if step.divides_to_whole or step.named.get("decimals"):
            return spread + torch.where(self._is_short() & step.divides_to_whole, 0.0, own.max()).amax()
        return spread if step.is_pointwise else spread + own

    def _sample(self, spreads: dict[int, Tensor], pattern: int) -> list[Tensor]:
        self._random.manual_seed(pattern // 2)
        turn = -1.0 if pattern % 2 else 1.0
        place = iter(range(10**9))

        def moved(_: str, x: Any) -> Any:
            if not isinstance(x, Tensor) or id(x) not in spreads or not is_inexact(x):
                return wide(x)
            spread, value, index = spreads[id(x)], wide(x), next(place)
            if self.step.is_pointwise or pattern < 2:  # the corners of the box
                signs = torch.full(x.shape, -turn if pattern >> 1 & 1 << index % 2 else turn)
            else:  # of unequal sizes, so that ties come apart
                draws = torch.rand(x.shape, generator=self._random, dtype=torch.float64) - 0.5
                signs = turn * (draws.sign() + draws)
            if value.is_complex():
                return value + signs * spread * (1 + 1j)
            shifted = torch.where(spread > TIED, value + signs * spread, value)
            return torch.where((spread == TIED) & (value == 0), signs * 0.0, shifted)

        return self.step.again(moved)

    def _combined(self, gaps: Tensor, exact: Tensor) -> Tensor:
        worst = gaps.amax(0)
        if self.step.is_pointwise or not worst.numel():
            return worst
        if not is_inexact(exact):  # the samples cannot have met every tie
            return worst.max().expand(worst.shape)
        if self.step.chooses:
            return worst
        typical = torch.maximum(gaps[:2].amax(0), gaps[2:].mean(0))
        return torch.maximum(typical, typical.nan_to_num(posinf=0).mean())

    def _own(self, y: Tensor, exact: Tensor, index: int) -> Tensor:
        """The error of the operator itself."""
        step, none = self.step, torch.zeros(y.shape, dtype=torch.float64)
        size, finite = exact.abs().double().nan_to_num(0, 0), exact.isfinite()
        coarsest = max([y.dtype, *self.dtypes], key=lambda dtype: torch.finfo(dtype).eps)
        relative, tiny = unit(y.dtype), torch.finfo(y.dtype).tiny
        if step.chooses:  # Inductor may skip a cast, or make one that eager skips
            rounded = (wide(y) != exact) & finite
            if step.name in ("_to_copy", "copy"):
                rounded = rounded | (self.carried[index] > TIED)
            return torch.where(rounded, size * relative, none)
        spoiled = any(not v.isfinite().all() for v in self.values if is_inexact(v))
        if spoiled and (y.is_complex() or any(v.is_complex() for v in self.values) or not self._follows_ieee):
            return none + inf  # whether 0 * inf is ever formed hangs on the algorithm
        if self._sums:
            total = self.magnitudes[index].abs().double().nan_to_num(0, 0)
            whole = step.name in SUMS and all(map(_is_whole, [*self.values, *self._scalars]))
            whole = whole and not any((b > TIED).any() for b in self.bounds)
            terms = max(v.numel() for v in self.values) / (1 if "cum" in step.name else y.numel())
            error = total * unit(coarsest, _ULPS + terms / (1 if "prod" in step.name else 16))
            return torch.where(whole & (total <= 1 / torch.finfo(coarsest).eps), none, error)
        if not step.is_pointwise:
            largest = max([size.max(), *(v.abs().max() for v in self.values if is_inexact(v) and v.numel())])
            count = max([y.numel(), *(v.numel() for v in self.values)])
            reach = size.max() if size.max() > 0 and not self.values else largest
            noise = unit(torch.float64 if relative < 1e-12 else torch.float32, _ULPS + count**0.5)
            order = step.named.get("ord", step.named.get("p")) if re.search("norm|dist", step.name) else None
            if isinstance(order, float) and 0 < abs(order) < 1:  # the root magnifies the error of the sum
                noise /= abs(order)
            return torch.where(finite, (size + size.mean()) * unit(coarsest) + reach * noise + tiny, none)
        operands = sum((v.double() if not v.is_complex() else v).abs().nan_to_num(0, 0) for v in self.values)
        if step.name in ARITHMETIC or step.divides_to_whole:
            error = (size + (0 if step.name == "mul" else operands)) * relative + tiny * relative
            exactly = self._is_short() & (wide(y) == exact) & (self.carried[index] <= TIED)
            return torch.where(exactly | ~finite | ((size == 0) & (step.name == "mul")), none, error)
        error = size * relative * (1 + size.clamp(min=tiny).log().abs() / 4) + (size > 0) * tiny
        if len(self.values) > 2:  # it may be taken apart into steps, each in its own operands' dtype
            error = error + (size + operands) * unit(coarsest)
        if step.name not in LIBM or y.is_complex():
            error = error + (1 + operands) * unit(torch.float64 if relative < 1e-12 else torch.float32)
        return torch.where(finite, error, none)

    @property
    def _follows_ieee(self) -> bool:
        return self.step.is_pointwise or self.step.name in ("sum", "nansum", "mean", "cumsum", "_softmax")

    @property
    def _scalars(self) -> list[Tensor]:
        numbers = (x for x in self.step.named.values() if isinstance(x, (float, complex)))
        return [wide(torch.tensor(x, dtype=torch.complex128)) for x in numbers]

    def _is_short(self) -> Tensor:
        """Where every operand is a small multiple of 1/16, so that no order of operations rounds."""
        short = torch.tensor(True)
        for value in (*self.values, *self._scalars):
            parts = torch.view_as_real(value.to(torch.complex128))
            short = short & ((parts * 16 == (parts * 16).round()) & (parts.abs() < 2**12)).all(-1)
        return short


def _is_whole(x: Tensor) -> bool:
    parts = torch.view_as_real(x.to(torch.complex128))
    return bool((parts == parts.round()).all())


def _magnitude(name: str, x: Any) -> Any:
    if isinstance(x, Tensor) and is_inexact(x):
        return wide(x).abs().to(wide(x.dtype))
    return abs(x) if name in ("alpha", "beta", "value") else wide(x)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value]


def _all_or_nothing(bound: Tensor) -> Tensor:
    return torch.where(bound > TIED, inf, 0.0).double()

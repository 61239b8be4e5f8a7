"""Sets of numbers: where an operand must lie, and where a result can."""

from dataclasses import dataclass
from math import inf

import torch
from torch import Tensor

from graphfuzz_operators.terms import Term


@dataclass(frozen=True)
class Interval:
    low: Term = -inf
    high: Term = inf
    open: bool = False
    without_zero: bool = False

    def slack(self, x: Tensor) -> Tensor:
        """The distance to the boundary: positive inside, negative outside, and never flat."""
        if self.without_zero:
            return torch.where(x >= 0, x, -x)
        if self.high == inf:
            return x - self.low
        return torch.minimum(x - float(self.low), float(self.high) - x)

    def contains(self, other: "Interval") -> bool:
        if self.without_zero:
            return POSITIVE.contains(other)
        if self.open and not other.open:
            return self.low < other.low and (other.high < self.high or self.high == inf)
        return self.low <= other.low and other.high <= self.high

    def overlaps(self, other: "Interval") -> bool:
        return max(self.low, other.low) < min(self.high, other.high)


REALS = Interval()
POSITIVE = Interval(0, open=True)
NON_NEGATIVE = Interval(0)
NON_ZERO = Interval(open=True, without_zero=True)
UNIT = Interval(0, 1)
SIGNED_UNIT = Interval(-1, 1)

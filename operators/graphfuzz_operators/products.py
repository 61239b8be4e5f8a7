"""The base of operators whose results are sums of products."""

from typing import Any

from torch import Tensor

from graphfuzz_operators.call import Call
from graphfuzz_operators.domains import REALS
from graphfuzz_operators.rounding import accumulated
from graphfuzz_operators.spec import Operator


class SumOfProducts(Operator):
    """Error and overflow both follow the same sum over absolute values."""

    image = REALS

    def terms(self, c: Call) -> int:
        """How many products go into one result."""
        raise NotImplementedError

    def peak(self, c: Call, *operands: Any, **_: Any) -> Tensor:
        return self.compute(c, *(None if operand is None else operand.abs() for operand in operands))

    def error(self, c: Call, y: Tensor, *operands: Any) -> Tensor:
        return accumulated(self.terms(c)) * self.peak(c, *operands)

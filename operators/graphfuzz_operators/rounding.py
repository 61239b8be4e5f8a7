"""Rounding models. Each gives an error in units of epsilon, from the result and the operands."""

from collections.abc import Callable
from math import sqrt
from typing import Any, TypeAlias

import torch
from onnx_ir import DataType
from torch import Tensor

from graphfuzz_operators.dtypes import EPSILON, TINY

ORDER_ROOM = 1.1  # summed in another order, a peak that only just fits its dtype might not

Model: TypeAlias = Callable[..., Tensor]


def relative(ulps: float) -> Model:
    return lambda y, *_, **__: ulps * y.abs()


def absolute(ulps: float) -> Model:
    """For kernels built on a polynomial or on `exp(x) - 1`, whose error does not shrink near 0."""
    return lambda y, *_, **__: ulps * y.abs().clamp(min=1)


def gated(ulps: float) -> Model:
    """For `x * f(x)`, where f has an absolute error."""
    return lambda y, x, **_: ulps * x.abs()


def cancelling(y: Tensor, *terms: Tensor, **_: Any) -> Tensor:
    """For a sum, which a compiler may regroup or fuse: the error follows the terms, not the result."""
    return sum((term.abs() for term in terms[1:]), terms[0].abs()) * (len(terms) - 1)


def accumulated(count: int) -> float:
    """Ulps lost in summing `count` terms. Errors mostly cancel, but equal terms round alike."""
    return 1 + sqrt(count) + count / 32


def norm_underflow(norm: Tensor, dtype: DataType, power: int, count: int) -> Tensor:
    """What a p-norm loses when the powers of small terms underflow."""
    lost = count * TINY[dtype]
    error = torch.minimum(lost / norm ** (power - 1), torch.full_like(norm, lost ** (1 / power)))
    return error * (norm > 0) / EPSILON[dtype]

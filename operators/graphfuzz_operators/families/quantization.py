"""Rounding to quantized integers, and arithmetic on them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from onnx_ir import DataType
from torch import Tensor

from graphfuzz_operators.call import Call
from graphfuzz_operators.domains import POSITIVE, Interval
from graphfuzz_operators.draw import Draw
from graphfuzz_operators.dtypes import EPSILON, FLOAT, LIMITS, NARROW
from graphfuzz_operators.families.convolution import Conv
from graphfuzz_operators.families.linear_algebra import MatMul
from graphfuzz_operators.spec import Operator, register
from graphfuzz_operators.terms import Shape, either
from graphfuzz_operators.windows import keep_padding_clear

INT32, UINT8 = DataType.INT32, DataType.UINT8
SCALES = Interval(0.02, 0.5)
_CLOSE = 0.25  # to a tie, in steps


def _along(parameter: Any, rank: int, axis: int) -> Any:
    """A scale or zero point, for the whole tensor or for each place along one axis."""
    if parameter is None:
        return 0
    return (
        parameter.reshape(())
        if parameter.numel() == 1
        else parameter.reshape(-1, *[1] * (rank - 1 - axis % rank))
    )


class _Unrounded(NamedTuple):
    """A quantized value before it is rounded."""

    steps: Tensor
    zero: Any
    dtype: DataType
    scale_dtype: DataType = FLOAT

    def rounded(self, c: Call) -> Tensor:
        return (self.steps.round() + self.zero).clamp(*LIMITS[self.dtype]).to(c.torch_dtype(self.dtype))

    def gap(self) -> Tensor:
        """There are no ties where it saturates."""
        inside = (whole := self.steps + self.zero).clamp(*LIMITS[self.dtype])
        return (inside - inside.floor() - 0.5).abs() + (whole - inside).abs()

    def tolerance(self) -> Tensor:
        """In steps. Kernels multiply by a reciprocal, and some add the zero point before they round."""
        low, high = LIMITS[self.dtype]
        return 4 * (EPSILON[self.scale_dtype] * self.steps.abs().clamp(max=high - low) + EPSILON[FLOAT] * 256)

    def on_tie(self) -> Tensor:
        return self.gap() <= self.tolerance()

    def height(self) -> Tensor:
        return 1 + self.tolerance().floor()


class _Quantizer(Operator):
    def unrounded(self, c: Call, *operands: Any, **_: Any) -> _Unrounded:
        raise NotImplementedError

    def compute(self, c: Call, *operands: Any) -> Tensor:
        return self.unrounded(c, *operands).rounded(c)

    def gap(self, c: Call, *operands: Any) -> Tensor:
        return self.unrounded(c, *operands).gap()

    def on_tie(self, c: Call, *operands: Any) -> Tensor:
        return self.unrounded(c, *operands).on_tie()

    def height(self, c: Call, *operands: Any) -> Tensor:
        return self.unrounded(c, *operands).height()


@register
class DynamicQuantizeLinear(Operator):
    weight = 0.5

    def draw(self, d: Draw) -> None:
        d.lead()
        d.outputs(3)

    def shape(self, c: Call, x: Shape) -> list[Shape]:
        return [x, (), ()]

    def steps(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The elements and the zero point before rounding, and the scale."""
        low = x.min().clamp(max=0)
        span = x.max().clamp(min=0) - low
        scale = torch.where(span == 0, 1, span / 255)
        return x / scale, -low / scale, scale

    def unrounded(self, x: Tensor) -> tuple[_Unrounded, _Unrounded]:
        """The elements and the zero point."""
        steps, zero, _ = self.steps(x)
        return _Unrounded(steps, zero.round(), UINT8), _Unrounded(zero, 0, UINT8)

    def compute(self, c: Call, x: Tensor) -> list[Tensor]:
        elements, zero = self.unrounded(x)
        return [elements.rounded(c), self.steps(x)[2], zero.rounded(c)]

    def gap(self, c: Call, x: Tensor) -> list[Tensor]:
        elements, zero = self.unrounded(x)
        return [torch.minimum(elements.gap(), zero.gap()), x.abs().max(), zero.gap()]

    def on_tie(self, c: Call, x: Tensor) -> list[Tensor | None]:
        elements, zero = self.unrounded(x)
        return [elements.on_tie() | zero.on_tie(), None, zero.on_tie()]

    def height(self, c: Call, x: Tensor) -> list[Tensor | int | None]:
        """An element moves with the zero point, and may be on a tie of its own too."""
        elements, zero = self.unrounded(x)
        return [1 + ((elements.gap() < _CLOSE) & (zero.gap() < _CLOSE)).double(), None, 1]

    def unspecified(self, c: Call, x: Tensor) -> Tensor:
        return self.steps(x)[2] < 1e-30

    def error(self, c: Call, y: Tensor, x: Tensor) -> list[Tensor | None]:
        """If all elements are zero, ONNX's formula gives the scale 0 and most kernels give 1."""
        return [None, self.steps(x)[2] * (2 if x.any() else 1 / torch.finfo(torch.float32).eps), None]

    def surrogate(self, c: Call, x: Tensor) -> list[Tensor]:
        steps, zero, scale = self.steps(x)
        return [steps + zero, scale, zero]

    def spread(self, c: Call, operands: Sequence[Any], masks: Sequence[Any]) -> Tensor:
        return masks[0].any()


class IntegerProduct(Operator):
    """A MatMul or Conv of bytes, less their zero points. `places` says where those four operands are."""

    product: Any
    places = (0, 1, 2, 3)
    weight = 1.5
    # For a model of an inexact kernel: what it adds to the sums, from the factors and the first zero point.
    departure: Callable[[Call, Tensor, Tensor, Any], Tensor] | None = None

    def draw(self, d: Draw) -> None:
        shape = self.draw_factors(d)
        second = d.choice((d.dtype, DataType.INT8))
        d.operand(shape, second, weight=True)
        for dtype in (d.dtype, second):
            if d.chance(0.7):
                d.operand((), dtype, weight=True)
            else:
                d.absent()

    def draw_factors(self, d: Draw) -> Shape:
        """Adds the lead, and returns the second factor's shape."""
        if isinstance(self.product, Conv):
            return self.product.draw_filters(d)
        return (d.lead()[-1], d.dim())

    def covers(self, c: Call) -> bool:
        """A zero point for each row of the first factor is left to onnx.reference, as is float8."""
        if any(operand and operand.dtype in NARROW for operand in c.operands):
            return False
        zero = c.operands[self.places[2]] if len(c.operands) > self.places[2] else None
        return zero is None or set(zero.shape) <= {1}

    def shape(self, c: Call, *operands: Any) -> Shape:
        shape = self.product.shape(c, *(operands[place] for place in self.places[:2]))
        self.require_per_filter(c, operands, self.places[3])
        return shape

    def require_per_filter(self, c: Call, operands: Sequence[Any], place: int) -> None:
        """A vector there has one element, or one for each filter."""
        if place < len(operands) and len(operands[place] or ()) == 1:
            filters = operands[self.places[1]][0 if isinstance(self.product, Conv) else -1]
            c.require(either(operands[place][0] == 1, operands[place][0] == filters))

    def keep_clear(self, c: Call, *operands: Any) -> None:
        keep_padding_clear(c)
        c.require(not any(operands[2:]))

    def takes_steps(self, c: Call) -> bool:
        return True

    def per_filter(self, parameter: Any, rank: int, of_result: bool) -> Any:
        return _along(parameter, rank, int(of_result) if isinstance(self.product, Conv) else -1)

    def accumulate(self, c: Call, operands: Sequence[Any]) -> Tensor:
        """In float64, which holds these sums exactly."""
        a, b, zero_a, zero_b = (
            operands[i].double() if i < len(operands) and operands[i] is not None else None
            for i in self.places
        )
        assert a is not None and b is not None
        zero_a, zero_b = _along(zero_a, 1, 0), self.per_filter(zero_b, b.dim(), False)
        sums = self.product.compute(c, a - zero_a, b - zero_b)
        return sums if self.departure is None else sums + self.departure(c, a, b, zero_a)

    def compute(self, c: Call, *operands: Any) -> Tensor:
        return self.accumulate(c, operands).to(c.torch_dtype(INT32))

    def surrogate(self, c: Call, *operands: Any) -> Tensor:
        return self.accumulate(c, operands)

    def spread(self, c: Call, operands: Sequence[Any], masks: Sequence[Any]) -> Tensor:
        probes = [None if mask is None else torch.where(mask, torch.nan, 1.0).double() for mask in masks]
        return self.surrogate(c, *probes).isnan()


@register
class MatMulInteger(IntegerProduct):
    product = MatMul()
    ranks = MatMul.ranks


@register
class ConvInteger(IntegerProduct):
    product = Conv()
    ranks, sizes = Conv.ranks, Conv.sizes


class _Requantized(_Quantizer, IntegerProduct):
    places = (0, 3, 2, 5)

    def draw(self, d: Draw) -> None:
        shape = self.draw_factors(d)
        second = d.choice((d.dtype, DataType.INT8))
        each = (shape[0] if isinstance(self.product, Conv) else shape[-1],) if d.chance(0.3) else ()
        for dims, dtype in (((), FLOAT), ((), d.dtype), (shape, second), (each, FLOAT), (each, second)):
            d.operand(dims, dtype, weight=True)
        d.operand((), FLOAT, weight=True)
        d.operand((), d.dtype, weight=True)
        if isinstance(self.product, Conv) and d.chance(0.6):
            d.operand(shape[:1], INT32, weight=True)

    def shape(self, c: Call, *operands: Any) -> Shape:
        if operands[8:] and operands[8] is not None:
            c.require_equal(operands[8], operands[3][:1])
        shape = super().shape(c, *operands)
        self.require_per_filter(c, operands, 4)
        return shape

    def keep_clear(self, c: Call, *operands: Any) -> None:
        keep_padding_clear(c)
        filters = operands[3][0 if isinstance(self.product, Conv) else -1]
        c.require(not any(operands[place] for place in (1, 2, 6, 7)))
        c.require_equal(operands[4], operands[5])
        c.require_equal(operands[4] or (filters,), (filters,))
        # For a stack of matrices, ONNX has a scale for each column of each.
        c.require(not operands[4] or isinstance(self.product, Conv) or len(operands[3]) == 2)

    def domain(self, c: Call) -> dict[int, Interval]:
        return dict.fromkeys((1, 4, 6), POSITIVE) | dict.fromkeys(
            range(8, len(c.operands)), Interval(-1e6, 1e6)
        )

    def favoured(self, c: Call) -> dict[int, Interval]:
        return self.domain(c) | dict.fromkeys((1, 4, 6), SCALES)

    def surrogate(self, c: Call, *operands: Any) -> Tensor:
        total = self.accumulate(c, operands)
        if operands[8:] and operands[8] is not None:
            total = total + self.per_filter(operands[8], total.dim(), True)
        scales = (
            operands[1].reshape(())
            * self.per_filter(operands[4], total.dim(), True)
            / operands[6].reshape(())
        )
        return total * scales + 0 * operands[7].reshape(())

    def unrounded(self, c: Call, *operands: Any) -> _Unrounded:
        steps, zero = self.surrogate(c, *operands), operands[7].reshape(())
        return _Unrounded(steps, zero, c.operand(7).dtype, c.operand(1).dtype)


@register
class QLinearMatMul(_Requantized):
    product = MatMul()
    ranks = MatMul.ranks


@register
class QLinearConv(_Requantized):
    product = Conv()
    ranks, sizes = Conv.ranks, Conv.sizes

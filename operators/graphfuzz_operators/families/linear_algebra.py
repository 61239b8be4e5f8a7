"""Matrix products."""

import torch
from torch import Tensor

from graphfuzz_operators.call import Call
from graphfuzz_operators.domains import Interval
from graphfuzz_operators.draw import Draw
from graphfuzz_operators.dtypes import FLOATS
from graphfuzz_operators.products import SumOfProducts
from graphfuzz_operators.spec import MAX_RANK, register
from graphfuzz_operators.terms import Shape


@register
class MatMul(SumOfProducts):
    ranks = range(1, MAX_RANK + 1)
    weight = 4.0

    def draw(self, d: Draw) -> None:
        x = d.lead()
        batch = () if d.chance(0.5) else d.broadcastable(x[:-2])[-(MAX_RANK - 2) :]
        vector = d.chance(0.12)
        if d.chance(0.75):
            d.operand((x[-1],) if vector else (*batch, x[-1], d.dim()), weight=d.chance(0.6))
        else:
            inner = x[-2] if len(x) > 1 else x[0]
            d.operand((inner,) if vector else (*batch, d.dim(), inner))
            d.reorder(1, 0)

    def shape(self, c: Call, a: Shape, b: Shape) -> Shape:
        c.require(len(a) > 0 and len(b) > 0)
        c.require(a[-1] == (b[-2] if len(b) > 1 else b[0]))
        return (*c.broadcast(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))

    def compute(self, c: Call, a: Tensor, b: Tensor) -> Tensor:
        return a @ b

    def terms(self, c: Call) -> int:
        return c.operand(0).shape[-1]


@register
class Gemm(SumOfProducts):
    ranks = range(2, 3)  # opset 29 takes any rank, but no compiler does yet
    weight = 5.0

    def draw(self, d: Draw) -> None:
        a = d.lead()
        transpose_a, transpose_b = d.flag(), d.flag()
        rows, inner = reversed(a) if transpose_a else a
        columns = d.dim()
        d.operand((columns, inner) if transpose_b else (inner, columns), weight=True)
        if d.chance(0.7):
            d.operand(d.narrower((rows, columns)), weight=True)
        factors = (None, None, 1.0, 2.0, 0.0, *((0.5, -1.0) if d.dtype in FLOATS else ()))
        d.set(transA=transpose_a, transB=transpose_b, alpha=d.choice(factors), beta=d.choice(factors))

    def covers(self, c: Call) -> bool:
        return c.dtype in FLOATS or (c.alpha.is_integer() and c.beta.is_integer())

    def shape(self, c: Call, a: Shape, b: Shape, bias: Shape | None = None) -> Shape:
        c.require(len(a) == 2 or (len(a) > 0 and c.opset >= 29), len(b) == 2)
        *rows, inner = (*a[:-2], *reversed(a[-2:])) if c.transA else a
        inner_b, columns = reversed(b) if c.transB else b
        c.require(inner == inner_b)
        c.require_broadcasts_to(bias or (), (*rows, columns))
        return *rows, columns

    def compute(self, c: Call, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
        alpha, beta = (c.alpha, c.beta) if a.is_floating_point() else (int(c.alpha), int(c.beta))
        return self._product(c, a, b, bias, alpha, beta)

    def _product(
        self, c: Call, a: Tensor, b: Tensor, bias: Tensor | None, alpha: float, beta: float
    ) -> Tensor:
        a, b = a.mT if c.transA and a.dim() > 1 else a, b.T if c.transB else b
        if bias is not None and a.dim() == 2:
            return torch.addmm(bias, a, b, alpha=alpha, beta=beta)
        y = a @ b if alpha == 1 else alpha * (a @ b)
        return y if bias is None else y + beta * bias

    def terms(self, c: Call) -> int:
        return c.operand(1).shape[1 if c.transB else 0] + 2

    def peak(self, c: Call, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
        bias = None if bias is None else bias.abs()
        return self._product(c, a.abs(), b.abs(), bias, max(abs(c.alpha), 1), abs(c.beta))

    def steers(self, c: Call) -> Interval | None:
        return self.image if c.alpha else None

"""A product with quantized weights, as MatMulNBits computes it: the other factor is rounded to int8.

Each block of a row gets a scale from its largest element.
"""

from collections.abc import Collection, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from graphfuzz.graph.evaluate.inexact import InexactProduct, Kernel, dequantizer
from graphfuzz.graph.ir.graph import Node
from graphfuzz_operators import Call
from graphfuzz_operators.dtypes import EPSILON, FLOAT, FLOATS
from graphfuzz_operators.products import SumOfProducts
from graphfuzz_operators.rounding import accumulated

_LARGEST = 127
_TIE = 8 * _LARGEST * EPSILON[FLOAT]  # in steps; kernels multiply by a reciprocal, and round ties either way
_OFFSET = 256  # steps of a weight: it is stored unsigned, and its zero point is taken off after the sum


class _RoundedActivations(InexactProduct):
    def __init__(self, spec: SumOfProducts, kernel: Kernel, block: int) -> None:
        super().__init__(spec)
        self._kernel, self._block = kernel, block

    def _steps(self, c: Call, a: Tensor) -> tuple[Tensor, Tensor]:
        """Each element in steps of its block, and the size of those."""
        size = self._step_sizes(a.mT).mT if c.transA and a.dim() > 1 else self._step_sizes(a)
        return torch.where(size == 0, 0, a / size), size

    def _step_sizes(self, a: Tensor) -> Tensor:
        length, block = a.shape[-1], min(self._block, a.shape[-1])
        largest = F.pad(a.abs(), (0, -length % block)).unflatten(-1, (-1, block)).amax(-1)
        return largest.repeat_interleave(block, -1)[..., :length] / _LARGEST

    def compute(self, c: Call, *operands: Any, **_: Any) -> Tensor:
        a, *others = operands
        if c.dtype not in FLOATS or not a.numel():
            return self.spec.compute(c, *operands)
        steps, size = self._steps(c, a)
        self._kernel.departed = True
        return self.spec.compute(c, steps.round() * size, *others)

    def error(self, c: Call, y: Tensor, *operands: Any) -> Tensor:
        (a, b), usual = operands[:2], self.spec.error(c, y, *operands)
        if c.dtype not in FLOATS or not a.numel() or not b.numel():
            return usual
        steps, size = self._steps(c, a)
        on_tie = (steps - steps.floor() - 0.5).abs() <= _TIE
        other_way = self.spec.compute(c, size * on_tie, b.abs()).abs()
        offset = torch.full_like(b, _OFFSET * float(torch.tensor(c.weight_scale).abs().max()))
        cancelled = accumulated(self.terms(c)) * self.spec.compute(c, a.abs(), offset).abs()
        return usual + (other_way + EPSILON[FLOAT] * cancelled) / EPSILON[c.dtype]


def rounding_kernel(
    node: Node, producers: Mapping[str, Node], foldable: Collection[str], block: int
) -> Kernel | None:
    """`block` is for weights that have no blocks of their own."""
    if node.op_type not in ("MatMul", "Gemm") or not isinstance(node.op, SumOfProducts):
        return None
    source, found = producers.get(node.operands[0]), _dequantizers(node.operands[1], producers)
    weights = next((one for one in found if all(name in foldable for name in one.reads)), None)
    if weights is None:
        return None
    if source and source.op_type == "DequantizeLinear":  # that makes a product of bytes, or none
        return None
    kernel = Kernel()
    kernel.op = _RoundedActivations(node.op, kernel, weights.attributes.get("block_size") or block)
    kernel.fused = {"weight_scale": weights.inputs[1]}
    return kernel


def _dequantizers(value: str, producers: Mapping[str, Node]) -> list[Node]:
    """Those in the branches of an If too, which an optimizer inlines if it knows the condition."""
    if (node := producers.get(value)) and node.op_type == "If":
        place = node.outputs.index(value)
        branches = ((body.outputs[place], {**producers, **body.producers}) for body in node.bodies.values())
        return [found for branch in branches for found in _dequantizers(*branch)]
    return [found] if (found := dequantizer(value, producers)) else []

"""What MLIR's polynomials and formulas lose, beyond the rounding of an ordinary math library."""

from collections.abc import Iterator

from torch import Tensor

from graphfuzz.graph.evaluate.inexact import followed_nodes
from graphfuzz.graph.evaluate.run import Run
from graphfuzz_operators.dtypes import EPSILON, FLOAT, FLOATS

_ATAN_ULPS = 16


def polynomial_losses(run: Run) -> Iterator[tuple[str, Tensor]]:
    cells, epsilon = run.inner | run.cells, EPSILON[FLOAT]
    for node in followed_nodes(run.graph):
        is_exclusive_sum = node.op_type == "CumSum" and node.attributes.get("exclusive")
        if node.op_type not in ("Sin", "Cos", "Tan", "Atan") and not is_exclusive_sum:
            continue
        operand, result = cells.get(node.inputs[0]), cells.get(node.outputs[0])
        if not operand or not result or result.dtype not in FLOATS:
            continue
        x, y = (cell.data.double().abs().nan_to_num(posinf=0) for cell in (operand, result))
        # A multiple of pi/2 is taken off the angle in float32. The tangent is the sine over the cosine.
        angle = epsilon * (1 + x / 2)
        losses = {"Tan": angle * (1 + y * y), "Atan": _ATAN_ULPS * epsilon * y}
        losses["CumSum"] = EPSILON[result.dtype] * x  # the inclusive sum, less its last term
        yield node.outputs[0], losses.get(node.op_type, angle)

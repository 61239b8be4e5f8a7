"""What the passes that give up accuracy are designed to lose, at each value that they may change."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphfuzz.graph.evaluate.cell import Cell
from graphfuzz.graph.evaluate.half_precision import half_precision_losses
from graphfuzz.graph.evaluate.inexact import dequantizer, followed_nodes, nearest
from graphfuzz.graph.evaluate.polynomials import polynomial_losses
from graphfuzz.graph.evaluate.run import Run
from graphfuzz.graph.ir.graph import Graph, Node
from graphfuzz_backends import losses
from graphfuzz_operators.dtypes import ANY_INTEGER, EPSILON, FLOAT, FLOATS, NARROW_FLOATS

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm")
_STEP = torch.ones((), dtype=torch.float64)
_ORIGIN_ULPS = 64  # a dropped rounding no longer hides the error of the value before it
_RANGE_ULPS = 2
_TANH_FOR_ERF = 5e-4  # the most by which the tanh formula misses Gelu, and the Erf in it

_Losses = Iterator[tuple[str, Tensor]]


class _Graph:
    def __init__(self, run: Run) -> None:
        self.run, self.nodes = run, list(followed_nodes(run.graph))
        self.producers = {name: node for node in self.nodes for name in node.outputs}
        self.cells: Mapping[str, Cell] = run.inner | run.cells

    def of_type(self, *names: str) -> list[Node]:
        return [node for node in self.nodes if node.op_type in names and self._has_run(node)]

    def quantizers(self) -> list[Node]:
        """Those whose steps are all of one size."""
        nodes = self.of_type("QuantizeLinear")
        return [node for node in nodes if self.cells[node.outputs[0]].dtype in ANY_INTEGER]

    def source(self, op_type: str, node: Node) -> Node | None:
        """The nearest of that type behind its first operand."""
        found = nearest(op_type, node.inputs[0], self.producers)
        return found if found and self._has_run(found) else None

    def _has_run(self, node: Node) -> bool:
        """On tensors."""
        return all(x in self.cells and self.cells[x].dtype for x in (*node.reads, node.outputs[0]))

    def scale(self, node: Node) -> Tensor:
        return self.cells[node.inputs[1]].data.abs().max()

    def distance(self, value: str, origin: str) -> Tensor:
        """If nodes in between have moved the elements about: the most that the two can be apart."""
        y, x = (self.cells[name].data.double() for name in (value, origin))
        distance = (y - x).abs() if x.shape == y.shape else _largest(x) + _largest(y)
        if (cell := self.cells[origin]).dtype in FLOATS and not cell.exact:
            distance = distance + _ORIGIN_ULPS * EPSILON[cell.dtype] * _largest(x.nan_to_num(0, 0, 0))
        return distance.nan_to_num(posinf=0)

    def float_weighted(self) -> Iterator[tuple[Node, Node]]:
        """The products of a quantized value, with its DequantizeLinear."""
        for node in self.of_type(*_PRODUCTS):
            if source := self.source("DequantizeLinear", node):
                yield node, source


def design_losses(run: Run, liberties: Collection[str]) -> dict[str, Tensor]:
    if not (models := [model for name, model in _MODELS.items() if name in liberties]):
        return {}
    if run.means.kept is not None:
        run = Run(run.graph, run.inputs, run.means._replace(kept=_but_weights(run.graph)), run).complete()
    graph, found = _Graph(run), dict[str, Tensor]()
    for name, loss in (pair for model in models for pair in model(graph)):
        found[name] = found.get(name, 0) + loss
    return found


def has_bounded_losses(run: Run) -> bool:
    """What a dropped node would have changed is known for finite values, fixed shapes and a single trip."""
    is_odd = any(cell.special or cell.dtype in NARROW_FLOATS for cell in run.cells.values())
    if is_odd or run.graph.varying or any(node.bodies for node in run.graph.nodes):
        return False
    # Without a quantizer that saturates, later nodes have values far from those that their errors are for.
    distances = _dropped_quantizers(graph := _Graph(run))
    return all(_largest(loss) <= graph.scale(graph.producers[name]) for name, loss in distances)


def _but_weights(graph: Graph) -> set[str]:
    """Of a dequantized constant, only the scale is needed."""
    nodes = (n for n in graph.nodes if n.op_type != "DequantizeLinear" or n.inputs[0] not in graph.constants)
    return {name for node in nodes for name in node.outputs}


def with_rounded_weights(run: Run) -> Graph:
    """As the pass leaves it. The products are then of bytes, and may saturate."""
    graph, constants, rounded = _Graph(run), dict(run.graph.constants), {}
    for node, _ in graph.float_weighted():
        weights, name = graph.cells[node.inputs[1]], f"{node.outputs[0]} weights"
        if (
            not dequantizer(node.inputs[1], graph.producers)
            and weights.dtype in FLOATS
            and not weights.data.is_meta
        ):
            low, step = _grid(weights.data)
            parameters = f"{name} scale", f"{name} zero"
            values: Any = (
                np.asarray(float(step), weights.to_numpy().dtype),
                np.int8((-128 - low / step).round()),
            )
            constants.update(zip(parameters, map(np.asarray, values)))
            rounded[node] = [
                Node("QuantizeLinear", (node.inputs[1], *parameters), (f"{name} bytes",), node.opset),
                Node("DequantizeLinear", (f"{name} bytes", *parameters), (name,), node.opset),
                replace(node, inputs=(node.inputs[0], name, *node.inputs[2:])),
            ]
    return (
        replace(run.graph.mapped(lambda n: rounded.get(n, [n])), constants=constants)
        if rounded
        else run.graph
    )


def _largest(x: Tensor) -> Tensor:
    return x.abs().max() if x.numel() else x.new_zeros(())


def _grid(weights: Tensor) -> tuple[Tensor, Tensor]:
    """The start and the step of the 256 values that span them and zero."""
    low, high = -_largest(weights.clamp(max=0)), _largest(weights.clamp(min=0))
    return low, torch.where(high > low, (high - low) / 255, 1)


def _rounded_weights(graph: _Graph) -> _Losses:
    """Half a step of each weight; and half a step of the sum, to which the bias is rounded."""
    for node, source in graph.float_weighted():
        if (weights := dequantizer(node.inputs[1], graph.producers)) and weights.inputs[1] in graph.cells:
            step = graph.scale(weights)
        else:
            step = _grid(graph.cells[node.inputs[1]].data)[1]
            yield node.inputs[1], step / 2
        if node.inputs[2:] and node.inputs[2] and not dequantizer(node.inputs[2], graph.producers):
            yield node.outputs[0], graph.scale(source) * step / 2


def _merged_quantizers(graph: _Graph) -> _Losses:
    """Each of the two old ones, and the new one, loses half a step."""
    for node in graph.quantizers():
        if first := graph.source("DequantizeLinear", node):
            ratio = graph.scale(first) / graph.scale(node)
            yield node.outputs[0], 1.5 * ratio.nan_to_num(1, 1).clamp(min=1)


def _softmax_tables(graph: _Graph) -> _Losses:
    for node in graph.quantizers():
        if nearest("Softmax", node.inputs[0], graph.producers):
            yield node.outputs[0], _STEP


def _dropped_quantizers(graph: _Graph) -> _Losses:
    for node in graph.of_type("DequantizeLinear"):
        if first := graph.source("QuantizeLinear", node):
            yield node.outputs[0], graph.distance(node.outputs[0], first.inputs[0])


def _dropped_casts(graph: _Graph) -> _Losses:
    for node in graph.of_type("Cast", "CastLike"):
        first, distances = node, []
        while source := graph.source(node.op_type, first):
            distances.append(graph.distance(node.outputs[0], (first := source).inputs[0]))
        if distances:
            loss, y = torch.stack(torch.broadcast_tensors(*distances)).amax(0), graph.cells[node.outputs[0]]
            # The other value is rounded to the result's type too.
            rounding = EPSILON[y.dtype] * (y.data.abs() + loss) * (loss > 0) if y.dtype in FLOATS else 0
            yield node.outputs[0], loss + rounding


def _approximate_gelu(graph: _Graph) -> _Losses:
    return ((node.outputs[0], _TANH_FOR_ERF * _STEP) for node in graph.of_type("Erf", "Gelu", "BiasGelu"))


def _one_step(graph: _Graph) -> _Losses:
    return ((node.outputs[0], _STEP) for node in graph.quantizers())


def _fake_quantizers(graph: _Graph) -> _Losses:
    """It scales and shifts from the end of the range, so even a zero has the rounding error of that end."""
    for node in graph.of_type("DequantizeLinear"):
        steps, y = graph.cells[node.inputs[0]].dtype, graph.cells[node.outputs[0]].dtype
        if graph.source("QuantizeLinear", node) and steps in ANY_INTEGER and y in FLOATS:
            loss = _RANGE_ULPS * EPSILON[y] * 2**steps.bitwidth * graph.scale(node).double()
            yield node.outputs[0], loss
            for total in graph.of_type("Add", "Sub"):  # it may make its own copy, whose error cannot cancel
                if node.outputs[0] in total.inputs:
                    yield total.outputs[0], loss


def _unquantized_factors(graph: _Graph) -> _Losses:
    """Half a step of each element, times the weights that it meets."""
    for node in graph.of_type("DynamicQuantizeMatMul"):
        x, weights, scale, *zero = (graph.cells[name].data.double() for name in node.inputs[:4] if name)
        column = _largest(((weights - sum(zero)) * scale).abs().sum(-2))
        yield node.outputs[0], _grid(x)[1] / 2 * column
    for node in graph.of_type("MatMulIntegerToFloat"):  # a sum that is exact in integers is then rounded
        a, _, *scales = (graph.cells[name].data.double() for name in node.inputs[:4])
        peak = a.shape[-1] * 255**2 * _largest(scales[0]) * _largest(scales[1])
        yield node.outputs[0], EPSILON[FLOAT] * peak


def _merged_exponents(graph: _Graph) -> _Losses:
    """`exp(a) / exp(b)` becomes `exp(a - b)`, which magnifies the rounding of that difference."""
    for node in graph.of_type("Exp"):
        x, y = graph.cells[node.inputs[0]], graph.cells[node.outputs[0]]
        yield node.outputs[0], (EPSILON[y.type.dtype] * x.data * y.data).abs().nan_to_num(0, 0, 0)


_MODELS: dict[str, Callable[[_Graph], _Losses]] = {
    losses.ROUNDED_WEIGHTS: _rounded_weights,
    losses.MERGED_QUANTIZERS: _merged_quantizers,
    losses.SOFTMAX_TABLES: _softmax_tables,
    losses.DROPPED_QUANTIZERS: _dropped_quantizers,
    losses.DROPPED_CASTS: _dropped_casts,
    losses.APPROXIMATE_GELU: _approximate_gelu,
    losses.ONE_STEP: _one_step,
    losses.MERGED_EXPONENTS: _merged_exponents,
    losses.FAKE_QUANTIZERS: _fake_quantizers,
    losses.UNQUANTIZED_FACTORS: _unquantized_factors,
    losses.HALF_PRECISION: lambda graph: half_precision_losses(graph.run),
    losses.POLYNOMIALS: lambda graph: polynomial_losses(graph.run),
}

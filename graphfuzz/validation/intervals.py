"""Bounds on every element of every value, from the inputs' ranges; and the nodes that they put at risk.

An operator with no rule here may give any value of its dtype, so the bounds always hold.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from math import inf, isfinite, prod, sqrt
from typing import Any, NamedTuple

import onnx_ir as ir
import torch
from torch import Tensor

from graphfuzz.graph.reference.cell import Cell, look_up
from graphfuzz.graph.reference.evaluate import outside
from graphfuzz.graph.reference.plan import Step
from graphfuzz.validation.model import Inputs, Model
from graphfuzz.validation.ranges import Ranges
from graphfuzz.validation.result import Hazard
from graphfuzz_operators import Call, Operator
from graphfuzz_operators.domains import Interval
from graphfuzz_operators.dtypes import BOOL, EPSILON, FLOATS, LIMITS, TINY
from graphfuzz_operators.products import SumOfProducts
from graphfuzz_operators.spec import as_list

_FLOAT16 = LIMITS[ir.DataType.FLOAT16][1]


class Bounds(NamedTuple):
    low: Tensor
    high: Tensor

    @property
    def is_point(self) -> bool:
        return self.low is self.high


_Rule = Callable[[Any, Call, Sequence[Any]], tuple[Any, Any] | None]

# No result falls when an operand rises.
_RISING = {
    "MaxPool",
    "AveragePool",
    "GlobalMaxPool",
    "GlobalAveragePool",
    "ReduceSum",
    "ReduceMean",
    "ReduceMax",
}
_RISING |= {"ReduceMin", "ReduceLogSumExp", "CumSum", "Add", "Sum", "Mean", "Max", "Min"}
# Each result is monotone in each operand, on either side of 0.
_PIECEWISE = {
    "Sub",
    "Mul",
    "Div",
    "Neg",
    "Abs",
    "Relu",
    "LeakyRelu",
    "PRelu",
    "Elu",
    "Selu",
    "Celu",
    "Clip",
    "Pow",
}
_PIECEWISE |= {
    "Sigmoid",
    "HardSigmoid",
    "Tanh",
    "Softplus",
    "Softsign",
    "Erf",
    "Exp",
    "Expm1",
    "Log",
    "Log1p",
}
_PIECEWISE |= {"Sqrt", "Reciprocal", "Floor", "Ceil", "Round", "Sign", "Atan", "Sinh", "Cosh", "Asinh"}
_PIECEWISE |= {"BatchNormalization", "DequantizeLinear"}
_FIXED = {"Softmax": (0, 1), "Hardmax": (0, 1), "LogSoftmax": (-inf, 0), "Sin": (-1, 1), "Cos": (-1, 1)}
_GATED = {"Gelu", "Mish", "HardSwish"}  # x times a gate between 0 and 1


def _at(op: Operator, call: Call, operands: Sequence[Any]) -> Tensor:
    return as_list(op.compute(call, *operands))[0]


def _ends(op: Operator, call: Call, operands: Sequence[Any]) -> tuple[Any, Any]:
    low, high = (op.compute(call, *(x and x[end] for x in operands)) for end in (0, 1))
    return (low, high) if op.moves_bits else (as_list(low)[0], as_list(high)[0])


def _corners(op: Operator, call: Call, operands: Sequence[Any]) -> tuple[Any, Any] | None:
    if op.name in ("Pow", "BatchNormalization", "DequantizeLinear") and not all(
        x.is_point for x in operands[1:] if x
    ):
        return None
    if op.name == "Pow" and (operands[1].low < 0).any() and (operands[0].low <= 0).any():
        return None
    choices = [
        [None]
        if x is None
        else [x.low]
        if x.is_point
        else [x.low, x.high, x.low.clamp(min=0).minimum(x.high)]
        for x in operands
    ]
    values = torch.stack(torch.broadcast_tensors(*(_at(op, call, corner) for corner in product(*choices))))
    return values.amin(0), values.amax(0)


def _products(op: Any, call: Call, operands: Sequence[Any]) -> tuple[Any, Any]:
    """By midpoints and radii."""
    middles = [x and (x.low if x.is_point else x.low / 2 + x.high / 2) for x in operands]
    farthest = [x and (x.low if x.is_point else x.low.abs().maximum(x.high.abs())) for x in operands]
    reach = op.peak(call, *farthest)
    radius = reach - op.peak(call, *middles) + 1e-12 * reach
    return (centre := _at(op, call, middles)) - radius, centre + radius


def _normalized(op: Any, call: Call, operands: Sequence[Any]) -> tuple[Any, Any] | None:
    """No element of a group of n lies more than sqrt(n) deviations from its mean."""
    x, scale, bias = operands[0], operands[1], operands[2] if len(operands) > 2 else None
    if not scale.is_point or (bias and not bias.is_point):
        return None
    reach = sqrt(op.group_size(call, tuple(x.low.shape))) * op.align(scale.low, x.low).abs()
    centre = op.align(bias.low, x.low) if bias else 0
    return centre - reach, centre + reach


def _rule(step: Step, call: Call, operands: Sequence[Any]) -> tuple[Any, Any] | None:
    op, x = step.op, operands[0]
    assert op is not None
    if op.name == "Where":
        return operands[1].low.minimum(operands[2].low), operands[1].high.maximum(operands[2].high)
    if op.name == "Cast":  # which keeps order, unless it wraps or makes a truth value
        low, high = LIMITS[target := ir.DataType(call.to)]
        fits = target != BOOL and x.low.min() >= low and x.high.max() <= high
        return (
            (x.low, x.high)
            if target in FLOATS
            else (x.low.double().trunc(), x.high.double().trunc())
            if fits
            else None
        )
    if op.moves_bits and not op.name.startswith("Bitwise") and op.name not in ("Compress", "Dropout"):
        known = all(operands[index].is_point for index in op.indices)
        return _ends(op, call, operands) if known else (x.low.min(), x.high.max())
    if op.name == "Dropout" or op.name in _GATED:
        return (x.low, x.high) if op.name == "Dropout" else (x.low.clamp(-0.4, 0), x.high.clamp(min=0))
    if op.name in _FIXED or call.dtype not in FLOATS:  # integers may wrap
        return _FIXED.get(op.name)
    if op.name in ("LayerNormalization", "RMSNormalization", "InstanceNormalization"):
        return _normalized(op, call, operands)
    rules: dict[str, _Rule] = dict.fromkeys(_RISING, _ends) | dict.fromkeys(_PIECEWISE, _corners)
    rule = _products if isinstance(op, SumOfProducts) else rules.get(op.name)
    return rule(op, call, operands) if rule else None


def _leaves_domain(interval: Interval, x: Bounds) -> bool:
    crosses_zero = interval.without_zero and bool(((x.low <= 0) & (x.high >= 0)).any())
    return crosses_zero or any(bool(outside(interval, end).any()) for end in x)


def _widened(cell: Cell, found: tuple[Any, Any] | None) -> Bounds:
    """To the cell's shape, and outward by its rounding."""
    assert cell.dtype is not None
    limits = (-inf, inf) if cell.dtype in FLOATS else LIMITS[cell.dtype]
    ends = []
    for end, limit, outward in zip(found or limits, limits, (-1, 1)):
        end = torch.as_tensor(end, dtype=torch.float64)
        if cell.dtype in FLOATS:
            rounding = EPSILON[cell.dtype] * end.abs() + TINY[cell.dtype] * (end != 0)
            moved = end + outward * rounding
            end = torch.where(moved * end < 0, 0, moved)  # rounding keeps the sign
        end = torch.where(end.isnan(), float(limit), end).expand(cell.data.shape)
        ends.append(end)
    return Bounds(*ends)


def propagate(model: Model, inputs: Inputs, ranges: Ranges) -> Iterator[tuple[Step, list[Bounds], str]]:
    """For each step that the ranges reach: its results' bounds, and which operand can leave its domain.

    `inputs` give the shapes.
    """
    varying: dict[ir.Value, Bounds] = {}
    run = model.start(inputs)
    for value in (value for value in model.inputs if value.name in ranges):
        varying[value] = _widened(run.cells[value], ranges[value.name or ""])
    for step in run.steps(varying):
        run.execute(step)
        results = [run.cells[value] for value in step.node.outputs]
        if varying.keys().isdisjoint(step.reads) or step.node.op_type in ("Shape", "Size"):
            continue
        call, found, stray = step.bind(run.cells)[0], list[Any](), ""
        if step.op and call and varying.keys().isdisjoint(step.static.values()):
            points = (cell and Bounds(cell.data, cell.data) for cell in look_up(run.cells, step.operands))
            operands: list[Any] = [
                varying.get(value) if value in varying else point
                for value, point in zip(step.operands, points)
            ]
            domain = step.op.domain(call).items()
            stray = next(
                (f"operand {i + 1}" for i, within in domain if _leaves_domain(within, operands[i])), ""
            )
            if step.op.name == "Pow" and (operands[0].low < 0).any():
                whole = operands[1].is_point and not (operands[1].low % 1).any()
                stray = stray or ("" if whole else "operand 1")
            if not stray and prod(results[0].data.shape) and (pair := _rule(step, call, operands)):
                found = list(zip(as_list(pair[0]), as_list(pair[1])))
        bounded = {value: cell for value, cell in zip(step.node.outputs, results) if cell.dtype}
        varying |= {
            v: _widened(cell, pair) for (v, cell), pair in zip(bounded.items(), found + [None] * len(results))
        }
        yield step, [varying[value] for value in bounded], stray


def hazards(model: Model, samples: Sequence[Inputs], ranges: Ranges) -> list[Hazard]:
    """Where an overflow would begin, and where an operand can leave its domain."""
    too_large: set[Step] = set()
    floats: set[Step] = set()

    def watch(step: Step, cells: dict[ir.Value, Cell]) -> None:
        cell = cells[step.node.outputs[0]]
        if cell.dtype in FLOATS:
            floats.add(step)
            if cell.data.numel() and cell.data.abs().max() > _FLOAT16:
                too_large.add(step)

    violated = {step for inputs in samples for step in model.run(inputs, watch).violations}
    found, beyond = [], set[ir.Value]()
    for step, results, stray in propagate(model, samples[0], ranges):
        if not results or not results[0].low.numel():
            continue
        low, high, result = float(results[0].low.min()), float(results[0].high.max()), step.node.outputs[0]
        risks = {f"its {stray} can leave its domain": step in violated} if stray else {}
        if step in floats and max(-low, high) > _FLOAT16:
            first_seen = step in too_large and too_large.isdisjoint(_before(model, step))
            if not stray and (beyond.isdisjoint(step.reads) or first_seen):
                risks["it can overflow float16"] = step in too_large
            beyond.add(result)
        name, ends = (
            step.node.name or result.name or "",
            [end if isfinite(end) else None for end in (low, high)],
        )
        found += [
            Hazard(name, step.node.op_type, risk, ends[0], ends[1], seen) for risk, seen in risks.items()
        ]
    return found


def _before(model: Model, step: Step) -> list[Step]:
    return [other for other in model.plan.steps if not set(other.node.outputs).isdisjoint(step.reads)]

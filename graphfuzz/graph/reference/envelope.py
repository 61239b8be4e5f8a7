"""How far rounding can move each value: the graph is rerun with every inexact result perturbed.

All the reruns advance together, so that each operator sees how uncertain its operands are. An
element whose operands come near a jump or a pole is no longer judged.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor

from graphfuzz.graph.reference.borrowed import NoMeaning
from graphfuzz.graph.reference.cell import UNKNOWN, Cell, any_or_none, union
from graphfuzz.graph.reference.control_flow import Handover, Undecided, unfold, unfolds
from graphfuzz.graph.reference.evaluate import move_inside, outside, per_output, widen
from graphfuzz.graph.reference.plan import Step
from graphfuzz.graph.reference.run import Run
from graphfuzz_operators import Call, Operator
from graphfuzz_operators.dtypes import EPSILON, FLOATS, LIMITS, TINY
from graphfuzz_operators.products import SumOfProducts
from graphfuzz_operators.rounding import accumulated
from graphfuzz_operators.spec import as_list

WIDENING = 4  # an element is wrong only if it is this many times further out than any rerun
_CLEARANCE = 2 * WIDENING  # from a jump or a pole, where errors stop growing linearly


class Envelope:
    """With `pairs` opposite random reruns; `thorough` adds all-up, all-down, unrounded and vanishing ones."""

    def __init__(self, reference: Run, pairs: int, thorough: bool) -> None:
        lean = reference.kept is not None
        self.run = Run(
            reference.plan, reference.cells, reference.fallbacks, reference.max_elements, reference.kept
        )
        self.run.borrowed, self.run.traps = reference.borrowed, set(reference.traps)
        self._known = {} if lean else reference.cells  # which holds nothing from inside a subgraph
        self._pairs = pairs
        self._fixed = [1.0, -1.0, 0.0, 0.0] if thorough else []
        self._count = 2 * pairs + len(self._fixed)
        self._random = torch.Generator().manual_seed(pairs)
        self._reruns: dict[ir.Value, Tensor] = {}  # stacked; only for floats that rounding can move

        self._additions: dict[ir.Value, float] = {}  # the ulps that the sum behind a value may lose

        plan = reference.plan
        readers = Counter([*(value for step in plan.steps for value in step.reads), *plan.graph.outputs])
        self._shared = {value for value, count in readers.items() if count > 1}
        for step in self.run.steps():
            self._advance(step)
            readers.subtract(step.reads)
            for value in step.reads:
                if not readers[value]:
                    self._reruns.pop(value, None)

    def allowed_error(self, value: ir.Value) -> Tensor | None:
        reruns = self._reruns.get(value)
        return None if reruns is None else WIDENING * _radius(self.run.cells[value].data, reruns)

    def _advance(self, step: Step) -> None:
        for value in step.node.outputs:  # from an earlier trip of a Loop
            self._reruns.pop(value, None)
        if step.op is None and unfolds(step):
            self._unfold(step)
        else:
            self._advance_operator(step)

    def _unfold(self, step: Step) -> None:
        cells = self.run.cells
        try:
            for item in unfold(step, cells):
                if not isinstance(item, Handover):
                    self._advance(item)
                    continue
                handed = [(cells[value], self._reruns.get(value)) for value in item.sources]
                for value, (cell, reruns) in zip(item.targets, handed):
                    cells[value] = cell
                    self._reruns.pop(value, None)
                    self._reruns.update({} if reruns is None else {value: reruns})
        except Undecided:
            cells.update(dict.fromkeys(step.node.outputs, UNKNOWN))
            self.run.traps.add(step)

    def _advance_operator(self, step: Step) -> None:
        cells = self.run.cells
        before = {value: cells[value] for value in step.reads}
        shared = {v: self._reruns[v] for v in step.reads if v in self._shared and v in self._reruns}
        self._reruns.update({value: self._as_read(value) for value in shared})
        call = step.bind(cells)[0]
        moved = any(value in self._reruns for value in step.reads)
        if step.op and call and moved:
            self._distrust_near_boundary(step, step.op, call)
        known = self._known
        if step.node.outputs[0] not in known or any(cells[value] is not known[value] for value in step.reads):
            self.run.execute(step)
        results = [cells[value] for value in step.node.outputs]
        if any(cell.dtype is not None and cell.data.numel() for cell in results):
            if step.op and call:
                self._rerun_spec(step, step.op, call, moved)
            else:
                self._rerun_borrowed(step, moved)
        cells.update(before)
        self._reruns.update(shared)

    def _as_read(self, value: ir.Value) -> Tensor:
        """One reader may get a value rounded while another gets it straight from a wider register."""
        cell, reruns = self.run.cells[value], self._reruns[value]
        rounding = EPSILON[cell.type.dtype] / 2 * cell.data.abs().nan_to_num(posinf=0)
        return reruns + self._directions(rounding) * rounding * (reruns != cell.data).any(0)

    def _distrust_near_boundary(self, step: Step, op: Operator, call: Call) -> None:
        """For this step only: `_advance` puts the operands back."""
        for index, interval in op.domain(call).items():
            value = step.operands[index]
            if value is not None and value in self._reruns:
                slack = interval.slack(self.run.cells[value].data)
                self._distrust(value, _too_close(slack, interval.slack(self._reruns[value])))

    def _rerun_spec(self, step: Step, op: Operator, call: Call, moved: bool) -> None:
        outputs = step.node.outputs
        centres = [self.run.cells[value].data for value in outputs]
        inexact = any(centre.is_floating_point() for centre in centres)
        if not moved and not (op.rounds and inexact):
            return
        central = self._operands(step, op, call, None)
        reruns = [self._operands(step, op, call, k) for k in range(self._count)] if moved else [central]
        results = [as_list(op.compute(call, *operands)) for operands in reruns]

        def near_zero(distance: Callable[..., Any]) -> list[Tensor | None]:
            if not moved or (at_centre := distance(call, *widen(central))) is None:
                return [None] * len(outputs)
            others = [per_output(distance(call, *widen(operands)), len(outputs)) for operands in reruns]
            return [
                None if centre is None else _too_close(centre, torch.stack([other[i] for other in others]))
                for i, centre in enumerate(per_output(at_centre, len(outputs)))
            ]

        errors = per_output(op.error(call, centres[0], *widen(central)) if inexact else None, len(outputs))
        if isinstance(op, SumOfProducts):
            self._additions[outputs[0]] = accumulated(op.terms(call))
        elif op.additive and errors[0] is not None:
            # Fused into a Conv or MatMul, the other term starts the sum: each addition rounds at its size.
            self._additions[outputs[0]] = ulps = max(self._additions.get(value, 1) for value in step.reads)
            errors = [errors[0] * ulps]
        if op.takes_infinity and errors[0] is not None and (dtype := self.run.cells[outputs[0]].dtype):
            # A model's mask, such as float32's lowest, absorbs what is added to it just as an infinity does.
            errors[0] = errors[0] * (centres[0].abs() != LIMITS[dtype][1])
        for i, (value, jump, pole) in enumerate(zip(outputs, near_zero(op.gap), near_zero(op.slack))):
            self._distrust(value, union(jump, pole))
            self._record(value, [result[i] for result in results], errors[i], op.precision)

    def _operands(self, step: Step, op: Operator, call: Call, rerun: int | None) -> list[Any]:
        data: list[Any] = [None if value is None else self._data(value, rerun) for value in step.operands]
        for index, interval in op.domain(call).items():
            data[index] = move_inside(interval, data[index], outside(interval, data[index]))
        return data

    def _rerun_borrowed(self, step: Step, moved: bool) -> None:
        borrowed, cells = self.run.borrowed[step], self.run.cells
        results = [[cells[value] for value in step.node.outputs]]
        try:
            # Where it jumps is not known, so every rerun is pushed out as far as the clearance.
            for k in range(self._count if moved else 0):
                results.append(borrowed.run([self._pushed(value, k) for value in step.reads]))
            for value, (centre, *others) in zip(step.node.outputs, zip(*results)):
                if centre.dtype is None:
                    cells[value] = centre._replace(shape_known=not moved)
                elif any(other.data.shape != centre.data.shape for other in others):
                    raise NoMeaning
                else:
                    reruns = [other.data for other in others or [centre]]
                    self._record(value, reruns, borrowed.error(centre), ir.DataType.FLOAT)
        except NoMeaning:
            cells.update(dict.fromkeys(step.node.outputs, UNKNOWN))

    def _pushed(self, value: ir.Value, rerun: int) -> Cell:
        cell = self.run.cells[value]
        if value not in self._reruns:
            return cell
        return cell._replace(
            data=cell.data + WIDENING * (self._reruns[value][rerun] - cell.data).nan_to_num()
        )

    def _data(self, value: ir.Value, rerun: int | None) -> Tensor:
        if rerun is None or value not in self._reruns:
            return self.run.cells[value].data
        return self._reruns[value][rerun]

    def _record(
        self, value: ir.Value, results: Sequence[Tensor], error: Tensor | None, precision: ir.DataType | None
    ) -> None:
        cell, reruns = self.run.cells[value], torch.stack(list(results))
        if cell.dtype not in FLOATS:
            self._distrust(value, (reruns != cell.data).any(0))
            return
        if error is not None:
            epsilon = max(EPSILON[cell.dtype], EPSILON[precision or cell.dtype])
            error = error.nan_to_num(posinf=0).expand(cell.data.shape)
            reruns = reruns + self._directions(error) * (epsilon * error + TINY[cell.dtype] * (error > 0))
        if self._fixed and len(reruns) > 1:
            # The other reruns jump over zero, where an Abs, a square or a norm has its extreme.
            may_vanish = (reruns.amin(0) < 0) & (reruns.amax(0) > 0)
            is_further = cell.data.abs() > (reruns[-1] - cell.data).abs()  # or an earlier zero tells more
            reruns[-1] = reruns[-1].masked_fill(may_vanish & is_further, 0)
        radius = _radius(cell.data, reruns)
        may_overflow = cell.data.abs() + WIDENING * radius > LIMITS[cell.dtype][1]
        self._distrust(value, radius.isnan() | (may_overflow & (radius > 0)))
        if (unjudged := self.run.cells[value].unjudged) is not None:
            reruns = torch.where(unjudged, cell.data, reruns)
        if (reruns != cell.data).any():
            self._reruns[value] = reruns.expand(self._count, *cell.data.shape)

    def _directions(self, like: Tensor) -> Tensor:
        """Uneven sizes, so that the errors of two operands do not cancel in every rerun."""
        uniform = torch.rand((self._pairs, *like.shape), generator=self._random, dtype=torch.float64) - 0.5
        random = uniform + 0.5 * uniform.sign()
        return torch.cat([random, -random, *(torch.full_like(random[:1], x) for x in self._fixed)])

    def _distrust(self, value: ir.Value, mask: Tensor | None) -> None:
        if (mask := any_or_none(mask)) is not None:
            cell = self.run.cells[value]
            self.run.cells[value] = cell._replace(unjudged=union(cell.unjudged, mask.expand(cell.data.shape)))


def _radius(centre: Tensor, reruns: Tensor) -> Tensor:
    return torch.where(reruns == centre, 0, reruns - centre).abs().amax(0)  # inf - inf is no distance


def _too_close(distance: Tensor, reruns: Tensor) -> Tensor:
    radius = _radius(distance, reruns)
    return (radius > 0) & (distance <= _CLEARANCE * radius)

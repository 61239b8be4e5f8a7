"""The search for inputs on which every operator is inside its domain and nothing overflows.

The graph runs until the first violation. The gradient of that violation says which way each input
element should move; how far is kept per element, as in Rprop, since gradients through Exp or a
division differ by many orders of magnitude.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from numpy.random import Generator
from torch import Tensor

from graphfuzz.graph.reference.cell import to_cell
from graphfuzz.graph.reference.evaluate import Violation, exceeds, working_dtype
from graphfuzz.graph.reference.plan import Step
from graphfuzz.graph.reference.run import Run
from graphfuzz.graph.values import ordinary_values
from graphfuzz_operators.dtypes import BOOL, FLOATS, LIMITS, NATIVE, NUMPY
from graphfuzz_operators.spec import as_list

MARGIN = 1e-3  # an open boundary, such as Log's 0, counts as crossed this close to it
_AIM = 0.05  # elements this close to a boundary are pushed away with the ones beyond it
_TRIES_PER_NODE = 40
_REDRAW_EVERY = 15
_LARGE = 16


def search(run: Run, free: Collection[ir.Value], random: Generator) -> bool:
    """Change the `free` leaves, complete the run, and say whether it ended without a violation."""
    steps = run.plan.steps
    descent = _Descent(run, set(free), random)
    stale = set(steps)
    tries: dict[Step, int] = {}
    succeeded = True
    while stale:
        step = next(step for step in steps if step in stale)
        violation = run.execute(step, MARGIN * succeeded)
        stale.remove(step)
        if violation and succeeded:
            tries[step] = tries.get(step, 0) + 1
            changed = (
                descent.improve(step, violation, tries[step]) if tries[step] <= _TRIES_PER_NODE else set()
            )
            succeeded = bool(changed)
            stale.add(step)
            for later in steps:
                if not changed.isdisjoint(later.reads):
                    changed.update(later.node.outputs)
                    stale.add(later)
    return succeeded


class _Descent:
    def __init__(self, run: Run, free: set[ir.Value], random: Generator) -> None:
        self.run = run
        self.free = free
        self.random = random
        self.moves: dict[ir.Value, Any] = {}  # each element's last move

    def improve(self, culprit: Step, violation: Violation, attempt: int) -> set[ir.Value]:
        """Move the leaves behind `culprit`, and return those that changed."""
        behind, path = set(culprit.reads), []
        for step in reversed(self.run.plan.steps):
            if not behind.isdisjoint(step.node.outputs):
                behind.update(step.reads)
                path.append(step)
        leaves = [value for value in self.run.cells if value in behind and value in self.free]
        if attempt % _REDRAW_EVERY and culprit.op:
            gradients = self._gradients(leaves, path[::-1], culprit, violation)
            moved = {
                leaf for leaf, g in zip(leaves, gradients) if g is not None and self._move(leaf, g, violation)
            }
            if moved:
                return moved
        for leaf in leaves:  # a flat spot, or a local minimum
            self.run.cells[leaf] = to_cell(ordinary_values(self.random, self.run.cells[leaf].type))
            self.moves.pop(leaf, None)
        return set(leaves)

    def _gradients(
        self, leaves: list[ir.Value], path: list[Step], culprit: Step, violation: Violation
    ) -> Any:
        cells = self.run.cells
        shadows = {leaf: cells[leaf].data.to(torch.float64, copy=True).requires_grad_() for leaf in leaves}
        for step in path:
            call = step.bind(cells)[0]
            if step.op and call and any(value in shadows for value in step.operands):
                results = as_list(step.op.surrogate(call, *self._operands(step, shadows)))
                for value, result in zip(step.node.outputs, results):
                    if result.requires_grad:
                        shadows[value] = _WithGradientOf.apply(cells[value].data, result)
        pushes = [(x, push) for x, push in self._pushes(culprit, violation, shadows) if x.requires_grad]
        if not pushes or not leaves:
            return []
        tensors, directions = zip(*pushes)
        return torch.autograd.grad(tensors, [shadows[leaf] for leaf in leaves], directions, allow_unused=True)

    def _operands(self, step: Step, shadows: dict[ir.Value, Tensor], indices_too: bool = False) -> list[Any]:
        assert step.op is not None
        operands: list[Any] = []
        for index, value in enumerate(step.operands):
            data = None if value is None else self.run.cells[value].data
            if value is not None and data is not None and (indices_too or index not in step.op.indices):
                data = shadows[value] if value in shadows else data.double()
            operands.append(data)
        return operands

    def _pushes(self, step: Step, violation: Violation, shadows: dict[ir.Value, Tensor]) -> list[Any]:
        """Pairs of a tensor and the derivative of the loss by it."""
        op, (call, types) = step.op, step.bind(self.run.cells)
        assert op is not None and call is not None
        operands = self._operands(step, shadows, indices_too=True)
        if violation == Violation.DOMAIN:
            slacks = [interval.slack(operands[index]) for index, interval in op.domain(call).items()]
            slacks.append(op.slack(call, *operands))  # type: ignore[arg-type]
            return [(slack, -(~(slack > _AIM)).double()) for slack in slacks if slack is not None]
        dtype, pushes = working_dtype(op, types[0].dtype), []
        for x in (op.peak(call, *operands), as_list(op.surrogate(call, *operands))[0]):
            if x is not None and (beyond := exceeds(x.detach(), dtype)) is not None:
                beyond = beyond | ~x.detach().to(NATIVE[dtype]).isfinite() if dtype in FLOATS else beyond
                pushes.append((x, beyond * x.detach().sign().nan_to_num(1)))
        return pushes

    def _move(self, leaf: ir.Value, gradient: Tensor, violation: Violation) -> bool:
        cell = self.run.cells[leaf]
        assert cell.dtype is not None
        direction = -np.sign(np.nan_to_num(gradient.numpy()))
        if not direction.any():
            return False
        x = cell.data.numpy().astype(np.float64)
        luck = self.random.random(x.shape)
        last = self.moves.get(leaf, 0 * x)
        size = np.where(
            last * direction > 0, 1.6 * abs(last), np.where(last == 0, 0.4 + abs(x) / 2, abs(last) / 2)
        )
        move = direction * np.minimum(size * (0.7 + 0.6 * luck), 4 * _LARGE + abs(x))
        inward = direction * x < 0
        if violation == Violation.OVERFLOW:
            move = np.where(inward, -x * (0.3 + 0.6 * luck), move)
        self.moves[leaf] = np.where(direction == 0, last, move * (abs(x) <= _LARGE))
        # Edge values come straight back to an ordinary size.
        target = np.where(inward & (abs(x) > _LARGE), np.sign(x) * _LARGE * luck, x + move)
        if cell.dtype not in FLOATS:  # whole steps, taken by a random half so that ties break
            whole = np.where(direction > 0, np.ceil(target), np.floor(target))
            target = np.where((abs(move) >= 1) & (cell.dtype != BOOL) | (luck < 0.6), whole, x)
        low, high = LIMITS[cell.dtype]
        target = target.clip(max(low, -1e18), min(high, 1e18)).astype(NUMPY[cell.dtype])
        self.run.cells[leaf] = to_cell(np.where(direction == 0, cell.to_numpy(), target))
        return True


class _WithGradientOf(torch.autograd.Function):
    """The true value, with the surrogate's gradient."""

    @staticmethod
    def forward(context: Any, value: Tensor, surrogate: Tensor) -> Tensor:
        context.shape = surrogate.shape
        return value.to(torch.float64, copy=True)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, gradient.nan_to_num().clamp(-1e100, 1e100).sum_to_size(context.shape)

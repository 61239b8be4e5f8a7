"""What a graph's outputs may be on a backend that departs from exact arithmetic in documented ways."""

from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from graphfuzz.graph.evaluate.activations import rounding_kernel
from graphfuzz.graph.evaluate.expected import ExpectedOutputs
from graphfuzz.graph.evaluate.half_precision import may_overflow_in_half
from graphfuzz.graph.evaluate.inexact import Kernel, followed_nodes
from graphfuzz.graph.evaluate.losses import design_losses, with_rounded_weights
from graphfuzz.graph.evaluate.run import Run
from graphfuzz.graph.evaluate.saturation import saturating_kernel
from graphfuzz.graph.evaluate.winograd import winograd_kernel
from graphfuzz.graph.ir.graph import Graph, Node
from graphfuzz.oracle.judge import Allowed
from graphfuzz_backends.cuda import WINOGRAD
from graphfuzz_backends.losses import HALF_PRECISION, ROUNDED_WEIGHTS
from graphfuzz_backends.onnxruntime import ROUNDED_ACTIVATIONS, SATURATION

_Choice = tuple[Node, int]  # a node, and the place of a kernel among its own

_ALWAYS = 0  # the place of a kernel that only widens the rounding, which covers the exact one
_MOST_RUNS = 32  # enough for every choice among five inexact products
_MOST_LEAN_RUNS = 2  # of a real model


class LenientOutputs(ExpectedOutputs):
    """Each element may lie between the exact result and those of the inexact kernels."""

    def __init__(self, exact: ExpectedOutputs, liberties: Collection[str]) -> None:
        super().__init__(exact.run, exact.stored, exact.ours)
        self._exact, self._liberties = exact, liberties

    def envelopes(self) -> Iterator[Sequence[Allowed]]:
        if HALF_PRECISION in self._liberties and may_overflow_in_half(self.run):
            exact = self._exact.tight
            yield [y if y.value is None else replace(y, unjudged=np.ones(y.value.shape, bool)) for y in exact]
            return
        if not self.stored:
            yield self._exact.tight
            yield self.rough
        yield self.widest

    def excuse(self, stopped: bool) -> str | None:
        return self._exact.excuse(stopped)

    def _overruled(self, allowed: Allowed, stored: Any) -> Allowed:
        """A stored output that is the exact one cannot settle a shape that a liberty leaves open."""
        exact = next(y.value for y in self._exact.tight if y.name == allowed.name)
        if allowed.value is None and exact is not None and np.array_equal(exact, stored):
            return allowed
        return super()._overruled(allowed, stored)

    @cached_property
    def rough(self) -> list[Allowed]:
        return [_hull(choices) for choices in zip(*(one.rough for one in self._alternatives))]

    @cached_property
    def computed(self) -> list[Allowed]:
        return [_hull(choices) for choices in zip(*(one.computed for one in self._alternatives))]

    @cached_property
    def _alternatives(self) -> list[ExpectedOutputs]:
        losses = design_losses(self.run, self._liberties)
        runs = islice(self._runs(), _MOST_RUNS if self.run.means.kept is None else _MOST_LEAN_RUNS)
        first = ExpectedOutputs(self.run, losses=losses) if losses else self._exact
        return [first, *(ExpectedOutputs(run, losses=losses) for run in runs)]

    def _runs(self) -> Iterator[Run]:
        start = self.run
        if {SATURATION, ROUNDED_WEIGHTS} <= set(self._liberties):
            start = Run(with_rounded_weights(start), start.inputs, parent=start).complete()
        blocks = [size for size, name in ROUNDED_ACTIVATIONS.items() if name in self._liberties]
        return (run for block in blocks or [0] for run in self._runs_with(start, block))

    def _runs_with(self, start: Run, block: int) -> Iterator[Run]:
        """Fusion and dispatch decide a node's kernel, so try all inexact ones, and then ever fewer."""
        waiting = deque([frozenset[_Choice]()])
        seen = set(waiting)
        while waiting:
            refused = waiting.popleft()
            if not (choices := self._choices(start, block, refused)):
                continue
            run = _run_on(start, {node: kernels[0] for (node, _), kernels in choices.items()})
            if any(first.departed for first, *_ in choices.values()):
                yield run
            for choice, (first, *others) in choices.items():
                is_open = choice[1] != _ALWAYS and (first.departed or others)
                if is_open and refused | {choice} not in seen:
                    seen.add(refused | {choice})
                    waiting.append(refused | {choice})

    def _choices(self, run: Run, block: int, refused: Collection[_Choice]) -> dict[_Choice, list[Kernel]]:
        """Each node's first kernel that is not refused, with the ones after it."""
        nodes, cells = list(followed_nodes(run.graph)), run.inner | run.cells
        producers = {name: node for node in nodes for name in node.outputs}
        foldable, choices = _foldable(run.graph), {}
        for node in nodes:
            kernels = (
                winograd_kernel(node) if WINOGRAD in self._liberties else None,
                saturating_kernel(node, producers, cells) if SATURATION in self._liberties else None,
                rounding_kernel(node, producers, foldable, block) if block else None,
            )
            if left := {n: kernel for n, kernel in enumerate(kernels) if kernel and (node, n) not in refused}:
                choices[node, min(left)] = list(left.values())
        return choices


def _run_on(run: Run, kernels: Mapping[Node, Kernel]) -> Run:
    def computed(node: Node) -> list[Node]:
        kernel = kernels.get(node)
        return [replace(node, kernel=kernel.op, fused=kernel.fused) if kernel else node]

    return Run(run.graph.mapped(computed), run.inputs, parent=run).complete()


def _foldable(graph: Graph) -> set[str]:
    """In its bodies too."""
    nodes = tuple(graph.all_nodes())
    inner = {
        name: array
        for node in nodes
        for body in node.bodies.values()
        for name, array in body.constants.items()
    }
    return Graph(nodes=nodes, constants={**graph.constants, **inner}).foldable


def _hull(choices: Sequence[Allowed]) -> Allowed:
    """Centred between them, so that an element may move only the way that they do."""
    first = choices[0]
    if first.value is None or len(choices) == 1 or first.value.dtype == object:
        return first
    values = [choice.value for choice in choices if choice.value is not None]
    if len(values) < len(choices) or any(value.shape != first.value.shape for value in values):
        return Allowed(first.name, None)
    masks = [choice.unjudged for choice in choices if choice.unjudged is not None]
    unjudged = np.asarray(np.any(masks, 0)) if masks else None
    moved = np.any([(value != first.value) & (value == value) for value in values], 0)
    if not moved.any() and all(choice.error is None for choice in choices):
        return replace(first, unjudged=unjudged)
    wide = np.stack(values).astype(np.float64)
    errors = np.stack([np.zeros(moved.shape) if c.error is None else c.error for c in choices])
    with np.errstate(all="ignore"):  # an infinity is the same in all of them
        middle = (wide.min(0) + wide.max(0)) / 2
        centre = np.where(moved, middle.astype(first.value.dtype), first.value)
        distances = np.where(moved, np.abs(wide - centre.astype(np.float64)), 0)
    return replace(first, value=centre, error=np.asarray((distances + errors).max(0)), unjudged=unjudged)

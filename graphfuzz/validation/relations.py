"""Metamorphic relations: changes to the inputs, chained with `>>`, and what the outputs must then do.

`noise(0.01) >> flip() >> same_label()` is a relation. A chain of changes alone is a function from inputs
to follow-up inputs.
"""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial, reduce, wraps
from math import cos, radians, sin
from operator import rshift
from typing import Any

import numpy as np

from graphfuzz.errors import InputError
from graphfuzz.sandbox.target import choose
from graphfuzz.validation.scores import are_scores, rows

__all__ = ["Relation", "add", "batch_order", "change", "equal", "expectation", "flip", "multiply", "noise"]
__all__ += ["permute", "replace", "rotate", "same_label", "subset"]

_NAMED: dict[str, Callable[..., "Relation"]] = {}


@dataclass(frozen=True)
class _Change:
    apply: Callable[[Any, np.random.Generator], Any]
    only: str | None  # the input that it is for
    floats_only: bool
    moves_batch: bool = False


@dataclass(frozen=True)
class Relation:
    name: str
    changes: tuple[_Change, ...] = ()
    holds: Callable[[Any, Any, Any], bool | None] | None = None

    def __rshift__(self, later: "Relation") -> "Relation":
        if self.holds:
            raise InputError(f"{self.name} >> {later.name}: what the outputs must do comes last, and once")
        return Relation(f"{self.name} >> {later.name}", self.changes + later.changes, later.holds)

    def __call__(self, inputs: Mapping[str, Any], seed: int = 0) -> dict[str, Any]:
        changed = dict(inputs)
        for number, step in enumerate(self.changes):
            names = [n for n, x in changed.items() if x.dtype.kind in "fV" or not step.floats_only]
            if step.only is not None or not names:
                if step.only not in changed:
                    raise InputError(f"{self.name}: choose one of the inputs {list(changed)} with input=NAME")
                names = [step.only]
            for name in names:  # each with the same draws, so that they stay aligned
                try:
                    result = step.apply(changed[name], np.random.default_rng([seed, number]))
                    changed[name] = np.array(result, changed[name].dtype, order="C")
                except (ValueError, TypeError, IndexError) as error:
                    raise InputError(f"{self.name} does not apply to the input {name!r}: {error}") from None
        return changed

    def aligned(self, output: Any, batch: int, seed: int = 0) -> Any:
        """A source output, with its batch in the order of the follow-up's."""
        for number, step in enumerate(self.changes):
            if step.moves_batch and output.shape[:1] == (batch,):
                output = step.apply(output, np.random.default_rng([seed, number]))
        return output


def _label(function: Callable[..., Any], arguments: Any, keywords: Any) -> str:
    listed = [*map(repr, arguments), *(f"{key}={value!r}" for key, value in keywords.items())]
    return f"{function.__name__}({', '.join(listed)})"


def change(
    function: Callable[..., Any], floats_only: bool = True, moves_batch: bool = False
) -> Callable[..., Relation]:
    """Makes `function(array, random, ...)` a link of a chain. It gets each float input, or `input=NAME`."""

    @wraps(function)
    def link(*arguments: Any, **keywords: Any) -> Relation:
        name, only = _label(function, arguments, keywords), keywords.pop("input", None)
        step = _Change(
            lambda x, random: function(x, random, *arguments, **keywords), only, floats_only, moves_batch
        )
        return Relation(name, (step,))

    _NAMED[function.__name__] = link
    return link


def expectation(function: Callable[..., bool | None]) -> Callable[..., Relation]:
    """Makes `function(source, follow_up, tolerance, ...)` the end of a chain. It gets each output in turn.

    `tolerance` is what rounding may put between them. None says that the output is not its concern.
    """

    @wraps(function)
    def link(*arguments: Any, **keywords: Any) -> Relation:
        return Relation(
            _label(function, arguments, keywords), (), lambda *pair: function(*pair, *arguments, **keywords)
        )

    _NAMED[function.__name__] = link
    return link


_of_any_input = partial(change, floats_only=False)


@change
def noise(x: Any, random: np.random.Generator, deviation: float = 0.01) -> Any:
    return x + random.normal(0, deviation, x.shape)


@change
def add(x: Any, random: np.random.Generator, amount: float) -> Any:
    return x + amount


@change
def multiply(x: Any, random: np.random.Generator, factor: float) -> Any:
    return x * factor


@change
def flip(x: Any, random: np.random.Generator, axis: int = -1) -> Any:
    return np.flip(x, axis)


@change
def rotate(x: Any, random: np.random.Generator, degrees: float = 90, axes: tuple[int, int] = (-2, -1)) -> Any:
    """Anticlockwise about the centre, to the nearest element. What comes in from outside is 0."""
    moved, angle = np.moveaxis(x, axes, (0, 1)), radians(degrees)
    sizes = np.array(moved.shape[:2]).reshape(2, 1, 1)
    down, across = np.indices(moved.shape[:2]) - (sizes - 1) / 2
    turned = [down * cos(angle) + across * sin(angle), across * cos(angle) - down * sin(angle)]
    source = np.rint(turned + (sizes - 1) / 2).astype(int)
    result = moved[tuple(source.clip(0, sizes - 1))]
    result[((source < 0) | (source >= sizes)).any(0)] = 0
    return np.moveaxis(result, (0, 1), axes)


@_of_any_input
def permute(x: Any, random: np.random.Generator, axis: int = 1) -> Any:
    return np.take(x, random.permutation(x.shape[axis]), axis)


@change
def replace(x: Any, random: np.random.Generator, value: float = 0, share: float = 0.05) -> Any:
    return np.where(random.random(x.shape) < share, value, x)


@partial(_of_any_input, moves_batch=True)
def batch_order(x: Any, random: np.random.Generator) -> Any:
    if not x.ndim or len(x) < 2:
        raise ValueError("it needs a batch of two or more; --shape sets a symbolic one")
    return np.roll(x, random.integers(1, len(x)), 0)


@expectation
def equal(source: Any, follow_up: Any, tolerance: Any, within: float = 0) -> bool:
    if source.shape != follow_up.shape or source.dtype.kind not in "fV":
        return np.array_equal(source, follow_up)
    return not (np.abs(source.astype(float) - follow_up.astype(float)) > tolerance + within).any()


@expectation
def same_label(source: Any, follow_up: Any, tolerance: Any) -> bool | None:
    if are_scores(source):
        return np.array_equal(rows(source).argmax(1), rows(follow_up).argmax(1))
    return np.array_equal(source, follow_up) if source.dtype.kind not in "fV" else None


@expectation
def subset(source: Any, follow_up: Any, tolerance: Any, top: int = 5) -> bool | None:
    """Each label is among the source's `top`; or, of other outputs, each value is one of the source's."""
    if are_scores(source):
        return bool((np.argsort(-rows(source))[:, :top] == rows(follow_up).argmax(1)[:, None]).any(1).all())
    return bool(np.isin(follow_up, source).all()) if source.dtype.kind not in "fV" else None


def parse(text: str) -> Relation:
    """A chain as Python writes it; empty brackets may be left out. Nothing in it is evaluated."""

    def links(node: ast.expr) -> list[Relation]:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.RShift):
            return links(node.left) + links(node.right)
        call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
        link = _NAMED[choose("change or expectation", ast.unparse(call.func), list(_NAMED))]
        keywords = {keyword.arg or "": ast.literal_eval(keyword.value) for keyword in call.keywords}
        return [link(*map(ast.literal_eval, call.args), **keywords)]

    try:
        return reduce(rshift, links(ast.parse(text.strip(), mode="eval").body))
    except (SyntaxError, ValueError):
        raise InputError(
            f"--relation {text!r}: write a chain such as 'noise(0.01) >> flip >> same_label'"
        ) from None

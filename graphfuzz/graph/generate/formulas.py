"""Short formulas with notable constants and repeated operands: what an algebraic simplifier looks for."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from graphfuzz.graph.generate.draft import Draft
from graphfuzz.graph.ir.builder import Value
from graphfuzz_operators import Invalid
from graphfuzz_operators.dtypes import ALL, BOOL, FLOATS, LIMITS

_ON_FLOATS = (
    ("Abs", "Neg", "Sqrt", "Exp", "Log", "Reciprocal"),
    ("Add", "Sub", "Mul", "Mul", "Div", "Div", "Pow"),
)
_ON_INTEGERS = (
    ("Abs", "Neg", "Sign", "BitwiseNot"),
    ("Add", "Sub", "Mul", "Div", "Mod", "BitwiseAnd", "BitwiseOr", "BitwiseXor"),
)
_COMPARISONS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal")
_FORMULAS = 8  # in one graph, since much of a compile's cost is the same for any size


def formulas(g: Draft) -> None:
    """Each has inputs of its own, since many rewrites leave a value alone if it has other readers."""
    for _ in range(_FORMULAS):
        with suppress(Invalid), g.attempt():
            g.dtype = g.some_dtype(ALL - {BOOL})
            values = [g.other((g.choice(16, 27),), constant=0)]
            for _ in range(g.choice(1, 1, 2)):
                values.append(_step(g, values))
            _compared(g, values) if g.chance(0.3) else _step(g, values)


def twins(g: Draft, x: Value, step: Callable[[Value], Value]) -> list[Value]:
    """The same step on x and on a new input, as a rewrite of `f(a) + f(b)` needs."""
    seed, results = g.random.getrandbits(64), []
    for operand in (x, g.other(x.shape, x.dtype, constant=0)):
        g.random.seed(seed)
        results.append(step(operand))
    return results


def _step(g: Draft, values: list[Value]) -> Value:
    x, (unary, binary) = values[-1], _ON_FLOATS if g.dtype in FLOATS else _ON_INTEGERS
    if g.chance(0.3):
        return g.node(g.choice(*unary), x)
    if g.chance(0.1):
        condition = _compared(g, values)
        if g.chance(0.3):
            return g.Cast(condition, to=int(g.dtype))
        return g.Where(condition, *_operands(g, values))
    if g.chance(0.15):
        return g.Cast(g.Cast(x, to=int(g.some_dtype(ALL))), to=int(g.dtype))
    return g.node(g.choice(*binary, "Max", "Min"), *_operands(g, values))


def _compared(g: Draft, values: list[Value]) -> Value:
    condition = g.node(g.choice(*_COMPARISONS), *_operands(g, values))
    if g.chance(0.15):
        return g.node(
            g.choice("And", "Or"), condition, g.node(g.choice(*_COMPARISONS), *_operands(g, values))
        )
    return g.Not(condition) if g.chance(0.15) else condition


def _operands(g: Draft, values: list[Value]) -> list[Any]:
    """The latest value and another, in either order."""
    x = values[-1]
    if g.chance(0.2):
        return twins(g, x, lambda operand: _step(g, [operand]))
    if g.chance(0.45):
        rare = (-1, 0.5) if g.dtype in FLOATS else (3, *LIMITS[g.dtype])
        other = g.constant(g.choice(0, 0, 0, 1, 2, 4, *rare), g.dtype)
    elif g.chance(0.45):
        other = g.choice(*values)
    else:
        other = g.other(x.shape, constant=0)
        other = _step(g, [other]) if g.chance(0.3) else other
    return [x, other] if g.chance(0.7) else [other, x]

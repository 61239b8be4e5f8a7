"""What each operation computes. A float is a pair: its value, and a bound on what rounding may add."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from graphfuzz.tir.ir import BOOL, CHOICES, FLOATS, LIMITS

WIDENING = 4  # of error bounds, since a compiler may regroup or fuse
_LIBRARY_ULPS = 8
_EPSILON = {name: float(np.finfo(name).eps) for name in FLOATS}
_TINY = {name: float(np.finfo(name).tiny) for name in FLOATS}
# Sums and products of such small, short numbers are exact in any order, but not in float16.
_EXACT_SIZE, _EXACT_STEPS = 256, 64

_Float = tuple[float, float]


class Undefined(Exception):
    """The program has no single right result on these inputs."""


class Malformed(Undefined):
    """Nor on any others."""


def _truncdiv(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_COMPARE = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq}
_COMPARE["!="] = operator.ne
ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "truncdiv": _truncdiv,
    "truncmod": lambda a, b: a - b * _truncdiv(a, b),
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "shift_left": operator.lshift,
    "shift_right": operator.rshift,
}
_SMOOTH: dict[str, Callable[[float], float]] = {
    **{name: getattr(math, name) for name in ("exp", "log", "sqrt", "erf", "tanh", "sin", "cos", "atan")},
    "rsqrt": lambda x: 1 / math.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
}
_STEPS: dict[str, Callable[[float], int]] = {"floor": math.floor, "ceil": math.ceil, "trunc": math.trunc}
ARITIES = dict.fromkeys([*ON_INTEGERS, *_COMPARE, "/"], 2) | dict.fromkeys(
    [*_SMOOTH, *_STEPS, "abs", "not"], 1
)
ARITIES |= dict.fromkeys(CHOICES, 3)


def operation(name: str, operand: str, result: str) -> Callable[..., Any]:
    """For operands of one dtype. It raises Undefined, or an ArithmeticError or ValueError to that effect."""
    if name == "Cast":
        return _cast(operand, result)
    if operand in FLOATS:
        return _on_floats(name, operand)
    if name in _COMPARE or name == "not":
        return _COMPARE.get(name, operator.not_)
    if name not in ON_INTEGERS and name != "abs":
        raise Undefined(f"{name} does not take {operand}")
    function, (low, high) = ON_INTEGERS.get(name, abs), LIMITS[result]

    def checked(*operands: int) -> int:
        # TVM's simplifier assumes that nothing wraps, unsigned numbers included.
        if low <= (value := function(*operands)) <= high:
            return value
        raise Undefined(f"{name} overflows {result}")

    def division(a: int, b: int) -> int:
        if a == low and b == -1:
            raise Undefined(f"{name} overflows {result}")
        return checked(a, b)

    def shift(a: int, b: int) -> int:
        if not 0 <= b < high.bit_length() or (a < 0 and name == "shift_left"):
            raise Undefined(f"{name} is out of range")
        return checked(a, b)

    return division if name in ("%", "truncmod") else shift if name.startswith("shift") else checked


def _rounded(value: float, error: float, size: float, dtype: str) -> _Float:
    if not abs(value) + WIDENING * error < LIMITS[dtype][1] / 2:
        raise Undefined(f"a result overflows {dtype}")
    is_short = size <= _EXACT_SIZE and (value * _EXACT_STEPS).is_integer() and dtype != "float16"
    return value, 0.0 if is_short and not error else error + _EPSILON[dtype] * size + _TINY[dtype]


def _steady(function: Callable[[float], Any], x: _Float) -> Any:
    value, error = x
    if error and not function(value - WIDENING * error) == function(value) == function(
        value + WIDENING * error
    ):
        raise Undefined("the result hangs on rounding")
    return function(value)


def _on_floats(name: str, dtype: str) -> Callable[..., Any]:
    def add(a: _Float, b: _Float) -> _Float:
        if not a[1] + b[1] and (a[0] * _EXACT_STEPS).is_integer():
            return _rounded(a[0] + b[0], 0.0, abs(a[0]) + abs(b[0]), dtype)
        return _rounded(a[0] + b[0], a[1] + b[1] + _TINY[dtype], abs(a[0]) + abs(b[0]), dtype)

    def multiply(a: _Float, b: _Float) -> _Float:
        return _rounded(
            a[0] * b[0], abs(a[0]) * b[1] + abs(b[0]) * a[1] + a[1] * b[1], abs(a[0] * b[0]), dtype
        )

    def divide(a: _Float, b: _Float) -> _Float:
        if abs(b[0]) <= 2 * WIDENING * b[1]:
            raise Undefined("a division by zero")
        value = a[0] / b[0]  # never exact: it may become a product with the reciprocal
        return _rounded(value, 2 * (a[1] + abs(value) * b[1]) / abs(b[0]) + _TINY[dtype], abs(value), dtype)

    def smooth(x: _Float) -> _Float:
        function, reach = _SMOOTH[name], 2 * WIDENING * x[1]
        value = function(x[0])
        moved = max(abs(function(x[0] + step) - value) for step in (-reach, reach)) / WIDENING
        size = _LIBRARY_ULPS * (value if name in ("exp", "sqrt", "rsqrt") else max(abs(value), 1))
        return _rounded(value, moved + _TINY[dtype], size, dtype)

    def compare(a: _Float, b: _Float) -> bool:
        if a[1] + b[1] and abs(a[0] - b[0]) <= WIDENING * (a[1] + b[1]):
            raise Undefined("a comparison hangs on rounding")
        return _COMPARE[name](a[0], b[0])

    table: dict[str, Callable[..., Any]] = {
        "+": add,
        "-": lambda a, b: add(a, (-b[0], b[1])),
        "*": multiply,
        "/": divide,
        "min": lambda a, b: (min(a[0], b[0]), max(a[1], b[1])),
        "max": lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
        "abs": lambda x: (abs(x[0]), x[1]),
        **dict.fromkeys(_STEPS, lambda x: (float(_steady(_STEPS[name], x)), 0.0)),
        **dict.fromkeys(_SMOOTH, smooth),
        **dict.fromkeys(_COMPARE, compare),
    }
    if name not in table:
        raise Undefined(f"{name} does not take {dtype}")
    return table[name]


def _cast(source: str, target: str) -> Callable[[Any], Any]:
    low, high = LIMITS[target]

    def to_float(x: Any) -> _Float:
        value, error = x if source in FLOATS else (float(x), 0.0)
        return _rounded(value, error, abs(value), target)

    def to_integer(x: Any) -> int:
        value = _steady(math.trunc, x) if source in FLOATS else int(x)
        if not low <= value <= high or (source in FLOATS and not low and x[0] < 0):
            raise Undefined(f"a cast to {target} is out of range")
        return value

    def to_bool(x: Any) -> bool:
        return bool(_steady(lambda value: (value > 0) - (value < 0), x) if source in FLOATS else x)

    return to_float if target in FLOATS else to_bool if target == BOOL else to_integer

"""Arithmetic that gives the same answer on Python ints and on Z3 terms.

`+`, `-`, `*` and comparisons work on both as they are. The rest goes through this module.
"""

from collections.abc import Iterable
from typing import Any, TypeAlias

import z3

Term: TypeAlias = Any  # an int, or a Z3 integer term
Condition: TypeAlias = Any  # a bool, or a Z3 formula
Shape: TypeAlias = tuple[Term, ...]

_UNKNOWNS = frozenset({z3.ArithRef, z3.BoolRef, z3.IntNumRef})


def is_known(term: Term) -> bool:
    return type(term) not in _UNKNOWNS


def equals(term: Term, value: int) -> bool:
    """Whether `term` is this very number. An unknown never is."""
    return type(term) not in _UNKNOWNS and term == value


def floor_div(a: Term, b: Term) -> Term:
    """`a // b` for a positive `b`, where Z3's Euclidean division agrees with Python's."""
    return a // b if is_known(a) and is_known(b) else a / b


def ceil_div(a: Term, b: Term) -> Term:
    return floor_div(a + b - 1, b)


def select(condition: Condition, a: Term, b: Term) -> Term:
    if type(condition) not in _UNKNOWNS:
        return a if condition else b
    return z3.If(condition, a, b)


def maximum(a: Term, b: Term) -> Term:
    return select(a >= b, a, b)


def minimum(a: Term, b: Term) -> Term:
    return select(a <= b, a, b)


def either(*conditions: Condition) -> Condition:
    if any(condition is True for condition in conditions):
        return True
    open_ones = [condition for condition in conditions if not is_known(condition)]
    return z3.Or(open_ones) if open_ones else False


def product(terms: Iterable[Term]) -> Term:
    result: Term = 1
    for term in terms:
        result = result * term
    return result

"""Finds bugs in deep-learning compilers. The names in `__all__` are the public API."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphfuzz.api import (
        Case,
        Finding,
        InputError,
        Result,
        Summary,
        Validation,
        Verdict,
        check,
        fuzz,
        generate,
        load,
        reduce,
        validate,
    )

__all__ = [
    "Case",
    "Finding",
    "InputError",
    "Result",
    "Summary",
    "Validation",
    "Verdict",
    "check",
    "fuzz",
    "generate",
    "load",
    "reduce",
    "validate",
]


def __getattr__(name: str) -> Any:
    """The API imports torch, which takes seconds that most commands need not spend."""
    if name not in __all__:
        raise AttributeError(f"module 'graphfuzz' has no attribute {name!r}")
    from graphfuzz import api

    return getattr(api, name)

"""What lies behind a low-level failure, whichever steps and passes lead up to it."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from graphfuzz_backends.analyzer import wrong_simplification

ADVANCE, ROOT_CAUSE = "advance", "root cause"
# Each part of the analyzer checks this for itself, and the values decide which one notices.
_REBINDS = re.compile(r"Trying to update var|conflicts with previous binding")


def root_cause(module: Any, passes: Sequence[Any], lower: Callable[[Any, Any], Any], error: str) -> str:
    """Of an error, or else of a wrong result or a crash. Empty if none is found."""
    if not error:
        return _wrong_answer(module, passes, lower)
    return _rebinding(module, passes, lower) if _REBINDS.search(error) else ""


def _wrong_answer(module: Any, passes: Sequence[Any], lower: Callable[[Any, Any], Any]) -> str:
    for entry in passes:
        before, module = module, lower(module, entry)
        with suppress(Exception):  # the analyzer may fail on a question that no pass asks
            if not before.same_as(module) and (found := wrong_simplification(before["main"], module["main"])):
                return " | ".join(found)
    return ""


def _rebinding(module: Any, passes: Sequence[Any], lower: Callable[[Any, Any], Any]) -> str:
    """The pass that does it in the analyzer, or that leaves two bindings for code generation to meet."""
    from tvm import s_tir

    for entry in passes:
        with suppress(Exception):
            module = lower(module, entry)
            if s_tir.analysis.verify_well_formed(module, False):
                continue
        return f"{entry[0]} binds a variable twice"
    return ""

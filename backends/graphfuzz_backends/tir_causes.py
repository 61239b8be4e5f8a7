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
_MIXED_WIDTHS = re.compile(r"(?s)(?=.*\bi(nt)?32\b)(?=.*\bi(nt)?64\b)")
_ANALYZER_UNDER_A_STEP = re.compile(r"(?s)schedule\.py.*/sym/[^\n]* tvm::sym::(\w+)::\w+\([^\n]*\ntvm\.error")


def cause_in_a_schedule(steps: Sequence[str], error: str, log: str) -> str:
    """Whichever check happens to notice it. Empty if none is known."""
    if any(step.endswith("compute_at") for step in steps) and _MIXED_WIDTHS.match(error):
        return "a moved block's loops have another integer type"
    found = _ANALYZER_UNDER_A_STEP.search(log) if error else None
    return f"{steps[-1]} trips the analyzer's {found[1]}" if found and steps else ""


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

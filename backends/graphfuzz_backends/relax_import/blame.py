"""Names the ATen operator that TVM gets wrong."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from graphfuzz_backends.pytorch.trial import Trial
from graphfuzz_backends.relax_import.converters import Watched, converter_of, operator_of
from graphfuzz_backends.relax_import.exports import Exports
from graphfuzz_backends.relax_import.running import trial


class Guilty(NamedTuple):
    culprit: str
    node: Any
    aspect: str = ""  # "dtype" or "shape", if its converter gets that wrong
    complaint: str = ""  # if its converter raises


def _symptom(found: Trial) -> str:
    if found.difference:
        return found.difference.aspect
    return re.sub(r"\d+", "", repr(found.error)) if found.error else ""


def guilty(exports: Exports, level: str, failure: Trial) -> Guilty | None:
    seen = _symptom(failure)

    def is_cured(nodes: Sequence[Any]) -> bool:
        return _symptom(trial(exports, level, (), set(nodes).__contains__)) != seen

    for export in exports.graphs:
        watched = Watched(export)
        try:
            watched.module()
        except Exception:
            if not watched.failing:
                return None
        # A result of the wrong type makes a later converter fail.
        if watched.mistyped and is_cured([watched.mistyped]):
            return Guilty(converter_of(watched.mistyped), watched.mistyped, watched.aspect)
        if watched.failing:
            return Guilty(converter_of(watched.failing), watched.failing, complaint=watched.complaint)
    # With torch's results for all nodes before it, the guilty one is the last that still has to be replaced.
    nodes = [node for export in exports.graphs for node in export.nodes]
    last = bisect_left(range(len(nodes)), True, key=lambda place: is_cured(nodes[: place + 1]))
    return Guilty(f"operator {operator_of(nodes[last])}", nodes[last]) if last < len(nodes) else None


def guilty_of_a_crash(exports: Exports, name: str) -> Guilty | None:
    """Without running anything, from the name of the operator that has been blamed."""
    for export in exports.graphs:
        watched = Watched(export)
        with suppress(Exception):
            watched.module()
        if watched.mistyped and operator_of(watched.mistyped) == name:
            return Guilty(converter_of(watched.mistyped), watched.mistyped, watched.aspect)
    nodes = (node for export in exports.graphs for node in export.nodes if operator_of(node) == name)
    return next((Guilty(f"operator {name}", node) for node in nodes), None)

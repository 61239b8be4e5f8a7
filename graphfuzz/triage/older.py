"""A finding that an earlier release stored, with what can be told from its record alone."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from graphfuzz.oracle.caveats import Caveats, in_text, of_checks, of_level, of_options
from graphfuzz.oracle.phrases import listed
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.sandbox.target import known_targets
from graphfuzz.triage.gist import gist
from graphfuzz_backends import Backend

_built_in = cache(known_targets)


def inferred(record: Mapping[str, Any]) -> dict[str, Any]:
    """No other form of it was tried, so its caveats are those that its text shows."""
    target = _built_in().get(record["backend"])
    backend = target.backend if target else Backend()
    return {"caveats": _caveats(record, backend), "title": _title(record, backend)}


def _caveats(record: Mapping[str, Any], backend: Backend) -> Caveats:
    found = of_options(key for key in record["options"] if key != backend.thread_option)
    found = found or of_level(record["level"], backend.opt_in_levels)
    if record["verdict"] == Verdict.ERROR and not record["culprit"] and record["nodes"] == 1:
        found |= of_checks(backend.operator_checks, f"{record['log']}\n{record['detail']}")
    return in_text(record["text"]) | found


def _title(record: Mapping[str, Any], backend: Backend) -> str:
    """That of an error was its signature's text, without names and numbers."""
    if record["verdict"] != Verdict.ERROR or not record["operators"]:
        return str(record["title"])
    message = record["detail"]
    for pattern in backend.boilerplate:
        message = re.sub(pattern, "", message)
    who = " with ".join(record["culprit"]) or record["backend"]
    return f"{who} fails on {listed(record['operators'])}: {gist(message)}"

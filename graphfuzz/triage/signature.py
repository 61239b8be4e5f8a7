"""One line that is the same for every case of a fault, and different for any other fault."""

from collections.abc import Sequence

from graphfuzz.oracle.check import Result
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.triage.symptom import origin, symptom


def signature(result: Result, culprit: Sequence[str], outline: str) -> str:
    """An error's message and origin say which fault it is. Otherwise the reduced case has to."""
    what = origin(result) if result.verdict == Verdict.ERROR else outline
    parts = [result.backend, symptom(result), " + ".join(culprit), what]
    return " | ".join(filter(None, parts))

"""One line that is the same for every case of a fault, and different for any other fault."""

from collections.abc import Sequence

from graphfuzz.oracle.check import Result
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.triage.symptom import symptom


def signature(result: Result, culprit: Sequence[str], outline: str) -> str:
    """An error's message and origin say which fault it is. Otherwise the reduced case has to."""
    what = outline
    if result.verdict == Verdict.ERROR:
        # An importer has code of its own for each operator, however alike their messages are.
        outcome = result.outcome
        what = outcome.place if outcome.stage == "import" and outcome.place else outcome.origin
    parts = [result.backend, symptom(result), " + ".join(culprit), what]
    return " | ".join(filter(None, parts))

"""One line that is the same for every case of a fault, and different for any other fault."""

from collections.abc import Sequence

from graphfuzz.oracle.check import Result
from graphfuzz.oracle.kind import Outline
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.triage.symptom import symptom


def signature(result: Result, culprit: Sequence[str], outline: Outline) -> str:
    seen, what = symptom(result), outline.text
    if result.verdict == Verdict.ERROR and outline.is_specific and not culprit:
        seen = "error"  # an attribute that is mishandled trips over different checks for different shapes
    elif result.verdict == Verdict.ERROR:
        # The message says which fault it is. But an importer has code of its own for each operator.
        outcome = result.outcome
        what = outcome.place if outcome.stage == "import" and outcome.place else outcome.origin
    return " | ".join(filter(None, [result.backend, seen, " + ".join(culprit), what]))

"""One line that is the same for every case of a fault, and different for any other fault."""

from collections.abc import Sequence

from graphfuzz.oracle.check import Result
from graphfuzz.oracle.kind import Outline
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.triage.symptom import symptom


def signature(result: Result, culprit: Sequence[str], outline: Outline) -> str:
    seen, what = symptom(result), outline.text
    misshapen = result.verdict == Verdict.ERROR or seen == "wrong shape"
    if not culprit and outline.conditions >= (1 if misshapen else 2):
        seen = "mishandled"  # which shows as an error for some shapes, and as a wrong result for others
    elif result.verdict == Verdict.ERROR:
        # The message says which fault it is. But an importer has code of its own for each operator.
        outcome = result.outcome
        what = outcome.place if outcome.stage == "import" and outcome.place else outcome.origin
    return " | ".join(filter(None, [result.backend, seen, " + ".join(culprit), what]))

"""One line that is the same for every case of a fault, and different for any other fault."""

from collections.abc import Sequence

from graphfuzz.oracle.check import Result
from graphfuzz.oracle.kind import Outline
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.triage.symptom import symptom


def signature(result: Result, culprit: Sequence[str], outline: Outline) -> str:
    seen, what, outcome = symptom(result), outline.text, result.outcome
    misshapen = result.verdict == Verdict.ERROR or seen == "wrong shape"
    in_importer = result.verdict == Verdict.ERROR and outcome.stage == "import"
    if not culprit and outline.conditions >= (1 if misshapen else 2):
        seen = "mishandled"  # which shows as an error for some shapes, and as a wrong result for others
    elif culprit and result.verdict == Verdict.CRASH:
        seen, what = "crash", ""  # which signal, and with which bystanders, hangs on the state of the heap
    elif in_importer and outline.source:
        # Its readers do take an input in its place, and each has its own words for what they get instead.
        seen, what = "cannot be imported", f"after {outline.source}"
    elif in_importer and outline.is_plain:
        seen = "cannot be imported"  # for its shapes, which decide the check that it fails first
    elif result.verdict == Verdict.ERROR:
        # The message says which fault it is. But an importer has code of its own for each operator.
        what = outcome.place if in_importer and outcome.place else outcome.origin
        culprit = () if outcome.in_shared_code else culprit
    return " | ".join(filter(None, [result.backend, seen, " + ".join(culprit), what]))


def kinship(result: Result, culprit: Sequence[str], outline: Outline) -> str:
    """A pass that gives a value the wrong shape shows that, or else makes a later node throw."""
    throws = result.verdict == Verdict.ERROR and result.outcome.stage == "run"
    if culprit and (throws or symptom(result) == "wrong shape"):
        return f"{' + '.join(culprit)} | {outline.text}"
    return ""

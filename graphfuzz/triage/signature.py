"""One line that is the same for every case of a fault, and different for any other fault."""

import re
from collections.abc import Sequence
from dataclasses import replace

from graphfuzz.oracle.check import SELF_MADE, Result
from graphfuzz.oracle.kind import Outline
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.triage.symptom import symptom
from graphfuzz_backends import Backend

VERSION = 2
_PLACED = re.compile(r"\w\.(c|cc|cpp|cu|rs)\b")  # not a header: a vector's bounds check has many callers
ANY_PROGRAM, UNREDUCED = Outline("any program"), Outline("not reduced")


def former_signature(result: Result, culprit: Sequence[str], outline: Outline, backend: Backend) -> str:
    """Version 1, which knew no reason, no stack, and no code that passes share."""
    result = replace(result, outcome=replace(result.outcome, reason="", functions=()))
    passes = (backend.pass_family(name) for name in culprit)
    return signature(result, list(dict.fromkeys(passes)), outline)


def engines(culprit: Sequence[str], backend: Backend) -> list[str]:
    families = map(backend.pass_family, culprit)
    return list(dict.fromkeys(backend.shared_passes.get(name, name) for name in families))


def signature(result: Result, culprit: Sequence[str], outline: Outline) -> str:
    seen, what, outcome = symptom(result), outline.text, result.outcome
    misshapen = result.verdict == Verdict.ERROR or seen == "wrong shape"
    in_importer = result.verdict == Verdict.ERROR and outcome.stage == "import"
    if result.verdict == Verdict.CRASH and outcome.reason:
        # An assertion or a sanitizer names its own place, whatever leads there. Other words may not.
        culprit, what = (
            ((), "") if outcome.functions or _PLACED.search(seen) else (culprit, "" if culprit else what)
        )
    elif outcome.functions:
        what = "" if culprit or len(outcome.functions) > 1 else what
    elif not culprit and not outline.source and outline.conditions >= (1 if misshapen else 2):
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


def loose_signature(result: Result, culprit: Sequence[str], outline: Outline) -> str:
    """What two failures with different signatures share if they are one fault; empty if nothing would."""
    seen, outcome = symptom(result), result.outcome
    throws = result.verdict == Verdict.ERROR
    rewrite = f"{' + '.join(culprit)} | {outline.text}"
    if throws and outcome.stage == "import" and outcome.place:
        return f"{seen} | {outcome.place}"  # whatever fed the operator that it could not read
    if result.verdict == Verdict.CRASH and outcome.stage == "import" and not (culprit or outcome.reason):
        return f"crash | {outline.text}"  # where a damaged heap gives way hangs on the node's details
    is_misshapen = seen == "wrong shape" or (throws and outcome.stage == "run")
    if not culprit and is_misshapen and outline.conditions and outline.parts:
        return f"mishandled | {', '.join(part for part in outline.parts if '(' in part)}"  # whatever reads it
    if culprit and seen == "wrong aliasing":  # which a write turns into a wrong value
        return f"{' + '.join(culprit)} | {outline.text or 'write'} | value"
    if culprit and outline.conditions and result.verdict == Verdict.WRONG_RESULT:
        return rewrite  # it overlooks an attribute, which spoils the shape or only the values
    if culprit and is_misshapen:
        return rewrite  # a wrong shape shows, or else makes a later node throw
    if culprit and seen in ("wrong value", SELF_MADE):
        return f"{rewrite} | value"  # a node made for the wrong type computes nonsense, or has no kernel
    if culprit and throws and not outcome.in_shared_code:
        return f"{rewrite} | error"  # which check a bad rewrite fails first hangs on its shapes
    return ""

"""A finding's title, as a person would write it: who does what to which program."""

import re

from graphfuzz.oracle.check import SELF_MADE, Result
from graphfuzz.oracle.kind import C, Kind
from graphfuzz.oracle.verdict import SIGN, Verdict
from graphfuzz.triage.diagnose import Diagnosis
from graphfuzz.triage.gist import gist
from graphfuzz.triage.investigate import Rate
from graphfuzz.triage.signature import ANY_PROGRAM, UNREDUCED

_WRONG = {
    "value": "gives wrong values for",
    "gradient": "gives a wrong gradient for",
    "count": "gives the wrong number of outputs for",
    "aliasing": "changes which tensors share memory in",
    "answer": "gives a result where eager raises an error, for",
    SIGN: "gives a zero of the wrong sign for",
}
_DEEDS = {
    Verdict.TIMEOUT: "hangs on",
    Verdict.OUT_OF_MEMORY: "runs out of memory on",
    Verdict.SLOW: "is very slow on",
    Verdict.CRASH: "crashes on",
    Verdict.ERROR: "fails on",
}


def title(kind: Kind[C], diagnosis: Diagnosis[C], rate: Rate) -> str:
    case, result = diagnosis.case, diagnosis.result
    if diagnosis.outline == ANY_PROGRAM:
        subject = "any program"
    else:
        subject = "a case that is not reduced" if diagnosis.outline == UNREDUCED else kind.subject(case)
    words = f"{_who(diagnosis)} {_deed(result)} {subject}"
    if earlier := len(diagnosis.recurrence.earlier):
        words += f", after {earlier} other program{'' if earlier == 1 else 's'}"
    elif rate.failed < rate.runs:
        words += f", in {rate.failed} of {rate.runs} runs"
    outcome = result.outcome
    if result.verdict not in (Verdict.ERROR, Verdict.CRASH) or outcome.bare_message == SELF_MADE:
        return words
    is_whole = result.verdict == Verdict.CRASH
    message = gist(outcome.message if is_whole else outcome.bare_message) or gist(outcome.message)
    reason = "" if is_whole or outcome.reason in outcome.bare_message else gist(outcome.reason)
    said = re.sub(f"^{re.escape(_who(diagnosis))} (?=[a-z]+s )", "it ", reason or message)
    return ": ".join(filter(None, [words, said]))


def _who(diagnosis: Diagnosis[C]) -> str:
    who = " with ".join(diagnosis.culprit) or diagnosis.tool or diagnosis.result.backend
    return f"The {who}" if re.match(r"[a-z]+ ", who) else who  # such as "lowering aten.bmm"


def _deed(result: Result) -> str:
    if result.mismatch:
        return _WRONG.get(result.mismatch.aspect, f"gives the wrong {result.mismatch.aspect} for")
    if result.outcome.bare_message == SELF_MADE:
        return "makes a node that cannot be run out of"
    if result.verdict == Verdict.ERROR and result.outcome.stage == "import":
        return "fails to import"
    return _DEEDS.get(result.verdict, "gives a wrong result for")

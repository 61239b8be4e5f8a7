"""Knowing a fault again, at the cost of at most a few runs."""

from collections.abc import Sequence

from graphfuzz.oracle.check import Result, check
from graphfuzz.oracle.kind import C, Kind
from graphfuzz.sandbox.worker import Worker
from graphfuzz.triage.finding import Fingerprint
from graphfuzz.triage.symptom import symptom


def recognize(
    kind: Kind[C], case: C, result: Result, worker: Worker, known: Sequence[Fingerprint]
) -> Fingerprint | None:
    """The case must show the same symptom, contain the reduced case, and answer to the same cure."""
    seen = symptom(result)
    traits = kind.traits(case, result.mismatch.output if result.mismatch else "")
    for fingerprint in known:
        if fingerprint.symptom != seen or not fingerprint.traits <= traits:
            continue
        if fingerprint.culprit and worker.optional_passes(result.level):
            if not check(case, worker, result.level, fingerprint.culprit).verdict.is_finding:
                return fingerprint
        elif result.level == fingerprint.level or symptom(check(case, worker, fingerprint.level)) == seen:
            return fingerprint
    return None

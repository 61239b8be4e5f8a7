"""From a failure as it was seen to a diagnosis that holds in a new process, however shy the fault."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Generic, NamedTuple

from graphfuzz.oracle.check import check
from graphfuzz.oracle.kind import C, Kind
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.sandbox.worker import Worker
from graphfuzz.triage.diagnose import Diagnosis, diagnose
from graphfuzz.triage.recurrence import LEAST_RUNS, STEADY, Sighting, by_repeating, find_recurrence, measure
from graphfuzz.triage.steps import announce
from graphfuzz.triage.symptom import symptom

_ATTEMPTS = 3
_RATE_RUNS = 50
_PATIENCE = 3  # times the usual time to reduce, where each probe takes many runs


class Rate(NamedTuple):
    failed: int
    runs: int
    first: int = 0  # the run of its process in which it first failed, if they were all in one


class Investigation(NamedTuple, Generic[C]):
    diagnosis: Diagnosis[C]
    rate: Rate | None  # None if it `is_known`, and so was not confirmed


def investigate(
    kind: Kind[C],
    case: C,
    worker: Worker,
    sighting: Sighting,
    seconds: float,
    is_known: Callable[[Diagnosis[C]], bool] = lambda _: False,
) -> Investigation[C] | None:
    """None if the failure never comes back."""
    doubtful = None
    for diagnosis in _diagnoses(kind, case, worker, sighting, seconds):
        if plain := _plain_and_shy(kind, diagnosis, worker):
            seen = Sighting(diagnosis.result.level, symptom(diagnosis.result))
            if found := investigate(kind, plain, worker, seen, seconds, is_known):
                return found
        if is_known(diagnosis):
            return Investigation(diagnosis, None)
        rate = confirm(diagnosis, worker)
        if rate.failed == rate.runs or (rate.failed and diagnosis.recurrence != STEADY):
            return Investigation(diagnosis, rate)
        if rate.failed:
            doubtful = Investigation(diagnosis, rate)
    return doubtful


def _diagnoses(
    kind: Kind[C], case: C, worker: Worker, sighting: Sighting, seconds: float
) -> Iterator[Diagnosis[C]]:
    """As a steady fault, and then by whatever it takes to bring it back."""
    level = sighting.level
    announce("running it again")
    if _fails_at_once(case, worker, sighting) and (diagnosis := diagnose(kind, case, worker, level, seconds)):
        yield diagnosis
    announce("trying to bring it back")
    with worker.trials.shortcuts():
        recurrence = find_recurrence(case, worker, sighting)
    deadline = time.monotonic() + _PATIENCE * seconds
    if recurrence and (diagnosis := diagnose(kind, case, worker, level, _PATIENCE * seconds, recurrence)):
        yield diagnosis
    if recurrence and recurrence.runs < LEAST_RUNS and not worker.backend.judges_itself:
        # What it was reduced to may fail far less often than it did itself.
        patient = replace(recurrence, runs=LEAST_RUNS)
        if diagnosis := diagnose(kind, case, worker, level, deadline - time.monotonic(), patient):
            yield diagnosis


def _plain_and_shy(kind: Kind[C], diagnosis: Diagnosis[C], worker: Worker) -> C | None:
    """Of a case that makes several runs: its form with one, if that fails too when it is repeated."""

    def runs_once(case: C) -> bool:
        return case.program(worker.backend.language).routine == "once"

    if runs_once(diagnosis.case):
        return None
    edits = (edit() for shrinker in kind.shrinkers(worker) for edit in shrinker(diagnosis.case))
    plain = next((case for case in edits if case and runs_once(case)), None)
    sighting = Sighting(diagnosis.result.level, symptom(diagnosis.result))
    return plain if plain and by_repeating(plain, worker, sighting) else None


def _fails_at_once(case: C, worker: Worker, sighting: Sighting) -> bool:
    """Reduction trusts every run, so what often comes and goes is tried twice where that is cheap."""
    is_crash = sighting.symptom.startswith("crash")
    may_be_shy = is_crash or sighting.symptom.startswith("wrong")
    with worker.trials.shortcuts():
        for _ in range(int(is_crash) if worker.backend.judges_itself else 2 * may_be_shy):
            verdict = check(case, worker, sighting.level).verdict
            # No other failure stands in for a crash.
            if not verdict.is_finding or (is_crash and verdict != Verdict.CRASH):
                return False
    return True


def confirm(diagnosis: Diagnosis[C], worker: Worker) -> Rate:
    """In a new process, with the compiler as its users run it."""
    announce("confirming")
    case, result, recurrence = diagnosis.case, diagnosis.result, diagnosis.recurrence
    if recurrence.runs > 1:
        sighting = Sighting(result.level, symptom(result))
        failures, runs = measure(max(recurrence.runs, _RATE_RUNS), case, worker, sighting)
        return Rate(len(failures), runs, min(failures, default=0))
    worker.refresh()
    attempts = 1 if result.verdict == Verdict.TIMEOUT else _ATTEMPTS
    verdicts = [recurrence.check(case, worker, result.level).verdict for _ in range(attempts)]
    return Rate(verdicts.count(result.verdict), attempts)

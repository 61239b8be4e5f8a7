"""Trying a reduced fault in the form of a real program, and noting what it cannot do without."""

import time
from dataclasses import replace
from typing import Generic, NamedTuple

from graphfuzz.oracle.caveats import SCALAR, Caveat, Caveats, of_checks, of_level, of_options
from graphfuzz.oracle.check import Result, check, program_for
from graphfuzz.oracle.kind import C, Kind
from graphfuzz.oracle.verdict import SIGN, Verdict
from graphfuzz.sandbox.worker import Worker
from graphfuzz.triage.diagnose import Diagnosis
from graphfuzz.triage.reduce import reduce
from graphfuzz.triage.signature import UNREDUCED
from graphfuzz.triage.steps import announce
from graphfuzz.triage.symptom import symptom

_MOST_TRIES, _REDUCE_SECONDS = 8, 20


class Form(NamedTuple, Generic[C]):
    case: C
    result: Result
    caveats: Caveats


def realistic_form(kind: Kind[C], diagnosis: Diagnosis[C], worker: Worker) -> Form[C]:
    """The case with the fewest caveats that still shows the fault. It may be the diagnosis's own."""
    announce("trying a realistic form")
    form = Form(diagnosis.case, diagnosis.result, kind.caveats(diagnosis.case, worker))
    if diagnosis.outline != UNREDUCED and form.result.verdict != Verdict.TIMEOUT:  # each try would hang too
        with worker.trials.shortcuts():
            form = _plainest(kind, form, diagnosis, worker)
            form = _from_the_original(kind, form, diagnosis, worker) or form
    announce("writing up")
    return form._replace(caveats=form.caveats | _of_the_run(diagnosis, worker))


def _plainest(kind: Kind[C], form: Form[C], diagnosis: Diagnosis[C], worker: Worker) -> Form[C]:
    level = worker.backend.realistic_levels.get(diagnosis.result.level, diagnosis.result.level)
    recurrence, tries = diagnosis.recurrence, 0
    edits = list(kind.realistic_edits(form.case, worker)) if form.caveats else []
    while edits and tries < _MOST_TRIES:
        case = edits.pop(0)()
        if not case or not (caveats := kind.caveats(case, worker)).keys() < form.caveats.keys():
            continue
        tries += 1
        result = recurrence.check(case, worker, level)
        if _is_the_fault(case, result, diagnosis, worker):
            form = Form(case, result, caveats)
            edits = list(kind.realistic_edits(case, worker)) if caveats else []
    return form


def _from_the_original(
    kind: Kind[C], form: Form[C], diagnosis: Diagnosis[C], worker: Worker
) -> Form[C] | None:
    """Where a scalar cannot be grown again, the original is reduced once more, short of making one."""
    original, level = diagnosis.original, diagnosis.result.level
    if SCALAR not in form.caveats or not diagnosis.recurrence.is_steady or diagnosis.larger_cases:
        return None
    if SCALAR in kind.caveats(original, worker):
        return None

    def still_fails(case: C) -> bool:
        is_ordinary = SCALAR not in kind.caveats(case, worker)
        return is_ordinary and symptom(check(case, worker, level)) == symptom(diagnosis.result)

    deadline = time.monotonic() + _REDUCE_SECONDS
    case = reduce(original, kind.shrinkers(worker), still_fails, lambda: time.monotonic() < deadline)
    caveats, result = kind.caveats(case, worker), check(case, worker, level)
    is_alike = (
        case.size <= form.case.size
        and kind.describe(case)["operators"] == kind.describe(form.case)["operators"]
    )
    if is_alike and caveats.keys() < form.caveats.keys() and _is_the_fault(case, result, diagnosis, worker):
        return Form(case, result, caveats)
    return None


def _is_the_fault(case: C, result: Result, diagnosis: Diagnosis[C], worker: Worker) -> bool:
    if symptom(result) != symptom(diagnosis.result):
        return False
    culprit, backend = diagnosis.culprit, worker.backend
    if not culprit or (backend.judges_itself and not all(map(backend.can_disable, culprit))):
        return True
    if not backend.judges_itself and not set(culprit) <= set(worker.optional_passes(result.level)):
        return True  # the compiler's own search has named it
    return not diagnosis.recurrence.check(case, worker, result.level, culprit).verdict.is_finding


def _of_the_run(diagnosis: Diagnosis[C], worker: Worker) -> Caveats:
    result, backend = diagnosis.result, worker.backend
    options = [*program_for(diagnosis.case, worker).settings, *_needed_options(diagnosis, worker)]
    found = of_options(key for key in options if key != backend.thread_option)
    found = found or of_level(result.level, backend.opt_in_levels)
    if result.mismatch and result.mismatch.aspect == SIGN:
        found["a reader of the sign of zero"] = Caveat.UNUSUAL
    words = f"{result.outcome.log}\n{result.detail}"
    if result.verdict == Verdict.ERROR and not diagnosis.culprit and diagnosis.case.size == 1:
        found |= of_checks(backend.operator_checks, words)
    return found


def _needed_options(diagnosis: Diagnosis[C], worker: Worker) -> list[str]:
    """The user's, unless it fails in the same way without any."""
    if not worker.target.options or diagnosis.result.level in worker.backend.levels_from_options:
        return []
    with Worker(replace(worker.target, options=()), worker.limits, warm=False) as bare:
        if diagnosis.result.level not in bare.release.levels:  # they name a compiler of the user's
            return []
        result = diagnosis.recurrence.check(diagnosis.case, bare, diagnosis.result.level)
    return [] if symptom(result) == symptom(diagnosis.result) else [key for key, _ in worker.target.options]

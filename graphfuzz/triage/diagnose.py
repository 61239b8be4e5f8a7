"""From a failing case to its smallest form, its culprit and its signature."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Generic

from graphfuzz.errors import InputError
from graphfuzz.oracle.check import Result, Untranslatable, check
from graphfuzz.oracle.kind import C, Case, Guidance, Kind, Normalizing, Outline
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.sandbox.worker import Worker
from graphfuzz.triage.blame import blame
from graphfuzz.triage.recurrence import STEADY, Recurrence
from graphfuzz.triage.reduce import reduce
from graphfuzz.triage.signature import ANY_PROGRAM, UNREDUCED, engines, former_signature, signature
from graphfuzz.triage.symptom import symptom

_AHEAD = 4  # candidates at once; those behind an accepted one are wasted
_CONTROLS, _CONTROL_DRAWS = 3, 12
_PROBE_SHARE, _LEAST_PROBE_SECONDS = 0.15, 3  # of the time limit, so that probes which hang cost little


@dataclass(frozen=True)
class Diagnosis(Generic[C]):
    original: C
    case: C
    result: Result
    culprit: list[str]
    signature: str
    outline: Outline
    larger_cases: tuple[tuple[C, Result], ...] = ()  # larger cases in which the fault shows as something else
    former_signature: str = ""
    recurrence: Recurrence = STEADY
    engines: Sequence[str] = ()  # the culprit, by the code that its passes run
    tool: str = ""  # what is under test, if the backend's name does not say
    alias: str = ""  # a signature that other reduced cases of its fault have too


def diagnose(
    kind: Kind[C], case: C, worker: Worker, level: str, seconds: float, recurrence: Recurrence = STEADY
) -> Diagnosis[C] | None:
    """Reduce and blame a case that failed at `level`; None if it does not fail again."""
    with worker.trials.shortcuts():
        began = time.monotonic()
        failure = recurrence.check(case, worker, level)
        if not failure.verdict.is_finding:
            return None
        if not recurrence.is_steady and not worker.backend.judges_itself:  # that took many runs
            began = time.monotonic()
            check(case, worker, level)
        needed = 0 if failure.verdict == Verdict.TIMEOUT else 3 * (time.monotonic() - began)

        def attempt() -> Diagnosis[C]:
            return _Diagnosing(kind, worker, recurrence, time.monotonic() + seconds).run(case, failure)

        if worker.backend.judges_itself:  # its caches make one run's time no guide to the next
            return attempt()
        with worker.hurried(max(_PROBE_SHARE * worker.timeout, _LEAST_PROBE_SECONDS, needed)):
            found = attempt()
        if found.result.verdict != Verdict.TIMEOUT:
            return found
        unhurried = recurrence.check(found.case, worker, found.result.level)
        return replace(found, result=unhurried) if unhurried.verdict == Verdict.TIMEOUT else attempt()


def unreduced(case: C, result: Result) -> Diagnosis[C]:
    """For when graphfuzz cannot do more."""
    return Diagnosis(
        case, case, result, [], f"{result.backend} | {symptom(result)} | {UNREDUCED.text}", UNREDUCED
    )


@dataclass
class _Diagnosing(Generic[C]):
    kind: Kind[C]
    worker: Worker
    recurrence: Recurrence
    deadline: float

    def run(self, case: C, failure: Result) -> Diagnosis[C]:
        kind, worker, recurrence = self.kind, self.worker, self.recurrence
        larger_cases: list[tuple[C, Result]] = []
        reduced = self._reduce(case, failure)
        # If a part fails in some other way, that is the fault: a wrong shape makes the next node throw.
        while failing := self._failing_part(*reduced):
            larger_cases.append(reduced)
            reduced = self._reduce(*failing)
        smallest, result = reduced
        crashed = result.verdict == Verdict.CRASH
        culprit = blame(smallest, worker, result.level, result.outcome.place, crashed, recurrence)
        outline = kind.outline(smallest)
        if culprit and all(map(worker.backend.pinpoints, culprit)):
            outline = Outline(outline.core)
        former = former_signature(result, culprit, outline, worker.backend)
        code = engines(culprit, worker.backend)
        program = smallest.program(worker.backend.language)
        is_asked = symptom(result) == "wrong value" or (
            worker.backend.judges_itself
            and (crashed or result.verdict in (Verdict.WRONG_RESULT, Verdict.ERROR))
        )
        if shared := worker.shared_fault(program, result.level, culprit, crashed) if is_asked else []:
            code, outline = shared[:1], Outline(shared[1])
        elif outline.need in worker.backend.shared_needs and not crashed:
            shared = [outline.need, "", "mishandled"]
        if not recurrence.is_steady and self._fails_on_others(smallest, result):
            outline = ANY_PROGRAM
        name = signature(result, code, outline)
        if shared[2:] and outline != ANY_PROGRAM:
            name, former = " | ".join([result.backend, shared[2], shared[0]]), ""
        former = "" if former == name else former
        if tool := worker.backend.signed_as:
            name, former = f"{name} | {tool}", ""
        rest = tuple(larger_cases), former, recurrence, code, worker.backend.tool
        found = Diagnosis(case, smallest, result, culprit, name, outline, *rest)
        is_cheap = recurrence.is_steady and result.verdict != Verdict.TIMEOUT
        if isinstance(kind, Normalizing) and is_cheap and self._has_time():
            return replace(found, alias=self._alias(kind, found))
        return found

    def _alias(self, kind: Normalizing, found: Diagnosis[C]) -> str:
        """Its root cause, or else the signature of its normal form."""
        worker, case, result, seen = self.worker, found.case, found.result, symptom(found.result)
        traits = self.kind.traits

        def still_fails(candidate: C) -> bool:
            nonlocal result
            latest = self._check(candidate, result.level)
            if fails := latest.verdict.is_finding and symptom(latest) == seen:
                result = latest
            return fails

        while not (cause := kind.root_cause(case, result, worker)):
            if result.outcome.in_shared_code:
                break  # its signature is the same in any form
            plainer = reduce(case, kind.normalizers(worker), still_fails, self._has_time)
            if plainer is case:
                break
            case, result = (
                (plainer, result) if traits(plainer) == traits(case) else self._reduce(plainer, result)
            )
        if cause:
            return f"{result.backend} | {cause}"
        culprit = found.culprit
        if traits(case) != traits(found.case):
            culprit = blame(case, worker, result.level, result.outcome.place, result.verdict == Verdict.CRASH)
        name = signature(result, engines(culprit, worker.backend), self.kind.outline(case))
        # Operations alone say too little: each level has code of its own for them.
        return name if culprit or result.verdict == Verdict.ERROR else f"{name} | {result.level}"

    def _has_time(self) -> bool:
        return time.monotonic() < self.deadline

    def _check(self, case: C, level: str) -> Result:
        return self.recurrence.check(case, self.worker, level)

    def _failing_part(self, case: C, failure: Result) -> tuple[C, Result] | None:
        parts = (part() for part in self.kind.parts(case) if self._has_time() and self.recurrence.is_steady)
        results = ((part, self._check(part, failure.level)) for part in parts if part)
        # Probes are hurried, so a timeout here shows nothing.
        failing = (pair for pair in results if pair[1].verdict.is_finding)
        return next((pair for pair in failing if pair[1].verdict != Verdict.TIMEOUT), None)

    def _reduce(self, case: C, failure: Result) -> tuple[C, Result]:
        worker, (result, below) = self.worker, self._lowest_failing(case, failure)
        seen = symptom(result)

        def still_fails(candidate: C) -> bool:
            nonlocal result
            if result.outcome.stage == "import" and self.recurrence.is_steady and _imports(candidate, worker):
                return False  # at a fraction of the cost of compiling it
            latest = self._check(candidate, result.level)
            if not latest.verdict.is_finding or symptom(latest) != seen:
                return False
            if below and symptom(self._check(candidate, below)) == seen:
                return False  # it has slipped to a fault that needs less optimization
            result = latest
            return True

        def foresee(candidates: Sequence[C]) -> None:
            if len(candidates) > 1:
                programs = [each.program(worker.backend.language) for each in candidates]
                worker.trials.foresee(programs, result.level)

        builds_kernels = result.level == worker.backend.main_level and result.verdict == Verdict.WRONG_RESULT
        in_bulk = builds_kernels and self.recurrence.is_steady
        ahead = min(worker.trials.batch(result.level), _AHEAD) if in_bulk else 1
        case = reduce(case, self.kind.shrinkers(worker), still_fails, self._has_time, ahead, foresee)
        return reduce(case, self.kind.finishers(worker), still_fails, self._has_time), result

    def _lowest_failing(self, case: C, failure: Result) -> tuple[Result, str | None]:
        """The same failure at the lowest level that has it, and the level below that."""
        below = None
        for level in self.worker.release.levels:
            result = failure if level == failure.level else self._check(case, level)
            if result.verdict.is_finding and symptom(result) == symptom(failure):
                return result, below
            below = level
        return failure, below

    def _fails_on_others(self, case: C, failure: Result) -> bool:
        """Whether the fault is in the process: unrelated programs then fail as well as this one."""
        operators, fails = set(self.kind.describe(case)["operators"]), []
        for draw in range(_CONTROL_DRAWS):
            with suppress(InputError):
                other = self.kind.generate(f"control/{draw}", self.worker, Guidance())
                is_unrelated = operators.isdisjoint(self.kind.describe(other)["operators"])
                # One that fails every time has a fault of its own.
                if is_unrelated and self._mostly_passes(other, failure.level):
                    fails.append(symptom(self._check(other, failure.level)) == symptom(failure))
            if len(fails) == _CONTROLS:
                break
        return 2 * sum(fails) > len(fails)

    def _mostly_passes(self, case: C, level: str) -> bool:
        results = Recurrence(runs=3).results(case, self.worker, level)
        return any(result.verdict == Verdict.PASS for result in results)


def _imports(case: Case, worker: Worker) -> bool:
    try:
        program = replace(case.program(worker.backend.language), routine="imports", options={})
    except Untranslatable:
        return False
    return not worker.run(program, worker.release.levels[0]).failure

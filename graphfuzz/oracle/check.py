"""Running a case on a compiler and judging what comes back."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, runtime_checkable

from graphfuzz.oracle.difference import largest_difference
from graphfuzz.oracle.judge import Allowed, Expected, Judgement, judge
from graphfuzz.oracle.verdict import Mismatch, Verdict
from graphfuzz.oracle.witness import corroborated, not_self_vouched
from graphfuzz.sandbox.options import CaseOptions
from graphfuzz.sandbox.outcome import Failure, Outcome, Program, Watch
from graphfuzz.sandbox.worker import Worker

SELF_MADE = "declines what its optimizer made"
_UNTRANSLATED = "translation"


class Untranslatable(Exception):
    """The case cannot be written in the language that a backend takes."""

    @property
    def outcome(self) -> Outcome:
        return Outcome(failure=Failure.UNSUPPORTED, message=str(self), stage=_UNTRANSLATED)


class Checkable(Protocol):
    @property
    def expected(self) -> Expected: ...

    def program(self, language: str) -> Program: ...

    def second_opinion(self) -> dict[str, Outcome]:
        """Outputs from implementations that are not under test, by name."""


@runtime_checkable
class Lenient(Protocol):
    """A case that knows what a backend's `liberties` can do to its outputs."""

    def allowing(self, liberties: Collection[str]) -> Checkable:
        """The same case, with its envelope widened by that much."""


@dataclass(frozen=True)
class Result:
    """The verdict on one case at one level of one backend."""

    backend: str
    version: str
    level: str
    verdict: Verdict
    detail: str
    mismatch: Mismatch | None
    outcome: Outcome
    disputed: bool = False  # every other implementation also disagrees with our reference
    judged: float = 0.0  # the share of the output elements
    by_design: bool = False  # it is right, but for what the compiler documents that it gives up
    envelope: Sequence[Allowed] = field(default=(), repr=False, compare=False)  # that settled it
    is_controlled: bool = False  # a failure that the backend's control level does not have

    def to_json(self) -> dict[str, Any]:
        keys = ("backend", "version", "level", "verdict", "detail", "disputed", "judged")
        return {key: getattr(self, key) for key in keys}


def program_for(case: Checkable, worker: Worker) -> Program:
    """Without the options that the case carries for another backend."""
    program = case.program(worker.backend.language)
    if program.feeds_initializer and not worker.backend.feeds_initializers:
        raise Untranslatable("it does not let an initializer be fed")
    foreign = isinstance(program.settings, CaseOptions) and program.settings.backend != worker.target.name
    return replace(program, settings={}) if foreign else program


def settings_for(case: Checkable, worker: Worker) -> dict[str, Any]:
    """The compiler's options in a run: the case's, and over them the user's."""
    return {**program_for(case, worker).settings, **worker.backend.options}


def expected_on(case: Checkable, worker: Worker) -> Expected:
    """With room for all the backend's liberties."""
    case, taken = _as_run(case, worker), liberties(case, worker)
    return case.allowing(taken).expected if taken and isinstance(case, Lenient) else case.expected


def _as_run(case: Checkable, worker: Worker) -> Checkable:
    """What some cases expect hangs on the language that they are written in."""
    in_language = getattr(case, "in_language", None)
    return in_language(worker.backend.language) if in_language else case


def check(
    case: Checkable, worker: Worker, level: str, disabled: Sequence[str] = (), watch: Watch | None = None
) -> Result:
    try:
        program = program_for(case, worker)
    except Untranslatable as reason:
        return assess(case, worker, level, reason.outcome)
    return assess(case, worker, level, worker.run(program, level, disabled, watch), disabled)


def assess(
    case: Checkable, worker: Worker, level: str, outcome: Outcome, disabled: Sequence[str] = ()
) -> Result:
    """The verdict on an outcome, for which it may take more runs."""
    if outcome.stage != _UNTRANSLATED:
        case = _as_run(case, worker)
    found = judge(case.expected, outcome)
    if found.verdict != Verdict.PASS and outcome.stage != _UNTRANSLATED:
        found, outcome = _examined(case, worker, level, disabled, outcome, found)
    if found.verdict == Verdict.PASS:
        found = not_self_vouched(found, worker)
    where = worker.target.name, worker.release.version, level
    said = found.verdict, found.detail, found.mismatch
    controlled = bool(worker.backend.control) and found.verdict.is_finding
    return Result(*where, *said, outcome, False, found.judged, found.by_design, found.envelope, controlled)


def _examined(
    case: Checkable,
    worker: Worker,
    level: str,
    disabled: Sequence[str],
    outcome: Outcome,
    judgement: Judgement,
) -> tuple[Judgement, Outcome]:
    program = program_for(case, worker)
    lowest = worker.release.levels[0]
    if judgement.verdict == Verdict.WRONG_RESULT:
        judgement = _with_liberties(case, worker, outcome, judgement)
    if (
        judgement.verdict == Verdict.UNSUPPORTED
        and level != lowest
        and not worker.backend.judges_itself  # whose levels are whole stages, each with limits of its own
        and not worker.run(program, lowest).failure
    ):
        # It does support the program: what it declines is something that its own optimizer made.
        outcome = replace(outcome, failure=Failure.ERROR, bare_message=SELF_MADE, origin="")
        judgement = judge(case.expected, outcome)
    if judgement.verdict.is_finding and (control := worker.backend.control):
        plain = _judge_leniently(case, worker, untouched := worker.run(program, control))
        if plain.verdict != Verdict.PASS:
            verdict = Verdict.INCONCLUSIVE if plain.verdict.is_finding else plain.verdict
            judgement = Judgement(verdict, f"the {control} model does not pass either: {plain.detail}")
            outcome = untouched if verdict == Verdict.UNSUPPORTED else outcome
    if judgement.verdict.is_finding and _is_the_runtime_at_fault(case, worker, outcome):
        reason = f"{worker.backend.module} fails on the result, but another runtime runs it right"
        judgement = Judgement(Verdict.INCONCLUSIVE, f"{reason}: {judgement.detail}")
    # A value that a lossy pass moves may decide a shape, as NonZero's does.
    may_be_a_loss = judgement.mismatch and (
        judgement.mismatch.is_elementwise or judgement.mismatch.aspect == "shape"
    )
    if (
        may_be_a_loss
        and level != lowest
        and isinstance(case, Lenient)
        and (lossy := _lossy_passes(case, worker))
    ):
        room = [*liberties(case, worker), *map(worker.backend.loss, lossy)]
        bounded = judge(case.allowing(room).expected, outcome)
        if bounded.verdict.is_finding:
            judgement = bounded
        else:
            without = _judge_leniently(case, worker, worker.run(program, level, [*disabled, *lossy]))
            judgement = judgement if without.verdict.is_finding else _by_design(" or ".join(lossy), bounded)
    if judgement.verdict == Verdict.WRONG_RESULT:
        judgement = corroborated(judgement, outcome.outputs, program, worker, level)
    return judgement, outcome


def _is_the_runtime_at_fault(case: Checkable, worker: Worker, outcome: Outcome) -> bool:
    if not (level := worker.backend.second_runtime) or outcome.stage not in ("", "run"):
        return False
    return judge(case.expected, worker.run(program_for(case, worker), level)).verdict == Verdict.PASS


def _lossy_passes(case: Checkable, worker: Worker) -> list[str]:
    backend, settings = worker.backend, settings_for(case, worker)
    asked = (name for key, name in backend.lossy_options.items() if settings.get(key) not in (None, 0, "0"))
    return [*backend.lossy_passes(program_for(case, worker).code), *asked]


def liberties(case: Checkable, worker: Worker) -> Sequence[str]:
    try:
        return worker.backend.liberties(settings_for(case, worker))
    except Untranslatable:
        return ()


def _with_liberties(case: Checkable, worker: Worker, outcome: Outcome, wrong: Judgement) -> Judgement:
    """Inconclusive, if they account for a wrong result; or else wrong at an element where they do not."""
    if not isinstance(case, Lenient) or not (taken := liberties(case, worker)):
        return wrong
    if (still := judge(case.allowing(taken).expected, outcome)).verdict.is_finding:
        return still
    enough = (n for n in taken if not judge(case.allowing([n]).expected, outcome).verdict.is_finding)
    return _by_design(next(enough, " and ".join(taken)), still)


def _judge_leniently(case: Checkable, worker: Worker, outcome: Outcome) -> Judgement:
    judgement = judge(case.expected, outcome)
    return (
        judge(expected_on(case, worker), outcome) if judgement.verdict == Verdict.WRONG_RESULT else judgement
    )


def _by_design(cause: str, within: Judgement) -> Judgement:
    return replace(
        within,
        verdict=Verdict.INCONCLUSIVE,
        detail=f"it differs only through {cause}, by design",
        by_design=True,
    )


def check_everywhere(case: Checkable, workers: Sequence[Worker]) -> list[Result]:
    """At every level of every backend, with a second opinion on wrong results."""
    return with_second_opinion(case, [check(case, w, level) for w in workers for level in w.levels])


def side_by_side(results: Sequence[Result]) -> list[Result]:
    """What could not be judged alone is compared with the others."""

    def compared(result: Result) -> Result:
        if result.verdict != Verdict.INCONCLUSIVE or result.by_design or not result.outcome.outputs:
            return result
        others = [other for other in results if other is not result and other.outcome.outputs]
        is_self_lent = any(y.loans and y.is_judged for y in result.envelope)
        if is_self_lent and (
            witness := next((r for r in others if r.judged == 1 and r.verdict == Verdict.PASS), None)
        ):
            return replace(result, verdict=Verdict.PASS, detail="", judged=witness.judged)
        named = {
            f"{other.backend} {other.version} at {other.level}": other.outcome.outputs for other in others
        }
        note = largest_difference(result.outcome.outputs, named)
        return replace(result, detail=f"{result.detail}; {note}") if note else result

    return list(map(compared, results))


def with_second_opinion(case: Checkable, results: Sequence[Result]) -> list[Result]:
    results = side_by_side(results)
    if all(result.verdict != Verdict.WRONG_RESULT for result in results):
        return list(results)
    second = [(name, judge(case.expected, outcome)) for name, outcome in case.second_opinion().items()]
    opinions = [(name, one.verdict, one.mismatch) for name, one in second]
    opinions += [(result.backend, result.verdict, result.mismatch) for result in results]
    if any(verdict == Verdict.PASS for _, verdict, _ in opinions) or any(r.is_controlled for r in results):
        return list(results)

    def weighed(result: Result) -> Result:
        """A wrong value elsewhere is no support for a wrong shape here."""
        aspect = result.mismatch and result.mismatch.aspect
        against = sorted({name for name, _, mismatch in opinions if mismatch and mismatch.aspect == aspect})
        note = f" [disputed: {' and '.join(against)} all disagree with graphfuzz's reference]"
        return replace(result, disputed=True, detail=result.detail + note) if len(against) > 1 else result

    return list(map(weighed, results))

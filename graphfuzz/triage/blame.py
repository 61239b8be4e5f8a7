"""Finding the passes without which a case is compiled correctly."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from graphfuzz.oracle.check import Checkable
from graphfuzz.oracle.judge import judge
from graphfuzz.sandbox.outcome import ServiceFailed
from graphfuzz.sandbox.worker import Worker
from graphfuzz.triage.recurrence import STEADY, Recurrence
from graphfuzz.triage.steps import announce

# A damaged heap comes and goes with any change, so that almost every pass seems to be needed.
_LONGEST_CURE = 4
_PATIENCE = 3  # timeouts, for a backend that makes all its probes in one request


def blame(
    case: Checkable,
    worker: Worker,
    level: str,
    suspect: str = "",
    crashed: bool = False,
    recurrence: Recurrence = STEADY,
) -> list[str]:
    """Empty if disabling passes does not cure it. A `suspect`, which the error names, is tried first."""
    announce("blaming")

    def cured_without(passes: Sequence[str]) -> bool:
        return not recurrence.check(case, worker, level, passes).verdict.is_finding

    # A compiler's own search trusts a single run.
    if worker.backend.judges_itself and not recurrence.is_steady:
        return []
    if worker.backend.judges_itself and not (
        (passes := worker.optional_passes(level)) and cured_without(passes)
    ):
        return _blamed_by_backend(case, worker, level, cured_without)
    below = dict(zip(worker.release.levels[1:], worker.release.levels)).get(level)
    # Where the level below is sound, its passes mostly just prepare what a new one gets wrong.
    # But a crash is as often a new pass walking into the damage that an older one left.
    older = set(worker.optional_passes(below)) if below and not crashed else set()

    def rank(name: str) -> tuple[bool, bool, bool]:
        return name != suspect, worker.backend.clears_the_way(name), name in older

    if passes := sorted(worker.optional_passes(level), key=rank):
        cure = smallest_cure(passes, cured_without) if cured_without(passes) else []
        return cure if len(cure) <= _LONGEST_CURE else []
    if not recurrence.is_steady:
        return []
    program = case.program(worker.backend.language)
    return worker.bisect(program, level, lambda outcome: not judge(case.expected, outcome).verdict.is_finding)


def _blamed_by_backend(
    case: Checkable, worker: Worker, level: str, cured_without: Callable[[Sequence[str]], bool]
) -> list[str]:
    program = case.program(worker.backend.language)
    about = {"text": program.code.decode(), "path": program.options["path"], "level": level}
    with suppress(ServiceFailed):
        return worker.service("blame", _PATIENCE * worker.timeout, **about)["passes"]
    with suppress(ServiceFailed):  # it kills the worker, so each probe has to be a request of its own
        return next(
            ([part] for part in worker.service("parts", **about)["passes"] if cured_without([part])), []
        )
    return []


def smallest_cure(passes: Sequence[str], cured_without: Callable[[Sequence[str]], bool]) -> list[str]:
    """A cure from which no pass can be dropped, made of the earliest passes that will do.

    Disabling them all must cure. Each round finds the shortest prefix that still does, whose last
    pass is therefore needed.
    """
    needed: list[str] = []
    end = len(passes)
    while end and not (needed and cured_without(needed)):
        low = 1
        while low < end:
            middle = (low + end) // 2
            low, end = (low, middle) if cured_without([*passes[:middle], *needed]) else (middle + 1, end)
        end -= 1
        needed.insert(0, passes[end])
    return needed

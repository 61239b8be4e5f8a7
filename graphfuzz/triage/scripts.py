"""A finding's scripts. Each is run before it is published."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from graphfuzz.oracle.check import Result
from graphfuzz.oracle.kind import Case, Kind, Replaying, Reproducing, Scripting
from graphfuzz.oracle.reproduction import Reproduction
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.sandbox.worker import Worker
from graphfuzz.triage.recurrence import Recurrence
from graphfuzz.triage.script import repro_script
from graphfuzz.triage.script_check import STILL_RUNNING, run_for, why_not
from graphfuzz.triage.sequence_script import repeated, with_earlier
from graphfuzz.triage.short_script import written_from_calls

GENERAL, SHORT = "repro.py", "minimal.py"
_LONGEST_SHOWN = 30_000  # characters


class Scripts(NamedTuple):
    script: str  # the one that a report shows; empty if it is too long for that
    runs: dict[str, str]  # by file: "" if it failed as stated, or else why not
    files: dict[str, bytes]


@dataclass(frozen=True)
class Failing:
    """A case, and how it fails."""

    kind: Kind[Any]
    case: Case
    result: Result
    culprit: Sequence[str]
    recurrence: Recurrence
    worker: Worker

    @property
    def is_against_eager(self) -> bool:
        """Its short script is its repro.py, and switches a part off in a way of its own, which may not do."""
        return self.worker.backend.module == "torch" or self.worker.backend.judges_itself

    def short(self, with_cure: bool = True, exact: bool = False) -> Reproduction | None:
        """With its repeats and earlier programs."""
        kind, earlier, culprit = self.kind, self.recurrence.earlier, self.culprit if with_cure else ()
        own = isinstance(kind, Reproducing) and kind.reproduction(
            self.case, self.result, self.worker, culprit
        )
        if own and earlier and isinstance(kind, Replaying):
            return self.looped(replace(own, definitions=kind.replay(earlier) + own.definitions))
        if own and not earlier:
            return self.looped(own)
        return written_from_calls(kind, self.case, self.result, culprit, self.recurrence, self.worker, exact)

    def looped(self, once: Reproduction) -> Reproduction:
        loop = f"for _ in range({self.recurrence.runs}):  # not every run fails\n"
        return (
            replace(once, body=loop + textwrap.indent(once.body, "    "))
            if self.recurrence.runs > 1
            else once
        )

    def general(self) -> str:
        """For one run."""
        kind, earlier = self.kind, self.recurrence.earlier
        if isinstance(kind, Scripting) and isinstance(kind, Replaying):
            return (kind.replay(earlier) if earlier else "") + kind.script(
                self.case, self.result, self.worker
            )
        return with_earlier(repro_script(self.case, self.result, self.worker), earlier, self.worker.backend)

    def why_not(self, name: str, script: str) -> str:
        return why_not(
            run_for(self.result, self.worker, name, script, self.case.files()), self.result, self.worker
        )

    def passes(self, name: str, script: str) -> bool:
        return run_for(None, self.worker, name, script, self.case.files()).status == 0


def scripts(
    kind: Kind[Any],
    case: Case,
    result: Result,
    culprit: Sequence[str],
    recurrence: Recurrence,
    worker: Worker,
) -> Scripts:
    failing = Failing(kind, case, result, culprit, recurrence, worker)
    short, doubt = _short_script(failing)
    is_sound = bool(short) and (not doubt or doubt.startswith(STILL_RUNNING))
    if is_sound and failing.is_against_eager:
        return _published({GENERAL: (short, doubt)})
    general = repeated(failing.general(), recurrence.runs)
    tried = {GENERAL: (general, failing.why_not(GENERAL, general))}
    if short and failing.is_against_eager and tried[GENERAL][1]:  # of two that do not do, the readable one
        return _published({GENERAL: (short, doubt)})
    return _published({SHORT: (short, doubt)} | tried if is_sound else tried)


def _published(tried: dict[str, tuple[str, str]]) -> Scripts:
    shown, _ = next(iter(tried.values()))
    return Scripts(
        shown if len(shown) <= _LONGEST_SHOWN else "",
        {name: doubt for name, (_, doubt) in tried.items()},
        {name: text.encode() for name, (text, _) in tried.items()},
    )


def _short_script(failing: Failing) -> tuple[str, str]:
    """Its text, if any, and why it does not fail as stated. It names only a cure that was seen to work."""
    found = failing.short()
    if found and found.cure and not failing.passes(SHORT, found.script(found.cure)):
        # The compiler is right without the culprit, so a comparison that still fails is too strict.
        is_broken = failing.result.verdict == Verdict.WRONG_RESULT and not failing.is_against_eager
        found = None if is_broken else failing.short(with_cure=False)
    if not found:
        return "", ""
    doubt = failing.why_not(SHORT, found.script())
    if doubt and not doubt.startswith(STILL_RUNNING) and not failing.is_against_eager:
        exact = failing.short(bool(found.cure), exact=True)
        if exact and exact != found and (not exact.cure or failing.passes(SHORT, exact.script(exact.cure))):
            found, doubt = exact, failing.why_not(SHORT, exact.script())
    return found.script(), doubt

"""Whether one release has a finding's fault, and not just some fault."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from graphfuzz.oracle.check import Checkable, Result
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.sandbox.worker import Worker
from graphfuzz.triage.finding import Finding
from graphfuzz.triage.recurrence import Recurrence
from graphfuzz.triage.release_range import Answer, Trial
from graphfuzz.triage.symptom import symptom


@dataclass
class ReleaseTrials:
    finding: Finding
    cases: Sequence[Checkable]
    recurrence: Recurrence
    own_symptom: str = ""  # on the release in which it was found; a signature does not always hold it

    def on(self, worker: Worker) -> Trial:
        order = worker.backend.levels
        above = order[order.index(self.finding.level) :] if self.finding.level in order else ()
        # An older release may lack the level, and run its passes at the next.
        if not (level := next((level for level in above if level in worker.release.levels), "")):
            return Trial(Answer.SKIPPED, f"cannot run the case: it has no level {self.finding.level}")
        results = [self.recurrence.check(case, worker, level) for case in self.cases]
        if any(map(self._is_the_fault, results)):
            return Trial(Answer.HAS_IT)
        if not (other := next((result for result in results if result.verdict != Verdict.PASS), None)):
            return Trial(Answer.PASSES)
        reasons = {Verdict.UNSUPPORTED: "cannot run the case", Verdict.INCONCLUSIVE: "cannot be judged"}
        return Trial(Answer.SKIPPED, f"{reasons.get(other.verdict, 'fails in another way')}: {other.detail}")

    def _is_the_fault(self, result: Result) -> bool:
        finding = self.finding
        if result.verdict != finding.verdict:
            return False
        # Each build has a stack of its own.
        seen = symptom(replace(result, outcome=replace(result.outcome, functions=())))
        if result.version == finding.version:
            self.own_symptom = self.own_symptom or seen
        signatures = (f"{signature} | " for signature in (finding.signature, *finding.aliases))
        is_signed = any(f" | {seen} | " in text or f" | {seen} in " in text for text in signatures)
        return is_signed or seen == self.own_symptom or result.detail == finding.detail

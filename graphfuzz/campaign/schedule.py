"""Deciding what a free job does next. Backends share time, not cases: their costs differ a thousandfold."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from math import inf

from graphfuzz.campaign.activity import Activity, Triaging
from graphfuzz.campaign.ledger import Ledger
from graphfuzz.campaign.modes import MODES
from graphfuzz.campaign.settings import Settings
from graphfuzz.campaign.tasks import FuzzTask, Report, Task, TriageTask
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.triage.steps import Step

_TRIAGE_TAIL = 0.06  # the end of a timed run, where triage comes first
_TRIAGE_SHARE_IF_NEW = 0.5  # a new symptom is most likely a new finding
_TRIAGE_HEAD_START = 15.0  # seconds, so that a short run has findings too

_BATCH_SECONDS = 1.0
_BATCH_CASES = 200
_REPORTS_PER_SECOND = 40  # with more jobs than this, batches grow, or the coordinator would fall behind
_START_SECONDS = 10.0  # about what it costs a job to start another compiler
_GIVE_UP_CASES, _GIVE_UP_SECONDS = 500, 180


class Schedule:
    def __init__(self, settings: Settings, backends: Sequence[str], ledger: Ledger) -> None:
        self.settings, self.ledger = settings, ledger
        self.backends = list(backends)
        self.jobs = 1
        self.running: dict[int, tuple[Task, float]] = {}  # by slot, with when it began
        self.deadline = time.monotonic() + (settings.time or inf)
        self._spent: dict[str, float] = defaultdict(float)
        self._triaging: dict[str, float] = defaultdict(float)
        self._started: dict[str, set[int]] = defaultdict(set)
        self._cases: Counter[str] = Counter()
        self._judged: Counter[str] = Counter()

    def assign(self, slot: int, unable: Collection[str] = ()) -> Task | None:
        for backend in sorted(self.backends, key=lambda backend: self._load(backend, slot)):
            if backend not in unable and (task := self._triage_task(backend) or self._fuzz_task(backend)):
                self.running[slot] = task, time.monotonic()
                self._started[backend].add(slot)
                return task
        return None

    def finish(self, slot: int, report: Report | None) -> tuple[Task, float]:
        """The slot's task, and how long it took."""
        task, began = self.running.pop(slot)
        seconds = time.monotonic() - began
        self._spent[task.backend] += seconds
        if isinstance(task, TriageTask):
            self._triaging[task.backend] += seconds
        elif report:
            self._cases[task.backend] += report.attempts
            self._judged[task.backend] += sum(n for v, n in report.verdicts.items() if Verdict(v).is_judged)
            if task.indices.stop == self.ledger.next_index:  # so that one job uses seeds in order
                self.ledger.next_index = task.indices.start + report.attempts
        return task, seconds

    def activity(self, steps: Mapping[int, Step]) -> Activity:
        """`steps` are by slot."""
        triaging = [
            Triaging(task.failure, time.monotonic() - began, steps.get(slot))
            for slot, (task, began) in self.running.items()
            if isinstance(task, TriageTask)
        ]
        return Activity(triaging, is_finishing=not self.can_fuzz and len(triaging) == len(self.running))

    def judges_nothing(self, backend: str) -> bool:
        cases = self._cases[backend]
        tried = cases >= _GIVE_UP_CASES or (cases >= 50 and self._spent[backend] > _GIVE_UP_SECONDS)
        return tried and not self._judged[backend]

    @property
    def can_fuzz(self) -> bool:
        return bool(self.backends) and self._cases_left() > 0 and time.monotonic() < self.deadline

    @property
    def has_work(self) -> bool:
        return self.can_fuzz or any(map(self._can_triage, self.backends))

    @property
    def needs_an_answer(self) -> bool:
        """The exit status must not hang on failures that nobody has looked at."""
        waiting = any(failure.backend in self.backends for failure in self.ledger.waiting)
        return self.settings.triage and waiting and not self.ledger.has_new_finding

    def _load(self, backend: str, slot: int) -> float:
        now = time.monotonic()
        running = sum(now - began + 0.1 for task, began in self.running.values() if task.backend == backend)
        elsewhere = bool(self._started[backend]) and slot not in self._started[backend]
        return self._spent[backend] + running + _START_SECONDS * elsewhere

    def _cases_left(self) -> float:
        promised = sum(len(task.indices) for task, _ in self.running.values() if isinstance(task, FuzzTask))
        return (self.settings.cases or inf) - self.ledger.attempts - promised

    def _fuzz_task(self, backend: str) -> FuzzTask | None:
        left, seconds = self._cases_left(), self.deadline - time.monotonic()
        if left <= 0 or seconds <= 0:
            return None
        # Small batches at first, so that what they teach is used soon and every backend gets a turn.
        share = max(left // len(self.backends), 1) if left != inf else inf
        stretch = max(self.jobs / _REPORTS_PER_SECOND, 1)
        count = int(min(share, stretch * _BATCH_CASES, 5 + self._cases[backend] // 2))
        start = self.ledger.next_index
        self.ledger.next_index += count
        knowledge = self.ledger.knowledge(backend, self.settings.guided)
        return FuzzTask(
            backend, knowledge, range(start, start + count), min(seconds, stretch * _BATCH_SECONDS)
        )

    def _triage_task(self, backend: str) -> TriageTask | None:
        if not self._can_triage(backend):
            return None
        taken = {task.failure.index for task, _ in self.running.values() if isinstance(task, TriageTask)}
        failure = self.ledger.next_failure(backend, taken)
        if failure is None:
            return None
        return self.ledger.triage_task(failure)

    def _can_triage(self, backend: str) -> bool:
        samples = self.ledger.samples if time.monotonic() < self.deadline else []
        waiting = (failure.backend == backend for failure in (*self.ledger.waiting, *samples))
        return self.settings.triage and self._may_triage(backend) and any(waiting)

    def _may_triage(self, backend: str) -> bool:
        seconds_left = self.deadline - time.monotonic()
        if seconds_left <= 0:
            return self.needs_an_answer
        if self._cases_left() <= 0 or seconds_left < _TRIAGE_TAIL * (self.settings.time or 0):
            return True
        share = MODES[self.settings.mode].triage_share
        if self.ledger.has_promising_failure(backend):
            share = max(share, _TRIAGE_SHARE_IF_NEW)
        return self._triaging[backend] < share * self._spent[backend] + _TRIAGE_HEAD_START

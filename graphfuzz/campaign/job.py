"""A job: it generates, checks and triages cases, with a worker for each backend."""

import gc
import time
import traceback
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Any, Generic

from graphfuzz.campaign.failures import Failures
from graphfuzz.campaign.feedback import PASS_FEATURE, Costs
from graphfuzz.campaign.levels import LevelShares
from graphfuzz.campaign.modes import MODES
from graphfuzz.campaign.settings import Settings
from graphfuzz.campaign.steering import Avoidance
from graphfuzz.campaign.tasks import FuzzTask, Novelty, OwnFault, Report, Task
from graphfuzz.errors import CaseError, InputError, SetupError
from graphfuzz.oracle.check import Result, assess, check, program_for
from graphfuzz.oracle.kind import C, Kind
from graphfuzz.oracle.support import suspects
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.sandbox.outcome import Outcome, Watch
from graphfuzz.sandbox.worker import Worker, open_workers
from graphfuzz.triage.regress import Successor
from graphfuzz.triage.symptom import excuse, normalize

_REDRAWS = 10
_BLOCKS_AFTER_SECONDS = 60  # a shorter campaign does not wait for them to be found
_TRACED_SHARE = 0.1  # tracing adds up to half to the time of a compile
_FATAL = (InputError, SetupError, OSError)  # no other case would fare better


@dataclass
class _Drawn(Generic[C]):
    index: int
    case: C
    traits: frozenset[str]
    random: Random
    watch: Watch
    seconds: float  # spent on it so far
    outcome: Outcome | None = None  # at the main level, if it has run in a queue


class Job(ExitStack, Generic[C]):
    def __init__(self, settings: Settings, kind: Kind[C], scratch: Path | None) -> None:
        super().__init__()
        self.settings = settings
        self.kind = kind
        self._supported: dict[str, Counter[str]] = defaultdict(Counter)  # features, by backend
        self._seen: dict[str, set[str]] = defaultdict(set)  # fine_features, by backend
        workers = self.enter_context(open_workers(settings.targets(), settings.limits(), scratch))
        self._twins: dict[Worker, Worker] = {}
        if settings.compare:
            if len(workers) != 2:
                raise InputError("comparing takes two different backends, an old one and a new one")
            old = workers[0]
            workers[1] = new = self.enter_context(Successor(workers[1].target, old, scratch))
            self._twins = {old: new, new: old}
        self.workers = {worker.target.label: worker for worker in workers}
        self._failures = {name: Failures(kind, worker) for name, worker in self.workers.items()}
        self._avoidance, self._born = Avoidance(), time.monotonic()
        self._costs: dict[str, Costs] = defaultdict(Costs)
        self._shares = {name: LevelShares(w.backend.level_shares) for name, w in self.workers.items()}

    def perform(self, task: Task) -> Report:
        worker = self.workers[task.backend]
        report = Report(worker.release.version, imported=worker.imported)
        if isinstance(task, FuzzTask):
            self._fuzz(task, worker, report)
            worker.cover_blocks(patient=time.monotonic() - self._born > _BLOCKS_AFTER_SECONDS)
        else:
            others = [other for other in self.workers.values() if other is not worker]
            self._failures[task.backend].triage(task, others, self._seed(task.failure.index), report)
        return report

    def _seed(self, index: int) -> str:
        return f"{self.settings.seed}/{index}"

    def _fuzz(self, task: FuzzTask, worker: Worker, report: Report) -> None:
        deadline, indices = time.monotonic() + task.seconds, task.indices
        shares = self._shares[task.backend]
        while indices:
            known, began = task.knowledge.fingerprints, time.monotonic()
            level = shares.next(worker.levels, known) if worker.backend.level_shares else ""
            with worker.trials.shortcuts():
                count = worker.trials.batch(level) if level else worker.backend.queue
                self._fuzz_together(indices[:count], level, task, worker, report)
            shares.spent[level] += time.monotonic() - began
            indices = indices[count:] if time.monotonic() < deadline else range(0)

    def _fuzz_together(
        self, indices: range, level: str, task: FuzzTask, worker: Worker, report: Report
    ) -> None:
        """With no `level`, each case runs at two."""
        drawn: list[_Drawn[C]] = []
        for index in indices:
            with _own_faults(index, None, report):
                drawn.append(self._draw(index, level, task, worker))
        self._run_ahead(drawn, level, worker)
        failed_before = _failing(report)
        for one in drawn:
            with _own_faults(one.index, one.case, report):
                began, case = time.monotonic(), one.case
                result = check(case, worker, level, watch=one.watch) if level else self._check(one, worker)
                one.seconds += time.monotonic() - began
                self._record(one, result, task, report)
                self._observe(one, result, worker, report)
        if _failing(report) == failed_before:
            self._file_deaths([(one.index, one.case) for one in drawn], level, task, worker, report)
        report.skipped["a batch died, and its programs ran again in smaller ones"] += len(
            worker.trials.deaths
        )

    def _file_deaths(
        self, batch: Sequence[tuple[int, C]], level: str, task: FuzzTask, worker: Worker, report: Report
    ) -> None:
        """A batch has crashed, though none of its programs fails by itself."""
        for program, outcome, past in worker.trials.deaths[:1]:
            index, case = next(p for p in batch if p[1].program(worker.backend.language).code == program.code)
            if (result := assess(case, worker, level, outcome)).verdict == Verdict.CRASH:
                self._failures[task.backend].file(index, case, result, past, task.knowledge, report)

    def _draw(self, index: int, level: str, task: FuzzTask, worker: Worker) -> _Drawn[C]:
        # Not the case's own seed, or the first draw would decide both its sort and whether it is traced.
        began, random = time.monotonic(), Random(f"{self._seed(index)} checks")
        guidance = replace(task.knowledge.guidance, level=level)
        for redraw in range(_REDRAWS):
            case = self.kind.generate(self._seed(index) + "+" * redraw, worker, guidance)
            traits = self.kind.traits(case) if task.knowledge.faults else frozenset()
            if not self._avoidance.avoids(task.knowledge, traits, random):
                break
        cover, focus = self.settings.coverage and bool(worker.backend.native_library), self.settings.focus
        watch = Watch(cover, trace=random.random() < _TRACED_SHARE or bool(focus), focus=focus)
        return _Drawn(index, case, traits, random, watch, time.monotonic() - began)

    def _run_ahead(self, drawn: Sequence[_Drawn[C]], level: str, worker: Worker) -> None:
        if len(drawn) > 1 and worker.backend.judges_itself:
            worker.trials.foresee([one.case.program(worker.backend.language) for one in drawn], level)
        elif len(drawn) > 1:
            queue = [(program_for(one.case, worker), one.watch) for one in drawn]
            for one, outcome in zip(drawn, worker.run_all(queue, _main_level(worker))):
                one.outcome = outcome

    def _observe(self, drawn: _Drawn[C], result: Result, worker: Worker, report: Report) -> None:
        case, watch, cost = drawn.case, drawn.watch, self._costs[worker.target.label].relative(drawn.seconds)
        report.functions, report.blocks = watch.functions or report.functions, watch.blocks or report.blocks
        report.no_coverage, seen = watch.no_coverage, self._seen[worker.target.label]
        report.fired.update({name: int(fired) for name, fired in watch.fired.items()})
        fired = [name for name, did in watch.fired.items() if did]
        report.focus_fired.update(
            aimed := set(watch.focus).intersection(map(worker.backend.pass_family, fired))
        )
        fine_features = self.kind.fine_features(case) if result.verdict.is_judged else set()
        new = fine_features.union(PASS_FEATURE + name for name in fired) - seen
        if parent := getattr(case, "parent", ""):
            report.spent_on[parent] = report.spent_on.get(parent, 0) + cost
        if new or watch.reached or watch.reached_blocks or (aimed and not parent):
            seen |= new
            # Varying a case that fails, or is declined, would mostly repeat that.
            is_kept = result.verdict == Verdict.PASS and self.settings.guided and (aimed or not watch.focus)
            entry = self.kind.corpus_entry(case) if is_kept else None
            report.novelties.append(Novelty(new, watch.reached, watch.reached_blocks, parent, entry, cost))

    def _check(self, drawn: _Drawn[C], worker: Worker) -> Result:
        """At the main level and mostly at one other. The worse verdict counts."""
        backend, main = worker.backend, _main_level(worker)
        case, watch, random, outcome = drawn.case, drawn.watch, drawn.random, drawn.outcome
        others = [level for level in worker.levels if level != main]
        result = assess(case, worker, main, outcome) if outcome else check(case, worker, main, watch=watch)
        weights = [backend.rare_weight if level in backend.rare_levels else 1 for level in others]
        if result.verdict != Verdict.PASS or random.random() >= min(sum(weights), backend.second_level_share):
            return result
        watch.trace = False
        other = check(case, worker, random.choices(others, weights)[0], watch=watch)
        return other if other.verdict.is_finding else result

    def _record(self, drawn: _Drawn[C], result: Result, task: FuzzTask, report: Report) -> None:
        index, case, watch = drawn.index, drawn.case, drawn.watch
        worker, past = self.workers[task.backend], watch.pasts.get(result.level)
        if result.verdict.is_finding:
            is_new = self._failures[task.backend].file(index, case, result, past, task.knowledge, report)
            twin = self._twins.get(worker)
            if is_new and twin and check(case, twin, _twin_level(twin, result.level)).verdict == Verdict.PASS:
                report.failures[-1] = replace(report.failures[-1], urgent=True)
        if result.verdict.is_judged and task.knowledge.faults:
            self._avoidance.note(task.knowledge, drawn.traits, passed=result.verdict == Verdict.PASS)
        report.skipped.update(set(map(normalize, watch.excused)))
        if result.verdict == Verdict.UNSUPPORTED:
            report.declined.update(suspects(case, result.outcome.place, self._supported[task.backend]))
        else:  # a failing case counts too, or its features would be favoured as rare for ever
            report.supported.update(features := case.features())
            self._supported[task.backend].update(() if result.outcome.failure else features)
        if not result.verdict.is_judged:
            report.excuses[excuse(result)] += 1
        report.verdicts[result.verdict.value] += 1


def _failing(report: Report) -> int:
    return sum(count for verdict, count in report.verdicts.items() if Verdict(verdict).is_finding)


def _main_level(worker: Worker) -> str:
    return worker.backend.main_level if worker.backend.main_level in worker.levels else worker.levels[-1]


def _twin_level(worker: Worker, failing: str) -> str:
    return failing if worker.backend.level_shares and failing in worker.levels else worker.levels[-1]


def start_job(settings: Settings, scratch: Path | None) -> Job[Any]:
    """In a process of its own."""
    job = Job(settings, MODES[settings.mode].kind(settings), scratch)
    gc.freeze()  # or every full collection walks all of torch
    gc.set_threshold(20_000)
    return job


@contextmanager
def _own_faults(index: int, case: C | None, report: Report) -> Iterator[None]:
    """They cost one case."""
    try:
        yield
    except Exception as error:
        if isinstance(error, _FATAL) and not isinstance(error, CaseError):
            raise
        report.own_faults.append(OwnFault(index, traceback.format_exc(), _salvage(case)))


def _salvage(case: C | None) -> dict[str, bytes]:
    try:
        return case.files() if case else {}
    except Exception:  # the same fault again
        return {}

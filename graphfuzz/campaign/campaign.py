"""The coordinator: it hands out tasks and books the reports, and imports no compiler and no torch."""

import importlib.util
import os
import secrets
import signal
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Protocol

from graphfuzz.campaign.activity import Activity
from graphfuzz.campaign.folder import Folder
from graphfuzz.campaign.known import read_known
from graphfuzz.campaign.ledger import Ledger, Render
from graphfuzz.campaign.modes import MODES
from graphfuzz.campaign.pool import JobDied, JobLost, LocalPool, Pool
from graphfuzz.campaign.schedule import Schedule
from graphfuzz.campaign.settings import Settings
from graphfuzz.campaign.store import Store, explained
from graphfuzz.campaign.summary import Summary, summarize
from graphfuzz.campaign.tasks import FuzzTask, OwnFault, Report, Task
from graphfuzz.errors import InputError, SetupError, UnsuitedError
from graphfuzz.oracle.focus import check_focus
from graphfuzz.sandbox.worker import open_workers

_GRACE_SECONDS = 10  # for the tasks that are running when the time is up
_DEATHS_IN_A_ROW = 4  # beyond one for each job
_LOSSES_PER_FAILURE = 3


class Observer(Protocol):
    def progress(self, summary: Callable[[], Summary]) -> None:
        """Called often; ask for the summary only when it will be shown."""

    def notice(self, message: str) -> None: ...


def run_campaign(
    path: Path,
    options: Mapping[str, Any],
    render: Render,
    observer: Observer,
    on_activity: Callable[[Activity], None] = lambda _: None,
) -> Summary:
    """Start a campaign in `path`, or resume it. Options that are not given keep their stored values."""
    stored = _stored_settings(path)
    given = Settings().updated({"mode": stored.get("mode")}).updated(options)
    if stored and given.mode != stored["mode"]:
        raise InputError(f"{path} is a campaign in {stored['mode']} mode; give -o another folder")
    _check_early(given, resuming=bool(stored))
    if given.options or any("@" in spec for spec in given.backends):
        _try_options(Settings().updated(stored).updated(options))
    if given.focus and not given.ray:
        options = {**options, "backends": _aimed(Settings().updated(stored).updated(options))}
    mode = MODES[given.mode]
    entries = [entry for seed in given.corpus for entry in mode.corpus_entries(Path(seed), given.trust_code)]
    try:
        with Folder(path) as folder:
            return _Coordinator(folder, options, entries, render, observer).run(on_activity)
    except (OSError, sqlite3.Error) as error:
        raise explained(error, path) or error from None


def _check_early(settings: Settings, resuming: bool) -> None:
    """So that a mistyped option leaves no folder behind."""
    if settings.plugins or not resuming:
        for target in settings.case_targets():
            if not settings.ray:
                target.interpreter()  # which installs a release, before the campaign's time runs
    if settings.known:
        read_known(Path(settings.known))
    MODES[settings.mode].check(settings)


def _try_options(settings: Settings) -> None:
    """Only a backend knows its options and argument, and a campaign must not store one that is refused."""
    targets = [
        target for target in settings.targets() if (target.options or target.arguments) and not settings.ray
    ]
    with open_workers(targets, settings.limits(), warm=False) as workers:
        for worker in workers:
            worker.is_usable()  # raises InputError for a bad option


def _aimed(settings: Settings) -> Sequence[str]:
    """The backends to run. Without -b, only those that have one of the passes."""
    with open_workers(settings.targets(), settings.limits(), warm=False) as workers:
        aimed = check_focus(settings.focus, [w for w in workers if settings.backends or w.is_usable()])
    return settings.backends or [worker.target.label for worker in aimed]


def _stored_settings(path: Path) -> dict[str, Any]:
    with suppress(InputError), closing(Store(path, writable=False)) as store:  # `Folder` says what is wrong
        return store.get("settings", {})
    return {}


class _Coordinator:
    def __init__(
        self,
        folder: Folder,
        options: Mapping[str, Any],
        entries: list[str],
        render: Render,
        observer: Observer,
    ) -> None:
        self.folder, self.observer = folder, observer
        settings = Settings().updated(folder.store.get("settings", {})).updated(options)
        self.settings = settings = (
            replace(settings, seed=secrets.randbits(32)) if settings.seed is None else settings
        )
        backends = [target.label for target in settings.targets()]
        if not backends:
            raise InputError("no backend is installed; `graphfuzz backends` says what is missing")
        known = read_known(Path(settings.known)) if settings.known else []
        folder.store.set("settings", asdict(replace(settings, corpus=(), trust_code=False)))
        folder.store.set("known", list(map(asdict, known)))
        for finding in folder.forget_deleted():
            observer.notice(f"The folder of {finding} is gone. It is forgotten, and may be found again.")
        folder.store.commit()
        self.ledger = Ledger(folder, backends, known, render, settings)
        self.ledger.seed_corpus(entries)
        self.noticed: set[str] = set()
        self.schedule = Schedule(settings, backends, self.ledger)
        self.stopped = ""
        self.deaths = 0
        self.losses: Counter[int] = Counter()  # by case

    def run(self, on_activity: Callable[[Activity], None]) -> Summary:
        with closing(self._open_pool()) as pool, _stop_signals() as interrupted:
            while not interrupted.is_set() and self._dispatch(pool):
                for slot, answer in pool.collect(0.2):
                    self._book(slot, answer)
                on_activity(self.schedule.activity(pool.steps))
                self.observer.progress(self._summary)
        self.ledger.save(last=True)
        self.ledger.remember_support()
        return replace(self._summary(), stopped=self.stopped, interrupted=interrupted.is_set())

    def _summary(self) -> Summary:
        return summarize(self.folder.path, self.folder.store)

    def _open_pool(self) -> Pool:
        settings = self.settings
        if not settings.ray:
            return LocalPool(settings.jobs or min(os.cpu_count() or 1, 4), settings, self.folder.scratch)
        if not importlib.util.find_spec("ray"):
            raise InputError("--ray needs Ray; install graphfuzz with its `ray` extra")
        from graphfuzz.campaign.ray_pool import RayPool

        return RayPool(settings)

    def _dispatch(self, pool: Pool) -> bool:
        """Whether there is anything left to wait for."""
        schedule, slots = self.schedule, pool.slots()
        schedule.jobs = pool.size
        for slot, unable in slots.items():
            if slot not in schedule.running and (task := schedule.assign(slot, unable)):
                pool.submit(slot, task)
        if not schedule.running and len(slots) < pool.size:
            return schedule.has_work  # for jobs that are still starting
        overdue = time.monotonic() > schedule.deadline + _GRACE_SECONDS and self.ledger.attempts
        return bool(schedule.running) and (not overdue or schedule.needs_an_answer)

    def _after_death(self, task: Task, death: JobDied) -> Report | None:
        """None if the task is only forgotten: a failure that it was to triage then goes on waiting."""
        if isinstance(task, FuzzTask):  # the attempts at one triage have a bound of their own
            self.deaths += 1
            fault = OwnFault(task.indices.start, f"{death}, in one of the cases in {task.indices}\n")
        else:
            fault = OwnFault(task.failure.index, f"{death}, in triage\n", task.failure.files)
        if self.deaths >= _DEATHS_IN_A_ROW + self.schedule.jobs:
            raise SetupError(f"jobs keep dying: {death}")
        self.losses[fault.index] += 1
        if isinstance(death, JobLost) and self.losses[fault.index] < _LOSSES_PER_FAILURE:
            self.observer.notice(f"{death}. Going on with the others.")
            return None
        return Report(own_faults=[fault], unfinished=not isinstance(task, FuzzTask))

    def _book(self, slot: int, answer: Report | Exception) -> None:
        if slot not in self.schedule.running:  # a job that died while idle is simply started again
            return
        if isinstance(answer, JobDied):
            if (report := self._after_death(self.schedule.running[slot][0], answer)) is None:
                self.schedule.finish(slot, None)
                return
            answer = report
        elif isinstance(answer, Report):
            self.deaths = 0
        task, seconds = self.schedule.finish(slot, answer if isinstance(answer, Report) else None)
        if isinstance(answer, Exception):
            # A backend that was asked for by name must run, and so must the last one.
            optional = not self.settings.backends and self.schedule.backends != [task.backend]
            if not isinstance(answer, SetupError | UnsuitedError) or not optional:
                raise answer
            self._give_up(task.backend, str(answer))
            return
        self.ledger.book(task, answer, seconds)
        if answer.no_coverage and task.backend not in self.noticed:
            self.noticed.add(task.backend)
            self.observer.notice(
                f"No native coverage of {task.backend}: {answer.no_coverage}. Going on without it."
            )
        if self.schedule.judges_nothing(task.backend):
            faults = [fault.trace.splitlines()[-1] for fault in answer.own_faults]
            reason = "".join([*answer.excuses, *faults][-1:])[:300]
            self._give_up(task.backend, f"no case on {task.backend} could be judged; the last was {reason}")

    def _give_up(self, backend: str, reason: str) -> None:
        if backend in self.schedule.backends:
            self.schedule.backends.remove(backend)
            if self.schedule.backends:
                self.observer.notice(f"{reason}. Going on without it.")
            else:
                self.stopped = reason


@contextmanager
def _stop_signals() -> Iterator[threading.Event]:
    """Ctrl-C, SIGTERM and SIGHUP set a flag, so that they never land in the middle of booking a report."""
    event = threading.Event()
    hangup = [signal.SIGHUP] if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN else []  # as under nohup
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM, *hangup) if is_main else ()
    previous = {number: signal.signal(number, lambda *_: event.set()) for number in numbers}
    try:
        yield event
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)

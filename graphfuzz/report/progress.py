"""Progress of a campaign and of one triage: a live display on a terminal, plain lines when piped."""

import threading
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack

from rich.console import Group
from rich.live import Live
from rich.text import Text

from graphfuzz.campaign.activity import Activity, Triaging
from graphfuzz.campaign.summary import Summary
from graphfuzz.report import terminal
from graphfuzz.report.terminal import counted, duration, headline
from graphfuzz.triage.steps import Step, announced_to

_LIVE_SECONDS, _LINE_SECONDS = 1.0, 10.0
_MOST_JOBS_SHOWN = 6


class Progress(ExitStack):
    """Of a campaign."""

    def __init__(self) -> None:
        super().__init__()
        self._console = terminal.console(stderr=True)
        self._live = None
        self._activity = Activity()
        self._began = self._next = time.monotonic()
        if self._console.is_terminal:
            self._live = self.enter_context(Live(console=self._console, auto_refresh=False, transient=True))

    def activity(self, activity: Activity) -> None:
        if _is_only_triaging(activity) and not _is_only_triaging(self._activity):
            self._began = time.monotonic()  # lines have grown rare, and now the user waits for the end
            self._next = min(self._next, self._began + _LIVE_SECONDS)
        self._activity = activity

    def progress(self, summary: Callable[[], Summary]) -> None:
        now = time.monotonic()
        if now < self._next:
            return
        shown = summary()
        lines = [terminal.status_line(shown), *self._triage_lines(terminal.mode_of_campaign(shown).unit)]
        if self._live:
            rows = (Text(line, no_wrap=True, overflow="ellipsis") for line in lines)
            self._live.update(Group(*rows, "", terminal.progress_view(shown)), refresh=True)
            self._next = now + _LIVE_SECONDS
        else:
            self.notice("\n".join(lines))
            self._next = now + max(_LINE_SECONDS, (now - self._began) / 20)  # a night's log stays short

    def notice(self, message: str) -> None:
        self._console.print(terminal.printable(message), soft_wrap=True)

    def _triage_lines(self, unit: str) -> list[str]:
        jobs = sorted(self._activity.triaging, key=lambda job: -job.seconds)
        lines = [_triage_line(job, unit) for job in jobs[:_MOST_JOBS_SHOWN]]
        if jobs[_MOST_JOBS_SHOWN:]:
            lines.append(f"  and {len(jobs) - _MOST_JOBS_SHOWN} more in triage")
        if _is_only_triaging(self._activity):
            lines.insert(0, "Fuzzing is over, and triage is finishing. Ctrl-C keeps its cases for later.")
        return lines


def _is_only_triaging(activity: Activity) -> bool:
    return activity.is_finishing and bool(activity.triaging)


def _triage_line(job: Triaging, unit: str) -> str:
    """What changes comes first, since a narrow terminal cuts the end off."""
    failure, doing = job.failure, _doing(job.step, unit) if job.step else "triaging"
    which = f"{failure.backend} case {failure.index}, {failure.verdict}: {headline(failure.detail, 100)}"
    return f"  [{duration(job.seconds)}] {doing}: {which}"


def _doing(step: Step, unit: str) -> str:
    return step.name if step.size is None else f"{step.name}, now {counted(step.size, unit)}"


class TriageProgress(ExitStack):
    """Of the triage that runs in this thread. Another keeps the clock going meanwhile."""

    def __init__(self, name: str, unit: str) -> None:
        super().__init__()
        self._name, self._unit = headline(name), unit
        self._console = terminal.console(stderr=True)
        self._began = self._shown = time.monotonic()
        self._step: Step | None = None
        self._live = None
        if self._console.is_terminal:
            self._live = self.enter_context(Live(console=self._console, auto_refresh=False, transient=True))
        self.enter_context(announced_to(self._take))
        self._ended = threading.Event()
        clock = threading.Thread(target=self._tick, daemon=True)
        clock.start()
        self.callback(clock.join)
        self.callback(self._ended.set)

    def _take(self, step: Step) -> None:
        earlier, self._step = self._step, step
        is_other = earlier is None or earlier.name != step.name
        if is_other or (step != earlier and (self._live or self._has_waited(_LIVE_SECONDS))):
            self._show()

    def _tick(self) -> None:
        while not self._ended.wait(_LIVE_SECONDS):
            if self._live or self._has_waited(_LINE_SECONDS):
                self._show()

    def _has_waited(self, seconds: float) -> bool:
        return time.monotonic() - self._shown >= seconds

    def _show(self) -> None:
        self._shown = time.monotonic()
        doing = _doing(self._step, self._unit) if self._step else "checking"
        line = f"[{duration(self._shown - self._began)}] {doing}: {self._name}"
        if self._live:
            self._live.update(Text(line, no_wrap=True, overflow="ellipsis"), refresh=True)
        else:
            self._console.print(line, soft_wrap=True)


class Silent:
    def progress(self, summary: Callable[[], Summary]) -> None:
        pass

    def notice(self, message: str) -> None:
        warnings.warn(message, stacklevel=1)

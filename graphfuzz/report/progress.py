"""A running campaign's progress: a live display on a terminal, plain lines when piped."""

import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack

from rich.live import Live

from graphfuzz.campaign.summary import Summary
from graphfuzz.report import terminal

_LIVE_SECONDS, _LINE_SECONDS = 1.0, 10.0


class Progress(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._console = terminal.console(stderr=True)
        self._live = None
        self._began = self._next = time.monotonic()
        if self._console.is_terminal:
            self._live = self.enter_context(Live(console=self._console, auto_refresh=False, transient=True))

    def progress(self, summary: Callable[[], Summary]) -> None:
        now = time.monotonic()
        if now < self._next:
            return
        if self._live:
            self._live.update(terminal.progress_view(summary()), refresh=True)
            self._next = now + _LIVE_SECONDS
        else:
            self.notice(terminal.status_line(summary()))
            self._next = now + max(_LINE_SECONDS, (now - self._began) / 20)  # a night's log stays short

    def notice(self, message: str) -> None:
        self._console.print(terminal.printable(message), soft_wrap=True)


class Silent:
    def progress(self, summary: Callable[[], Summary]) -> None:
        pass

    def notice(self, message: str) -> None:
        warnings.warn(message, stacklevel=1)

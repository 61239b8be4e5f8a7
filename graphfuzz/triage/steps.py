"""Triage takes minutes, so it says which step it is at to whoever shows progress."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Step(NamedTuple):
    name: str
    size: int | None = None  # of the case, while it is reduced


_listener: ContextVar[Callable[[Step], None]] = ContextVar("listener", default=lambda _: None)


def announce(name: str, size: int | None = None) -> None:
    _listener.get()(Step(name, size))


@contextmanager
def announced_to(listener: Callable[[Step], None]) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)

"""Wrapping of torch's private functions, any of which another release may lack."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

missing: list[str] = []  # what could not be wrapped in this release


def find(path: str) -> Any:
    """The object at "module:attribute.attribute", or None."""
    module, _, attributes = path.partition(":")
    try:
        return functools.reduce(getattr, filter(None, attributes.split(".")), importlib.import_module(module))
    except (ImportError, AttributeError):
        return None


def wrap(path: str, around: Callable[..., Any]) -> None:
    """Makes the function or method at `path` call `around(original, *arguments, **keywords)`."""
    module, _, attributes = path.partition(":")
    inside, _, name = attributes.rpartition(".")
    owner = find(f"{module}:{inside}")
    stored = inspect.getattr_static(owner, name, None)
    if owner is None or stored is None:
        missing.append(path)
        return
    kind: Any = type(stored) if isinstance(stored, (staticmethod, classmethod)) else None
    original = stored.__func__ if kind else stored

    @functools.wraps(original)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        return around(original, *arguments, **keywords)

    setattr(owner, name, kind(wrapper) if kind else wrapper)


@contextmanager
def wrapped(path: str, around: Callable[..., Any]) -> Iterator[None]:
    """`wrap` for a while, if this release has the function."""
    module, _, attributes = path.partition(":")
    inside, _, name = attributes.rpartition(".")
    owner = find(f"{module}:{inside}")
    if (stored := inspect.getattr_static(owner, name, None)) is None:
        yield
        return
    wrap(path, around)
    try:
        yield
    finally:
        setattr(owner, name, stored)


def empty(path: str) -> None:
    """Clears the container at `path`."""
    if (container := find(path)) is not None:
        container.clear()

"""Which compiler to test, and at which levels: the BACKEND argument."""

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from pathlib import Path

from graphfuzz.errors import InputError
from graphfuzz_backends.backend import BUILT_IN, Backend, find_backend, import_place

_find = cache(find_backend)


@dataclass(frozen=True)
class Target:
    source: str  # see `find_backend`
    levels: tuple[str, ...] = ()  # none given means all that the release has

    @property
    def backend(self) -> Backend:
        return _find(self.source)

    @property
    def name(self) -> str:
        return self.backend.name

    def __str__(self) -> str:
        return self.name + (":" + ",".join(self.levels) if self.levels else "")

    def missing(self) -> str | None:
        """Why it cannot run here, as far as that shows without starting it."""
        if importlib.util.find_spec(self.backend.module):
            return None
        return "; ".join(filter(None, ["not installed", self.backend.install_hint]))


def known_targets(plugins: Sequence[Path] = ()) -> dict[str, Target]:
    sources = [*BUILT_IN.values(), *(source for plugin in plugins for source in _sources_in(plugin))]
    return {target.name: target for target in map(Target, sources)}


def _sources_in(plugin: Path) -> list[str]:
    place = str(plugin.resolve())
    if plugin.suffix != ".py" or not plugin.is_file():
        raise InputError(f"the plug-in {plugin} is not a Python file")
    try:
        module = import_place(place)
    except Exception as error:
        raise InputError(f"the plug-in {plugin} does not load: {type(error).__name__}: {error}") from error
    return [
        f"{place}:{name}"
        for name, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Backend) and value.__module__ == module.__name__
    ]


def select_targets(specs: Sequence[str], plugins: Sequence[Path] = ()) -> list[Target]:
    """Parse `NAME[:LEVEL,...]`. With none given, every backend that is installed."""
    known = known_targets(plugins)
    if not specs:
        return [target for target in known.values() if not target.missing()]
    targets: dict[str, Target] = {}
    for spec in specs:
        name, _, listed = spec.partition(":")
        target = known[choose("backend", name, list(known))]
        if reason := target.missing():
            raise InputError(f"{name} is {reason}")
        levels = target.backend.levels
        wanted = {choose(f"{name} level", level.strip(), levels) for level in listed.split(",") if listed}
        if name in targets:  # given twice: both sets of levels
            wanted = wanted | set(targets[name].levels) if wanted and targets[name].levels else set()
        targets[name] = Target(target.source, tuple(level for level in levels if level in wanted))
    return list(targets.values())


def choose(what: str, given: str, options: Sequence[str]) -> str:
    """`given`, if it is one of the options."""
    if given in options:
        return given
    spellings = {option.lower(): option for option in options}
    close = get_close_matches(given.lower(), spellings, 1)
    hint = f"; did you mean {spellings[close[0]]!r}?" if close else "."
    listing = f" Choose from: {', '.join(options)}" if len(options) <= 16 else ""
    raise InputError(f"unknown {what} {given!r}{hint}{listing}")

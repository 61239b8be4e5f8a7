"""Which compiler to test, in which release and at which levels: the BACKEND argument."""

import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cache
from pathlib import Path

from graphfuzz.errors import InputError
from graphfuzz.sandbox.options import Value
from graphfuzz.sandbox.plugins import as_file, backend_sources
from graphfuzz.sandbox.releases import environment
from graphfuzz_backends.backend import Backend, find_backend, listed_name

RELEASE = re.compile(r"\d+(\.\d+)*([.+]?[a-z]+\d*)*")
_find = cache(find_backend)


@dataclass(frozen=True)
class Target:
    source: str  # see `find_backend`
    levels: tuple[str, ...] = ()  # none given means all that the release has
    at: str = ""  # a release, an interpreter's path, or the backend's argument
    options: tuple[tuple[str, Value], ...] = ()

    @property
    def arguments(self) -> tuple[str, ...]:
        return (self.at,) if self.at and _find(self.source).argument else ()

    @property
    def backend(self) -> Backend:
        return _find(self.source, *self.arguments)

    @property
    def name(self) -> str:
        return self.backend.name

    @property
    def listed_name(self) -> str:
        """Tells it from a backend of the same name that takes another language."""
        return listed_name(type(self.backend))

    @property
    def label(self) -> str:
        """Tells it from other releases of the same compiler."""
        return f"{self.name}@{self.at}" if self.at else self.name

    def __str__(self) -> str:
        return self.label + (":" + ",".join(self.levels) if self.levels else "")

    def interpreter(self) -> list[str]:
        """The command that starts a worker's Python. It installs a release that is not yet cached."""
        if not self.at or self.arguments:
            return [sys.executable]
        # A source build is often found through PYTHONPATH, which a published release must not see.
        return [str(environment(self.backend, self.at)), "-I"] if RELEASE.fullmatch(self.at) else [self.at]

    def missing(self) -> str | None:
        """Why it cannot run here, as far as that shows without starting it."""
        backend, reasons = self.backend, []
        if (not self.at or self.arguments) and not importlib.util.find_spec(backend.module):
            reasons += ["not installed", backend.install_hint]
        return "; ".join(filter(None, [*reasons, backend.lacks()])) or None


def known_targets(plugins: Sequence[Path] = ()) -> dict[str, Target]:
    return {target.listed_name: target for target in map(Target, backend_sources(plugins))}


def select_targets(
    specs: Sequence[str],
    plugins: Sequence[Path] = (),
    here: bool = True,
    languages: Sequence[str] = ("onnx", "torch"),
    options: Mapping[str, Value] | None = None,
) -> list[Target]:
    """With none given, every installed one that takes one of the languages, and the options if any.

    Unless `here`, they are to run on other machines.
    """
    known = known_targets(plugins)
    known |= {
        name: known[form] for name in known if (form := f"{name}-{languages[0]}") in known
    }  # tvm as tvm-tir
    if not specs:
        fitting = (target for target in dict.fromkeys(known.values()) if target.backend.language in languages)
        usable = [target for target in fitting if target.backend.by_default and not target.missing()]
        return [target for target in with_options(usable, options) if target.options or not options]
    targets: dict[str, Target] = {}
    for target in (_parse(spec, known, here) for spec in specs):
        if here and (reason := target.missing()):
            raise InputError(f"{target.name} cannot run: {reason}")
        if earlier := targets.get(target.label):  # given twice: both sets of levels
            both = {*target.levels, *earlier.levels} if target.levels and earlier.levels else set()
            target = replace(target, levels=tuple(level for level in target.backend.levels if level in both))
        targets[target.label] = target
    return with_options(list(targets.values()), options)


def anchored(spec: str, folder: Path) -> str:
    """So that a campaign can be resumed from anywhere. Relative paths start at `folder`."""
    name, has_at, at = spec.partition("@")
    target = known_targets().get(name) if has_at else None
    return f"{name}@{target.backend.anchored(at, folder)}" if target else spec


def with_options(targets: Sequence[Target], options: Mapping[str, Value] | None) -> list[Target]:
    """Each goes to the backends that know it for their own; or else to the user's functions, or to all."""
    if not options:
        return list(targets)
    if not any(target.backend.takes_options for target in targets):
        names = ", ".join(dict.fromkeys(target.name for target in targets)) or "there are none"
        raise InputError(f"--option was given, but none of the selected backends takes options ({names})")
    claimed = {key for key in options if any(target.backend.claims_option(key) for target in targets)}
    heirs = [target for target in targets if target.arguments and target.backend.takes_options] or targets

    def share(target: Target) -> Target:
        own = (
            (key, value)
            for key, value in options.items()
            if (target.backend.claims_option(key) if key in claimed else target in heirs)
        )
        return replace(target, options=tuple(sorted(own))) if target.backend.takes_options else target

    return list(map(share, targets))


def _parse(spec: str, known: dict[str, Target], here: bool) -> Target:
    """`NAME[@RELEASE | @path/to/python][:LEVEL,...]`"""
    name, has_at, at = spec.partition("@")
    if not has_at:
        name, _, listed = name.partition(":")
    elif levelled := re.fullmatch(r"(.*):([\w, -]*)", at):
        at, listed = levelled.groups()
    else:
        listed = ""
    target = known[choose("backend", name, list(known))]
    backend = target.backend
    if has_at and backend.argument:
        target = replace(target, at=_find(target.source, spec.partition("@")[2]).spelled_out())
        listed = ""
    elif has_at:
        target = Target(as_file(target.source), at=_place(backend, at.strip(), here))
    wanted = {choose(f"{name} level", level.strip(), backend.levels) for level in listed.split(",") if listed}
    return replace(target, levels=tuple(level for level in backend.levels if level in wanted))


def _place(backend: Backend, at: str, here: bool) -> str:
    if RELEASE.fullmatch(release := at.removeprefix("v")):
        if not backend.package:
            raise InputError(
                f"{backend.name} names no package to install; give {backend.name}@path/to/python"
            )
        return release
    if not here:
        return at
    path = Path(os.path.abspath(os.path.expanduser(at)))  # a venv's python is a link, and must stay one
    python = shutil.which(path / "bin" / "python" if path.is_dir() else path) or shutil.which(at)
    if python is None:
        raise InputError(
            f"{backend.name}@{at}: that is neither a release, such as 1.2.3, nor a Python to run"
        )
    return os.path.abspath(python)


def choose(what: str, given: str, options: Sequence[str]) -> str:
    """`given`, if it is one of the options."""
    if given in options:
        return given
    spellings = {option.lower(): option for option in options}
    close = get_close_matches(given.lower(), spellings, 1)
    hint = f"; did you mean {spellings[close[0]]!r}?" if close else "."
    listing = f" Choose from: {', '.join(options)}" if len(options) <= 16 else ""
    raise InputError(f"unknown {what} {given!r}{hint}{listing}")

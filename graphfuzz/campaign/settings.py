"""A campaign's options, from flags, a TOML file, or the campaign's own store."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

from graphfuzz.campaign.modes import DEFAULT, MODES, choices
from graphfuzz.errors import InputError
from graphfuzz.files import read_text
from graphfuzz.oracle.mode import CaseSettings
from graphfuzz.sandbox.options import Value, read_options
from graphfuzz.sandbox.target import Target, anchored, choose, select_targets
from graphfuzz.sandbox.worker import Limits

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_MOST = {"max_operands": 8, "max_rank": 8}
_BYTES = {"m": 2**20, "g": 2**30}
_ALIASES = {"backend": "backends", "plugin": "plugins", "operator": "operators", "dtype": "dtypes"}
_ALIASES |= {"oracle": "oracles", "pattern": "patterns", "option": "options"}


@dataclass(frozen=True)
class Settings(CaseSettings):
    mode: str = DEFAULT.name
    options: Mapping[str, Value] = field(default_factory=dict)  # of the compilers
    time: float | None = None  # seconds, for this run
    cases: int | None = None  # in all, over every run
    seed: int | None = None  # drawn when a campaign starts without one
    jobs: int | None = None
    timeout: float | None = None
    memory: int = Limits.memory
    triage: bool = True
    guided: bool = True
    coverage: bool = True
    corpus: tuple[str, ...] = ()  # models, or folders of them, to add to the corpus in this run
    trust_code: bool = False  # in this run, programs that are found in a folder may hold any code
    known: str | None = None
    ray: str = ""  # a cluster's address
    compare: bool = False  # the backends are an old release and a new one; what differs comes first

    def updated(self, options: Mapping[str, Any]) -> Self:
        changes = parse_options(options)
        if changes.keys() & {"time", "cases"}:  # a new end replaces the old one, of either kind
            changes = {"time": None, "cases": None} | changes
        return replace(self, **changes)

    @property
    def is_general(self) -> bool:
        """Whether it draws on all graphs, for a compiler as it is published."""
        narrowed = self.operators or self.exclude_operators or self.dtypes or self.focus or self.plain
        return self.mode == DEFAULT.name and not (narrowed or self.options or self.plugins)

    def targets(self) -> list[Target]:
        files = [Path(plugin) for plugin in self.plugins]
        return select_targets(self.backends, files, not self.ray, MODES[self.mode].languages, self.options)

    def case_targets(self) -> list[Target]:
        """`targets`, for the cases that the mode generates."""
        targets = self.targets()
        for target in targets:
            if target.backend.language not in MODES[self.mode].takes:
                raise InputError(f"{target.listed_name} cannot run the cases of --mode {self.mode}")
        return targets

    def limits(self) -> Limits:
        return Limits(self.timeout, self.memory)


def parse_options(options: Mapping[str, Any], base: Path = Path()) -> dict[str, Any]:
    """From the way that a user writes them. None means not given; paths are relative to `base`."""
    parsed = {}
    for written, value in options.items():
        name = written.replace("-", "_")
        name = choose("option", _ALIASES.get(name, name), [entry.name for entry in fields(Settings)])
        if value is not None:
            parsed[name] = _parse(name, value, base)
    return parsed


def _parse(name: str, value: Any, base: Path) -> Any:
    match name, value:
        case (("time" | "timeout"), str() | int() | float()) if not isinstance(value, bool):
            return parse_duration(name, value)
        case "memory", str() | int():
            return parse_memory(value)
        case (("cases" | "nodes" | "jobs" | "seed" | "max_operands" | "max_rank" | "max_dim"), int()) if (
            not isinstance(value, bool)
        ):
            if value < (least := int(name != "seed")):
                raise InputError(f"{name} must be at least {least}, not {value}")
            if value > _MOST.get(name, value):
                raise InputError(f"{name} must be at most {_MOST[name]}, not {value}")
            return value
        case "triage" | "guided" | "coverage" | "compare" | "trust_code" | "plain", bool():
            return value
        case "options", _:
            return read_options(value)
        case "ray", str():
            return value
        case "solver", str():
            return choose(name, value, ("auto", "z3"))
        case "mode", str():
            return choose(name, value, list(MODES))
        case "density", int() | float() if 0 <= value <= 1:
            return float(value)
        case "known", str() | Path():
            return str((base / value).resolve())
        case "plugins" | "corpus", _:
            return tuple(str((base / item).resolve()) for item in _items(name, value))
        case "backends", _:
            return tuple(anchored(str(spec), base) for spec in _items(name, value))
        case "operators" | "exclude_operators" | "dtypes" | "focus", _:
            return split_list(*_items(name, value))
        case "patterns", _:
            return tuple(choose("pattern", item, choices(name)) for item in split_list(*_items(name, value)))
        case "oracles", _:
            names, oracles = split_list(*_items(name, value)), choices(name)
            return oracles if "all" in names else tuple(choose("oracle", item, oracles) for item in names)
    raise InputError(f"{value!r} is not a valid value for {name}")


def _items(name: str, value: Any) -> tuple[Any, ...]:
    items = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(isinstance(item, str | Path) for item in items):
        raise InputError(f"{value!r} is not a valid value for {name}")
    return items


def split_list(*texts: str) -> tuple[str, ...]:
    """At commas and spaces."""
    return tuple(re.findall(r"[^\s,]+", ",".join(texts)))


def parse_duration(name: str, value: str | float) -> float:
    text = str(value).lower().replace(" ", "")
    parts = re.findall(r"(\d+(?:\.\d+)?)([smhd]?)", text)
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if "".join(map("".join, parts)) != text or seconds <= 0:
        raise InputError(f"{name} {value!r} is not a duration above zero, such as 90s, 20m or 1h30m")
    return seconds


def parse_memory(value: str | int) -> int:
    parsed = re.fullmatch(r"(\d+(?:\.\d+)?) ?([mg])(?:i?b)?", str(value).lower())
    size = value if isinstance(value, int) else int(float(parsed[1]) * _BYTES[parsed[2]]) if parsed else 0
    if size < 2**26:
        raise InputError(f"memory {value!r} is not a size of at least 64M, such as 512M or 4G")
    return size


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None


def read_config(path: Path) -> dict[str, Any]:
    """The options that the file sets, checked, and with its paths relative to it."""
    written = read_toml(path)
    output = written.pop("output", None)
    try:
        if not isinstance(output, str | None):
            raise InputError(f"{output!r} is not a valid value for output")
        return parse_options(written, path.parent) | ({"output": path.parent / output} if output else {})
    except InputError as error:
        raise InputError(f"{path}: {error}") from None

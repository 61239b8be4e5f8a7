"""What an idiom is asked and what it answers, and how its lines are laid out."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

WIDTH = 110


@dataclass(frozen=True)
class Use:
    """One use of a compiler."""

    backend: Any
    program: bytes
    level: str
    settings: Mapping[str, Any]
    cure: Sequence[str]  # if there is one, the calls heed a list `disabled`
    stage: str  # the last that is needed: "import", "compile" or "run"
    message: str  # of the failure
    crashes: bool
    is_delicate: bool  # it may hang on threads or on the layout of memory, so no setting is left out
    expected: Sequence[Any]  # an array for each output, or None
    ask: Callable[..., dict[str, Any]]  # a service of the worker
    name: str = "model"  # the variable that holds the program: a ModelProto, or else text

    @cached_property
    def model(self) -> Any:
        import onnx

        return onnx.load_from_string(self.program)


@dataclass(frozen=True)
class Calls:
    """Lines of source for each stage."""

    imports: Sequence[str]
    load: Sequence[str]
    build: Sequence[str]
    run: Sequence[str]  # they read a dict `inputs`
    output: Callable[[int], str] = field(default="outputs[{}]".format)  # after `run`: the nth, as an array
    save: Sequence[str] = ()  # in place of `build`: they leave the optimized program in `optimized`
    definitions: str = ""
    program: str = ""  # source that defines it, where the language is Python itself


def literal(value: Any) -> str:
    """With double quotes where that takes no escape."""
    if isinstance(value, str):
        return json.dumps(value) if value.isascii() and value.isprintable() else repr(value)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{literal(key)}: {literal(x)}" for key, x in value.items()) + "}"
    return f"[{', '.join(map(literal, value))}]" if isinstance(value, list) else repr(value)


def wrapped(opening: str, items: Iterable[str], closing: str) -> list[str]:
    """On one line if that fits, or else with as many items on each line as do."""
    items = list(items)
    if len(line := f"{opening}{', '.join(items)}{closing}") <= WIDTH or len(items) < 2:
        return [line]
    return [opening, *indented(filled(f"{item}," for item in items)), closing]


def filled(words: Iterable[str], width: int = WIDTH - 4) -> list[str]:
    lines: list[str] = []
    for word in words:
        if lines and len(lines[-1]) + len(word) < width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def unless_disabled(name: str, lines: Sequence[str]) -> list[str]:
    return [f"if {literal(name)} not in disabled:", *indented(lines)]

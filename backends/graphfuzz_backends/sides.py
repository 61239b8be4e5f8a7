"""What a backend shows of a guilty pass: the two sides of a diff."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Blamed(NamedTuple):
    """A case, and the passes that it is blamed on."""

    programs: Sequence[bytes]
    level: str
    culprit: Sequence[str]
    disabled: Sequence[str]  # other passes, which the fault does not need
    options: dict[str, Any]  # of its routine
    run: Callable[[], object]  # compiles and runs it, as a check does


class Sides(NamedTuple):
    """A side is text, or a program in the backend's language.

    Show them without `after` before the step that may fail, and again with it: the first outlives a crash.
    """

    caption: str
    old_label: str  # of two that have the same, the later replaces the earlier
    new_label: str
    before: str | bytes
    after: str | bytes | None


Show = Callable[[Sides], None]


def listed(names: Sequence[str]) -> str:
    return " and ".join(f"`{name}`" for name in names)


def around(what: str, name: str, before: str | bytes, after: str | bytes | None, run: int = 1) -> Sides:
    """`what` begins the caption, as in "The FX graph". `run` counts the times that the pass has run."""
    caption = f"{what} just before and just after `{name}`."
    if after is None:
        caption = f"{what} that `{name}` was given, against how it failed; it left nothing to compare."
    label = name if run == 1 else f"{name}, run {run}"
    return Sides(caption, f"before {label}", f"after {label}", before, after)


def without_and_with(
    what: str, names: Sequence[str], before: str | bytes, after: str | bytes | None, program: int = 1
) -> Sides:
    caption = f"{what} without and with {listed(names)}."
    if after is None:
        caption = f"{what} without {listed(names)}, against the failure that leaves none to compare."
    label = " and ".join(names) + ("" if program == 1 else f", program {program}")
    return Sides(caption, f"without {label}", f"with {label}", before, after)


def show_both_ways(
    what: str, optimized: Callable[[bytes, str, Sequence[str]], str | bytes | None], case: Blamed, show: Show
) -> None:
    for number, program in enumerate(case.programs, 1):
        before = optimized(program, case.level, [*case.disabled, *case.culprit])
        if before is not None:
            show(without_and_with(what, case.culprit, before, None, number))
            after = optimized(program, case.level, case.disabled)
            show(without_and_with(what, case.culprit, before, after, number))

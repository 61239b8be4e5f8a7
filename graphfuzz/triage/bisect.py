"""Finding the adjacent releases between which a case's verdict changes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from graphfuzz.oracle.verdict import Verdict


class Point(NamedTuple):
    version: str
    verdict: Verdict


@dataclass
class Bisection:
    before: Point
    after: Point
    skipped: dict[str, str] = field(default_factory=dict)  # why, for the releases between the two


def bisect(
    old: Point, new: Point, between: Sequence[str], judge: Callable[[str], Verdict | str]
) -> Bisection:
    """Exactly one end passes. `judge` gives a release's verdict, or why it has none."""
    broken = new.verdict if old.verdict == Verdict.PASS else old.verdict
    left, skipped = list(between), {}
    while left:
        middle = len(left) // 2
        verdict = judge(version := left[middle])
        if not isinstance(verdict, Verdict) or not (verdict.is_judged or verdict == broken):
            skipped[left.pop(middle)] = str(verdict)
        elif (verdict == Verdict.PASS) == (old.verdict == Verdict.PASS):
            old, left = Point(version, verdict), left[middle + 1 :]
        else:
            new, left = Point(version, verdict), left[:middle]
    first = between.index(old.version) + 1 if old.version in between else 0
    last = between.index(new.version) if new.version in between else len(between)
    return Bisection(old, new, {version: skipped[version] for version in between[first:last]})

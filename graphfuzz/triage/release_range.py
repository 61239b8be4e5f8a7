"""Which published releases have a fault, from as few trials as will tell."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

_MOST_VAIN_TRIALS = 4  # beyond the range, where no release is known to judge the case


class Answer(StrEnum):
    HAS_IT = "has it"
    PASSES = "passes"
    SKIPPED = "skipped"


class Trial(NamedTuple):
    answer: Answer
    reason: str = ""  # for skipping


@dataclass
class ReleaseRange:
    package: str
    versions: Sequence[str]  # the oldest first
    is_bounded: bool = False  # the user has left out older ones
    trials: dict[str, Trial] = field(default_factory=dict)

    def search(self, start: str, attempt: Callable[[str], Trial]) -> None:
        """Around `start`, the likeliest to have it. A fault is taken to stay until it is fixed."""

        def answer(version: str) -> Answer:
            if version not in self.trials:
                self.trials[version] = attempt(version)
            return self.trials[version].answer

        known = [version for version in (start, self.versions[-1]) if answer(version) == Answer.HAS_IT]
        if known:
            place = self.versions.index(known[0])
            _find_edge(self.versions[place + 1 :], answer)
            _find_edge(self.versions[:place][::-1], answer)

    def having(self, answer: Answer | None) -> list[str]:
        """None is for those that were not tried."""
        return [v for v in self.versions if (self.trials[v].answer if v in self.trials else None) == answer]

    @property
    def newest_has_it(self) -> bool | None:
        return {Answer.HAS_IT: True, Answer.PASSES: False}.get(self.trials[self.versions[-1]].answer)

    def to_json(self) -> dict[str, Any]:
        has, (older, inside, newer) = self.having(Answer.HAS_IT), self._parts()
        return {
            "package": self.package,
            "first": has[0] if has else None,
            "last": has[-1] if has else None,
            "last_without": self._first_passing(older),
            "fixed_in": self._first_passing(newer),
            "newest": self.versions[-1],
            "newest_has_it": self.newest_has_it,
            "tried": {v: self.trials[v].answer.value for v in self.versions if v in self.trials},
            "skipped": {v: self.trials[v].reason for v in self.having(Answer.SKIPPED)},
            "inferred": [v for v in inside if v not in self.trials],
            "summary": self.summary,
        }

    @property
    def summary(self) -> str:
        has, (older, inside, newer) = self.having(Answer.HAS_IT), self._parts()
        if not has:
            passing = self.having(Answer.PASSES)
            found = f"The case passes on {self.package} {_listed(passing)}." if passing else ""
            none = "No published release that was tried " + ("has the fault." if passing else "can tell.")
            return " ".join(filter(None, [none, found, self._skips()]))
        span = has[0] if len(has) == 1 else f"{has[0]} to {has[-1]}"
        newest = "" if newer else ", the newest release"
        untried = sum(version not in self.trials for version in inside)
        between = f"the {untried} others between them are" if untried > 1 else "one other between them is"
        inferred = f"It was seen on {_listed(has)}; {between} inferred." if untried else ""
        sentences = [f"The fault is in {self.package} {span}{newest}.", self._beginning(older, has[0])]
        return " ".join(filter(None, [*sentences, self._end(newer), inferred, self._skips()]))

    def _beginning(self, older: Sequence[str], first: str) -> str:
        if without := self._first_passing(older):
            if without == older[0]:
                return f"The last release without it is {without}."
            return f"{without} does not have it, and the releases between that and {first} cannot tell."
        if not older:
            limit = "was asked for" if self.is_bounded else "can be installed"
            return f"That is as far back as {limit}, so it may be older."
        untried = sum(version not in self.trials for version in older)
        rest = f" ({untried} of the {len(older)} older releases were not tried)" if untried else ""
        return f"That is as far back as the case could be judged, so it may be older{rest}."

    def _end(self, newer: Sequence[str]) -> str:
        if not newer:
            return ""
        fixed, newest = self._first_passing(newer), newer[-1]
        if fixed == newest:
            return f"It is gone in {fixed}, the newest release."
        gone = f"It is gone in {fixed}. " if fixed else ""
        result = "cannot tell" if self.newest_has_it is None else "passes"
        return f"{gone}The newest release, {newest}, {result}."

    def _skips(self) -> str:
        by_reason: dict[str, list[str]] = {}
        for version in self.having(Answer.SKIPPED):
            by_reason.setdefault(self.trials[version].reason.partition(":")[0], []).append(version)
        groups = (f"{_listed(versions)} ({reason})" for reason, versions in by_reason.items())
        return f"Skipped: {'; '.join(groups)}." if by_reason else ""

    def _parts(self) -> tuple[Sequence[str], Sequence[str], Sequence[str]]:
        """The releases before the range, in it, and after it. The outer ones run away from it."""
        if not (has := self.having(Answer.HAS_IT)):
            return (), (), ()
        first, end = self.versions.index(has[0]), self.versions.index(has[-1]) + 1
        return self.versions[:first][::-1], self.versions[first:end], self.versions[end:]

    def _first_passing(self, versions: Sequence[str]) -> str | None:
        return next((version for version in versions if version in self.having(Answer.PASSES)), None)


def _find_edge(outward: Sequence[str], answer: Callable[[str], Answer]) -> None:
    """`outward` leads away from a release that has the fault. Tries them until it shows where that ends."""
    if not outward or answer(outward[-1]) == Answer.HAS_IT:
        return
    seen = {len(outward) - 1: answer(outward[-1])}
    vain = 0
    while True:
        has = max((n for n in seen if seen[n] == Answer.HAS_IT), default=-1)
        passes = min((n for n in seen if seen[n] == Answer.PASSES), default=len(outward))
        untried = [n for n in range(has + 1, passes) if n not in seen]
        # Releases that cannot run a case mostly lie together, so the edge is likely before the first.
        wall = min((n for n in seen if n > has), default=passes)
        nearer = [n for n in untried if n < wall]
        vain += not nearer and passes == len(outward)
        if not untried or (not nearer and passes == len(outward) and vain > _MOST_VAIN_TRIALS):
            return
        is_first_beyond = not nearer and vain == 1  # it gets past a single broken release
        candidates = nearer or untried
        place = candidates[0 if is_first_beyond else len(candidates) // 2]
        seen[place] = answer(outward[place])
        vain *= seen[place] == Answer.SKIPPED


def _listed(versions: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(versions[:-1]), versions[-1]]))

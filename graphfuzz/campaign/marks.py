"""Which mark holds for each finding of a campaign: its own, or one from an earlier campaign."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

from graphfuzz.errors import InputError
from graphfuzz.files import read_text, write_text
from graphfuzz.triage.finding import Finding, finding_id
from graphfuzz.triage.status import DUPLICATE, FIXED, RETURNED, Status, read_status

EARLIER_MARKS = "earlier-marks.json"


@dataclass(frozen=True)
class Names:
    """The ids that a fault goes by, in any campaign."""

    ids: tuple[str, ...]  # its own, then those of its aliases
    former: tuple[str, ...]  # of signatures of earlier versions
    version: int

    @classmethod
    def of(cls, finding: Finding) -> Self:
        current = [alias for alias in finding.aliases if alias not in finding.former_signatures]
        return cls(
            tuple(finding_id(finding.backend, s) for s in (finding.signature, *current)),
            tuple(finding_id(finding.backend, s) for s in finding.former_signatures),
            finding.signature_version,
        )

    def shares_an_id(self, other: "Names") -> bool:
        return not set(self.ids).isdisjoint(other.ids)

    def matches(self, other: "Names") -> bool:
        """Several faults may share a former signature, so it counts only against a finding of that time."""
        older, newer = (self, other) if self.version < other.version else (other, self)
        was_it = older.version < newer.version and not set(older.ids).isdisjoint(newer.former)
        return was_it or self.shares_an_id(other)


@dataclass(frozen=True)
class Mark:
    names: Names
    status: Status


def read_earlier_marks(campaign: Path) -> list[Mark]:
    path = campaign / EARLIER_MARKS
    try:
        return [
            Mark(
                Names(tuple(map(str, row["ids"])), tuple(map(str, row["former"])), int(row["version"])),
                Status.from_record(row),
            )
            for row in (json.loads(read_text(path)) if path.exists() else [])
        ]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged. Delete it; `report --since` writes it again") from None


def write_earlier_marks(campaign: Path, marks: Iterable[Mark]) -> None:
    rows = [asdict(mark.names) | asdict(mark.status) for mark in marks]
    write_text(campaign / EARLIER_MARKS, json.dumps(rows, indent=1) + "\n")


def latest_marks(marks: Iterable[Mark]) -> list[Mark]:
    """One for each fault."""
    return list({mark.names: mark for mark in sorted(marks, key=lambda mark: mark.status.time)}.values())


def combined(statuses: Sequence[Status]) -> Status:
    """The latest mark, or the first of equals, with what it lacks filled in from the others."""
    ordered = sorted(statuses, key=lambda status: (-status.time, not status.is_marked))
    return replace(
        ordered[0],
        note=next((status.note for status in ordered if status.note), ""),
        link=next((status.link for status in ordered if status.link), ""),
        releases=next((status.releases for status in statuses if status.releases), {}),
    )


class Marks:
    """A file that is damaged must not stop a campaign, so it counts as no mark and is named in `damaged`."""

    def __init__(self, campaign: Path, findings: Sequence[Finding], carried: Sequence[Mark] = ()) -> None:
        self.findings = findings
        self.damaged: list[str] = []
        self.names: dict[str, Names] = {}
        self._own: dict[str, Status] = {}
        for finding in findings:
            key = finding.id
            self.names[key] = Names.of(finding)
            try:
                self._own[key] = read_status(Path(finding.path))
            except InputError as error:
                self._own[key] = Status()
                self.damaged.append(str(error))
        try:
            self.kept = read_earlier_marks(campaign)
        except InputError as error:
            self.kept = []
            self.damaged.append(str(error))
        # The other campaign may be a copy of this one, or have it among its sources.
        made_here = {s.marked for s in self._own.values()} - {"", *(m.status.marked for m in self.kept)}
        self.earlier = latest_marks([*self.kept, *(m for m in carried if m.status.marked not in made_here)])

    def of(self, names: Names) -> Status:
        """Of any fault, whether or not this campaign has met it."""
        own = self._own.get(names.ids[0], Status())
        earlier = [mark.status for mark in self.earlier if mark.names.matches(names)]
        is_latest = own.marked and all(own.time >= status.time for status in earlier)
        if is_latest:  # so a note can be taken away
            return replace(own, releases=combined([own, *earlier]).releases)
        return combined([own, *earlier])

    def all(self) -> list[Mark]:
        own = (Mark(names, self.of(names)) for names in self.names.values())
        return latest_marks([*self.earlier, *(mark for mark in own if mark.status != Status())])

    def apply(self, last_hits: Mapping[str, float]) -> None:
        from_earlier = {
            mark.status.marked for mark in self.earlier if mark.status.status in (FIXED, DUPLICATE)
        }
        for finding in self.findings:
            status = self.of(self.names[finding.id])
            status.apply_to(finding)
            if fix := self.fix_of(status):
                # Every hit of this campaign counts as later than a mark from an earlier one.
                is_hit_since = last_hits.get(finding.id, 0.0) > max(fix.time, status.time) > 0
                if is_hit_since or {fix.marked, status.marked} <= from_earlier:
                    finding.status = RETURNED

    def originals(self, status: Status) -> Iterator[tuple[str, Status]]:
        """What a duplicate is one of, what that is one of, and so on."""
        seen = set()
        while status.status == DUPLICATE and (original := status.duplicate_of) not in seen:
            seen.add(original)
            everyone = (*self.names.values(), *(mark.names for mark in self.earlier))
            names = next((names for names in everyone if original in (*names.ids, *names.former)), None)
            status = self.of(names) if names else Status()
            yield names.ids[0] if names else original, status

    def fix_of(self, status: Status) -> Status | None:
        """The mark which says that the fault is fixed. A duplicate is fixed with its original."""
        last = [status, *(original for _, original in self.originals(status))][-1]
        return last if last.status == FIXED else None

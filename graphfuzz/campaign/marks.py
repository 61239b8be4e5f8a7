"""Which mark holds for each finding of a campaign: its own, or one from an earlier campaign."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

from graphfuzz.errors import InputError
from graphfuzz.files import read_text, write_text
from graphfuzz.triage.finding import Finding
from graphfuzz.triage.status import DUPLICATE, FIXED, RETURNED, Status, read_status

EARLIER_MARKS = "earlier-marks.json"


@dataclass(frozen=True)
class Names:
    """The ids that a fault goes by."""

    ids: tuple[str, ...]  # its own, then those of its aliases
    former: tuple[str, ...]  # of signatures of earlier versions
    version: int

    @classmethod
    def of(cls, finding: Finding) -> Self:
        ids = dict(zip(finding.aliases, finding.alias_ids, strict=True))
        former = tuple(ids.pop(alias) for alias in finding.former_signatures if alias in ids)
        return cls((finding.id, *ids.values()), former, finding.signature_version)

    def matches(self, other: "Names") -> bool:
        """Several faults may share a former signature, so it counts only against a finding of that time."""
        older, newer = sorted((self, other), key=lambda names: names.version)
        return not set(older.ids).isdisjoint(newer.ids + newer.former * (older.version < newer.version))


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


class Marks:
    """A file that is damaged must not stop a campaign, so it counts as no mark and is named in `damaged`."""

    def __init__(self, campaign: Path, findings: Sequence[Finding], more: Sequence[Mark] = ()) -> None:
        self.damaged: list[str] = []
        self._findings = findings
        try:
            self.earlier = latest_marks([*read_earlier_marks(campaign), *more])
        except InputError as error:
            self.earlier = latest_marks(more)
            self.damaged.append(str(error))
        self.own: dict[str, Status] = {}
        for finding in findings:
            try:
                self.own[finding.id] = read_status(Path(finding.path))
            except InputError as error:
                self.own[finding.id] = Status()
                self.damaged.append(str(error))

    def of(self, finding: Finding) -> Status:
        """The latest mark wins."""
        own, names = self.own[finding.id], Names.of(finding)
        earlier = [mark.status for mark in self.earlier if mark.names.matches(names)]
        latest = max([own] * own.is_marked + earlier, key=lambda status: status.time, default=own)
        return latest if latest is own else replace(latest, releases=own.releases or latest.releases)

    def all(self) -> list[Mark]:
        """Also of the faults that this campaign has not met."""
        own = (Mark(Names.of(finding), self.own[finding.id]) for finding in self._findings)
        return latest_marks([*self.earlier, *(mark for mark in own if mark.status.is_marked)])

    def apply(self, last_hits: Mapping[str, float]) -> None:
        for finding in self._findings:
            status = self.of(finding)
            status.apply_to(finding)
            if fix := self.fix_of(status):
                # Every hit of this campaign is later than a mark from an earlier one.
                is_own = any(fix is own or status is own for own in self.own.values())
                if not is_own or last_hits.get(finding.id, 0.0) > max(fix.time, status.time) > 0:
                    finding.status = RETURNED

    def fix_of(self, status: Status) -> Status | None:
        """The mark which says that the fault is fixed. A duplicate is fixed with its original."""
        seen = set()
        while status.status == DUPLICATE and status.duplicate_of not in seen:
            seen.add(original := status.duplicate_of)
            here = [self.of(f) for f in self._findings if original in (f.id, *f.alias_ids)]
            earlier = [mark.status for mark in reversed(self.earlier) if original in mark.names.ids]
            status = [*here, *earlier, Status()][0]
        return status if status.status == FIXED else None

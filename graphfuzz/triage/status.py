"""A finding's `status.json`: what people have said of it, and what was learned after it was written."""

import fcntl
import json
import os
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from graphfuzz.errors import InputError
from graphfuzz.files import read_text, write_text
from graphfuzz.triage.finding import Finding

STATUS_FILE = "status.json"
OPEN, FIXED, DUPLICATE, WONT_FIX = MARKS = ("open", "fixed", "duplicate", "wont-fix")
RETURNED = "returned"  # never stored: it follows from a mark and a later hit
DEALT_WITH = (FIXED, DUPLICATE, WONT_FIX)


@dataclass(frozen=True)
class Status:
    status: str = OPEN
    note: str = ""
    link: str = ""
    duplicate_of: str = ""  # a finding's id
    marked: str = ""  # when, in ISO 8601
    releases: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_record(cls, record: Any) -> Self:
        """Raises ValueError. Keys of later releases are passed over."""
        if not isinstance(record, dict):
            raise ValueError("it must hold one JSON object")
        defaults = asdict(cls())
        for key, default in defaults.items():
            if not isinstance(record.get(key, default), type(default)):
                raise ValueError(f"its `{key}` must be {'text' if isinstance(default, str) else 'an object'}")
        status = cls(**{key: record[key] for key in defaults if key in record})
        if status.status not in MARKS:
            raise ValueError(f"its `status` must be one of {', '.join(MARKS)}")
        if status.marked:
            datetime.fromisoformat(status.marked)
        return status

    @property
    def time(self) -> float:
        return datetime.fromisoformat(self.marked).timestamp() if self.marked else 0.0

    @property
    def is_marked(self) -> bool:
        return replace(self, releases={}) != Status()

    def apply_to(self, finding: Finding) -> None:
        finding.status, finding.duplicate_of = self.status, self.duplicate_of
        finding.note, finding.link, finding.releases = self.note, self.link, self.releases


def stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def read_status(folder: Path) -> Status:
    """Of the finding in this folder. Without the file, it is open."""
    return Status.from_record(_record(folder / STATUS_FILE))


def update_status(folder: Path, **changes: Any) -> Status:
    """Sets these fields and keeps the others, also if another command is setting some."""
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        record = _record(folder / STATUS_FILE)
        status = replace(Status.from_record(record), **changes)
        write_text(folder / STATUS_FILE, json.dumps(record | asdict(status), indent=1) + "\n")
    finally:
        os.close(lock)
    return status


def _record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(read_text(path)) if path.exists() else {}
        Status.from_record(record)
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}. Correct it or delete it") from None
    return record

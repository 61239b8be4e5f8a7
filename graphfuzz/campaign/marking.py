"""Finding the findings that a user names, and marking them."""

import json
import os
import re
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path

from graphfuzz.campaign.folder import FINDINGS, KNOWN
from graphfuzz.campaign.night import Night, read_night
from graphfuzz.campaign.store import DATABASE
from graphfuzz.errors import InputError
from graphfuzz.files import FINDING_FILE, read_text, require_writable
from graphfuzz.triage.finding import Finding
from graphfuzz.triage.status import STATUS_FILE, Status, read_status, stamp, update_status

_ID = re.compile(r"[\w.-]+-[0-9a-f]{8}")


@dataclass(frozen=True)
class Named:
    finding: Finding
    night: Night | None  # none for a folder that stands alone

    @property
    def folder(self) -> Path:
        return Path(self.finding.path)


def find_named(words: Sequence[str]) -> list[Named]:
    """Findings' folders, or a campaign and then ids in it. The working folder stands in for a path."""
    read = cache(read_night)
    named: list[Named] = []
    campaign, is_used = _campaign_of(Path()), True
    for word in words or ["."]:
        if not os.path.exists(word):
            if not campaign or "/" in word:
                raise InputError(f"{word}: no such folder. For an id, name its campaign first")
            is_used = True
            named.append(Named(_by_id(read(campaign), word), read(campaign)))
        elif folder := _finding_of(Path(word)):
            finding = _stored_in(folder)
            home = folder.resolve().parent
            night = (
                read(home.parent)
                if home.name in (FINDINGS, KNOWN) and _campaign_of(home) == home.parent
                else None
            )
            listed = [f for f in night.findings if Path(f.path) == folder.resolve()] if night else []
            named.append(
                Named(replace(listed[0], path=str(folder)), night) if listed else Named(finding, None)
            )
        elif is_used and (campaign := _campaign_of(Path(word))):
            is_used = False
        else:
            break
    else:
        if is_used:
            return named
    where = "this folder" if word == "." else word
    if campaign:
        raise InputError(f"say which finding of {campaign} to mark, by its id or its folder")
    raise InputError(f"{where} is neither a finding's folder nor a campaign; name one")


def _around(path: Path) -> list[Path]:
    return [path, *path.resolve().parents]


def _campaign_of(path: Path) -> Path | None:
    return next((folder for folder in _around(path) if (folder / DATABASE).is_file()), None)


def _finding_of(path: Path) -> Path | None:
    return next((folder for folder in _around(path) if (folder / FINDING_FILE).is_file()), None)


def _stored_in(folder: Path) -> Finding:
    try:
        return Finding.from_record(json.loads(read_text(folder / FINDING_FILE)) | {"path": str(folder)})
    except (ValueError, TypeError):
        raise InputError(f"{folder / FINDING_FILE} is damaged") from None


def _by_id(night: Night, word: str) -> Finding:
    def begins(key: str) -> bool:
        return bool(word) and (key.startswith(word) or key.rpartition("-")[2].startswith(word))

    found = [f for f in night.findings if begins(f.id)] or [
        f for f in night.findings if any(map(begins, f.alias_ids))
    ]
    if not found:
        raise InputError(f"{night.path} has no finding {word!r}; `graphfuzz report` lists their ids")
    if len(found) > 1:
        ids = ", ".join(sorted(finding.id for finding in found)[:5]) + ", ..." * (len(found) > 5)
        raise InputError(f"{word!r} fits {len(found)} findings of {night.path}: {ids}")
    return found[0]


def _original(named: Named, word: str) -> str:
    """The id of what it is a duplicate of."""
    night, chain = named.night, list[str]()
    if os.path.exists(word) and (folder := _finding_of(Path(word))):
        original = _stored_in(folder).id
    elif night and not any(word in mark.names.ids for mark in night.marks.earlier):
        original = _by_id(night, word).id
    elif _ID.fullmatch(word):
        original = word
    else:
        raise InputError(f"--of {word}: give a finding's whole id, or its folder")
    if night:
        chain = [key for key, _ in night.marks.originals(Status("duplicate", duplicate_of=original))]
    if named.finding.id in (original, *chain[:1]):
        raise InputError(f"{named.finding.id} cannot be a duplicate of itself")
    if named.finding.id in chain:
        raise InputError(f"{original} is already a duplicate of {named.finding.id}")
    return original


def mark_all(
    findings: Sequence[Named], status: str | None, of: str | None, note: str | None, link: str | None
) -> list[Status]:
    """What is None stays as it is. All are checked before any is changed."""
    planned = []
    for named in findings:
        require_writable(named.folder / STATUS_FILE)
        mark, night = read_status(named.folder), named.night
        if night:
            mark = night.marks.of(night.marks.names[named.finding.id])
        if status:
            # The machine that ran the campaign may have a clock that is ahead.
            now = max(
                time.time(),
                mark.time + 0.001,
                night.last_hits.get(named.finding.id, 0) + 0.002 if night else 0,
            )
            original = _original(named, of) if of is not None else ""
            mark = replace(mark, status=status, duplicate_of=original, marked=stamp(now))
        mark = replace(
            mark, note=mark.note if note is None else note, link=mark.link if link is None else link
        )
        planned.append(
            (named.folder, {key: value for key, value in asdict(mark).items() if key != "releases"})
        )
    return [update_status(folder, **changes) for folder, changes in planned]

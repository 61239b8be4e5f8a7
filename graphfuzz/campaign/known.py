"""Findings that are already known: they are counted, but not reported."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any

from graphfuzz.campaign.settings import read_toml
from graphfuzz.errors import InputError
from graphfuzz.files import read_text, write_text
from graphfuzz.sandbox.target import choose
from graphfuzz.triage.finding import Finding
from graphfuzz.triage.signature import VERSION

SHIPPED = "shipped"


@dataclass(frozen=True)
class Known:
    signature: str = ""
    pattern: str = ""  # a regular expression, searched for in the signature and the message
    link: str = ""
    note: str = ""
    version: int = 1  # of the signature

    def matches(self, finding: Finding) -> bool:
        # An earlier version's signature may be shared by several faults, so a later entry does not use it.
        former = finding.former_signatures if self.version >= VERSION else ()
        aliases = (alias for alias in finding.aliases if alias not in former)
        return self.matches_text([finding.signature, *aliases], finding.detail)

    def matches_text(self, signatures: Sequence[str], detail: str) -> bool:
        if self.pattern:
            return any(re.search(self.pattern, text) for text in (*signatures, detail))
        return _words(self.signature) in map(_words, signatures)


@cache
def _words(signature: str) -> list[str]:
    return signature.split()  # a pasted one may have other spaces


def first_match(entries: Iterable[Known], finding: Finding) -> Known | None:
    return next((entry for entry in entries if entry.matches(finding)), None)


def known_file(path: Path) -> Path:
    """`shipped` names the faults that graphfuzz has found, unless it names a file."""
    return path if path.name != SHIPPED or path.exists() else _shipped_file()


def _shipped_file() -> Path:
    package = Path(__file__).parents[1]
    return packed if (packed := package / "known.toml").exists() else package.parent / "faults/known.toml"


@cache
def _shipped() -> list[Known]:
    return read_known(_shipped_file())


def label(finding: Finding) -> None:
    """Gives it the shipped list's note and link, where its user has given none."""
    if entry := first_match(_shipped(), finding):
        finding.note, finding.link = finding.note or entry.note, finding.link or entry.link


def read_known(path: Path) -> list[Known]:
    document = read_toml(known_file(path))
    tables = document.pop("known", [])
    if document or not isinstance(tables, list):
        raise InputError(f"{path}: a file of known findings holds only [[known]] tables")
    entries = []
    for number, table in enumerate(tables, 1):
        try:
            entries.append(_entry(table))
        except (InputError, re.error) as error:
            raise InputError(f"{path}, entry {number}: {error}") from None
    return entries


def _entry(table: Any) -> Known:
    if not isinstance(table, dict) or not all(
        isinstance(table[key], str) for key in table.keys() - {"version"}
    ):
        raise InputError("its values must be text")
    if not isinstance(table.get("version", 1), int):
        raise InputError("its version must be a whole number")
    names = [field.name for field in fields(Known)]
    entry = Known(**{choose("key", key, names): value for key, value in table.items()})
    if bool(entry.signature) == bool(entry.pattern):
        raise InputError("give either a signature or a pattern")
    re.compile(entry.pattern)
    return entry


def add_known(path: Path, findings: Sequence[Finding]) -> int:
    """Append those that the file does not yet cover, keeping what it holds. Returns how many."""
    entries = read_known(path) if path.exists() else []
    new = [finding for finding in findings if not first_match(entries, finding)]
    text = read_text(path) if path.exists() else ""
    for finding in new:
        note = finding.note or f"{finding.id}, seen on {finding.version}: {finding.blamed}"
        for signature in (finding.signature, *finding.aliases):
            if signature not in finding.former_signatures:
                text += (
                    f"\n[[known]]\nsignature = {_quoted(signature)}\nversion = {finding.signature_version}\n"
                )
                text += f"link = {_quoted(finding.link)}\nnote = {_quoted(note)}\n"
    write_text(path, text.lstrip("\n"))
    return len(new)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")  # TOML escapes as JSON does

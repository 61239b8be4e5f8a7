"""A campaign's SQLite database."""

import errno
import hashlib
import json
import os
import sqlite3
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from graphfuzz.campaign.tasks import FailingCase
from graphfuzz.errors import InputError, SetupError
from graphfuzz.triage.finding import Finding, Fingerprint

DATABASE = "campaign.db"
FORMAT = 1
LAST_HITS = "last hits"  # by finding, in seconds since 1970
SOURCES = "sources"  # of a merged campaign
_APPLICATION_ID = 0x67667A7A
_TIMELINE_POINTS = 1000
_LOCK_SECONDS = 60
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_DISK_FAULTS = (errno.EIO, errno.ESTALE, errno.EROFS, errno.ENOLCK)
_JSON_COLUMNS = {"meta": "value", "findings": "record", "fingerprints": "record", "timeline": "record"}
_SCHEMA = f"""
BEGIN;
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT);
CREATE TABLE counts (
    backend TEXT, topic TEXT, name TEXT, amount NUMERIC, PRIMARY KEY (backend, topic, name)
) WITHOUT ROWID;
CREATE TABLE findings (id TEXT PRIMARY KEY, record TEXT, found_after REAL);
CREATE TABLE fingerprints (backend TEXT, record TEXT UNIQUE);
CREATE TABLE failures (
    number INTEGER PRIMARY KEY, backend TEXT, level TEXT, verdict TEXT, symptom TEXT, detail TEXT
);
CREATE TABLE corpus (digest BLOB PRIMARY KEY, backend TEXT, recipe TEXT, weight REAL);
CREATE TABLE timeline (seconds REAL PRIMARY KEY, record TEXT);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Store:
    """Nothing is kept until `commit`. Its size follows the findings, not the cases.

    It has a rollback journal, since WAL needs shared memory, which a network file system lacks.
    """

    def __init__(self, folder: Path, writable: bool) -> None:
        self._folder, self._path = folder, folder / DATABASE
        if not writable and not self._path.is_file():
            raise InputError(f"{folder} is not a campaign: it has no {DATABASE}")
        try:
            with ExitStack() as opening:
                # A reader too may have to roll back what a killed campaign left half written.
                address = f"{self._path.resolve().as_uri()}?mode={'rwc' if writable else 'rw'}"
                self._db = sqlite3.connect(address, _LOCK_SECONDS, uri=True)
                opening.callback(self.close)
                self._check_file(writable)
                if not writable:
                    self._move_to_memory()
                self._check_contents()
                if writable:  # a spill would lock readers out until the commit
                    self._db.executescript("PRAGMA journal_mode = DELETE; PRAGMA cache_spill = OFF")
                opening.pop_all()
        except sqlite3.Error as error:
            raise explained(error, folder) or _damaged(folder, error) from None

    def _check_file(self, writable: bool) -> None:
        self._db.execute("BEGIN")
        if not self._one("SELECT count(*) FROM sqlite_master"):
            if any(self._folder.glob("[!.]*/*")):
                raise _damaged(self._folder, "it is empty")
            if not writable:
                raise InputError(f"{self._path} is empty: it is damaged, or its campaign has not started")
            self._db.executescript(_SCHEMA)
        if self._one("PRAGMA application_id") != _APPLICATION_ID:
            raise InputError(f"{self._folder} is not a campaign: its {DATABASE} is not graphfuzz's")
        if (found := self._one("PRAGMA user_version")) > FORMAT:
            raise InputError(
                f"{self._folder} has format {found}, from a newer graphfuzz; this one reads up to {FORMAT}"
            )
        # SQLite would fill in the last page with zeros. An older campaign may have pages in a WAL.
        size = self._one("PRAGMA page_count") * self._one("PRAGMA page_size")
        if self._path.stat().st_size < size and self._one("PRAGMA journal_mode") != "wal":
            raise _damaged(self._folder, "it is cut short")

    def _move_to_memory(self) -> None:
        """A running campaign cannot commit while its file is read, so a reader takes a copy and lets go."""
        with closing(self._db) as file:
            self._db = sqlite3.connect(":memory:")
            file.backup(self._db)

    def _check_contents(self) -> None:
        if (complaint := self._one("PRAGMA integrity_check(1)")) != "ok":
            raise _damaged(self._folder, complaint.splitlines()[-1])
        for table, column in _JSON_COLUMNS.items():
            try:
                for (text,) in self._db.execute(f"SELECT {column} FROM {table}"):
                    json.loads(text)
            except (ValueError, TypeError):
                raise _damaged(self._folder, f"a row of its table {table!r} is garbled") from None

    def commit(self) -> None:
        self._db.commit()

    def close(self) -> None:
        self._db.close()

    def get(self, key: str, default: Any) -> Any:
        text = self._one("SELECT (SELECT value FROM meta WHERE key = ?)", key)
        return default if text is None else json.loads(text)

    def set(self, key: str, value: Any) -> None:
        self._db.execute("REPLACE INTO meta VALUES (?, ?)", (key, json.dumps(value)))

    def count(self, backend: str, topic: str, amounts: Mapping[str, float]) -> None:
        self._db.executemany(
            "INSERT INTO counts VALUES (?, ?, ?, ?)"
            " ON CONFLICT (backend, topic, name) DO UPDATE SET amount = amount + excluded.amount",
            [(backend, topic, name, amount) for name, amount in amounts.items() if amount],
        )

    def counts(self, topic: str, backend: str | None = None) -> Counter[str]:
        """For one backend, or summed over all."""
        query = (
            "SELECT name, sum(amount) FROM counts"
            " WHERE backend = coalesce(?, backend) AND topic = ? GROUP BY name"
        )
        return Counter(dict(self._db.execute(query, (backend, topic))))

    def add_finding(self, finding: Finding, seconds: float) -> None:
        row = finding.id, json.dumps(finding.to_record()), seconds
        self._db.execute("INSERT INTO findings VALUES (?, ?, ?)", row)

    def has_finding(self, finding_id: str) -> bool:
        return bool(self._one("SELECT count(*) FROM findings WHERE id = ?", finding_id))

    def forget_finding(self, finding_id: str) -> None:
        """With its fingerprints and hits, so that its fault is a new one if it shows again."""
        rows = self._db.execute("SELECT rowid, record FROM fingerprints")
        own = [(row,) for row, record in rows if json.loads(record)["finding"] == finding_id]
        self._db.executemany("DELETE FROM fingerprints WHERE rowid = ?", own)
        self._db.execute("DELETE FROM counts WHERE topic = 'hits' AND name = ?", (finding_id,))
        self._db.execute("DELETE FROM findings WHERE id = ?", (finding_id,))

    def findings(self) -> list[tuple[Finding, float]]:
        """With the campaign's age when each was found."""
        hits = self.counts("hits")
        rows = self._db.execute("SELECT id, record, found_after FROM findings ORDER BY found_after, id")
        return [
            (Finding.from_record(json.loads(record) | {"hits": hits[key]}), age) for key, record, age in rows
        ]

    def add_fingerprint(self, backend: str, fingerprint: Fingerprint) -> None:
        record = json.dumps(asdict(fingerprint), default=sorted)
        self._db.execute("INSERT OR IGNORE INTO fingerprints VALUES (?, ?)", (backend, record))

    def fingerprints(self, backend: str) -> list[Fingerprint]:
        rows = self._db.execute(
            "SELECT record FROM fingerprints WHERE backend = ? ORDER BY rowid", (backend,)
        )
        return [Fingerprint.from_record(json.loads(record)) for (record,) in rows]

    def add_failure(self, failure: FailingCase) -> None:
        row = (
            failure.index,
            failure.backend,
            failure.level,
            failure.verdict,
            failure.symptom,
            failure.detail[:2000],
        )
        self._db.execute("INSERT INTO failures VALUES (?, ?, ?, ?, ?, ?)", row)

    def remove_failure(self, index: int) -> None:
        self._db.execute("DELETE FROM failures WHERE number = ?", (index,))

    def failures(self) -> list[FailingCase]:
        """Without their files, which are in the campaign's folder."""
        rows = self._db.execute("SELECT * FROM failures ORDER BY number")
        return [FailingCase(*row, files={}) for row in rows]  # type: ignore[misc]

    def add_to_corpus(self, backend: str, recipe: str, weight: float) -> None:
        self._db.execute(
            "REPLACE INTO corpus VALUES (?, ?, ?, ?)", (_digest(backend, recipe), backend, recipe, weight)
        )

    def remove_from_corpus(self, backend: str, recipe: str) -> None:
        self._db.execute("DELETE FROM corpus WHERE digest = ?", (_digest(backend, recipe),))

    def corpus(self, backend: str) -> dict[str, float]:
        return dict(
            self._db.execute("SELECT recipe, weight FROM corpus WHERE backend = ? ORDER BY rowid", (backend,))
        )

    def corpus_size(self, backend: str) -> int:
        return self._one("SELECT count(*) FROM corpus WHERE backend = ?", backend)

    def add_timeline(self, seconds: float, point: Mapping[str, Any]) -> None:
        self._db.execute("REPLACE INTO timeline VALUES (?, ?)", (seconds, json.dumps(point)))
        if self._one("SELECT count(*) FROM timeline") > _TIMELINE_POINTS:
            every_other = self._db.execute("SELECT seconds FROM timeline ORDER BY seconds").fetchall()[1:-1:2]
            self._db.executemany("DELETE FROM timeline WHERE seconds = ?", every_other)

    def timeline(self) -> list[dict[str, Any]]:
        rows: Iterable[Any] = self._db.execute("SELECT * FROM timeline ORDER BY seconds")
        return [{"seconds": seconds, **json.loads(record)} for seconds, record in rows]

    def _one(self, query: str, *parameters: Any) -> Any:
        return self._db.execute(query, parameters).fetchone()[0]


def explained(error: OSError | sqlite3.Error, folder: Path) -> SetupError | InputError | None:
    """What to tell the user, if the error comes from the campaign's disk or its database."""
    number = getattr(error, "errno", None)
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # without the extended part
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return _damaged(folder, error)
    if (
        number in _NO_ROOM
        or code == sqlite3.SQLITE_FULL
        or (code == sqlite3.SQLITE_IOERR and _is_full(folder))
    ):
        return SetupError(f"the disk of {folder} is full ({error}). Free some space; the same -o resumes")
    if number in _DISK_FAULTS or code == sqlite3.SQLITE_IOERR:
        return SetupError(
            f"the file system of {folder} failed ({error}). Check the disk or its mount; the same -o resumes"
        )
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL):
        return SetupError(f"another program keeps {folder / DATABASE} locked. Close it, and try again")
    if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM):
        return InputError(f"{folder / DATABASE} cannot be opened as a campaign: {error}")
    return None


def _is_full(folder: Path) -> bool:
    """SQLite reports a quota or a limit on file size as an I/O error, and hides the system's reason."""
    try:
        with tempfile.TemporaryFile(dir=folder) as trial:
            os.posix_fallocate(trial.fileno(), 0, (folder / DATABASE).stat().st_size + 2**20)
    except OSError as error:
        return error.errno in _NO_ROOM
    return False


def _damaged(folder: Path, reason: object) -> InputError:
    return InputError(
        f"{folder / DATABASE} is damaged: {str(reason)[:200]}. Restore it from a copy, or give -o another "
        "folder; `graphfuzz repro` still reads the campaign's findings"
    )


def _digest(backend: str, recipe: str) -> bytes:
    return hashlib.sha256(f"{backend} {recipe}".encode()).digest()[:16]

"""A campaign's SQLite database."""

import hashlib
import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from graphfuzz.campaign.tasks import Failure
from graphfuzz.errors import InputError
from graphfuzz.triage.finding import Finding, Fingerprint

DATABASE = "campaign.db"
FORMAT = 1
_APPLICATION_ID = 0x67667A7A
_TIMELINE_POINTS = 1000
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
    """Nothing is kept until `commit`. Its size follows the findings, not the cases."""

    def __init__(self, folder: Path, writable: bool) -> None:
        path = folder / DATABASE
        if not writable and not path.is_file():
            raise InputError(f"{folder} is not a campaign: it has no {DATABASE}")
        self._writable = writable
        try:
            self._db = sqlite3.connect(
                f"{path.resolve().as_uri()}?mode={'rwc' if writable else 'ro'}", 30, uri=True
            )
            is_new = not self._one("SELECT count(*) FROM sqlite_master")
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path} cannot be opened as a campaign: {error}") from None
        if is_new and writable:
            self._db.executescript(_SCHEMA)
        if self._one("PRAGMA application_id") != _APPLICATION_ID:
            raise InputError(f"{folder} is not a campaign: its {DATABASE} is not graphfuzz's")
        if (found := self._one("PRAGMA user_version")) > FORMAT:
            raise InputError(
                f"{folder} has format {found}, from a newer graphfuzz; this one reads up to {FORMAT}"
            )
        if writable:
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        else:
            self._db.execute("BEGIN")  # one snapshot, while a campaign goes on writing

    def commit(self) -> None:
        self._db.commit()

    def close(self) -> None:
        self._db.rollback()
        if self._writable:
            with suppress(sqlite3.OperationalError):  # a finished campaign is one file, and reads anywhere
                self._db.executescript("PRAGMA busy_timeout = 200; PRAGMA journal_mode = DELETE")
        self._db.close()

    def get(self, key: str, default: Any) -> Any:
        text = self._one("SELECT (SELECT value FROM meta WHERE key = ?)", key)
        return default if text is None else json.loads(text)

    def set(self, key: str, value: Any) -> None:
        self._db.execute("REPLACE INTO meta VALUES (?, ?)", (key, json.dumps(value)))

    def count(self, backend: str, topic: str, amounts: Mapping[str, float]) -> None:
        self._db.executemany(
            "INSERT INTO counts VALUES (?, ?, ?, ?)"
            " ON CONFLICT DO UPDATE SET amount = amount + excluded.amount",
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
        records = (json.loads(record) for (record,) in rows)
        return [
            Fingerprint(**r | {"traits": frozenset(r["traits"]), "culprit": tuple(r["culprit"])})
            for r in records
        ]

    def add_failure(self, failure: Failure) -> None:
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

    def failures(self) -> list[Failure]:
        """Without their files, which are in the campaign's folder."""
        rows = self._db.execute("SELECT * FROM failures ORDER BY number")
        return [Failure(*row, files={}) for row in rows]  # type: ignore[misc]

    def add_recipe(self, backend: str, recipe: str, weight: float) -> None:
        self._db.execute(
            "REPLACE INTO corpus VALUES (?, ?, ?, ?)", (_digest(backend, recipe), backend, recipe, weight)
        )

    def remove_recipe(self, backend: str, recipe: str) -> None:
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


def _digest(backend: str, recipe: str) -> bytes:
    return hashlib.sha256(f"{backend} {recipe}".encode()).digest()[:16]

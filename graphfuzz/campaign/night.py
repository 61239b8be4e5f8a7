"""A stored campaign, as `mark`, `merge` and `report --since` need it."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphfuzz.campaign.known import Known
from graphfuzz.campaign.marks import Mark, Marks
from graphfuzz.campaign.modes import DEFAULT
from graphfuzz.campaign.store import LAST_HITS, SOURCES, Store
from graphfuzz.campaign.summary import Summary, fingerprints_in, marks_in, summarize
from graphfuzz.triage.finding import Finding, Fingerprint

_TOPICS = ("verdicts", "excuses", "skipped", "seconds", "passes fired", "passes run", "events")
_OF_THE_COMPILER = ("plugins", "options", "timeout", "memory")
_FACTS = ("file of", "coverage of", "blocks of")


@dataclass(frozen=True)
class Source:
    """One campaign that was run. A merged one keeps these apart, so that none is counted twice."""

    key: str  # the same for its copies, and after it is resumed
    path: str
    seed: int | None
    seconds: float
    cases: int
    mode: str
    settings: dict[str, Any]  # of the compilers
    versions: dict[str, str]  # by backend, as are the next three
    counts: dict[str, dict[str, dict[str, float]]]
    facts: dict[str, dict[str, Any]]
    hits: dict[str, dict[str, int]]
    untriaged: int
    unconfirmed: list[dict[str, Any]]


@dataclass(frozen=True)
class Night:
    path: Path
    summary: Summary
    marks: Marks
    known: Sequence[Known]
    fingerprints: list[Fingerprint]
    last_hits: dict[str, float]
    sources: list[Source]  # itself, unless it is merged

    @property
    def findings(self) -> Sequence[Finding]:
        """Known and marked ones too."""
        return [*self.summary.findings, *self.summary.marked, *(f for f, _ in self.summary.known)]

    @property
    def is_merged(self) -> bool:
        return bool(self.summary.sources)


def read_night(path: Path, known: Sequence[Known] | None = None, carried: Sequence[Mark] = ()) -> Night:
    """Also of a campaign that is running."""
    with closing(Store(path, writable=False)) as store:
        marks = marks_in(path, store, carried)
        summary = summarize(path, store, known, marks)
        return Night(
            path=path,
            summary=summary,
            marks=marks,
            known=[Known(**entry) for entry in store.get("known", [])] if known is None else known,
            fingerprints=fingerprints_in(store),
            last_hits=store.get(LAST_HITS, {}),
            sources=[Source(**entry) for entry in store.get(SOURCES, [])] or [_source(store, summary)],
        )


def _source(store: Store, summary: Summary) -> Source:
    settings, versions = store.get("settings", {}), store.get("versions", {})
    # Every release has written the timeline's first point, with a time to the nanosecond, and kept it.
    birthmark = json.dumps(summary.timeline[:1] or (summary.seed, summary.seconds))
    return Source(
        key=hashlib.sha256(birthmark.encode()).hexdigest()[:12],
        path=str(summary.path.resolve()),
        seed=summary.seed,
        seconds=summary.seconds,
        cases=summary.cases,
        mode=settings.get("mode", DEFAULT.name),
        settings={key: settings.get(key) for key in _OF_THE_COMPILER},
        versions=versions,
        counts={name: {topic: dict(store.counts(topic, name)) for topic in _TOPICS} for name in versions},
        facts={name: {fact: store.get(f"{fact} {name}", None) for fact in _FACTS} for name in versions},
        hits={name: dict(store.counts("hits", name)) for name in versions},
        untriaged=summary.untriaged,
        unconfirmed=store.get("unconfirmed", []),
    )

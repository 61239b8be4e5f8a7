"""What a campaign has found so far."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from graphfuzz.campaign.folder import finding_path, is_deleted
from graphfuzz.campaign.known import Known, first_match, label
from graphfuzz.campaign.marks import Mark, Marks
from graphfuzz.campaign.modes import DEFAULT
from graphfuzz.campaign.store import LAST_HITS, SOURCES, Store
from graphfuzz.campaign.unconfirmed import Unconfirmed
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.triage.finding import Finding, Fingerprint, worst_first
from graphfuzz.triage.status import DEALT_WITH, RETURNED


@dataclass(frozen=True)
class BackendSummary:
    name: str
    version: str
    verdicts: Counter[str]
    not_judged: Counter[str]  # cases, by the reason
    fuzz_seconds: float
    triage_seconds: float
    functions_reached: int
    functions: int  # 0 without native coverage
    blocks_reached: int
    blocks: int  # 0 until they have been found
    passes_fired: Counter[str]  # in the cases that were traced
    passes_never_fired: list[str]
    corpus: int
    findings: list[str]  # ids, of known ones too
    skipped: Counter[str]  # judged cases of which a part was left out, by the reason
    imported: str  # the compiler's file

    @property
    def title(self) -> str:
        return self.name if self.name.endswith(f"@{self.version}") else f"{self.name} {self.version}"

    @property
    def cases(self) -> int:
        return self.verdicts.total()


class Aim(NamedTuple):
    name: str  # of the pass
    fired: int
    cases: int


class Replayed(NamedTuple):
    """An older finding that the newer campaign did not meet."""

    finding: Finding
    outcome: str  # in words: how it fails or passes now, or why that is not known


@dataclass(frozen=True)
class Since:
    """A campaign against an older one. Each fault is in one list; known ones are in none."""

    path: Path  # of the older one
    new: list[Finding] = field(default_factory=list)
    returned: list[Replayed] = field(default_factory=list)
    still_there: list[Replayed] = field(default_factory=list)  # without an outcome if it was met again
    gone: list[Replayed] = field(default_factory=list)
    not_replayed: list[Replayed] = field(default_factory=list)

    @property
    def failing(self) -> list[Replayed]:
        """The older findings that fail when they are replayed, and are not dealt with."""
        rows = (*self.returned, *self.still_there)
        return [row for row in rows if row.outcome and row.finding.status not in DEALT_WITH]

    def to_json(self) -> dict[str, Any]:
        groups = ("still_there", "gone", "not_replayed", "returned")
        return {"path": str(self.path), "new": [finding.to_json() for finding in self.new]} | {
            name: [finding.to_json() | {"replay": outcome} for finding, outcome in getattr(self, name)]
            for name in groups
        }


@dataclass(frozen=True)
class Summary:
    path: Path
    seed: int | None
    seconds: float
    backends: list[BackendSummary]
    findings: list[Finding]  # to deal with: those that have returned, then the open ones, worst first
    known: list[tuple[Finding, Known]]
    found_after: dict[str, float]  # seconds, by finding
    untriaged: int  # failing cases that are saved, and wait
    dropped: int  # failing cases that were not saved, since too many like them were waiting
    unconfirmed: int  # failures that did not happen again
    own_faults: int
    timeline: list[dict[str, Any]]
    stopped: str = ""  # why this run ended early
    interrupted: bool = False
    mode: str = DEFAULT.name
    unconfirmed_failures: Sequence[Unconfirmed] = ()  # by symptom, without those that are known
    focus: Sequence[Aim] = ()
    deleted: Sequence[str] = ()  # findings whose folders are gone
    audited: int = 0  # repeats that were known by a likeness alone, and then reduced as a check
    mistaken: int = 0  # of those, the ones that were another fault
    marked: Sequence[Finding] = ()  # fixed, duplicate or wont-fix: not in `findings`, and no failures
    damaged_marks: Sequence[str] = ()  # what is wrong with each file
    since: Since | None = None
    sources: Sequence[dict[str, Any]] = ()  # of a merged campaign: each one's `path`, `seed` and `cases`

    @property
    def has_failed(self) -> bool:
        if self.since and self.since.failing:
            return True
        return bool(self.findings or self.untriaged or any(u.is_crash for u in self.unconfirmed_failures))

    @property
    def verdicts(self) -> Counter[str]:
        return sum((backend.verdicts for backend in self.backends), Counter())

    @property
    def cases(self) -> int:
        return self.verdicts.total()

    @property
    def judged(self) -> int:
        return sum(count for verdict, count in self.verdicts.items() if Verdict(verdict).is_judged)

    def to_json(self) -> dict[str, Any]:
        return {
            "path": str(self.path),
            "seed": self.seed,
            "cases": self.cases,
            "seconds": round(self.seconds, 2),
            "verdicts": dict(self.verdicts),
            "findings": [finding.to_json() for finding in self.findings],
            "known": [finding.to_json() | {"link": k.link, "note": k.note} for finding, k in self.known],
            "backends": [vars(backend) | {"cases": backend.cases} for backend in self.backends],
            "untriaged": self.untriaged,
            "dropped": self.dropped,
            "unconfirmed": self.unconfirmed,
            "unconfirmed_failures": [
                vars(entry) | {"folders": [str(self.path / folder) for folder in entry.folders]}
                for entry in self.unconfirmed_failures
            ],
            "focus": [{"pass": name, "fired": fired, "cases": cases} for name, fired, cases in self.focus],
            "deleted": list(self.deleted),
            "audited": self.audited,
            "mistaken": self.mistaken,
            "graphfuzz_faults": self.own_faults,
            "stopped": self.stopped,
            "marked": [finding.to_json() for finding in self.marked],
            "since": self.since and self.since.to_json(),
            "sources": list(self.sources),
        }


def summarize(
    path: Path, store: Store, known: Sequence[Known] | None = None, marks: Marks | None = None
) -> Summary:
    """`known` replaces the list that the campaign last ran with."""
    known = [Known(**entry) for entry in store.get("known", [])] if known is None else known
    stored, sources = store.findings(), store.get(SOURCES, [])
    marks = marks or marks_in(path, store)
    for finding in marks.findings:
        label(finding)
        finding.seen_in = [
            {"campaign": source["path"], "backend": name, "version": version, "hits": hits}
            for source in sources
            for name, version in source["versions"].items()
            if (hits := source["hits"].get(name, {}).get(finding.id))
        ]
    # A list of known findings may be older than the fix.
    matched = [(f, None if f.status == RETURNED else first_match(known, f)) for f in marks.findings]
    listed = sorted(worst_first(f for f, entry in matched if not entry), key=lambda f: f.status != RETURNED)
    unconfirmed = [Unconfirmed(**entry) for entry in store.get("unconfirmed", [])]
    blamed = {name for finding, _ in stored for name in finding.culprit}
    fired, tried = store.counts("focus fired"), store.counts("focus cases")
    backends = [_backend(store, name, version, blamed) for name, version in store.get("versions", {}).items()]
    events = store.counts("events")
    return Summary(
        path=path,
        seed=store.get("settings", {}).get("seed"),
        seconds=store.get("seconds", 0.0),
        backends=sorted(backends, key=lambda backend: backend.name),
        findings=[finding for finding in listed if finding.status not in DEALT_WITH],
        known=[(finding, entry) for finding, entry in matched if entry],
        found_after={finding.id: seconds for finding, seconds in stored if finding.id in marks.names},
        untriaged=len(store.failures()) + sum(source["untriaged"] for source in sources),
        dropped=events["dropped"],
        unconfirmed=events["unconfirmed"],
        own_faults=events["own faults"],
        timeline=store.timeline(),
        mode=store.get("settings", {}).get("mode", DEFAULT.name),
        unconfirmed_failures=[
            entry
            for entry in unconfirmed
            if not any(k.matches_text([entry.signature], entry.detail) for k in known)
        ],
        focus=[Aim(name, fired[name], tried[name]) for name in store.get("settings", {}).get("focus", ())],
        deleted=[finding.id for finding, _ in stored if finding.id not in marks.names],
        audited=events["audited"],
        mistaken=events["mistaken"],
        marked=[finding for finding in listed if finding.status in DEALT_WITH],
        damaged_marks=marks.damaged,
        sources=[{key: source[key] for key in ("path", "seed", "cases")} for source in sources],
    )


def marks_in(path: Path, store: Store, carried: Sequence[Mark] = ()) -> Marks:
    """With the findings whose folders are there, marked. `carried` is from an older campaign."""
    findings = [finding for finding, _ in findings_in(store) if not is_deleted(path, finding.id)]
    for finding in findings:
        finding.path = str(finding_path(path, finding.id))
    marks = Marks(path, findings, carried)
    marks.apply(store.get(LAST_HITS, {}))
    return marks


def fingerprints_in(store: Store) -> list[Fingerprint]:
    return [mark for name in store.get("versions", {}) for mark in store.fingerprints(name)]


def findings_in(store: Store) -> list[tuple[Finding, float]]:
    """With their variants and aliases, and the campaign's age when each was found."""
    found = store.findings()
    marks = defaultdict(list)
    for mark in fingerprints_in(store):
        marks[mark.finding].append(mark)
    for finding, _ in found:
        finding.learn(marks[finding.id])
    return found


def _backend(store: Store, name: str, version: str, blamed: set[str]) -> BackendSummary:
    seconds, fired = store.counts("seconds", name), store.counts("passes fired", name)
    blocks_reached, blocks = store.get(f"blocks of {name}", (0, 0))
    reached, functions = store.get(f"coverage of {name}", (0, 0))
    return BackendSummary(
        name=name,
        version=version,
        verdicts=store.counts("verdicts", name),
        not_judged=store.counts("excuses", name),
        fuzz_seconds=round(seconds["fuzz"], 2),
        triage_seconds=round(seconds["triage"], 2),
        functions_reached=reached,
        functions=functions,
        blocks_reached=blocks_reached,
        blocks=blocks,
        passes_fired=fired,
        passes_never_fired=sorted(store.counts("passes run", name).keys() - fired.keys() - blamed),
        corpus=store.corpus_size(name),
        findings=sorted(store.counts("hits", name)),
        skipped=store.counts("skipped", name),
        imported=store.get(f"file of {name}", ""),
    )


def read_summary(path: Path, known: Sequence[Known] | None = None) -> Summary:
    """Also of a campaign that is running."""
    with closing(Store(path, writable=False)) as store:
        return summarize(path, store, known)

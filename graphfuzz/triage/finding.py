"""A finding: one fault, with the smallest case that shows it."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Self

from graphfuzz.triage.older import inferred
from graphfuzz.triage.severity import Rank, rank

FORMAT = 1  # of finding.json
LOG_FILE = "log.txt"
REALISTIC = "realistic"  # the folder of that form
_PRINTED = """
    id path backend version level verdict signature aliases title culprit stage operators variants nodes hits
    detail disputed reproduced attempts mode oracle options stack earlier reduced imported
    signature_version alias_ids severity severity_reason status note link releases duplicate_of seen_in
"""
_ELSEWHERE = {
    "hits",
    "variants",
    "aliases",
    "path",
    "status",
    "note",
    "link",
    "releases",
    "duplicate_of",
    "seen_in",
}


def finding_id(backend: str, signature: str) -> str:
    """It follows from the signature, so it is the same in every campaign."""
    return f"{backend}-{hashlib.sha256(signature.encode()).hexdigest()[:8]}"


@dataclass
class Finding:
    backend: str
    version: str
    level: str  # the lowest at which it fails
    verdict: str
    signature: str
    title: str
    culprit: list[str]  # the passes whose removal cures it
    stage: str  # where it is, if no pass is to blame
    operators: list[str]
    nodes: int
    original_nodes: int
    detail: str
    disputed: bool
    reproduced: int  # in a fresh worker, out of `attempts`
    attempts: int
    seed: str  # of the original case; empty for a user's model
    results: list[dict[str, Any]]  # at every level, and on the other backends
    opinions: dict[str, str]  # the verdict on each implementation that is not under test
    comparison: list[dict[str, Any]]  # expected against actual, for some elements
    text: str
    drawing: dict[str, Any]
    log: str
    platform: dict[str, str]
    mode: str = "graph"
    oracle: str = "reference"
    release: str = ""  # if one was asked for by NAME@RELEASE
    argument: str = ""  # of NAME@ARGUMENT: the command or function under test
    hits: int = 1
    path: str = ""
    variants: list[str] = field(default_factory=list)  # the operators and dtypes that it was seen with
    aliases: list[str] = field(default_factory=list)  # the other signatures that it has had
    options: dict[str, Any] = field(default_factory=dict)  # of the compiler
    script: str = ""  # the whole reproduction, which reports show
    script_runs: dict[str, str] = field(
        default_factory=dict
    )  # by file: "" if it failed as stated, or why not
    pass_diff: str = ""  # the program before and after the culprit
    diff_caption: str = ""  # what its two sides are
    definitions: dict[str, str] = field(default_factory=dict)  # links, by operator
    caveats: dict[str, str] = field(default_factory=dict)  # what it takes that few users do, and of what kind
    realistic: dict[str, Any] = field(default_factory=dict)  # its `text`, `detail`, `comparison`, `drawing`
    cure: str = ""  # what disabling passes does, in Markdown
    stack: list[str] = field(default_factory=list)  # of a crash, the innermost frame first
    earlier: int = 0  # how many other programs its process must run first
    first_failure: int = 0  # of one that not every run shows: the first run of a new process that did
    reduced: bool = True
    imported: str = ""  # the compiler's file
    signature_version: int = 1
    former_signatures: list[str] = field(default_factory=list)  # the aliases that are of earlier versions
    status: str = "open"
    note: str = ""
    link: str = ""
    releases: dict[str, Any] = field(default_factory=dict)  # the published ones that have it
    duplicate_of: str = ""  # an id
    seen_in: list[dict[str, Any]] = field(default_factory=list)  # each `campaign` merged, with its `hits`

    def __post_init__(self) -> None:
        self.aliases = sorted({*self.aliases, *self.former_signatures})

    def learn(self, marks: Sequence["Fingerprint"]) -> None:
        """The variants and aliases that a campaign has met."""
        self.variants = sorted({mark.variant for mark in marks})
        current = {self.signature, *(mark.signature for mark in marks)}
        former = {*self.former_signatures, *(mark.former_signature for mark in marks)} - current - {""}
        self.former_signatures = sorted(former)
        self.aliases = sorted((current | former) - {"", self.signature})

    @property
    def id(self) -> str:
        return finding_id(self.backend, self.signature)

    @property
    def alias_ids(self) -> list[str]:
        return [finding_id(self.backend, alias) for alias in self.aliases]

    @property
    def rank(self) -> Rank:
        return rank(self.verdict, self.detail, self.caveats, self.disputed)

    @property
    def severity(self) -> str:
        return self.rank.severity

    @property
    def severity_reason(self) -> str:
        return self.rank.reason

    @property
    def blamed(self) -> str:
        return " + ".join(self.culprit) or f"{self.stage}: {', '.join(self.operators)}"

    @property
    def witnesses(self) -> list[str]:
        """The implementations and levels that gave the expected result."""
        passed = [f"{r['backend']} at level {r['level']}" for r in self.results if r["verdict"] == "pass"]
        return [*(name for name, verdict in self.opinions.items() if verdict == "pass"), *passed]

    def to_json(self) -> dict[str, Any]:
        """What commands print."""
        return {key: getattr(self, key) for key in _PRINTED.split()}

    def to_record(self) -> dict[str, Any]:
        """What is stored. Hits, variants and marks are kept elsewhere, and a folder may move."""
        record = {key: value for key, value in asdict(self).items() if key not in _ELSEWHERE}
        return {
            "format": FORMAT,
            "id": self.id,
            "severity": self.severity,
            "severity_reason": self.severity_reason,
            **record,
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        finding = cls(**{f.name: record[f.name] for f in fields(cls) if f.name in record})
        return finding if "caveats" in record else replace(finding, **inferred(vars(finding)))


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda f: (f.rank.place, f.backend, f.verdict, f.blamed, f.id))


@dataclass(frozen=True)
class Fingerprint:
    """Enough of a reduced case to know its fault again. A finding has one for each variant."""

    finding: str
    symptom: str
    traits: frozenset[str]
    culprit: tuple[str, ...]
    level: str
    variant: str
    signature: str = ""  # of this variant, which may not be its finding's
    loose_signature: str = ""  # variants that share one are one fault, whatever their signatures
    version: int = 1  # of the signature
    former_signature: str = ""
    family: str = ""  # the symptom and the code to blame: within one, a case may differ by a bystander
    parts: tuple[str, ...] = ()  # of its outline
    bystanders: tuple[str, ...] = ()
    is_steady: bool = True

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        values: dict[str, Any] = {key: tuple(x) if isinstance(x, list) else x for key, x in record.items()}
        values.setdefault("loose_signature", values.pop("kinship", ""))  # its name in format 1
        values["traits"] = frozenset(record["traits"])
        return cls(**values)

    @property
    def is_deadly(self) -> bool:
        return self.symptom.startswith(("crash", "timeout", "out-of-memory"))

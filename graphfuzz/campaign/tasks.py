"""What the coordinator asks of a job, and what comes back. Nothing here refers to a shared disk."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from graphfuzz.oracle.kind import Guidance
from graphfuzz.triage.finding import Finding, Fingerprint


@dataclass(frozen=True)
class Knowledge:
    """What the campaign has learned about one backend."""

    guidance: Guidance
    faults: Sequence[tuple[Fingerprint, int]]  # with how often each has been hit


@dataclass(frozen=True)
class Failure:
    """A failing case that is not yet triaged."""

    index: int
    backend: str  # here and in the tasks, a target's label
    level: str
    verdict: str
    symptom: str
    detail: str
    files: Mapping[str, bytes]
    urgent: bool = False  # another release passes it


@dataclass(frozen=True)
class FuzzTask:
    backend: str
    knowledge: Knowledge
    indices: range
    seconds: float  # it stops early once these are spent


@dataclass(frozen=True)
class TriageTask:
    backend: str
    knowledge: Knowledge
    failure: Failure


@dataclass(frozen=True)
class OwnFault:
    """graphfuzz itself failed on a case."""

    index: int
    trace: str
    files: Mapping[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class Novelty:
    """A case that reached something which its job had not seen."""

    signals: set[str]
    functions: set[int]
    recipe: str | None


@dataclass
class Report:
    version: str = ""
    verdicts: Counter[str] = field(default_factory=Counter)
    supported: Counter[str] = field(default_factory=Counter)  # by feature
    declined: Counter[str] = field(default_factory=Counter)
    excuses: Counter[str] = field(default_factory=Counter)  # why cases were not judged
    hits: Counter[str] = field(default_factory=Counter)  # by finding
    failures: list[Failure] = field(default_factory=list)
    own_faults: list[OwnFault] = field(default_factory=list)
    fingerprints: list[Fingerprint] = field(default_factory=list)
    novelties: list[Novelty] = field(default_factory=list)
    fired: Counter[str] = field(default_factory=Counter)  # by pass; 0 for one that ran and did nothing
    functions: int = 0  # in the compiler's native library
    no_coverage: str = ""
    finding: tuple[Finding, dict[str, bytes]] | None = None
    variant: Mapping[str, bytes] = field(default_factory=dict)  # a new reduced case of an earlier finding

    @property
    def attempts(self) -> int:
        return self.verdicts.total() + len(self.own_faults)


Task = FuzzTask | TriageTask

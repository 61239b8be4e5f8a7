"""What a kind of case provides, so that campaigns and triage need to know none."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar, runtime_checkable

from graphfuzz.oracle.caveats import Caveats
from graphfuzz.oracle.check import Checkable, Result
from graphfuzz.oracle.reproduction import Reproduction
from graphfuzz.sandbox.history import PastRun
from graphfuzz.sandbox.worker import Worker


class Case(Checkable, Protocol):
    @property
    def size(self) -> int:
        """In nodes."""

    def features(self, place: str = "") -> set[str]:
        """What a compiler has to support; or only what the place that it names needs."""

    def files(self) -> dict[str, bytes]: ...


@dataclass(frozen=True)
class Guidance:
    """What a campaign has learned about a backend, for generating its next cases."""

    steering: Mapping[str, float] = field(default_factory=dict)  # the chance that a drawn feature is kept
    usage: Mapping[str, int] = field(default_factory=dict)  # how often each feature has run
    corpus: Sequence[str] = ()  # entries of cases that reached something new
    level: str = ""  # at which the case will run, if that is only one


class Outline(NamedTuple):
    """A reduced case in a few words that leave out its shapes, and its dtypes where they do not matter."""

    text: str
    conditions: int = 0  # how many attributes it takes to make it fail
    is_plain: bool = False  # a single node that needs no attribute and no special dtype
    source: str = ""  # of several nodes: the operator that the others follow from
    core: str = ""  # what is left of `text` where a small part of the compiler is to blame
    parts: tuple[str, ...] = ()  # of `text`, one for each operator
    bystanders: tuple[str, ...] = ()  # those parts that a rewrite may merely pass through
    need: str = ""  # a sort of value that reduction could not take away, such as "large integers"


C = TypeVar("C", bound=Case)


class Kind(Protocol[C]):
    name: str  # as in --mode

    def generate(self, seed: str, worker: Worker, guidance: Guidance) -> C: ...

    def fine_features(self, case: C) -> set[str]:
        """What it is made of, in the terms in which a campaign looks for something new."""

    def corpus_entry(self, case: C) -> str | None:
        """The case as a corpus keeps it."""

    def load(self, files: Mapping[str, bytes]) -> C: ...

    def shrinkers(self, worker: Worker) -> Sequence[Callable[[C], Sequence[Callable[[], C | None]]]]:
        """Each lists edits that make a case strictly simpler. An edit gives None if it would not be valid."""

    def finishers(self, worker: Worker) -> Sequence[Callable[[C], Sequence[Callable[[], C | None]]]]:
        """Edits that come last, since they make a case easier to read but harder to shrink."""

    def parts(self, case: C) -> Sequence[Callable[[], C | None]]:
        """Edits after which any failure is still the same fault, such as leaving nodes out."""

    def traits(self, case: C, output: str = "") -> frozenset[str]:
        """What the case is made of, or only the part behind one output."""

    def required_traits(self, case: C, exact: bool) -> frozenset[str]:
        """Of a reduced case: the traits that any case containing it has, with or without its exact dtypes."""

    def outline(self, case: C) -> Outline: ...

    def variant(self, case: C) -> str:
        """A reduced case in a few words that tell it from others of the same fault."""

    def subject(self, case: C) -> str:
        """A reduced case as a title names it."""

    def caveats(self, case: C, worker: Worker) -> Caveats:
        """What it has that an ordinary program lacks."""

    def realistic_edits(self, case: C, worker: Worker) -> Sequence[Callable[[], C | None]]:
        """Edits that may leave it with fewer caveats, though larger."""

    def describe(self, case: C) -> dict[str, Any]:
        """For reports: `text`, `files` to store beside it, a `drawing`, `operators` and `definitions`."""


@runtime_checkable
class Scripting(Protocol):
    """A kind that writes a finding's repro.py itself."""

    def script(self, case: Any, result: Result, worker: Worker) -> str:
        """Plain source, which reports show. If it is empty, the backend's stages make the script."""


@runtime_checkable
class Reproducing(Protocol):
    """A kind that writes the short script of a report itself."""

    def reproduction(
        self, case: Any, result: Result, worker: Worker, culprit: Sequence[str]
    ) -> Reproduction | None:
        """Of one run. With None, it is written from the backend's calls, if that can be done."""


@runtime_checkable
class Restating(Protocol):
    """A kind whose cases may have a form that is shorter to write down."""

    def restated(self, case: Any, result: Result) -> Any | None:
        """A script shows that form if it fails in the same way."""


@runtime_checkable
class Normalizing(Protocol):
    """A kind in which one fault has many reduced cases. What they share becomes an alias."""

    def normalizers(self, worker: Worker) -> Sequence[Callable[[Any], Sequence[Callable[[], Any | None]]]]:
        """As `shrinkers`, but the same symptom after an edit is the same fault, at whatever level."""

    def root_cause(self, case: Any, result: Result, worker: Worker) -> str:
        """What the compiler was caught doing wrong, however that shows; or nothing."""


@runtime_checkable
class Replaying(Protocol):
    """A `Scripting` kind whose programs the backend's stages cannot run."""

    def replay(self, earlier: Sequence[PastRun]) -> str:
        """Source that runs these in order, to stand before a script."""

"""What the commands need of a kind of case: its options, its files, and its part of a report."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, ClassVar

from graphfuzz.errors import InputError
from graphfuzz.oracle.kind import Case, Guidance, Kind
from graphfuzz.oracle.support import supported
from graphfuzz.sandbox.worker import Worker

MAX_ELEMENTS = 2**27  # of one tensor, by default


@dataclass(frozen=True)
class CaseSettings:
    """The settings that say what cases to make. Each kind reads its own."""

    backends: tuple[str, ...] = ()  # none means all that are usable
    plugins: tuple[str, ...] = ()
    nodes: int = 10
    operators: tuple[str, ...] = ()
    exclude_operators: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    oracles: tuple[str, ...] = ()  # none means the reference, and now and then a cheap one
    focus: tuple[str, ...] = ()  # passes to aim at
    solver: str = "auto"
    plain: bool = False  # small graphs of standard operators, on ordinary values
    max_operands: int | None = None
    max_rank: int | None = None
    max_dim: int | None = None
    density: float | None = None
    patterns: tuple[str, ...] = ()


@dataclass(frozen=True)
class Loading:
    """How to make cases of one file."""

    inputs: Sequence[Path] = ()
    shapes: Sequence[str] = ()
    seed: int = 0
    max_elements: int = MAX_ELEMENTS
    oracles: Sequence[str] = ()  # they replace the one that a finding records
    trusted: bool = False  # the user named this very file, or gave --trust-code
    workers: Callable[[], list[Worker]] = list  # those that the file will run on
    # The named backend's worker, and then the file's own. None is started until it is asked to run something.
    helpers: Callable[[str], list[Worker]] = lambda _: []


class Mode:
    """The coordinator holds one, so a subclass imports what is heavy only inside its methods."""

    name: ClassVar[str]  # as in --mode
    languages: ClassVar[tuple[str, ...]]  # of the backends that it uses by default
    on_request: ClassVar[tuple[str, ...]] = ()  # more languages, for backends that are asked for by name
    unit: ClassVar[str] = "node"  # of a case's size
    choices: ClassVar[Mapping[str, tuple[str, ...]]] = {}  # the words that its settings take, by setting

    can_focus: ClassVar[bool] = False
    triage_share: ClassVar[float] = 0.24  # of a campaign's time, apart from its end

    case_files: ClassVar[tuple[str, ...]] = ()  # names that make a folder one case
    suffixes: ClassVar[tuple[str, ...]] = ()  # of the files that it claims
    loose_suffixes: ClassVar[tuple[str, ...]] = ()  # of those that a search takes under any name

    text_is_script: ClassVar[bool] = False  # a finding's script holds its text, so reports show only that
    dispute: ClassVar[str] = "Every implementation that ran this program disagrees with the expected result."

    @property
    def takes(self) -> tuple[str, ...]:
        return (*self.languages, *self.on_request)

    def check(self, settings: CaseSettings) -> None:
        """Raises InputError for a bad setting, before any folder is made."""
        if set(settings.oracles) - {"reference", *self.choices.get("oracles", ())}:
            raise InputError(f"--oracle is for graphs; --mode {self.name} has oracles of its own")
        if settings.focus and not self.can_focus:
            raise InputError(f"--focus is for graphs, not for --mode {self.name}")

    def kind(self, settings: CaseSettings) -> Kind[Any]:
        raise NotImplementedError

    def cases(self, seed: int, settings: CaseSettings, workers: Sequence[Worker]) -> Iterator[Case]:
        """For `gen`. The workers are the default ones unless -b names some, which must support each case."""
        kind = self.kind(settings)
        first = next((worker for worker in workers if settings.backends or worker.is_usable()), None)
        if first is None:
            raise InputError(f"no backend of --mode {self.name} is usable; `graphfuzz backends` says why")
        if not settings.backends:
            return (kind.generate(f"{seed}/{index}", first, Guidance()) for index in count())
        return supported(seed, lambda name, guidance: kind.generate(name, first, guidance), workers)

    def corpus_entries(self, path: Path, trust_code: bool) -> list[str]:
        """Of a user's file, or of a folder of them, for the corpus."""
        raise InputError(f"--mode {self.name} has no corpus")

    def corpus_cases(self, entries: Sequence[str], settings: CaseSettings) -> Iterator[Case]:
        raise InputError(f"the corpus of --mode {self.name} cannot be written out")

    def claims(self, file: Path) -> bool:
        """It may read the file, which may not exist."""
        return file.suffix.lower() in self.suffixes

    def collects(self, file: Path) -> bool:
        """Whether a file in a searched folder is a case by itself."""
        return file.suffix.lower() in self.loose_suffixes and self.claims(file)

    def case_in(self, folder: Path) -> Path | None:
        """The file that makes this folder one case."""
        return next((folder / name for name in self.case_files if (folder / name).is_file()), None)

    def load(self, file: Path, loading: Loading) -> Mapping[str, Case]:
        """By where their inputs came from."""
        raise NotImplementedError

    def checks(
        self, case: Case, oracles: Sequence[str], workers: Sequence[Worker], tell: Callable[[str], None]
    ) -> Iterator[tuple[str, Case, list[Worker]]]:
        """What to check of a loaded case under --oracle, by the oracle's name, and where."""
        yield "reference", case, list(workers)

    def justification(self, verdict: str, oracle: str) -> str:
        """For report.md: why the expected result is right."""
        raise NotImplementedError

    def hint(self, backends: Sequence[str]) -> str:
        """A remark under the summary of a campaign on the backends with these names."""
        return ""

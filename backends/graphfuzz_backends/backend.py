"""What a compiler has to provide."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import sys
import textwrap
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from graphfuzz_backends.losses import ONE_STEP
from graphfuzz_backends.sides import Blamed, Show, show_both_ways

# An ONNX model of one Relu. Its last byte is the opset.
SMALLEST_MODEL = bytes.fromhex(
    "08073a2d0a0e0a0178120179220452656c753a001201675a0b0a017812060a0408011200620b0a01"
    "7912060a040801120042040a00100d"
)


class Release(NamedTuple):
    version: str
    levels: Sequence[str]
    max_opset: int
    note: str = ""  # why some level is missing
    operators: Sequence[str] = ()  # the types of node that it imports, if it can list them
    takes_functions: bool = True  # a model's local ones
    min_opset: int = 0  # a campaign starts no graph at an older one


class BadOption(Exception):
    """From `start`: why one of the user's options cannot be used."""


class Backend:
    """A compiler, as three stages: `load`, `build` and `execute`.

    The stages are static and import what they use, because their source becomes a finding's
    `repro.py`: a worker runs just what the bug report shows.
    """

    name: ClassVar[str]
    # For one that shares its name: NAME-LANGUAGE, which is what -b NAME means in a mode of that language.
    listed_as: ClassVar[str] = ""
    module: ClassVar[str]  # installed, if this can be imported
    package: ClassVar[str] = ""  # its name in the package index, for NAME@RELEASE
    has_large_releases: ClassVar[bool] = False  # gigabytes each, so none is installed unasked
    release_variant: ClassVar[str] = ""  # tells its environments from those of another backend of `package`
    install_hint: ClassVar[str] = ""
    by_default: ClassVar[bool] = True  # it is tested without being named
    takes_options: ClassVar[bool] = False  # from --option KEY=VALUE
    # It finds a model's external data in the working directory, and so can take one above 2 GiB.
    reads_external_data: ClassVar[bool] = False
    feeds_initializers: ClassVar[bool] = False  # one that is an input too may be given another value
    needs_gpu: ClassVar[bool] = False
    language: ClassVar[str] = "onnx"  # of the programs that it takes: "onnx", "torch", "program", "tir"...
    namespaces: ClassVar[tuple[str, ...]] = ()  # the other domains that it imports, such as "com.microsoft"
    declined_dtypes: ClassVar[tuple[str, ...]] = ()  # those that a campaign need not draw, such as "float64"
    levels: ClassVar[tuple[str, ...]]  # from the least optimized to the most
    rare_levels: ClassVar[tuple[str, ...]] = ()  # slow ones, which a campaign draws less often
    levels_from_options: ClassVar[tuple[str, ...]] = ()  # those that only an option brings
    opt_in_levels: ClassVar[tuple[str, ...]] = ()  # those with passes that do not run by default
    realistic_levels: ClassVar[dict[str, str]] = {}  # for a level that nobody uses, the one that people do
    rare_weight: ClassVar[float] = 0.3
    second_level_share: ClassVar[float] = 1.0  # of a campaign's cases, which run at another level too
    main_level: ClassVar[str] = ""  # at which a campaign runs every case, if not the highest
    # If a campaign runs each case at one level only: their shares of the time, until findings shift them.
    level_shares: ClassVar[dict[str, float]] = {}
    # It holds the reference too. In place of the three stages it has services: `trials`, `blame`, `parts`.
    judges_itself: ClassVar[bool] = False
    batches: ClassVar[dict[str, int]] = {}  # how many programs it takes at once, by level
    queue: ClassVar[int] = 1  # how many programs a campaign sends in one request, if each is quick
    input_sets: ClassVar[int] = 1  # for each compile in a campaign, if compiling is slow
    varied_share: ClassVar[float] = 0.2  # of a campaign's cases, which draw from `varied_settings`
    thread_option: ClassVar[str] = ""  # the option that sets how many threads a kernel may use
    model_levels: ClassVar[tuple[str, ...]] = ()  # those for a real model, where others would be too slow
    native_library: ClassVar[str] = ""  # a pattern for the name of the one whose coverage guides a campaign
    timeout: ClassVar[float] = 60.0  # seconds, for a generated case
    helpers: ClassVar[tuple[Callable[..., Any], ...]] = ()  # functions that the stages call
    # The further stages that it has, for more oracles: `build_threaded(model, level, disabled, threads)`;
    # `save(program, level, disabled)`, the optimized program; `differentiate(compiled, inputs, weights)`.
    extras: ClassVar[tuple[str, ...]] = ()
    # A level without the code under test. What fails there too is someone else's fault.
    control: ClassVar[str] = ""
    # A level at which another runtime runs its result. What passes there is the usual runtime's fault.
    second_runtime: ClassVar[str] = ""
    # What NAME@... holds, if that is no release or interpreter but an argument of the constructor.
    argument: ClassVar[str] = ""

    # Patterns for messages in which the compiler declines a program in so many words.
    declines: ClassVar[tuple[str, ...]] = ()
    # Patterns whose group is the node, operator or pass that a failure is about. The log is searched too.
    places: ClassVar[tuple[str, ...]] = ()

    # Patterns whose group is the reason for an error, where its first sentence is the same for many.
    reasons: ClassVar[tuple[str, ...]] = ()
    # Patterns for messages that tell of a broken invariant, whatever else they say.
    assertions: ClassVar[tuple[str, ...]] = ()
    # Patterns for the limits that it states through a failed check. No other failed check is a refusal.
    checked_limits: ClassVar[tuple[str, ...]] = ()
    # Patterns for a check that an operator's own code makes on purpose, in a message or a log. It ranks low.
    operator_checks: ClassVar[tuple[str, ...]] = ()

    # Patterns for what says nothing about the fault, in a message or in the place that raised it.
    boilerplate: ClassVar[tuple[str, ...]] = ()
    # Patterns for the paths of source files that many passes call. A check that fails in one of them is
    # one finding, whichever pass leads there.
    shared_code: ClassVar[tuple[str, ...]] = ()
    # Patterns for native functions that only pass a crash on, such as the IR's constructors. None signs one.
    shared_functions: ClassVar[tuple[str, ...]] = ()
    # Passes that do their work with another's code, and that other. A fault of both is one finding.
    shared_passes: ClassVar[dict[str, str]] = {}
    # The `need`s of reduced cases that lead to one fault, whichever operator shows it.
    shared_needs: ClassVar[tuple[str, ...]] = ()
    # Options that switch on a pass which gives up accuracy, and that pass.
    lossy_options: ClassVar[dict[str, str]] = {}
    # What to call the place of a fault that no pass can be blamed for, by the stage in which it shows.
    stages: ClassVar[dict[str, str]] = {"import": "import", "compile": "code generation", "run": "kernel"}
    # Its service "failing step" says where in its pipeline a `program` (base64) stops at a `level`.
    names_failing_step: ClassVar[bool] = False

    forks: bool = True  # a worker may serve from forks of itself; `start` clears it if it has touched a GPU

    tool: str = ""  # what its `argument` puts under test, for reports
    signed_as: str = ""  # what signatures add, to tell that from other tools

    # Set before `start`, and in the main process too.
    options: dict[str, Any] = {}
    folder: str = ""  # the user's working directory, which is not a worker's

    def lacks(self) -> str:
        """What this machine lacks besides `module`, such as "needs a CUDA device". Imports no compiler."""
        return ""

    def spelled_out(self) -> str:
        """Its `argument`, in a form that means the same in any folder."""
        return ""

    def anchored(self, text: str, folder: Path) -> str:
        """An `argument` as a campaign stores it. Relative paths start at `folder`."""
        return text

    def imported(self) -> str:
        """After `start`: the file of the code under test."""
        return getattr(sys.modules.get(self.module), "__file__", None) or ""

    def requirements(self, release: str) -> list[str]:
        """What to install beside that release of `package`."""
        return ["numpy", "ml_dtypes"]

    def start(self) -> Release:
        """Import and set up the compiler, once in each worker. It may raise BadOption."""
        raise NotImplementedError

    def warm_up(self) -> None:
        """Work that every fork would otherwise repeat. A mere listing of backends leaves it out."""

    @staticmethod
    def load(program: bytes) -> Any:
        return program

    @staticmethod
    def build(model: Any, level: str, disabled: Sequence[str]) -> Any:
        raise NotImplementedError

    @staticmethod
    def execute(compiled: Any, inputs: dict[str, Any]) -> list[Any]:
        raise NotImplementedError

    def claims_option(self, key: str) -> bool:
        """Whether the key is plainly its own, and so no other backend's. Called outside the worker."""
        return False

    def varied_settings(self, program: bytes) -> Mapping[str, Sequence[Any]]:
        """Options that bear on this program, with their other values. Called outside the worker."""
        return {}

    def configure(self, settings: Mapping[str, Any]) -> None:
        """Before each run: the case's options, and over them the user's."""

    def preamble(self, settings: Mapping[str, Any]) -> str:
        """Source that does for `script` what `configure` does in a worker."""
        return ""

    def liberties(self, settings: Mapping[str, Any]) -> Sequence[str]:
        """Its documented departures from exact arithmetic on this machine. Called outside the worker."""
        return ()

    def excused(self) -> list[str]:
        """After each run: the reasons for which it left out a part of the program. A campaign counts them."""
        return []

    def script(self) -> str:
        """Source that defines the three stages."""
        return source_of(*self.helpers, self.load, self.build, self.execute)

    def cure(self, culprit: Sequence[str]) -> str:
        """Markdown for a bug report: what the blamed passes have to do with it. Called outside the worker."""
        return f"{cured_without(culprit)}\nTo see it: `python repro.py {' '.join(culprit)}`"

    def compile_call(self, level: str) -> str:
        """For a backend of torch programs: source that compiles `model`, if one plain expression does."""
        return ""

    def pass_family(self, name: str) -> str:
        """For a pass that is listed under several names, the one that signatures use."""
        return name

    def lossy_passes(self, program: bytes) -> list[str]:
        """Those that may change this program's results by design. Called outside the worker."""
        return []

    def loss(self, name: str) -> str:
        """All that a lossy pass may lose, out of `graphfuzz_backends.losses`."""
        return ONE_STEP

    def traced_build(self, model: Any, level: str) -> tuple[Any, dict[str, bool]]:
        """`build`, and for each pass that ran, whether it changed the program."""
        return self.build(model, level, []), {}

    def fires(self, model: Any, level: str, name: str) -> bool:
        """Whether a pass changes the program, for one that `traced_build` does not see."""
        return False

    def traced_passes(self) -> list[str]:
        """Those that --focus takes: of these, it can be told whether they fire."""
        if self.language != "onnx":
            return []
        self.configure(self.options)
        fired = self.traced_build(self.load(SMALLEST_MODEL), self.levels[-1])[1]
        return list(dict.fromkeys(map(self.pass_family, fired)))

    def optional_passes(self, level: str) -> list[str]:
        """What `build` can disable. Other things equal, the earliest that cures is blamed."""
        return []

    def can_disable(self, name: str) -> bool:
        """Whether a run can do without that part, though `optional_passes` does not list it."""
        return False

    def pinpoints(self, name: str) -> bool:
        """Whether a part is so small that all its failures of one symptom are one fault."""
        return False

    def clears_the_way(self, name: str) -> bool:
        """Whether a pass mostly just lets others fire. Such passes are blamed last."""
        return False

    def bisect(self, level: str, is_good: Callable[[], bool]) -> list[str]:
        """For a compiler that finds the guilty pass itself, by asking `is_good` in various set-ups."""
        return []

    def optimized(self, program: bytes, level: str, disabled: Sequence[str]) -> str | bytes | None:
        """What the passes make of a program, as text or in its `language`. By default from `save`."""
        return getattr(self, "save")(program, level, disabled) if "save" in self.extras else None  # noqa: B009

    def show_passes(self, case: Blamed, show: Show) -> None:
        """For a finding's diff: call `show` with the program on both sides of the guilty passes."""
        show_both_ways("The optimized program", self.optimized, case, show)

    def shared_fault(self, program: bytes, level: str, culprit: Sequence[str]) -> list[str]:
        """Of a wrong value: code that many passes use and the kind of input, if it can be caught wrong.

        One that `judges_itself` is asked about errors too. A third item is signed as the symptom.
        """
        return []

    def shared_crash(self, program: bytes, culprit: Sequence[str]) -> list[str]:
        """The same of a crash, for one that `judges_itself`. It must not run the program."""
        return []

    def derive(self, program: bytes) -> list[str]:
        """Programs in its own language that it makes of an ONNX model, to be used as seeds."""
        return []

    def serve(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Whatever else its kind of case asks of the compiler, in JSON."""
        raise NotImplementedError

    def tidy(self) -> None:
        """Drop what a case has left behind."""


def cured_without(culprit: Sequence[str]) -> str:
    return f"The result is right with {' and '.join(f'`{name}`' for name in culprit)} disabled."


def listed_name(backend: type[Backend]) -> str:
    """A subclass with a name of its own does not take its parent's place."""
    names = (vars(ancestor).get("listed_as") or vars(ancestor).get("name") for ancestor in backend.__mro__)
    return next(filter(None, names))


def source_of(*functions: Callable[..., Any]) -> str:
    sources = (textwrap.dedent(inspect.getsource(function)) for function in functions)
    return "\n\n".join(source.removeprefix("@staticmethod\n") for source in sources)


def find_backend(source: str, *argument: str) -> Backend:
    """From `module:Class` or `path/to/file.py:Class`."""
    place, _, name = source.rpartition(":")
    return getattr(import_place(place), name)(*argument)


@cache
def import_place(place: str) -> Any:
    if not place.endswith(".py"):
        return importlib.import_module(place)
    spec = importlib.util.spec_from_file_location(f"graphfuzz_plugin_{Path(place).stem}", place)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module  # where `inspect` and dataclasses look for it
    spec.loader.exec_module(module)
    return module

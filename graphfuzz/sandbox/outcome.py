"""What goes into a worker, and what comes out."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, NamedTuple

from graphfuzz.sandbox.crash import last_words, sanitizer_report, top_functions
from graphfuzz.sandbox.stack import OUR_FRAME, Frame, stack_in
from graphfuzz_backends import Backend
from graphfuzz_backends.worker import STAGE_MARK

_FRAME = re.compile(r'File "([^"]*?([^"/]+))", line \d+, in (\S+)')


TOO_LARGE = "it cannot be given a model above 2 GiB"


class ExternalData(NamedTuple):
    folder: str
    size: int  # in bytes


@dataclass(frozen=True)
class Program:
    code: bytes
    inputs: dict[str, Any]
    later_inputs: Sequence[dict[str, Any]] = ()  # run next by the same compiled program; outputs are joined
    second_code: bytes | None = None
    routine: str = "once"  # see `graphfuzz_backends.routines`
    options: Mapping[str, Any] = field(default_factory=dict)  # of the routine
    settings: Mapping[str, Any] = field(default_factory=dict)  # of the compiler, for this program alone
    beside: ExternalData | None = None  # weights that `code` only refers to
    feeds_initializer: bool = False

    @property
    def codes(self) -> list[bytes]:
        return [self.code] if self.second_code is None else [self.code, self.second_code]

    @property
    def input_sets(self) -> list[dict[str, Any]]:
        return [self.inputs, *self.later_inputs]

    @property
    def header(self) -> dict[str, Any]:
        """With `buffers`, the program as it is sent and stored."""
        how: dict[str, Any] = {
            "routine": self.routine,
            "options": dict(self.options),
            "settings": dict(self.settings),
        }
        how |= {"folder": self.beside.folder} if self.beside else {}
        return how | {"codes": len(self.codes), "inputs": list(map(list, self.input_sets))}

    @property
    def buffers(self) -> list[Any]:
        return [*self.codes, *(array for inputs in self.input_sets for array in inputs.values())]


class Failure(StrEnum):
    UNSUPPORTED = "unsupported"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out-of-memory"
    SLOW = "slow"


@dataclass(frozen=True)
class Outcome:
    outputs: list[Any] = field(default_factory=list)
    failure: Failure | None = None
    message: str = ""
    stage: str = ""  # import, compile or run
    place: str = ""  # the node or operator that the compiler names
    log: str = ""
    bare_message: str = ""  # the message without boilerplate
    origin: str = ""  # the file that raised it, with the function if that is Python
    in_shared_code: bool = False  # that file is called by many passes
    # From a backend that judges itself: a `detail`, which is empty if it passes, and perhaps a `difference`.
    judged: Mapping[str, Any] | None = None
    reason: str = (
        ""  # what `bare_message` leaves out: a crash's assertion or sanitizer report, or an inner error
    )
    functions: tuple[str, ...] = ()  # of a crash: the compiler's innermost ones
    stack: tuple[str, ...] = ()


class ServiceFailed(Exception):
    """A backend's service raised an exception, or took the worker with it."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.message)
        self.outcome = outcome


@dataclass
class Watch:
    """Asks what runs do inside the compiler, and collects the answers."""

    cover: bool = False  # which native code runs for the first time in this worker
    trace: bool = False  # which passes change the program
    focus: Sequence[str] = ()  # passes that a trace must tell of, even at a price
    reached: set[int] = field(default_factory=set)  # functions
    reached_blocks: set[int] = field(default_factory=set)
    functions: int = 0
    blocks: int = 0
    fired: dict[str, bool] = field(default_factory=dict)
    no_coverage: str = ""  # why it cannot be had
    pasts: dict[str, Any] = field(default_factory=dict)  # by level: the `Past` of the process, before the run
    excused: list[str] = field(default_factory=list)  # why parts of the program were left out

    @property
    def header(self) -> dict[str, Any]:
        return {"cover": self.cover, "trace": self.trace, "focus": self.focus}

    def note(self, reply: dict[str, Any]) -> None:
        self.reached.update(reply.get("reached", ()))
        self.reached_blocks.update(reply.get("reached blocks", ()))
        self.functions, self.blocks = reply.get("functions", self.functions), reply.get("blocks", self.blocks)
        self.fired |= {
            name: fired or self.fired.get(name, False) for name, fired in reply.get("fired", {}).items()
        }
        self.excused += reply.get("excused", ())
        self.no_coverage = reply.get("no coverage", self.no_coverage)


def failed(backend: Backend, failure: Failure, message: str, log: str) -> Outcome:
    stages = re.findall(f"{STAGE_MARK}(\\w+)", log)
    log = re.sub(f"{STAGE_MARK}\\w+\n|\x1b\\[[0-9;]*m", "", log)
    stack, log = stack_in(log) if failure == Failure.CRASH else [], OUR_FRAME.sub("", log)
    place = _first_group(backend.places, f"{message}\n{log}")
    path, file, function = ([("", "", ""), *_FRAME.findall(log)])[-1]
    bare_message, origin = message, f"{file}:{function}" if file.endswith(".py") else file
    shared = any(re.search(pattern, path) for pattern in backend.shared_code)
    for pattern in backend.boilerplate:
        bare_message, origin = re.sub(pattern, "", bare_message), re.sub(pattern, "", origin)
    outcome = Outcome([], failure, message, "".join(stages[-1:]), place, log, bare_message, origin, shared)
    if failure == Failure.CRASH:
        return _crashed(outcome, stack, backend.shared_functions)
    return replace(outcome, reason=_first_group(backend.reasons, message))


def _first_group(patterns: Sequence[str], text: str) -> str:
    return next((found[1] for pattern in patterns if (found := re.search(pattern, text))), "")


def _crashed(outcome: Outcome, stack: Sequence[Frame], shared: Sequence[str]) -> Outcome:
    report, log = sanitizer_report(outcome.log), outcome.log
    aborted = "SIGABRT" in outcome.message or "exited" in outcome.message
    words = last_words(log, aborted and (not report or report.endswith("ABRT")))
    reason = words or report
    # An assertion names its place, and is one fault whoever calls it.
    # Nor does the place of a plain `exit` count, which earlier signatures did not know.
    functions = (
        ()
        if words or ("exited" in outcome.message and not report)
        else tuple(top_functions(stack, log, shared))
    )
    message = f"{outcome.message}: {reason}" if reason else outcome.message
    return replace(outcome, message=message, reason=reason, functions=functions, stack=tuple(map(str, stack)))

"""The loop inside a worker process. Requests come on standard input; all that is printed is the log."""

from __future__ import annotations

import atexit
import ctypes
import gc
import json
import os
import re
import resource
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

from graphfuzz_backends import pristine, wire
from graphfuzz_backends.backend import Backend, BadOption, find_backend
from graphfuzz_backends.coverage import Coverage
from graphfuzz_backends.lifeline import die_with_input, die_with_parent
from graphfuzz_backends.native import Unavailable, is_sanitized, print_stacks_on_death
from graphfuzz_backends.routines import ROUTINES
from graphfuzz_backends.sides import Blamed, Sides

STAGE_MARK = "graphfuzz stage: "  # in the log, so that it outlives a crash
REFERENCE_STAGE = "reference"  # a backend that judges itself is not yet using the compiler
TURN_MARK = "graphfuzz turn: "  # likewise, the program of a batch that is running
GO_ON = b"graphfuzz: go on"  # ends whatever was sent to a server that has died
HELLO = b"graphfuzz: hello"  # comes before a server's first message
_ONLY_STAGES = re.compile(f"({STAGE_MARK}\\w+\n)*".encode())


def enter(stage: str) -> None:
    os.write(2, f"{STAGE_MARK}{stage}\n".encode())


class _Stages:
    """The backend as a routine sees it: the log tells the stage, and a build may be traced."""

    def __init__(self, backend: Backend, trace: bool, focus: Sequence[str]) -> None:
        self._backend, self._trace, self._focus = backend, trace, focus
        self.lowest = backend.levels[0]
        self.reply: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._backend, name)

        def marked(*arguments: Any) -> Any:
            enter({"load": "import", "execute": "run", "differentiate": "run"}.get(name, "compile"))
            return attribute(*arguments)

        return marked if callable(attribute) else attribute

    def build(self, model: Any, level: str, disabled: Sequence[str]) -> Any:
        enter("compile")
        if not self._trace:
            return self._backend.build(model, level, disabled)
        compiled, fired = self._backend.traced_build(model, level)
        traced = set(map(self._backend.pass_family, fired)) if self._focus else ()
        untraced = (name for name in self._focus if name not in traced)
        self.reply["fired"] = fired | {
            name: True for name in untraced if self._backend.fires(model, level, name)
        }
        return compiled


def _run(backend: Backend, request: dict[str, Any], arrays: list[Any]) -> tuple[dict[str, Any], list[Any]]:
    stages = _Stages(
        backend, bool(request.get("trace")) and request["routine"] == "once", request.get("focus", ())
    )
    programs, remaining = arrays[: request["codes"]], iter(arrays[request["codes"] :])
    inputs = [{name: next(remaining).copy() for name in names} for names in request["inputs"]]
    try:
        backend.configure(request["settings"] | backend.options)
        routine, reply = ROUTINES[request["routine"]], stages.reply
        with _inside(request["folder"]) if "folder" in request else nullcontext():
            outputs = routine(
                stages, programs, inputs, request["level"], request["disabled"], **request["options"]
            )
    except Exception as error:
        reply, outputs = stages.reply | _failure(error), []
    backend.tidy()
    return reply | {"excused": backend.excused()}, outputs


@contextmanager
def _inside(folder: str) -> Iterator[None]:
    """For a model that comes as bytes, compilers look for external data in the working directory."""
    before = os.getcwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)


@cache
def _coverage(library: str, blocks: str) -> Coverage | str:
    """Armed by the first request that wants it, so a fresh worker runs the compiler untouched."""
    try:
        return Coverage(library, blocks)
    except (Unavailable, OSError) as reason:
        return str(reason)


def _reached(coverage: Coverage | str) -> dict[str, Any]:
    return (
        {"no coverage": coverage} if isinstance(coverage, str) else coverage.newly_reached() | coverage.totals
    )


def _failure(error: BaseException) -> dict[str, Any]:
    traceback.print_exc()
    return {"error": f"{type(error).__name__}: {error}"}


class _Channel:
    """Takes over standard input and output, so that nothing a compiler prints can get into a message."""

    def __init__(self) -> None:
        self._requests, self._replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self.descriptors = self._requests.fileno(), self._replies.fileno()

    def receive(self) -> tuple[dict[str, Any], list[Any]]:
        return wire.receive(self._read_exactly)

    def send(self, header: dict[str, Any], arrays: Any = ()) -> None:
        self._replies.write(wire.encode(header, arrays))
        self._replies.flush()

    def greet(self, header: dict[str, Any]) -> None:
        self._replies.write(HELLO)
        self.send(header)

    def skip_to(self, mark: bytes) -> None:
        tail = b""
        while tail != mark:
            tail = (tail + (os.read(self._requests.fileno(), 2**16) or os._exit(0)))[-len(mark) :]

    def _read_exactly(self, count: int) -> bytes:
        data = self._requests.read(count)
        if len(data) < count:
            os._exit(0)
        return data


def _answer(backend: Backend, channel: _Channel) -> None:
    try:
        request, arrays = channel.receive()
    except ImportError as error:  # an input's dtype needs a package that this interpreter lacks
        channel.send(_failure(error))
        return

    def is_good() -> bool:
        reply, outputs = _run(backend, request, arrays)
        channel.send(reply | {"judge": True}, outputs)
        return channel.receive()[0]["good"]

    if request["do"] == "run":
        _run_queue(backend, channel, request["queue"], arrays)
    elif request["do"] == "end":
        _end(request["for good"])
    elif request["do"] == "script":
        for news in pristine.run(request["file"], request["variables"]):
            channel.send(news)
    elif request["do"] == "bisect":
        channel.send({"passes": backend.bisect(request["level"], is_good)})
    elif request["do"] == "show passes":
        channel.send(_show_passes(backend, channel, request, arrays))
    else:
        try:
            channel.send(_query(backend, request, arrays))
        except Exception as error:
            channel.send(_failure(error))


class _RunFailed(Exception):
    pass


def _show_passes(
    backend: Backend, channel: _Channel, request: dict[str, Any], arrays: list[Any]
) -> dict[str, Any]:
    programs, level = arrays[: request["codes"]], request["level"]

    def run() -> None:
        if error := _run(backend, request, arrays)[0].get("error"):
            raise _RunFailed(error)

    def show(sides: Sides) -> None:
        texts = [None if isinstance(side, bytes) else side for side in sides]
        channel.send({"sides": texts, "goes on": True}, sides)  # of which only bytes arrive

    case = Blamed(programs, level, request["culprit"], request["disabled"], request["options"], run)
    try:
        backend.configure(request["settings"] | backend.options)
        with _inside(request["folder"]) if "folder" in request else nullcontext():
            backend.show_passes(case, show)
    except _RunFailed as failure:
        return {"error": str(failure)}
    except Exception as error:
        return _failure(error)
    return {}


def _run_queue(backend: Backend, channel: _Channel, queue: list[dict[str, Any]], arrays: list[Any]) -> None:
    """It ends with the first that fails or prints, so that the log tells of that one alone."""
    for place, request in enumerate(queue, 1):
        count = request["codes"] + sum(map(len, request["inputs"]))
        coverage = _coverage(backend.native_library, request["blocks"]) if request["cover"] else None
        (reply, outputs), arrays = _run(backend, request, arrays[:count]), arrays[count:]
        is_quiet = "error" not in reply and bool(_ONLY_STAGES.fullmatch(os.pread(2, 2**16, 0)))
        if goes_on := is_quiet and place < len(queue):
            os.ftruncate(2, 0)
        channel.send(reply | (_reached(coverage) if coverage else {}) | {"goes on": goes_on}, outputs)
        if not goes_on:
            return


def _query(backend: Backend, request: dict[str, Any], arrays: list[Any]) -> dict[str, Any]:
    if request["do"] == "serve":
        return backend.serve(request["name"], request["arguments"])
    if request["do"] == "derive":
        return {"programs": backend.derive(arrays[0])}
    if request["do"] == "shared fault":
        return {"names": backend.shared_fault(arrays[0], request["level"], request["culprit"])}
    if request["do"] == "shared crash":
        return {"names": backend.shared_crash(arrays[0], request["culprit"])}
    backend.configure(backend.options)  # the last case's may have switched passes off
    if request["do"] == "name passes":
        return {"passes": backend.traced_passes()}
    return {"passes": backend.optional_passes(request["level"])}


def serve(parent: int, setup: str, source: str, *argument: str) -> None:
    if os.getppid() == parent:
        die_with_parent(parent)
    else:
        die_with_input()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    channel, given = _Channel(), json.loads(setup)
    print_stacks_on_death()
    gc.disable()  # imports leave little garbage, and looking for it takes a sixth of their time
    try:
        backend = find_backend(source, *argument)
        backend.options, backend.folder = given["options"], given["folder"]
        os.chdir(given["scratch"])
        pristine.begin(channel.descriptors)
        greeting: dict[str, Any] = {"release": backend.start()._asdict()}
        if given["warm"]:
            backend.warm_up()
    except BadOption as error:
        channel.greet({"bad option": str(error)})
        return
    except Exception as error:
        channel.greet(_failure(error))
        return
    greeting["imported"] = backend.imported()
    gc.freeze()
    gc.enable()
    if forked := backend.forks and not backend.needs_gpu:  # a CUDA context does not survive a fork
        _keep_forking(channel)
    channel.greet(greeting | {"server": os.getpid(), "forked": forked, "sanitized": is_sanitized()})
    while True:
        _answer(backend, channel)


def _end(for_good: bool) -> None:
    """By `exit`, so that gcov and LeakSanitizer write. Python's handlers may delete what later forks need."""
    if for_good:
        atexit._run_exitfuncs()
    ctypes.PyDLL(None).exit(0)  # tearing the interpreter down would take up to a second


def _keep_forking(channel: _Channel) -> None:
    """Returns in a child, and in another whenever that dies: a crash then costs no import of the compiler."""
    parent = os.getpid()
    while child := os.fork():
        channel.send({"died": os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])})
        channel.skip_to(GO_ON)
        with suppress(ImportError):
            import ml_dtypes  # noqa: F401  (it can take a second, which each child would spend again)
    die_with_parent(parent)

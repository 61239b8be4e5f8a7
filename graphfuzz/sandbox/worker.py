"""A long-lived process that holds one compiler. A crash or a hang costs one case."""

import errno
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import graphfuzz_backends
from graphfuzz.errors import InputError, SetupError
from graphfuzz.sandbox.blocks import blocks_file, find_blocks
from graphfuzz.sandbox.crash import sanitizer_report
from graphfuzz.sandbox.environment import NO_TELEMETRY as NO_TELEMETRY
from graphfuzz.sandbox.environment import ONE_THREAD as ONE_THREAD
from graphfuzz.sandbox.environment import worker_variables
from graphfuzz.sandbox.history import History, Past, PastRun
from graphfuzz.sandbox.outcome import TOO_LARGE, Failure, Outcome, Program, ServiceFailed, Watch, failed
from graphfuzz.sandbox.process import Log, Process, Stopped, death
from graphfuzz.sandbox.refusals import classify
from graphfuzz.sandbox.script_run import ScriptRun
from graphfuzz.sandbox.target import Target, known_targets
from graphfuzz.sandbox.trials import Trials
from graphfuzz_backends import Release, wire
from graphfuzz_backends.sides import Sides
from graphfuzz_backends.worker import GO_ON, HELLO

# Loads that one package by its path: another interpreter must not see the rest of our packages.
_BOOTSTRAP = """
import importlib.util, sys
sys.path[:] = filter(None, sys.path)
spec = importlib.util.spec_from_file_location("graphfuzz_backends", sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[spec.name])
from graphfuzz_backends.worker import serve
serve(int(sys.argv[2]), *sys.argv[3:])
"""
_END_SECONDS = 20  # for gcov to write
LEAK_CHECK_SECONDS = 300
_START_SECONDS = 300
_STARTS = 3  # it may be killed from outside
_READ_RATE = 10 * 2**20  # bytes of external data in a second, from a slow disk
_WEIGHT_COPIES = 6  # that a compiler may hold of them
_ROUTINE_PATIENCE = 10  # others than `once` build and run several times


@dataclass(frozen=True)
class Limits:
    seconds: float | None = None  # for one run; None leaves it to the backend
    memory: int = 4 * 2**30  # resident bytes


class Worker:
    """Starts when it is first needed, and again after it dies."""

    def __init__(
        self, target: Target, limits: Limits | None = None, scratch: Path | None = None, warm: bool = True
    ) -> None:
        self.target = target
        self.backend = copy(target.backend)  # that instance is shared with targets that have other options
        self.backend.options, self.backend.folder = dict(target.options), os.getcwd()
        self.limits = limits or Limits()
        if self.backend.needs_gpu:
            self._make_room_for_cuda()
        self.timeout = self.limits.seconds or self.backend.timeout
        self.imported = ""  # the compiler's file
        self.trials = Trials(self)
        self._scratch = Path(tempfile.mkdtemp(prefix="graphfuzz-", dir=scratch)).resolve()
        self._log = Log(self._scratch / "log")
        self._process: Process | None = None
        self._release: Release | None = None
        self._library = self._blocks = ""  # the files of the native code that is covered, and of its blocks
        self._history = History()  # of the process that serves
        self._companions: dict[str, Worker] = {}
        self._warm, self._forked, self._sanitized, self._next_leak_check = warm, False, False, 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            with ExitStack() as stack:
                for companion in self._companions.values():
                    stack.push(companion)
                self.stop()
        finally:
            self._log.close()
            shutil.rmtree(self._scratch, ignore_errors=True)

    @property
    def release(self) -> Release:
        return self._release or self._start()

    @property
    def levels(self) -> Sequence[str]:
        """Those to test."""
        if absent := [level for level in self.target.levels if level not in self.release.levels]:
            raise InputError(f"{self.target.name} {self.release.version} has no level {absent[0]!r} here")
        return self.target.levels or self.release.levels

    def companion(self, name: str) -> "Worker":
        """For another compiler, as it is installed here. It ends with this one."""
        if name not in self._companions:
            self._companions[name] = Worker(known_targets()[name], scratch=self._scratch, warm=False)
        if reason := self._companions[name].target.missing():
            raise SetupError(reason)
        return self._companions[name]

    @contextmanager
    def hurried(self, seconds: float) -> Iterator[None]:
        """Meanwhile a run times out after that long, if that is sooner."""
        usual, self.timeout = self.timeout, min(self.timeout, seconds)
        try:
            yield
        finally:
            self.timeout = usual

    def is_usable(self) -> bool:
        try:
            return bool(self.release)
        except SetupError:
            return False

    def run(
        self, program: Program, level: str, disabled: Sequence[str] = (), watch: Watch | None = None
    ) -> Outcome:
        if self.backend.judges_itself:
            return self.trials.run(program, level, disabled, watch)
        if program.beside and not self.backend.reads_external_data:
            return Outcome(failure=Failure.UNSUPPORTED, message=TOO_LARGE)
        return self.run_all([(program, watch or Watch())], level, disabled)[0]

    def run_all(
        self, queue: Sequence[tuple[Program, Watch]], level: str, disabled: Sequence[str] = ()
    ) -> list[Outcome]:
        """In one request, and in another after each that fails."""
        outcomes: list[Outcome] = []
        while rest := queue[len(outcomes) :]:
            self._restart_if_stale()
            how = {"level": level, "disabled": list(disabled), "blocks": self._blocks}
            headers = [program.header | watch.header | how for program, watch in rest]
            self._send({"do": "run", "queue": headers}, [b for program, _ in rest for b in program.buffers])
            for program, watch in rest:
                watch.pasts[level] = self._history.now()
                self._history.add(PastRun(program, level, tuple(disabled)))
                reply, outcome = self._hear(self._patience(program), self._room(program))
                self._library = reply.get("library", self._library)
                watch.note(reply)
                outcomes.append(outcome)
                if not reply.get("goes on"):
                    break
        return outcomes

    def cover_blocks(self, patient: bool) -> None:
        """From now on, besides functions. Unless `patient`, only if they have been found before."""
        if self._library and not self._blocks and (patient or blocks_file(self._library).exists()):
            try:
                self._blocks = str(find_blocks(self._library))
            except OSError:  # there is no cache to keep them in
                self._library = ""
            self.refresh()

    def passes(self) -> list[str]:
        self._restart_if_stale()
        return self._ask({"do": "name passes"})[0].get("passes", [])

    def remember(self, programs: Sequence[Program], level: str, disabled: Sequence[str]) -> Past:
        """That these are about to run. Gives what ran before them."""
        self._restart_if_stale()
        past = self._history.now()
        for program in programs:
            self._history.add(PastRun(program, level, tuple(disabled)))
        return past

    def service(self, name: str, seconds: float | None = None, /, **arguments: Any) -> dict[str, Any]:
        self._restart_if_stale()
        reply, outcome = self._ask({"do": "serve", "name": name, "arguments": arguments}, seconds=seconds)
        if outcome.failure:
            raise ServiceFailed(outcome)
        return reply

    def optional_passes(self, level: str) -> list[str]:
        self._restart_if_stale()
        return self._ask({"do": "list passes", "level": level})[0].get("passes", [])

    def derive(self, model: bytes) -> list[str]:
        self._restart_if_stale()
        return self._ask({"do": "derive"}, Program(model, {}))[0].get("programs", [])

    def shared_fault(
        self, program: Program, level: str, culprit: Sequence[str], crashed: bool = False
    ) -> list[str]:
        self._restart_if_stale()
        request = {"do": f"shared {'crash' if crashed else 'fault'}", "level": level, "culprit": [*culprit]}
        return self._ask(request, Program(program.code, {}))[0].get("names", [])

    def sides(
        self, program: Program, level: str, culprit: Sequence[str], disabled: Sequence[str]
    ) -> tuple[list[Sides], Outcome]:
        """What the backend shows of the guilty passes, and how that compile ended."""
        self._restart_if_stale()
        request = {"do": "show passes", "level": level, "culprit": list(culprit), "disabled": list(disabled)}
        shown, (reply, outcome) = [], self._ask(request, program)
        while "sides" in reply:
            shown.append(Sides(*(x if y is None else y for x, y in zip(reply["sides"], outcome.outputs))))
            reply, outcome = self._hear(self._patience(program), self._room(program))
        if self._forked:  # this compile is in no history, so it must leave no trace
            self.refresh()
        return shown, outcome

    def bisect(self, program: Program, level: str, is_good: Callable[[Outcome], bool]) -> list[str]:
        """The compiler's own bisection. It names nothing if the worker dies on the way."""
        self._restart_if_stale()
        reply, outcome = self._ask({"do": "bisect", "level": level, "disabled": []}, program)
        while "judge" in reply:
            reply, outcome = self._ask({"good": is_good(outcome)})
        return reply.get("passes", [])

    def run_script(
        self, name: str, files: Mapping[str, bytes], seconds: float, variables: Mapping[str, str]
    ) -> ScriptRun:
        """The file of that name, beside the others, on the compiler as it was when it was imported."""
        self._restart_if_stale()
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as folder:
            for path, content in files.items():
                Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, path).write_bytes(content)
            variables = {"TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor", **variables}
            self._send({"do": "script", "file": f"{folder}/{name}", "variables": variables}, ())
            ended = self._await_script(seconds)
        if isinstance(ended, Stopped):
            limit = None if ended.failure == Failure.CRASH else ended.failure
            return ScriptRun(name, self._log.read(), None, limit, ended.message)
        return ScriptRun(name, self._log.read(), ended)

    def _await_script(self, seconds: float) -> int | Stopped:
        """Meanwhile the limits are on its process."""
        assert self._process
        process, server = self._process, self._process.server
        try:
            process.server = process.receive(_START_SECONDS, sys.maxsize)[0].get("script", server)
            process.is_busy = True
            if process.server != server and "script" in (
                end := process.receive(seconds, self.limits.memory)[0]
            ):
                return int(end["died"])
            raise Stopped(Failure.CRASH, "the worker died")
        except Stopped as stopped:
            if stopped.failure == Failure.CRASH or process.server == server or not process.kill_server():
                self._kill()
            return stopped
        finally:
            process.server = server

    def refresh(self) -> None:
        """The next run is a new process's first. Where that can be a fork, it costs no import."""
        if self._process and self._forked and not self._process.has_spoken() and self._end(for_good=False):
            self._fork_again()
        else:
            self.stop()

    def stop(self) -> None:
        try:
            if self._process and self._end(for_good=True) and "LeakSanitizer" in (log := self._log.read()):
                print(f"graphfuzz: {self.target.label}, as it ended:\n{log}", file=sys.stderr)
        finally:
            self._kill()

    def _end(self, for_good: bool) -> bool:
        """Lets the server exit by itself. Whether it did."""
        assert self._process
        try:
            if self._process.is_busy:  # it was interrupted, and may hang
                self._process.receive(1, self.limits.memory)
            self._log.clear()
            if self._sanitized and not for_good:  # a leak check each time would take far too long
                os.kill(self._process.server, signal.SIGKILL)
            else:
                self._process.send(wire.encode({"do": "end", "for good": for_good}))
            seconds = LEAK_CHECK_SECONDS if self._sanitized else _END_SECONDS
            return "died" in self._process.receive(seconds, 2 * self.limits.memory)[0]
        except Stopped as stopped:
            return stopped.failure == Failure.CRASH and not self._forked

    def _kill(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()

    def _ask(
        self, request: dict[str, Any], program: Program | None = None, seconds: float | None = None
    ) -> tuple[dict[str, Any], Outcome]:
        self._send(request | (program.header if program else {}), program.buffers if program else ())
        return self._hear(seconds or self._patience(program))

    def _patience(self, program: Program | None) -> float:
        reading = (
            program.beside.size / _READ_RATE if program and program.beside and not self.limits.seconds else 0
        )
        return (self.timeout + reading) * (_ROUTINE_PATIENCE if program and program.routine != "once" else 1)

    def _room(self, program: Program) -> int:
        """Unless the user has set a limit."""
        is_default = self.limits.memory in (Limits.memory, 4 * Limits.memory)
        return _WEIGHT_COPIES * program.beside.size if program.beside and is_default else 0

    def _send(self, request: dict[str, Any], buffers: Sequence[Any]) -> None:
        assert self._process
        self._log.clear()
        self._process.send(wire.encode(request, buffers))

    def _hear(self, seconds: float, room: int = 0) -> tuple[dict[str, Any], Outcome]:
        assert self._process
        try:
            reply, outputs = self._process.receive(seconds, self.limits.memory + room)
        except Stopped as stopped:
            log = self._log.read()
            if self._forked and stopped.failure != Failure.CRASH and self._process.kill_server():
                self._fork_again()
            else:
                self._kill()
            return {}, failed(self.backend, stopped.failure, stopped.message, log)
        if reply.get("goes on"):  # the log is the next program's by now
            self._process.is_busy = True
            return reply, Outcome(outputs)
        log, message = self._log.read(), reply.get("error")
        if "died" in reply:
            end = death(reply["died"])
            self._fork_again()
            return {}, failed(self.backend, end.failure, end.message, log)
        if "judge" not in reply and sanitizer_report(log):
            self.refresh()  # one that goes on reports each place only once
            return {}, failed(self.backend, Failure.CRASH, "a sanitizer reported a fault", log)
        if message is None:
            return reply, Outcome(outputs)
        if os.strerror(errno.ENOSPC) in message:  # the machine's fault, not the compiler's
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return reply, failed(self.backend, classify(self.backend, message, log), message, log)

    def _fork_again(self) -> None:
        assert self._process
        self._process.send(GO_ON)
        try:
            self._greet()
        except Stopped:
            self._kill()

    def _start(self) -> Release:
        setup: dict[str, Any] = {"options": self.backend.options, "folder": self.backend.folder}
        setup |= {"scratch": str(self._scratch), "warm": self._warm}
        arguments = graphfuzz_backends.__file__, str(os.getpid()), json.dumps(setup), self.target.source
        command = [*self.target.interpreter(), "-u", "-c", _BOOTSTRAP, *arguments, *self.target.arguments]
        variables = worker_variables(self.backend.folder, self._scratch)
        for _ in range(_STARTS):
            self._log.clear()
            try:
                self._process = Process(command, self.backend.folder, variables, self._log)
                return self._greet()
            except OSError as error:
                raise SetupError(f"{self.target.label} does not start: {error.strerror}") from None
            except Stopped as stopped:
                self._kill()
                last = failed(self.backend, stopped.failure, stopped.message, self._log.read())
                if stopped.failure == Failure.TIMEOUT:
                    break
            except BaseException:
                self._kill()
                raise
        raise SetupError(f"{self.target.label} does not start: {last.message} {last.log[-500:]}")

    def _greet(self) -> Release:
        assert self._process
        # Until it has started, it is not known whether it holds CUDA's libraries.
        reply, _ = self._process.receive(_START_SECONDS, max(self.limits.memory, 4 * Limits.memory), HELLO)
        if "bad option" in reply:
            raise InputError(f"{self.target.label}: {reply['bad option']}")
        if "error" in reply:
            raise SetupError(f"{self.target.label} does not start: {reply['error']}")
        self._release, self._process.server = Release(**reply["release"]), reply["server"]
        self.imported, self._forked, self._history = reply["imported"], reply["forked"], History()
        self._sanitized = reply["sanitized"]
        if not self._forked:
            self._make_room_for_cuda()
        return self._release

    def _make_room_for_cuda(self) -> None:
        if self.limits.memory == Limits.memory:
            self.limits = replace(self.limits, memory=4 * Limits.memory)

    def _restart_if_stale(self) -> None:
        """So that a slow leak, or a death while idle, is not blamed on the next case."""
        if self._process and self._process.has_spoken():
            self._kill()
        if self._process and time.monotonic() > self._next_leak_check:
            self._next_leak_check = time.monotonic() + 5
            if self._process.resident() > self.limits.memory / 3:
                self.stop()
        if not self._process:
            self._start()

    @property
    def _server(self) -> int:
        return self._process.server if self._process else 0


@contextmanager
def open_workers(
    targets: Sequence[Target], limits: Limits, scratch: Path | None = None, warm: bool = True
) -> Iterator[list[Worker]]:
    with ExitStack() as stack:
        yield [stack.enter_context(Worker(target, limits, scratch, warm)) for target in targets]

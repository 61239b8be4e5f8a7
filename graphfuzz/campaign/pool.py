"""What the coordinator needs of a pool of jobs, and jobs as local processes."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Protocol

from graphfuzz.campaign.settings import Settings
from graphfuzz.campaign.tasks import Report, Task
from graphfuzz.errors import InputError, SetupError, UnsuitedError
from graphfuzz.sandbox.environment import ONE_THREAD
from graphfuzz.sandbox.worker import LEAK_CHECK_SECONDS
from graphfuzz.triage.steps import Step, announced_to
from graphfuzz_backends.lifeline import die_with_parent


class JobDied(Exception):
    pass


class JobLost(JobDied):
    """It may have gone with its machine, through no fault of its task."""


class Pool(Protocol):
    """Each slot takes one task at a time. Its answer is a report, or the exception that stopped it."""

    size: int
    steps: dict[int, Step]  # of the slots that triage, as far as the pool hears of them

    def slots(self) -> Mapping[int, Collection[str]]:
        """Those that can take tasks now, each with the backends that it cannot run."""

    def submit(self, slot: int, task: Task) -> None: ...
    def collect(self, seconds: float) -> list[tuple[int, Report | Exception]]: ...
    def close(self) -> None: ...


class LocalPool:
    def __init__(self, size: int, settings: Settings, scratch: Path) -> None:
        self.size = size
        self.steps: dict[int, Step] = {}
        self._setup = settings, scratch
        self._jobs: dict[int, tuple[subprocess.Popen[bytes], Connection]] = {}

    def slots(self) -> Mapping[int, Collection[str]]:
        return dict.fromkeys(range(self.size), ())

    def submit(self, slot: int, task: Task) -> None:
        self.steps.pop(slot, None)
        if slot not in self._jobs:
            self._jobs[slot] = self._start()
        with suppress(ConnectionError):  # `collect` then finds it dead
            self._jobs[slot][1].send(task)

    def collect(self, seconds: float) -> list[tuple[int, Report | Exception]]:
        ready = wait([connection for _, connection in self._jobs.values()], seconds)
        heard = [(slot, self._receive(slot)) for slot, (_, pipe) in list(self._jobs.items()) if pipe in ready]
        self.steps |= {slot: message for slot, message in heard if isinstance(message, Step)}
        return [(slot, message) for slot, message in heard if not isinstance(message, Step)]

    def close(self) -> None:
        for process, _ in self._jobs.values():
            process.terminate()
        for slot in list(self._jobs):
            self._reap(slot)

    def _start(self) -> tuple[subprocess.Popen[bytes], Connection]:
        ours, theirs = socket.socketpair()
        with theirs:
            process = launch(theirs.fileno())
        connection = Connection(ours.detach())
        connection.send(self._setup)
        return process, connection

    def _receive(self, slot: int) -> Report | Step | Exception:
        try:
            return self._jobs[slot][1].recv()
        except (EOFError, OSError):
            return JobDied(f"the job's process ended with status {self._reap(slot)}")

    def _reap(self, slot: int) -> int:
        process, connection = self._jobs.pop(slot)
        try:
            return process.wait(LEAK_CHECK_SECONDS)  # for its workers to end cleanly
        except subprocess.TimeoutExpired:
            process.kill()
            return process.wait()
        finally:
            connection.close()


def launch(descriptor: int) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({descriptor}, {os.getpid()})"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        pass_fds=[descriptor],
        env=os.environ | ONE_THREAD,
        start_new_session=True,  # Ctrl-C is the coordinator's to handle
    )


def serve(descriptor: int, parent: int) -> None:
    die_with_parent(parent)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    connection = Connection(descriptor)
    try:
        _work(connection)
    except (InputError, SetupError, OSError) as error:
        with suppress(OSError):
            connection.send(error)
    except (EOFError, SystemExit):
        pass
    os._exit(0)  # tearing torch down takes half a second


def _work(connection: Connection) -> None:
    from graphfuzz.campaign.job import start_job

    with start_job(*connection.recv()) as job, announced_to(connection.send):
        while True:
            try:
                connection.send(job.perform(connection.recv()))
            except (SetupError, UnsuitedError) as error:  # of one backend; the others may do
                connection.send(error)

"""Jobs as long-lived Ray actors. Tasks and reports carry their files, so no disk is shared."""

import logging
import os
import socket
import tempfile
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray

from graphfuzz.campaign.pool import JobLost
from graphfuzz.campaign.settings import Settings
from graphfuzz.campaign.tasks import Report, Task
from graphfuzz.errors import InputError, SetupError
from graphfuzz.sandbox.worker import ONE_THREAD
from graphfuzz.triage.steps import Step

_PATIENCE_SECONDS = 600  # with no job at all, as while a cluster replaces its nodes
_CENSUS_SECONDS = 1  # between looks for new nodes


class _Actor:
    """Answers are returned, not raised, so that they arrive as the exceptions that they are."""

    def start(self, version: str, settings: Settings, plugins: Mapping[str, bytes]) -> Exception | None:
        from graphfuzz.campaign.job import start_job

        if (own := metadata.version("graphfuzz")) != version:
            return SetupError(f"a node of the cluster has graphfuzz {own}, and this is {version}")
        self._scratch = tempfile.TemporaryDirectory(prefix="graphfuzz-")
        copies = {Path(self._scratch.name, name): source for name, source in plugins.items()}
        for path, source in copies.items():
            path.write_bytes(source)
        try:
            self._job = start_job(
                replace(settings, plugins=tuple(map(str, copies))), Path(self._scratch.name)
            )
        except (InputError, SetupError) as error:
            return error
        return None

    def perform(self, task: Task) -> Report | Exception:
        try:
            return self._job.perform(task)
        except (InputError, SetupError, OSError) as error:
            return error

    def stop(self) -> None:
        self._job.close()
        self._scratch.cleanup()


_ACTOR = ray.remote(_Actor)


class RayPool:
    """It grows with the cluster. The job of a node that has left waits for another node."""

    def __init__(self, settings: Settings) -> None:
        targets = settings.targets()
        _connect(settings.ray)
        self._on_gpu = {target.label for target in targets if target.backend.needs_gpu}
        if self._on_gpu and ray.cluster_resources().get("GPU", 0) < 1:
            ray.shutdown()
            raise InputError(f"{min(self._on_gpu)} needs a GPU, and the cluster at {settings.ray} has none")
        self.size = 0
        self.steps: dict[int, Step] = {}  # an actor answers only when its task is done
        self._settings, self._targets = settings, targets
        self._plugins = {f"{n}_{Path(p).name}": Path(p).read_bytes() for n, p in enumerate(settings.plugins)}
        self._actors: dict[int, Any] = {}
        self._ready: dict[int, Collection[str]] = {}
        self._awaited: dict[Any, int] = {}
        self._with_gpu: set[int] = set()
        self._last_ready = time.monotonic()
        self._grow()

    def slots(self) -> Mapping[int, Collection[str]]:
        if time.monotonic() > self._next_census:
            self._grow()
        if self._ready:
            self._last_ready = time.monotonic()
        elif time.monotonic() > self._last_ready + _PATIENCE_SECONDS:
            raise SetupError(f"the cluster has run no job for {_PATIENCE_SECONDS} s; the same -o resumes")
        return self._ready

    def submit(self, slot: int, task: Task) -> None:
        self._awaited[self._actors[slot].perform.remote(task)] = slot

    def collect(self, seconds: float) -> list[tuple[int, Report | Exception]]:
        done = ray.wait(list(self._awaited), timeout=seconds)[0]
        answers: list[tuple[int, Report | Exception]] = []
        for reference in done:
            slot = self._awaited.pop(reference)
            try:
                answer = ray.get(reference)
            except ray.exceptions.RayError as error:
                answer = self._lose(slot, error)
            if slot in self._ready or isinstance(answer, JobLost):
                answers.append((slot, answer))
            elif answer:
                raise answer
            else:
                self._ready[slot] = () if slot in self._with_gpu else self._on_gpu
        return answers

    def close(self) -> None:
        stops = [self._actors[slot].stop.remote() for slot in self._ready]
        if stops:
            ray.wait(stops, num_returns=len(stops), timeout=3)
        ray.shutdown()

    def _grow(self) -> None:
        self._next_census = time.monotonic() + _CENSUS_SECONDS
        resources = ray.cluster_resources()
        most = self._settings.jobs or max(int(resources.get("CPU", 0)), 1)
        gpus = int(resources.get("GPU", 0)) if self._on_gpu else 0
        # A job that still waits for a node would otherwise take a new GPU's core, and leave the GPU idle.
        waiting = [slot for slot in self._actors if slot not in self._ready and slot not in self._with_gpu]
        for slot in [*range(self.size, most), *waiting][: max(gpus - len(self._with_gpu), 0)]:
            self._with_gpu.add(slot)
            self._start(slot)
        if len(self._on_gpu) < len(self._targets):
            for slot in range(self.size, most):
                self._start(slot)

    def _start(self, slot: int) -> None:
        """In place of the slot's job, if it has one."""
        if slot in self._actors:
            ray.kill(self._actors[slot])
            self._awaited = {reference: other for reference, other in self._awaited.items() if other != slot}
        has_gpu = slot in self._with_gpu
        specs = tuple(str(t) for t in self._targets if has_gpu or t.label not in self._on_gpu)
        options = {"num_cpus": 1, "num_gpus": int(has_gpu), "runtime_env": {"env_vars": ONE_THREAD}}
        self._actors[slot] = actor = _ACTOR.options(**options).remote()
        setup = metadata.version("graphfuzz"), replace(self._settings, backends=specs), self._plugins
        self._awaited[actor.start.remote(*setup)] = slot
        self.size = len(self._actors)

    def _lose(self, slot: int, error: Exception) -> JobLost:
        """Its replacement starts when the cluster has room."""
        last_line = str(error).strip().splitlines()[-1]
        if "ModuleNotFoundError" in str(error):
            raise SetupError(f"graphfuzz must be installed on every node of the cluster: {last_line}")
        self._ready.pop(slot, None)
        self._start(slot)
        return JobLost(f"A job on the cluster was lost ({type(error).__name__})")


def _connect(address: str) -> None:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == "local":
        raise InputError("--ray joins a running cluster; for this machine alone, leave it out")
    try:
        place = urlsplit(address if "://" in address else f"//{address}")
        if place.port:  # Ray itself would keep trying for minutes
            socket.create_connection((place.hostname or "", place.port), 10).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"cannot join a Ray cluster at {address}: {error}") from None

"""For the commands that take stored cases: finding them, loading them, and choosing their backends."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphfuzz.campaign.folder import FAILURES, FINDINGS, KNOWN
from graphfuzz.campaign.modes import MODES, mode_of
from graphfuzz.campaign.settings import Settings
from graphfuzz.campaign.store import DATABASE
from graphfuzz.einsum.case import load_case as load_einsum
from graphfuzz.errors import InputError, UnsuitedError
from graphfuzz.files import read_text
from graphfuzz.graph import MAX_ELEMENTS
from graphfuzz.graph.case import GraphCase
from graphfuzz.graph.load.cases import Loading, in_turn, load_cases, unoptimized
from graphfuzz.graph.load.model import find_models, only_model
from graphfuzz.graph.oracles.kind import ProbingKind, stored_probe
from graphfuzz.graph.oracles.probe import ORACLE_FILE, Probe
from graphfuzz.oracle.kind import Case, Kind
from graphfuzz.report.bug_report import FINDING_FILE
from graphfuzz.report.terminal import say
from graphfuzz.sandbox.target import RELEASE, Target, choose, known_targets
from graphfuzz.sandbox.worker import Worker
from graphfuzz.tir import case as tir

_OTHER_CASES = [mode.file for name, mode in MODES.items() if name != "graph"]
_CASE_STEMS = [Path(mode.file).stem for mode in MODES.values()]
_TIMEOUT = "10m"  # a user's model may be far larger than a generated one


class Replay(ExitStack):
    def __init__(
        self,
        backends: list[str] | None,
        plugins: list[Path] | None,
        timeout: str | None,
        memory: str | None,
        oracles: list[str] | None = None,
    ) -> None:
        super().__init__()
        options = {"backends": backends, "plugins": plugins, "timeout": timeout or _TIMEOUT, "memory": memory}
        self.settings = Settings().updated(options | {"oracles": oracles})
        names = list(known_targets(plugins or ()))
        for spec in backends or ():  # a mistyped name fails before any work
            choose("backend", re.split("[@:]", spec)[0], names)
        self._workers: dict[Target, Worker] = {}
        self.errors: list[str] = []

    def loading(
        self, inputs: list[Path] | None, shapes: list[str] | None, seed: int, max_elements: int | None
    ) -> Loading:
        fallback = unoptimized(self.worker(known_targets()["onnxruntime"]))
        return Loading(inputs or (), shapes or (), seed, max_elements or MAX_ELEMENTS, [fallback])

    def models(self, paths: Sequence[Path]) -> list[tuple[Path, Path]]:
        """Each with the path to call it by: a case's folder, unless the file itself was named."""
        return [
            (model.parent if model != path and model.stem in _CASE_STEMS else model, model)
            for path in paths
            for model in _models_in(path)
        ]

    def load(self, model: Path, loading: Loading) -> Mapping[str, Case]:
        if mode_of(model) == "tir":
            return tir.load_cases(model, loading.inputs, loading.seed)
        if mode_of(model) == "einsum":
            return {"stored": load_einsum(model, loading.inputs)}
        cases = load_cases(model, loading)
        if (record := model.with_name(ORACLE_FILE)).is_file() and not self.settings.oracles:
            return {source: stored_probe(case, record.read_bytes()) for source, case in cases.items()}
        if len(cases) == 2 and model.with_name(FINDING_FILE).is_file():  # it took both to show the fault
            return {" then ".join(cases): in_turn(*cases.values())}
        return cases

    def under_oracles(
        self, case: Case, workers: Sequence[Worker]
    ) -> Iterator[tuple[str, Case, list[Worker]]]:
        """What to check, by the oracle's name, and where."""
        if not self.settings.oracles or not isinstance(case, GraphCase):
            yield case.name if isinstance(case, Probe) else "reference", case, list(workers)
            return
        for worker in workers:
            try:
                for name, probe in ProbingKind(None, self.settings.oracles).probes(case, worker.backend, 0):
                    if isinstance(probe, str):
                        say(f"graphfuzz: the {name} oracle does not apply: {probe}", stderr=True)
                    else:
                        yield name, probe, [worker]
            except UnsuitedError as error:
                say(f"graphfuzz: {error}", stderr=True)

    def kind(self, model: Path) -> Kind[Any]:
        return MODES[mode_of(model)].kind(self.settings)

    def cases(
        self, models: Sequence[tuple[Path, Path]], loading: Loading
    ) -> Iterator[tuple[Path, Path, str, Case]]:
        """With each one's label, model and source of inputs. One bad file does not cost the rest."""
        for label, model in models:
            try:
                cases = self.load(model, loading)
            except InputError as error:
                if len(models) == 1:
                    raise
                self.errors.append(str(error))
                say(f"graphfuzz: {error}", stderr=True)
                continue
            yield from ((label, model, source, case) for source, case in cases.items())

    def only_model(self, path: Path) -> Path:
        return only_model(path, _OTHER_CASES)

    def target(self, spec: str, mode: str) -> Target:
        return self.settings.updated({"backends": spec, "mode": mode}).targets()[0]

    def workers_for(self, model: Path) -> list[Worker]:
        settings = replace(self.settings, mode=mode_of(model))
        if not settings.backends and (recorded := _recorded_backend(model.with_name(FINDING_FILE))):
            settings = settings.updated({"backends": recorded})
        workers = list(map(self.worker, settings.targets()))
        if settings.backends:
            return workers
        for worker in (worker for worker in workers if not worker.is_usable()):
            say(f"graphfuzz: skipping {worker.target.name}; `graphfuzz backends` says why", stderr=True)
        return [worker for worker in workers if worker.is_usable()]

    def worker(self, target: Target) -> Worker:
        if target not in self._workers:
            self._workers[target] = self.enter_context(Worker(target, self.settings.limits()))
        return self._workers[target]


def _models_in(path: Path) -> list[Path]:
    if not (path / DATABASE).is_file():
        return find_models(path, _OTHER_CASES)
    folders = (path / name for name in (FINDINGS, KNOWN, FAILURES))
    return [
        model
        for folder in folders
        if any(folder.glob("[!.]*"))
        for model in find_models(folder, _OTHER_CASES)
    ]


def _recorded_backend(path: Path) -> str | None:
    """With its release, but never a path or a command: a finding may come from anyone."""
    if not path.is_file():
        return None
    try:
        record = json.loads(read_text(path))
        name, release = re.split("[@:]", record["backend"])[0], record.get("release", "")
        return name + f"@{release}" * bool(RELEASE.fullmatch(release))
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged; name a backend with -b") from None

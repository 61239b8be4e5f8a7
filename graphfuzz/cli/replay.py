"""For the commands that take stored cases: finding them, loading them, and choosing their backends."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from graphfuzz.campaign.folder import FAILURES, FINDINGS, KNOWN
from graphfuzz.campaign.modes import BY_CLAIM, mode_of
from graphfuzz.campaign.settings import Settings
from graphfuzz.campaign.store import DATABASE
from graphfuzz.cli.recorded import Recorded, recorded_beside
from graphfuzz.errors import InputError
from graphfuzz.oracle.kind import Case, Kind
from graphfuzz.oracle.mode import MAX_ELEMENTS, Loading, Mode
from graphfuzz.oracle.search import find_cases, only_case
from graphfuzz.report.terminal import say
from graphfuzz.sandbox.target import Target, choose, known_targets, with_options
from graphfuzz.sandbox.worker import Worker
from graphfuzz.triage.recurrence import EARLIER_FILE, Recurrence

_TIMEOUT = "10m"  # a user's model may be far larger than a generated one


class Stored(NamedTuple):
    """A file that holds cases."""

    file: Path
    label: Path  # to call it by: its case's folder, unless the file itself was named
    mode: Mode
    trusted: bool


class Replay(ExitStack):
    """`flags` are settings. With `paired`, its two backends stay two even if they are one release."""

    def __init__(self, flags: Mapping[str, Any], paired: bool = False) -> None:
        super().__init__()
        self.settings = Settings().updated({"timeout": _TIMEOUT}).updated(flags)
        names = list(known_targets(list(map(Path, self.settings.plugins))))
        for spec in self.settings.backends:  # a mistyped name fails before any work
            choose("backend", re.split("[@:]", spec)[0], names)
        self._paired = paired
        self._workers: dict[Target, Worker] = {}
        self.errors: list[str] = []

    def find(self, paths: Sequence[Path]) -> list[Stored]:
        return [self._stored(path, file) for path in paths for file in _files_in(path)]

    def find_one(self, path: Path) -> Stored:
        return self._stored(path, only_case(path, BY_CLAIM))

    def _stored(self, path: Path, file: Path) -> Stored:
        mode, named = mode_of(file), file == path
        fills_folder = not named and file.stem in [Path(name).stem for name in mode.case_files]
        return Stored(file, file.parent if fills_folder else file, mode, named or self.settings.trust_code)

    def load(self, stored: Stored, loading: Loading) -> Mapping[str, Case]:
        loading = replace(
            loading,
            oracles=self.settings.oracles,
            trusted=stored.trusted,
            workers=partial(self.workers_for, stored),
            helpers=lambda name: list(map(self.worker, [known_targets()[name], *self.targets_for(stored)])),
        )
        return stored.mode.load(stored.file, loading)

    def loaded(
        self, files: Sequence[Stored], loading: Loading
    ) -> Iterator[tuple[Stored, Mapping[str, Case]]]:
        """One bad file does not cost the rest."""
        for stored in files:
            targets, recorded = self._selected(stored)
            try:
                self._configured(targets, recorded)  # a finding's options may be refused
                self.recurrence(stored)
                cases = self.load(stored, loading)
            except InputError as error:
                if len(files) == 1:
                    raise
                self.errors.append(str(error))
                _tell(str(error))
                continue
            yield stored, cases

    def checks(
        self, stored: Stored, case: Case, workers: Sequence[Worker]
    ) -> Iterator[tuple[str, Case, list[Worker]]]:
        """What to check, by the oracle's name, and where."""
        return stored.mode.checks(case, self.settings.oracles, workers, _tell)

    def recurrence(self, stored: Stored) -> Recurrence:
        """What a finding takes to fail. Its earlier programs may be code, or have options that name some."""
        recurrence = Recurrence.stored_in(stored.file.parent)
        are_models = all(target.backend.language == "onnx" for target in self.targets_for(stored))
        settings = (value for run in recurrence.earlier for value in run.program.settings.values())
        is_inert = are_models and not any(isinstance(value, str) for value in settings)
        if recurrence.earlier and not is_inert and not self.settings.trust_code:
            raise InputError(f"{stored.file.parent / EARLIER_FILE} may hold code to run; give --trust-code")
        return recurrence

    def kind(self, stored: Stored) -> Kind[Any]:
        return stored.mode.kind(self.settings)

    def targets(self, mode: Mode) -> list[Target]:
        settings = replace(self.settings, mode=mode.name)
        if not self._paired:
            return settings.targets()
        pair = [replace(settings, backends=(spec,), options={}).targets()[0] for spec in settings.backends]
        return with_options(pair, settings.options)

    def targets_for(self, stored: Stored) -> list[Target]:
        return self._configured(*self._selected(stored))

    def workers_for(self, stored: Stored) -> list[Worker]:
        targets, recorded = self._selected(stored)
        workers = list(map(self.worker, self._configured(targets, recorded)))
        if self.settings.backends or recorded:
            return workers
        for worker in (worker for worker in workers if not worker.is_usable()):
            _tell(f"skipping {worker.target.name}; `graphfuzz backends` says why")
        return [worker for worker in workers if worker.is_usable()]

    def worker(self, target: Target) -> Worker:
        if target not in self._workers:
            self._workers[target] = self.enter_context(Worker(target, self.settings.limits()))
        return self._workers[target]

    def _selected(self, stored: Stored) -> tuple[list[Target], Recorded | None]:
        try:
            recorded = recorded_beside(stored.file)
        except InputError:
            if not self.settings.backends:
                raise
            recorded = None
        if recorded and not self.settings.backends:
            spec = recorded.spec(self.settings.trust_code)
            return replace(self.settings, mode=stored.mode.name, backends=(spec,)).targets(), recorded
        return self.targets(stored.mode), recorded

    def _configured(self, targets: Sequence[Target], recorded: Recorded | None) -> list[Target]:
        """A finding's options are for its own backend, in any release."""

        def configured(target: Target) -> Target:
            if not recorded or target.name != recorded.backend or not target.backend.takes_options:
                return target
            if (
                recorded.argument
                and replace(target, at=recorded.argument).backend.tool != target.backend.tool
            ):
                return target
            options = recorded.options_under(self.settings.options, self.settings.trust_code)
            return with_options([target], options)[0]

        return list(map(configured, targets))


def loading_from(
    inputs: list[Path] | None, shapes: list[str] | None, seed: int, max_elements: int | None
) -> Loading:
    return Loading(inputs or (), shapes or (), seed, max_elements or MAX_ELEMENTS)


def _tell(message: str) -> None:
    say(f"graphfuzz: {message}", stderr=True)


def _files_in(path: Path) -> list[Path]:
    if not (path / DATABASE).is_file():
        return find_cases(path, BY_CLAIM)
    folders = (path / name for name in (FINDINGS, KNOWN, FAILURES))
    return [file for folder in folders if any(folder.glob("[!.]*")) for file in find_cases(folder, BY_CLAIM)]

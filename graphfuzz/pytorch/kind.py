"""PyTorch programs as a kind of case, for campaigns and triage."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from graphfuzz.errors import InputError, SetupError
from graphfuzz.oracle.caveats import Caveats
from graphfuzz.oracle.kind import Guidance
from graphfuzz.oracle.mode import CaseSettings
from graphfuzz.pytorch import arguments, describe, realistic, shrink
from graphfuzz.pytorch.case import PROGRAM, ProgramCase, changes_settings
from graphfuzz.pytorch.exporting import Exporting
from graphfuzz.pytorch.generate import catalog
from graphfuzz.pytorch.generate.draft import Refused
from graphfuzz.pytorch.generate.generator import Menu, generate
from graphfuzz.pytorch.inspection import editable, inspected
from graphfuzz.pytorch.script import replay, reproduction, script
from graphfuzz.pytorch.source import Source
from graphfuzz.pytorch.tensors import DTYPES
from graphfuzz.sandbox.outcome import ServiceFailed
from graphfuzz.sandbox.target import choose
from graphfuzz.sandbox.worker import Worker

_Edit = Callable[[], ProgramCase | None]
_CATALOG_SECONDS = 600
_SHRINKERS: Sequence[Callable[[Source, arguments.Inspect], Iterator[Any]]] = (
    shrink.slices,
    shrink.fewer_calls,
    shrink.fewer_outputs,
    shrink.fewer_statements,
    shrink.cuts,
    shrink.bypasses,
    shrink.fewer_options,
    shrink.without_casts,
    arguments.plain_arguments,
    shrink.plain_operations,
    shrink.fewer_arguments,
    arguments.smaller_sizes,
)


class ProgramKind:
    name = "torch"
    traits = staticmethod(describe.traits)
    required_traits = staticmethod(describe.required_traits)
    outline = staticmethod(describe.outline)
    variant = staticmethod(describe.variant)
    subject = staticmethod(describe.subject)
    describe = staticmethod(describe.describe)
    script = staticmethod(script)
    reproduction = staticmethod(reproduction)
    replay = staticmethod(replay)

    def __init__(self, settings: CaseSettings | None = None) -> None:
        self._menu = cache(partial(_menu, settings or CaseSettings()))

    def generate(self, seed: str, worker: Worker, guidance: Guidance) -> ProgramCase:
        try:
            source, fine_features = generate(seed, self._menu(worker), worker, guidance)
        except Refused as reason:
            raise InputError(str(reason)) from None
        return ProgramCase(
            source.text, alone=changes_settings(source.text), fine_features=frozenset(fine_features)
        )

    def fine_features(self, case: ProgramCase) -> set[str]:
        return set(case.fine_features)

    def corpus_entry(self, case: ProgramCase) -> str:
        return case.text

    def load(self, files: Mapping[str, bytes]) -> ProgramCase:
        text = files[PROGRAM].decode()
        return ProgramCase(text, alone=changes_settings(text))

    def shrinkers(self, worker: Worker) -> Sequence[Callable[[ProgramCase], Sequence[_Edit]]]:
        return [partial(_taken_apart, worker), *(partial(_edits, worker, each) for each in _SHRINKERS)]

    def finishers(self, worker: Worker) -> Sequence[Callable[[ProgramCase], Sequence[_Edit]]]:
        return [partial(_edits, worker, each) for each in (shrink.tidied, arguments.written_out)]

    def caveats(self, case: ProgramCase, worker: Worker) -> Caveats:
        return realistic.caveats(case, inspected(worker, case))

    def realistic_edits(self, case: ProgramCase, worker: Worker) -> Sequence[_Edit]:
        return _edits(worker, realistic.ordinary_shapes, case)

    def parts(self, case: ProgramCase) -> Sequence[_Edit]:
        beginnings = shrink.beginnings(case.source, lambda _: []) if case.source else ()
        return [partial(_made, case, edit) for edit in beginnings]


def _menu(settings: CaseSettings, worker: Worker) -> Menu:
    try:
        entries = worker.service("catalog", _CATALOG_SECONDS)["operators"]
    except ServiceFailed as error:
        raise SetupError(f"{worker.target.label} has no operators to draw on: {error}") from None
    operators = catalog.operators(entries)
    names = [operator.name for operator in operators]
    wanted, unwanted = (
        {choose("operator", name, names) for name in given}
        for given in (settings.operators, settings.exclude_operators)
    )
    operators = [operator for operator in operators if operator.name in (wanted or set(names)) - unwanted]
    if not operators:
        raise InputError("every operator is excluded")
    dtypes = settings.dtypes or [name for name in DTYPES if name not in worker.backend.declined_dtypes]
    exports = isinstance(worker.backend, Exporting)
    statements = (settings.nodes + 1) // 2 if exports else settings.nodes  # or one fault would hide the next
    return Menu(statements, operators, dtypes, bool(wanted), frozenset(unwanted), exports)


def _taken_apart(worker: Worker, case: ProgramCase) -> list[_Edit]:
    """A user's program in the form that the other edits need."""
    source = None if case.source else editable(worker, case)
    return [partial(_made, case, source)] if source else []


def _edits(
    worker: Worker, shrinker: Callable[[Source, arguments.Inspect], Iterator[Any]], case: ProgramCase
) -> list[_Edit]:
    def inspect(source: Source) -> list[dict[str, Any]]:
        return inspected(worker, replace(case, text=source.text))

    return [partial(_made, case, edit) for edit in shrinker(case.source, inspect)] if case.source else []


def _made(case: ProgramCase, edit: Source | Callable[[], Source | None]) -> ProgramCase | None:
    source = edit if isinstance(edit, Source) else edit()
    if source is None:
        return None
    beside = {name: content for name, content in case.beside.items() if name in source.text}
    return replace(case, text=source.text, beside=beside)

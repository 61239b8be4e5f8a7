"""Graphs under any of the oracles, as one kind of case."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

from graphfuzz.errors import InputError, UnsuitedError
from graphfuzz.graph.case import GraphCase
from graphfuzz.graph.edit import shrink_shapes as shapes
from graphfuzz.graph.edit.in_step import in_step
from graphfuzz.graph.generate.options import Generation
from graphfuzz.graph.generator import with_more_inputs
from graphfuzz.graph.kind import GraphKind
from graphfuzz.graph.oracles.equivalent import Equivalent
from graphfuzz.graph.oracles.gradient import Gradient
from graphfuzz.graph.oracles.probe import ORACLE_FILE, NotApplicable, Probe
from graphfuzz.graph.oracles.repeat import Repeat
from graphfuzz.graph.oracles.resources import Resources
from graphfuzz.oracle.caveats import Caveats
from graphfuzz.oracle.check import Result
from graphfuzz.oracle.kind import Guidance, Outline
from graphfuzz.oracle.phrases import listed
from graphfuzz.sandbox.options import CaseOptions
from graphfuzz.sandbox.worker import Worker
from graphfuzz_backends import Backend
from graphfuzz_operators.dtypes import BOOL, DOUBLE, FLOAT, INT64

AnyCase = GraphCase | Probe
_Edit = Callable[[], AnyCase | None]

PROBES: dict[str, type[Probe]] = {probe.name: probe for probe in (Equivalent, Repeat, Gradient, Resources)}
_DEFAULT_SHARES = {"reference": 0.98, "equivalent": 0.01, "repeat": 0.01}
_REDRAWS = 50
_VARIANTS = 6  # of rewrites, for a user's model


class ProbingKind:
    name = GraphKind.name
    reproduction = staticmethod(GraphKind.reproduction)

    def __init__(self, options: Generation | None = None, oracles: Sequence[str] = ()) -> None:
        self.graphs = GraphKind(options)
        self.shares = dict.fromkeys(oracles, 1.0) or _DEFAULT_SHARES
        options = self.graphs.options
        smooth = options.menu.dtypes & {FLOAT, DOUBLE, INT64, BOOL} or options.menu.dtypes
        self._sources = {
            "resources": GraphKind(replace(options, large=True)),
            "gradient": GraphKind(replace(options, menu=replace(options.menu, dtypes=smooth))),
        }

    def generate(self, seed: str, worker: Worker, guidance: Guidance) -> AnyCase:
        random, names = Random(seed + " oracle"), self._suiting(worker.backend)
        (name,) = random.choices(names, [self.shares[name] for name in names])
        for redraw in range(_REDRAWS):
            case = self._sources.get(name, self.graphs).generate(seed + "-" * redraw, worker, guidance)
            if name not in PROBES:
                sets = worker.backend.input_sets
                return with_more_inputs(case, sets, random) if sets > 1 else case
            if case.stem:  # rewrites and reruns assume ordinary values
                case = case.stem.with_options(case.options)
            if name == Resources.name:  # most options give up speed or memory on purpose
                case = case.with_options(CaseOptions())
            with suppress(NotApplicable):
                return PROBES[name].draw(case, random, static=worker.backend.language != "onnx")
        return case

    def probes(self, case: GraphCase, backend: Backend, seed: int) -> Iterator[tuple[str, AnyCase | str]]:
        """A user's case under each chosen oracle, by the oracle's name; or why it does not apply."""
        for name in self._suiting(backend):
            for variant in range(_VARIANTS if name == Equivalent.name else 1):
                random, static = Random(f"{seed}/{variant}"), backend.language != "onnx"
                try:
                    yield name, PROBES[name].draw(case, random, static) if name in PROBES else case
                except NotApplicable as reason:
                    yield name, str(reason)
                    break

    def _suiting(self, backend: Backend) -> list[str]:
        names = [name for name in self.shares if name not in PROBES or PROBES[name].suits(backend)]
        if not names:
            raise UnsuitedError(f"the {' or '.join(self.shares)} oracle does not apply to {backend.name}")
        return names

    def load(self, files: Mapping[str, bytes]) -> AnyCase:
        case = self.graphs.load(files)
        return stored_probe(case, files[ORACLE_FILE]) if ORACLE_FILE in files else case

    def finishers(self, worker: Worker) -> Sequence[Callable[[AnyCase], Sequence[_Edit]]]:
        return ()

    def shrinkers(self, worker: Worker) -> Sequence[Callable[[AnyCase], Sequence[_Edit]]]:
        return [
            self._unwrap,
            _shorten_plan,
            *(partial(_lift, shrinker) for shrinker in self.graphs.shrinkers(worker)),
        ]

    def _unwrap(self, case: AnyCase) -> list[_Edit]:
        """A fault that shows in one graph alone is the same finding whichever oracle met it."""
        plain = [case.base] if isinstance(case, Probe) else []
        if isinstance(case, Equivalent) and "reference" in self.shares:
            plain.append(case.rewritten)
        return [partial(_base, graph) for graph in plain]

    def restated(self, case: AnyCase, result: Result) -> AnyCase | None:
        plain = partial(self.graphs.restated, _base(case), result)
        return case.rebuilt(plain, case.plan) if isinstance(case, Probe) else plain()

    def parts(self, case: AnyCase) -> Sequence[_Edit]:
        return [*self._unwrap(case), *_lift(self.graphs.parts, case)]

    def fine_features(self, case: AnyCase) -> set[str]:
        return self.graphs.fine_features(_base(case))

    def corpus_entry(self, case: AnyCase) -> str | None:
        return self.graphs.corpus_entry(case) if isinstance(case, GraphCase) else None

    def traits(self, case: AnyCase, output: str = "") -> frozenset[str]:
        if isinstance(case, GraphCase):
            return self.graphs.traits(case, output)
        behind = (
            "" if isinstance(case, Gradient) or "(an input)" in output else re.sub(r" \(.*\)$", "", output)
        )
        rewritten = self.graphs.traits(case.rewritten) if isinstance(case, Equivalent) else frozenset()
        return self.graphs.traits(case.base, behind) | rewritten | set(case.traits)

    def required_traits(self, case: AnyCase, exact: bool) -> frozenset[str]:
        return self.graphs.required_traits(_base(case), exact) | set(_probe_traits(case))

    def outline(self, case: AnyCase) -> Outline:
        outline = self.graphs.outline(_base(case))
        return Outline(f"{outline.text}; {', '.join(case.traits)}") if isinstance(case, Probe) else outline

    def variant(self, case: AnyCase) -> str:
        return "; ".join([self.graphs.variant(_base(case)), *_probe_traits(case)])

    def subject(self, case: AnyCase) -> str:
        words = self.graphs.subject(_base(case))
        return f"{words} (tried: {listed(case.traits)})" if isinstance(case, Probe) else words

    def caveats(self, case: AnyCase, worker: Worker) -> Caveats:
        return self.graphs.caveats(_base(case), worker)

    def realistic_edits(self, case: AnyCase, worker: Worker) -> Sequence[_Edit]:
        edits = self.graphs.realistic_edits(_base(case), worker)
        return (
            [partial(case.rebuilt, edit, case.plan) for edit in edits] if isinstance(case, Probe) else edits
        )

    def describe(self, case: AnyCase) -> dict[str, Any]:
        description = self.graphs.describe(_base(case))
        if isinstance(case, Probe):
            description["text"] += f"\n\n# {case.name}: {', '.join(case.traits)}"
            description["oracle"] = case.name
        if isinstance(case, Equivalent):
            description["text"] += "\n" + self.graphs.describe(case.rewritten)["text"]
        return description


def stored_probe(case: GraphCase, record: bytes) -> Probe:
    try:
        fields = json.loads(record)
        return PROBES[fields["oracle"]](case, fields["plan"])
    except (ValueError, LookupError, TypeError, NotApplicable) as error:
        raise InputError(f"{ORACLE_FILE} does not fit the model beside it: {error}") from None


def _base(case: AnyCase) -> GraphCase:
    return case.base if isinstance(case, Probe) else case


def _probe_traits(case: AnyCase) -> list[str]:
    return case.traits if isinstance(case, Probe) else []


def _shorten_plan(case: AnyCase) -> list[_Edit]:
    if not isinstance(case, Probe) or len(plan := case.plan) < 2:
        return []
    plans = [*([entry] for entry in plan), *([*plan[:i], *plan[i + 1 :]] for i in range(len(plan)))]
    return [partial(case.rebuilt, partial(_base, case), shorter) for shorter in plans]


def _lift(shrinker: Callable[[GraphCase], Sequence[Any]], case: AnyCase) -> Sequence[_Edit]:
    if isinstance(case, GraphCase):
        return shrinker(case) if shrinker is shapes.drop_bindings else in_step(shrinker, case)
    if case.keeps_sizes and shrinker in (shapes.shrink_shapes, shapes.drop_axes):
        return []
    return [partial(case.rebuilt, edit, case.plan) for edit in shrinker(case.base)]

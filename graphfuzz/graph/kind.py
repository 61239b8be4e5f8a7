"""ONNX graphs as a kind of case, for campaigns and triage."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

import onnx
from cachetools import LRUCache

from graphfuzz.graph import describe, realistic
from graphfuzz.graph.case import GraphCase, in_turn
from graphfuzz.graph.corpus import Corpus, pieces
from graphfuzz.graph.edit import shrink_bodies as bodies
from graphfuzz.graph.edit import shrink_details as details
from graphfuzz.graph.edit import shrink_features as features
from graphfuzz.graph.edit import shrink_nodes as nodes
from graphfuzz.graph.edit import shrink_shapes as shapes
from graphfuzz.graph.edit.editing import Edit
from graphfuzz.graph.edit.in_step import in_step, shrink_later_sizes
from graphfuzz.graph.edit.special_values import ordinary_values
from graphfuzz.graph.evaluate.losses import has_bounded_losses
from graphfuzz.graph.formats.jax_source import WRITTEN_OPERATORS
from graphfuzz.graph.formats.protobuf import passes_checker
from graphfuzz.graph.formats.torch_script import torch_reproduction
from graphfuzz.graph.generate.options import Generation
from graphfuzz.graph.generate.sizes import TiledSizes
from graphfuzz.graph.generator import child, founder, generate, tiled
from graphfuzz.graph.loading import ModelLoading, load_cases, make_case
from graphfuzz.graph.seeded import with_seeded_numbers
from graphfuzz.graph.subject import subject
from graphfuzz.graph.xla_cases import aimed, often_special, partly_folded, themed
from graphfuzz.oracle.caveats import Caveats
from graphfuzz.oracle.check import Result
from graphfuzz.oracle.kind import Guidance, Outline
from graphfuzz.oracle.support import supported
from graphfuzz.sandbox.options import OPTIONS_FILE, CaseOptions, is_number, parse_case_options
from graphfuzz.sandbox.worker import Worker

_SWEEP_SHARE, _SWEEP_SHARE_IF_SLOW = 0.1, 0.35
_TILED_SHARE = 0.03  # of cases, and far more of the time
_FAMILY, _FAMILY_SHARE = 5, 0.45  # of the other cases
_CHILD_SHARE, _CHILD_SHARE_IF_SLOW = 0.8, 0.5  # of those that are left
_THREADED_SHARE = 0.7  # of large cases


class GraphKind:
    name = "graph"
    fine_features = staticmethod(describe.fine_features)
    variant = staticmethod(describe.variant)
    subject = staticmethod(subject)
    describe = staticmethod(describe.describe)
    reproduction = staticmethod(torch_reproduction)

    def __init__(self, options: Generation | None = None) -> None:
        self.options, self._corpus = options or Generation(), Corpus()
        self._founders: LRUCache[str, tuple[GraphCase, frozenset[str]] | None] = LRUCache(2)

    def generate(self, seed: str, worker: Worker, guidance: Guidance) -> GraphCase:
        random, options = Random(seed), _suited(self.options, [worker])
        options = replace(options, steering=guidance.steering, usage=guidance.usage)
        if worker.backend.language == "jax":
            if found := aimed(options, random):
                return found
            # Quick or not, one operator alone is seldom more than the control runs.
            case = self._draw(seed, random, themed(options, random), guidance, is_quick=True)
            return partly_folded(often_special(case, random) if options.wide else case, random)
        case = self._draw(seed, random, options, guidance, is_quick=worker.backend.queue > 1)
        return (
            case.with_options(drawn)
            if (drawn := _drawn_options(case, worker, random, options.focus))
            else case
        )

    def _draw(
        self, seed: str, random: Random, options: Generation, guidance: Guidance, is_quick: bool
    ) -> GraphCase:
        """On a slow compiler, a fresh graph is about as cheap as a child, and less like the others."""
        if case := _now_and_then_tiled(seed, options):
            return case
        if not options.focus and random.random() < (_SWEEP_SHARE if is_quick else _SWEEP_SHARE_IF_SLOW):
            # One operator alone, which no other node's fault or refusal can hide.
            return generate(seed + " fresh", replace(options, nodes=1))
        if not options.always_solve and not options.large:
            if is_quick and (case := self._near_miss(seed, random, options)):
                return case
            if guidance.corpus and random.random() < (_CHILD_SHARE if is_quick else _CHILD_SHARE_IF_SLOW):
                entries = random.choices(guidance.corpus, k=2)
                parent, donor = (self._corpus.parent(entry, options) for entry in entries)
                if parent and (case := child(random, options, parent, donor or parent)):
                    case.parent = entries[0]
                    return case
        return generate(seed + " fresh", options)

    def _near_miss(self, seed: str, random: Random, options: Generation) -> GraphCase | None:
        """Some runs of seeds are each the near misses of one graph, which is grown only once."""
        run, _, number = seed.rpartition("/")
        if not number.isdecimal() or options.focus or not options.patterns or options.nodes == 1:
            return None
        if (family := f"{run}/{int(number) // _FAMILY} family") not in self._founders:
            self._founders[family] = (
                founder(family, options) if Random(family).random() < _FAMILY_SHARE else None
            )
        found = self._founders[family]
        return found and child(random, options, found[0], found[0], found[1])

    def outline(self, case: GraphCase) -> Outline:
        return describe.outline(case)._replace(need=realistic.need(case))

    def traits(self, case: GraphCase, output: str = "") -> frozenset[str]:
        return describe.traits(case, output) | _option_traits(case)

    def required_traits(self, case: GraphCase, exact: bool) -> frozenset[str]:
        return describe.required_traits(case, exact) | _option_traits(case)

    def caveats(self, case: GraphCase, worker: Worker) -> Caveats:
        return realistic.caveats(case)

    def realistic_edits(self, case: GraphCase, worker: Worker) -> Sequence[Edit]:
        return [
            *in_step(realistic.ordinary_types, case),
            *([] if case.later else realistic.ordinary_shapes(case)),
        ]

    def corpus_entry(self, case: GraphCase) -> str | None:
        return self._corpus.entry(case)

    def load(self, files: Mapping[str, bytes]) -> GraphCase:
        model = onnx.load_from_string(files["model.onnx"])
        cases = []
        for folder in sorted({name.split("/")[0] for name in files if name.startswith("test_data_set_")}):
            data = (content for name, content in files.items() if name.startswith(f"{folder}/input_"))
            arrays = {t.name: onnx.numpy_helper.to_array(t) for t in map(onnx.load_tensor_from_string, data)}
            cases.append(make_case(model, arrays, ModelLoading()))
        case = in_turn(*cases)
        assert passes_checker(case.onnx_bytes), (
            "the generator made an invalid graph, which no compiler has to take"
        )
        return case.with_options(parse_case_options(files[OPTIONS_FILE])) if OPTIONS_FILE in files else case

    def restated(self, case: GraphCase, result: Result) -> GraphCase | None:
        return with_seeded_numbers(case)

    def parts(self, case: GraphCase) -> Sequence[Edit]:
        makers = (
            features.drop_features,
            nodes.drop_nodes,
            bodies.inline_bodies,
            nodes.simplify_operators,
            nodes.basic_operators,
            details.drop_attributes,
            details.oldest_opset,
        )
        return [edit for maker in makers for edit in maker(case)]

    def finishers(self, worker: Worker) -> Sequence[Callable[[GraphCase], Sequence[Edit]]]:
        return ()

    def shrinkers(self, worker: Worker) -> Sequence[Callable[[GraphCase], Sequence[Edit]]]:
        return (
            details.drop_options,
            features.shrink_features,
            shapes.drop_bindings,
            nodes.drop_outputs,
            nodes.drop_nodes,
            bodies.inline_bodies,
            bodies.shrink_inside,
            nodes.bypass_nodes,
            nodes.cut_edges,
            nodes.simplify_operators,
            ordinary_values,
            details.drop_operands,
            details.drop_attributes,
            details.plain_leaves,
            details.plain_dtypes,
            shapes.fill_empty,
            shapes.shrink_shapes,
            shrink_later_sizes,
            details.simplify_settings,
            shapes.drop_axes,
            details.simplify_values,
            details.oldest_opset,
        )


def _now_and_then_tiled(seed: str, options: Generation) -> GraphCase | None:
    may_be = options.wide and not (options.focus or options.large or options.always_solve)
    return tiled(seed, options) if may_be and Random(f"{seed} size").random() < _TILED_SHARE else None


def _suited(options: Generation, workers: Sequence[Worker]) -> Generation:
    """To what all those backends take."""
    menu = options.menu.within(frozenset.intersection(*(frozenset(w.backend.namespaces) for w in workers)))
    for imported in filter(None, (worker.release.operators for worker in workers)):
        menu = menu.of_types(frozenset(imported))
    if any(worker.backend.language == "jax" for worker in workers):
        menu = menu.of_types(WRITTEN_OPERATORS)
    if declined := frozenset(name for worker in workers for name in worker.backend.declined_dtypes):
        menu = menu.without_dtypes(declined)
    if oldest := max(worker.release.min_opset for worker in workers):
        menu = menu.since(oldest)
    return replace(
        options,
        menu=menu,
        functions=all(worker.release.takes_functions for worker in workers),
        feeds_initializers=all(worker.backend.feeds_initializers for worker in workers),
        max_opset=min(worker.release.max_opset for worker in workers),
        static=any(worker.backend.language != "onnx" for worker in workers),
        traced=all(worker.backend.language != "torch" for worker in workers),
    )


def _drawn_options(case: GraphCase, worker: Worker, random: Random, focus: Sequence[str]) -> CaseOptions:
    """About half of those that bear on the case, since reduction finds the ones that matter."""
    backend = worker.backend
    varied = backend.varied_settings(case.onnx_bytes) if random.random() < backend.varied_share else {}
    drawn = {key: random.choice(values) for key, values in varied.items() if random.random() < 0.5}
    if backend.thread_option and case.largest >= TiledSizes.least and random.random() < _THREADED_SHARE:
        drawn[backend.thread_option] = random.choice((2, 3, 4))
    runs = (one.run for one in (case, *case.later))
    if not drawn.keys().isdisjoint(backend.lossy_options) and not all(map(has_bounded_losses, runs)):
        drawn = {key: value for key, value in drawn.items() if key not in backend.lossy_options}
    drawn |= {key: 1 for key, name in backend.lossy_options.items() if name in focus}
    free = {key: value for key, value in drawn.items() if key not in backend.options and is_number(value)}
    return CaseOptions(backend.name, free) if free else CaseOptions()


def _option_traits(case: GraphCase) -> set[str]:
    """So that a fault which needs an option is neither seen in cases without it, nor keeps them away."""
    return {f"option {key}" for key in case.options}


def read_entries(models: Sequence[Path]) -> list[str]:
    cases = (case for model in models for case in load_cases(model, ModelLoading()).values())
    return list(filter(None, (Corpus().entry(piece) for case in cases for piece in pieces(case))))


def supported_cases(seed: int, options: Generation, workers: Sequence[Worker]) -> Iterator[GraphCase]:
    """An endless stream of fresh cases that those backends support."""
    options = _suited(options, workers) if workers else options

    def draw(name: str, guidance: Guidance) -> GraphCase:
        steered = replace(options, steering=guidance.steering, usage=guidance.usage if workers else {})
        return _now_and_then_tiled(name, steered) or generate(name, steered)

    return supported(seed, draw, workers)

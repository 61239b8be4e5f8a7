"""Low-level programs as a kind of case, for campaigns and triage."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

from graphfuzz.errors import InputError
from graphfuzz.files import arrays_in, read_text
from graphfuzz.oracle.kind import Guidance, Outline
from graphfuzz.sandbox.worker import Worker
from graphfuzz.tir import ir, lowering, shrink
from graphfuzz.tir.arithmetic import Undefined
from graphfuzz.tir.case import INPUTS, PROGRAM, Source, TirCase, read_sources, with_inputs
from graphfuzz.tir.mutate import mutate
from graphfuzz.tir.nests import random_nests
from graphfuzz.tir.parser import parse
from graphfuzz.tir.sites import is_sound

_CORPUS_SHARE, _GRAPH_SHARE = 0.3, 0.25  # the rest start from scratch
_PLAIN_SHARE = 0.5  # lose their blocks, and so trade schedules for changes to statements
_STEPS = 3000  # of the interpreter, which at this many costs as much as TVM does
_MOST_NODES = 400
_ROUTINE = {"+", "-", "*", "not"}  # in almost any function, so they tell no fault from another


class TirKind:
    """`model` gives a random ONNX model for a seed, to lower into seeds."""

    name = "tir"

    def __init__(self, model: Callable[[str], bytes] | None = None) -> None:
        self._model = model
        self._lowered: list[str] = []

    def generate(self, seed: str, worker: Worker, guidance: Guidance) -> TirCase:
        random = Random(seed)
        while True:
            with suppress(Undefined, InputError):
                return mutant(self._seed(random, worker, guidance), random)

    def _seed(self, random: Random, worker: Worker, guidance: Guidance) -> Source:
        luck = random.random()
        if luck < _CORPUS_SHARE and guidance.corpus:
            return next(iter(read_sources(random.choice(guidance.corpus)).values()))
        if luck > 1 - _GRAPH_SHARE and self._model:
            if not self._lowered:
                self._lowered = worker.derive(self._model(str(random.random())))
                random.shuffle(self._lowered)
            if self._lowered:
                (func,) = parse(self._lowered.pop()).values()
                return Source(func, (), lowering.some_passes(random))
        return Source(random_nests(random), (), lowering.some_passes(random))

    def signals(self, case: TirCase) -> set[str]:
        pairs = ((node, child) for node in ir.nodes(case.func) for _, _, child in ir.children(node))
        return {f"{_word(node)} of {_word(child)}" for node, child in pairs}

    def recipe(self, case: TirCase) -> str:
        return case.source.text

    def load(self, files: Mapping[str, bytes]) -> TirCase:
        (source,) = read_sources(files[PROGRAM].decode()).values()
        return TirCase(source, dict(arrays_in(files[INPUTS])))

    def shrinkers(self) -> Sequence[Callable[[TirCase], Sequence[shrink.Edit]]]:
        return shrink.SHRINKERS

    def parts(self, case: TirCase) -> Sequence[shrink.Edit]:
        return []

    def traits(self, case: TirCase, output: str = "") -> frozenset[str]:
        passes = {name for name, _ in case.source.passes} - lowering.PHASES.keys()
        return frozenset({*_words(case), *passes})

    def essence(self, case: TirCase, exact: bool) -> frozenset[str]:
        """Of a wrong result, also how its operations nest, since their names alone are in most functions."""
        return self.traits(case) if exact else frozenset(t for t in self.traits(case) if " of " not in t)

    def outline(self, case: TirCase) -> Outline:
        telling = {word.partition(":")[0] for word in _words(case) if " of " not in word} - _ROUTINE
        families = {
            "compare" if w in ir.COMPARISONS else "min/max" if w in ("min", "max") else w for w in telling
        }
        return Outline(", ".join(sorted(families)))

    def variant(self, case: TirCase) -> str:
        return ", ".join(sorted(word for word in _words(case) if " of " not in word))

    def describe(self, case: TirCase) -> dict[str, Any]:
        lines = case.source.text.splitlines()
        shown = [line for line in lines if not any(f'"{name}"' in line for name in lowering.PHASES)]
        operators = self.outline(case).text.split(", ")
        return {"text": "\n".join(shown).strip(), "files": {}, "drawing": {}, "operators": operators}


def mutant(source: Source, random: Random) -> TirCase:
    """The function, its schedule and its passes change together. Raises Undefined for a seed that is."""
    if source.func.blocks and not source.steps and random.random() < _PLAIN_SHARE:
        source = replace(source, func=ir.Func(source.func.params, ir.without_blocks(source.func.body)))
    steps, passes = source.steps, source.passes
    for _ in range(random.randint(1, 2) if steps else random.randint(1, 6)):
        steps = lowering.vary_schedule(steps, source.func, random)
    for _ in range(random.randint(0, 2)):
        passes = lowering.vary_passes(passes, random)
    case = with_inputs(Source(source.func, steps, passes), random.getrandbits(32), _STEPS)
    for _ in range(random.randint(1, 3 if source.func.blocks else 7)):
        func = mutate(case.func, random)
        if sum(1 for _ in ir.nodes(func)) <= _MOST_NODES and is_sound(func):
            with suppress(Undefined):
                case = TirCase(Source(func, steps, passes), case.inputs, _STEPS)
    return case


def read_recipes(path: Path) -> list[str]:
    """Of a user's TVMScript file, or of a folder of them."""
    files = (
        sorted(file for file in path.rglob("*.py") if file.name != "repro.py") if path.is_dir() else [path]
    )
    if not files:
        raise InputError(f"{path}: no .py file with TVMScript in this folder")
    recipes = []
    for file in files:
        text = read_text(file)
        try:
            recipes += [with_inputs(source, 0, _STEPS).source.text for source in read_sources(text).values()]
        except (InputError, Undefined) as error:
            raise InputError(f"{file} cannot be a seed: {error}") from None
    return recipes


def _word(node: Any) -> str:
    if isinstance(node, ir.Op):
        return node.name
    return node.kind if isinstance(node, ir.For) else type(node).__name__


def _words(case: TirCase) -> Iterator[str]:
    yield from (step["do"] for step in case.source.steps)
    for node in ir.nodes(case.func):
        if isinstance(node, ir.Op):
            yield f"{node.name}:{'float' if node.args[-1].dtype in ir.FLOATS else 'integer'}"
            yield from (f"{node.name} of {arg.name}" for arg in node.args if isinstance(arg, ir.Op))
        elif isinstance(node, ir.If | ir.Let | ir.Alloc) or (
            isinstance(node, ir.For) and node.kind != "serial"
        ):
            yield _word(node)

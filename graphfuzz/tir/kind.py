"""Low-level programs as a kind of case, for campaigns and triage."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from random import Random

from graphfuzz.errors import InputError
from graphfuzz.files import arrays_in, read_text
from graphfuzz.oracle.caveats import Caveats
from graphfuzz.oracle.check import Result
from graphfuzz.oracle.kind import Guidance
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.sandbox.outcome import ServiceFailed
from graphfuzz.sandbox.worker import Worker
from graphfuzz.tir import describe, ir, lowering, normal, shrink
from graphfuzz.tir.arithmetic import Undefined
from graphfuzz.tir.case import INPUTS, PROGRAM, Source, TirCase, read_sources, with_inputs
from graphfuzz.tir.mutate import mutate
from graphfuzz.tir.nests import random_nests
from graphfuzz.tir.parser import parse
from graphfuzz.tir.sites import is_sound
from graphfuzz.tir.subject import subject
from graphfuzz_backends.tir_causes import ROOT_CAUSE, cause_in_a_schedule

_CORPUS_SHARE, _GRAPH_SHARE = 0.3, 0.25  # the rest start from scratch
_PLAIN_SHARE = 0.5  # lose their blocks, and so trade schedules for changes to statements
_STEPS = 3000  # of the interpreter, which at this many costs as much as TVM does
_MOST_NODES = 400
_FAMILY = 20  # cases in a row that draw on one lowered graph, since lowering is dear


class TirKind:
    """`model` gives a random ONNX model for a seed, to lower into seeds."""

    name = "tir"
    fine_features = staticmethod(describe.fine_features)
    traits = staticmethod(describe.traits)
    required_traits = staticmethod(describe.required_traits)
    outline = staticmethod(describe.outline)
    variant = staticmethod(describe.variant)
    subject = staticmethod(subject)
    describe = staticmethod(describe.describe)

    def __init__(self, model: Callable[[str], bytes] | None = None) -> None:
        self._lower: Callable[..., Sequence[str]] = lru_cache(2)(
            lambda worker, family: worker.derive(model(family)) if model else []
        )

    def generate(self, seed: str, worker: Worker, guidance: Guidance) -> TirCase:
        random, (run, _, number) = Random(seed), seed.rstrip("+").rpartition("/")
        family = f"{run}/{int(number) // _FAMILY}" if number.isdecimal() else seed
        while True:
            with suppress(Undefined, InputError):
                return mutant(self._seed(random, family, worker, guidance), random)

    def _seed(self, random: Random, family: str, worker: Worker, guidance: Guidance) -> Source:
        luck = random.random()
        if luck < _CORPUS_SHARE and guidance.corpus:
            return next(iter(read_sources(random.choice(guidance.corpus)).values()))
        if luck > 1 - _GRAPH_SHARE and (lowered := self._lower(worker, family)):
            (func,) = parse(random.choice(lowered)).values()
            return Source(func, (), lowering.some_passes(random))
        return Source(random_nests(random), (), lowering.some_passes(random))

    def corpus_entry(self, case: TirCase) -> str:
        return case.source.text

    def load(self, files: Mapping[str, bytes]) -> TirCase:
        (source,) = read_sources(files[PROGRAM].decode()).values()
        return TirCase(source, dict(arrays_in(files[INPUTS])))

    def finishers(self, worker: Worker) -> Sequence[Callable[[TirCase], Sequence[shrink.Edit]]]:
        return ()

    def shrinkers(self, worker: Worker) -> Sequence[Callable[[TirCase], Sequence[shrink.Edit]]]:
        return shrink.SHRINKERS

    def normalizers(self, worker: Worker) -> Sequence[Callable[[TirCase], Sequence[shrink.Edit]]]:
        return partial(normal.advance, worker), *normal.NORMALIZERS

    def root_cause(self, case: TirCase, result: Result, worker: Worker) -> str:
        error = result.outcome.message if result.verdict == Verdict.ERROR else ""
        steps = [step["do"] for step in case.source.steps]
        if cause := cause_in_a_schedule(steps, error, result.outcome.log):
            return cause
        about = {"text": case.source.text, "level": result.level, "error": error}
        try:
            return worker.service(ROOT_CAUSE, None, **about)["cause"]
        except ServiceFailed:
            return ""

    def caveats(self, case: TirCase, worker: Worker) -> Caveats:
        return describe.caveats(case)

    def realistic_edits(self, case: TirCase, worker: Worker) -> Sequence[shrink.Edit]:
        return [partial(TirCase, Source(case.func, case.source.steps), case.inputs)]

    def restated(self, case: TirCase, result: Result) -> TirCase | None:
        """With the passes of `tvm.compile`, which need no listing. But it does not report ill-formed IR."""
        if "ill-formed" in result.detail or case.source.passes == lowering.stock_passes():
            return None
        return TirCase(Source(case.func, case.source.steps), case.inputs)

    def parts(self, case: TirCase) -> Sequence[shrink.Edit]:
        return []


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


def read_entries(path: Path) -> list[str]:
    """Of a user's TVMScript file, or of a folder of them."""
    files = (
        sorted(file for file in path.rglob("*.py") if file.name != "repro.py") if path.is_dir() else [path]
    )
    if not files:
        raise InputError(f"{path}: no .py file with TVMScript in this folder")
    entries = []
    for file in files:
        text = read_text(file)
        try:
            entries += [with_inputs(source, 0, _STEPS).source.text for source in read_sources(text).values()]
        except (InputError, Undefined) as error:
            raise InputError(f"{file} cannot be a seed: {error}") from None
    return entries

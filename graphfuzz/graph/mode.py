"""ONNX graphs, for the commands. The rest of the package imports torch, so this imports it only on use."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphfuzz.errors import InputError, UnsuitedError
from graphfuzz.files import FINDING_FILE
from graphfuzz.graph.names import DTYPE_NAMES, OPERATOR_NAMES
from graphfuzz.oracle.focus import focused_cases
from graphfuzz.oracle.kind import Case, Kind
from graphfuzz.oracle.mode import CaseSettings, Loading, Mode
from graphfuzz.oracle.search import find_cases
from graphfuzz.sandbox import plugins
from graphfuzz.sandbox.options import spelled
from graphfuzz.sandbox.worker import Worker

if TYPE_CHECKING:
    from graphfuzz.graph.generate.options import Generation

_SEED_DTYPES = ("float32", "float64", "int32", "int64", "uint8", "int8", "bool")
_VALID = "The model passes `onnx.checker`, and these inputs are inside every operator's domain."
_REFERENCE = (
    "The expected values follow the ONNX operator definitions, computed in float64 and rounded to each\n"
    "node's type. The allowed error is four times the largest change that rounding caused in reruns."
)
_OTHER_ORACLES = {
    "equivalent": "The two graphs mean the same, so their results must agree within the rounding that both "
    "allow.",
    "gradient": "The expected gradients are autograd's in float64, away from kinks.",
    "resources": "The costs are of five interleaved rounds in CPU time: this level's best against the lowest "
    "level's worst.",
}


class GraphMode(Mode):
    name = "graph"
    languages = ("onnx", "torch")
    on_request = ("jax",)
    choices = {
        "oracles": ("reference", "equivalent", "repeat", "gradient", "resources"),
        "operators": OPERATOR_NAMES,
        "dtypes": DTYPE_NAMES,
    }
    can_focus = True
    case_files = ("model.onnx", "model.onnxtxt")
    suffixes = loose_suffixes = (".onnx", ".onnxtxt")
    dispute = (
        "Every implementation that ran this model disagrees with graphfuzz's reference. Check the\n"
        "ONNX specification before filing."
    )

    def check(self, settings: CaseSettings) -> None:
        super().check(settings)
        if settings.operators or settings.exclude_operators or settings.dtypes:
            generation(settings)

    def kind(self, settings: CaseSettings) -> Kind[Any]:
        from graphfuzz.graph.oracles.kind import ProbingKind

        return ProbingKind(generation(settings), settings.oracles)

    def cases(self, seed: int, settings: CaseSettings, workers: Sequence[Worker]) -> Iterator[Case]:
        from graphfuzz.graph.kind import supported_cases

        if settings.focus:
            return focused_cases(
                seed, self.kind(replace(settings, oracles=("reference",))), settings.focus, workers
            )
        return supported_cases(seed, generation(settings), workers if settings.backends else [])

    def corpus_entries(self, path: Path, trust_code: bool) -> list[str]:
        from graphfuzz.graph.kind import read_entries

        if not (entries := read_entries(find_cases(path, [self]))):
            raise InputError(
                f"{path}: none of its operators has a spec, so there is nothing to add to the corpus"
            )
        return entries

    def corpus_cases(self, entries: Sequence[str], settings: CaseSettings) -> Iterator[Case]:
        from graphfuzz.graph.corpus import Corpus

        corpus, options = Corpus(), generation(settings)
        return filter(None, (corpus.parent(entry, options) for entry in entries))

    def collects(self, file: Path) -> bool:
        is_copy = file.suffix == ".onnxtxt" and file.with_suffix(".onnx").exists()
        return super().collects(file) and not is_copy

    def case_in(self, folder: Path) -> Path | None:
        """Beside other models, `model.onnx` is only one of them."""
        files = (entry for entry in folder.iterdir() if entry.is_file() and not entry.name.startswith("."))
        models = list(filter(self.collects, files))
        return models[0] if [model.stem for model in models] == ["model"] else None

    def load(self, file: Path, loading: Loading) -> Mapping[str, Case]:
        from graphfuzz.graph import loading as graphs
        from graphfuzz.graph.case import in_turn
        from graphfuzz.graph.oracles.kind import stored_probe
        from graphfuzz.graph.oracles.probe import ORACLE_FILE

        fallbacks = graphs.lenders(loading.helpers("onnxruntime"))
        cases = graphs.load_cases(
            file,
            graphs.ModelLoading(
                loading.inputs, loading.shapes, loading.seed, loading.max_elements, fallbacks
            ),
        )
        if (record := file.with_name(ORACLE_FILE)).is_file() and not loading.oracles:
            return {source: stored_probe(case, record.read_bytes()) for source, case in cases.items()}
        if len(cases) > 1 and file.with_name(FINDING_FILE).is_file():  # it took them all to show the fault
            return {" then ".join(cases): in_turn(*cases.values())}
        return cases

    def checks(
        self, case: Case, oracles: Sequence[str], workers: Sequence[Worker], tell: Callable[[str], None]
    ) -> Iterator[tuple[str, Case, list[Worker]]]:
        from graphfuzz.graph.case import GraphCase
        from graphfuzz.graph.oracles.kind import ProbingKind
        from graphfuzz.graph.oracles.probe import Probe

        graph = case.base if isinstance(case, Probe) else case
        for worker in workers:
            if isinstance(graph, GraphCase) and graph.options.backend == worker.target.name:
                kept = [
                    spelled(*item) for item in graph.options.items() if item[0] not in worker.backend.options
                ]
                if kept:
                    tell(f"the case runs on {worker.target.name} with {', '.join(kept)}")
        if not oracles or not isinstance(case, GraphCase):
            yield case.name if isinstance(case, Probe) else "reference", case, list(workers)
            return
        for worker in workers:
            try:
                for name, probe in ProbingKind(None, oracles).probes(case, worker.backend, 0):
                    if isinstance(probe, str):
                        tell(f"the {name} oracle does not apply: {probe}")
                    else:
                        yield name, probe, [worker]
            except UnsuitedError as error:
                tell(str(error))

    def justification(self, verdict: str, oracle: str) -> str:
        if oracle in _OTHER_ORACLES:
            return f"{_VALID}\n{_OTHER_ORACLES[oracle]}"
        return f"{_VALID}\n{_REFERENCE}" if verdict == "wrong-result" else _VALID

    def hint(self, backends: Sequence[str]) -> str:
        if "torch" not in backends:
            return ""
        return (
            "These cases were ONNX graphs. `--mode torch` fuzzes torch.compile with views, mutation, "
            "dynamic shapes and gradients."
        )


def generation(settings: CaseSettings) -> "Generation":
    from graphfuzz.graph.generate.options import Generation, Menu

    for plugin in settings.plugins:
        plugins.load(Path(plugin))
    menu = Menu.parse(settings.operators, settings.exclude_operators, settings.dtypes)
    always_solve = settings.solver == "z3"
    if settings.plain and not settings.operators:
        menu = menu.within(frozenset())
    return Generation(
        settings.nodes,
        menu,
        always_solve,
        patterns=not always_solve,
        focus=settings.focus,
        wide=not settings.plain,
    )


def small_models(settings: CaseSettings) -> Callable[[str], bytes]:
    """An ONNX model for each seed, for another kind to start from."""
    from graphfuzz.graph.generator import generate

    options = generation(replace(settings, dtypes=settings.dtypes or _SEED_DTYPES, plain=True))
    small = replace(options, nodes=min(options.nodes, 4), static=True)
    return lambda seed: generate(seed, small).onnx_bytes

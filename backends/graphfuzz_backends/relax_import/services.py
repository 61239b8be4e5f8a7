"""The services for PyTorch programs, with TVM as the compiler."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
import tvm

from graphfuzz_backends import tvm_sides
from graphfuzz_backends.pytorch import bench
from graphfuzz_backends.pytorch.program import Code, Invalid
from graphfuzz_backends.pytorch.services import Reply, Services
from graphfuzz_backends.pytorch.step import tensors_in
from graphfuzz_backends.pytorch.trial import Trial
from graphfuzz_backends.relax_import.converters import Watched, converter_of, imported, operator_of
from graphfuzz_backends.relax_import.exports import Export, Exports, dense, save_time
from graphfuzz_backends.relax_import.foresight import Foresight
from graphfuzz_backends.sides import Blamed, Show, Sides
from graphfuzz_backends.tvm import OPTIONS, Tvm
from graphfuzz_backends.worker import REFERENCE_STAGE, enter

_AN_OPERATOR = re.compile(r"(?:converter|operator) (\S+)")
_SHARED = {
    "sorting kernels": "sort|topk|median",
    "min and max in kernels": "(?<!soft)max|min|clamp|relu|hardtanh",
}
_SPECIAL: dict[str, Callable[[torch.Tensor], object]] = {
    "NaN": lambda x: x.isnan().any(),
    "infinity": lambda x: x.isinf().any(),
    "bfloat16": lambda x: x.dtype == torch.bfloat16,
    "bool": lambda x: x.dtype == torch.bool,
}


@lru_cache(maxsize=1)  # triage tries one program in many ways, and exporting is most of the cost
def _kept_exports(code: Code) -> Exports:
    return Exports(code)


def _exports(code: Code) -> Exports:
    enter(REFERENCE_STAGE)
    return Exports(code) if code.path else _kept_exports(code)


def _run(module: Any, export: Export, level: str, disabled: Sequence[str]) -> list[Any]:
    enter("compile")
    machine = Tvm.build(module, level, disabled)
    enter("run")
    result = machine["main"](*(tvm.runtime.from_dlpack(dense(x)) for x in tensors_in(export.arguments)))
    enter(REFERENCE_STAGE)
    return [torch.from_dlpack(y).clone() if hasattr(y, "numpy") else y for y in result]


def _trial(
    exports: Exports, level: str, passes: Sequence[str] = (), is_replaced: Callable[[Any], bool] | None = None
) -> Trial:
    def run(export: Export) -> list[Any]:
        enter("compile")
        return _run(
            Watched(export, is_replaced).module() if is_replaced else imported(export), export, level, passes
        )

    return exports.trial(run)


def _symptom(trial: Trial) -> str:
    if trial.difference:
        return trial.difference.aspect
    return re.sub(r"\d+", "", repr(trial.error)) if trial.error else ""


def _guilty(exports: Exports, level: str) -> tuple[str, Any] | None:
    """The culprit, and its node."""
    seen = _symptom(_trial(exports, level))

    def is_cured(nodes: Sequence[Any]) -> bool:
        return _symptom(_trial(exports, level, (), set(nodes).__contains__)) != seen

    for export in exports.graphs:
        watched = Watched(export)
        try:
            watched.module()
        except Exception:
            if not watched.failing:
                return None
        # A result of the wrong type makes a later converter fail.
        if watched.mistyped and is_cured([watched.mistyped]):
            return converter_of(watched.mistyped), watched.mistyped
        if watched.failing:
            return converter_of(watched.failing), watched.failing
    # With torch's results for all nodes before it, the guilty one is the last that still has to be replaced.
    nodes = [node for export in exports.graphs for node in export.nodes]
    last = bisect_left(range(len(nodes)), True, key=lambda place: is_cured(nodes[: place + 1]))
    return (f"operator {operator_of(nodes[last])}", nodes[last]) if last < len(nodes) else None


class RelaxServices(Services):
    def __init__(self, declines: Sequence[str], scratch: Path, folder: str) -> None:
        super().__init__({}, scratch, folder)
        self._foresight = Foresight(declines)
        save_time()

    def open_bench(self, calls: int, training: bool) -> Reply:
        self._bench = bench.Bench(calls, training, self._foresight)
        return {}

    def trials(
        self, programs: Sequence[Sequence[str]], level: str, disabled: Sequence[str], quick: bool
    ) -> Reply:
        self._bench = None
        replaced = {found[1] for name in disabled if (found := _AN_OPERATOR.match(name))}
        is_replaced = (lambda node: operator_of(node) in replaced) if replaced else None
        passes, found_trials = [name for name in disabled if not _AN_OPERATOR.match(name)], []
        with self._answering(programs[0][1]):
            for program in programs:
                try:
                    found_trials.append(_trial(_exports(Code(*program)), level, passes, is_replaced))
                except Invalid as reason:
                    found_trials.append(Trial(invalid=str(reason)))
        return {"trials": [trial.reply() for trial in found_trials]}

    def blame(self, text: str, path: str, level: str) -> Reply:
        with self._answering(path):
            guilty = _guilty(_exports(Code(text, path)), level)
            return {"passes": [guilty[0]] if guilty else []}
        return {"passes": []}

    def parts(self, text: str, path: str, level: str) -> Reply:
        """In the graph's order, since replacing a later node hides an earlier one's fault too."""
        with self._answering(path):
            nodes = [node for export in _exports(Code(text, path)).graphs for node in export.nodes]
            return {"passes": list(dict.fromkeys(f"operator {operator_of(node)}" for node in nodes))}
        return {"passes": []}

    def shared_fault(self, text: str, level: str) -> list[str]:
        """Code that many operators are built on, and the special kind of operand that it was given."""
        exports = _exports(Code(text))
        _, node = _guilty(exports, level) or ("", None)
        code = node and next(
            (code for code, names in _SHARED.items() if re.search(names, operator_of(node))), ""
        )
        if not code:
            return []
        values = next(export.values for export in exports.graphs if node in export.values)
        operands = tensors_in([values[operand] for operand in node.all_input_nodes])
        operands += [torch.tensor(x) for x in (*node.args, *node.kwargs.values()) if isinstance(x, float)]
        return next(([code, kind] for kind, has in _SPECIAL.items() if any(map(has, operands))), [])

    def show_passes(self, case: Blamed, show: Show) -> None:
        with self._answering(path := case.options["path"]):
            for export in _exports(Code(case.programs[0].decode(), path)).graphs:
                if any(map(_AN_OPERATOR.match, case.culprit)):
                    _show_import(export, show)
                else:

                    def build(_: bytes, *how: Any, export: Export = export) -> Any:
                        return Tvm.build(imported(export), *how)

                    tvm_sides.show_passes(build, OPTIONS, case, show)


def _show_import(export: Export, show: Show) -> None:
    code = export.program.graph.python_code("self", verbose=True).src
    lines = (line for line in code.splitlines() if not line.lstrip().startswith("#"))
    graph = "\n".join(re.sub(r"; +\w[\w =]* = None$", "", line) for line in lines)
    labels = "exported graph", "imported module"
    caption = "The ATen graph that the importer was given, against"
    show(Sides(f"{caption} how it failed.", *labels, graph, None))
    show(
        Sides(f"{caption} the Relax module that it made.", *labels, graph, tvm_sides.script(imported(export)))
    )

"""The services for PyTorch programs, with TVM as the compiler."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from graphfuzz_backends import tvm_sides
from graphfuzz_backends.pytorch import bench
from graphfuzz_backends.pytorch.program import Code, Invalid
from graphfuzz_backends.pytorch.services import Reply, Services
from graphfuzz_backends.pytorch.trial import Trial
from graphfuzz_backends.relax_import import blame, sharing
from graphfuzz_backends.relax_import.converters import imported, operator_of
from graphfuzz_backends.relax_import.exports import Export, Exports, save_time
from graphfuzz_backends.relax_import.foresight import Foresight
from graphfuzz_backends.relax_import.running import trial
from graphfuzz_backends.sides import Blamed, Show, Sides
from graphfuzz_backends.tvm import OPTIONS, Tvm
from graphfuzz_backends.worker import REFERENCE_STAGE, enter

_AN_OPERATOR = re.compile(r"(?:converter|operator) (\S+)")


@lru_cache(maxsize=1)  # triage tries one program in many ways, and exporting is most of the cost
def _kept_exports(code: Code) -> Exports:
    return Exports(code)


def _exports(code: Code) -> Exports:
    enter(REFERENCE_STAGE)
    return Exports(code) if code.path else _kept_exports(code)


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
                    found_trials.append(trial(_exports(Code(*program)), level, passes, is_replaced))
                except Invalid as reason:
                    found_trials.append(Trial(invalid=str(reason)))
        return {"trials": [each.reply() for each in found_trials]}

    def blame(self, text: str, path: str, level: str) -> Reply:
        with self._answering(path):
            exports = _exports(Code(text, path))
            guilty = blame.guilty(exports, level, trial(exports, level))
            return {"passes": [guilty.culprit] if guilty else []}
        return {"passes": []}

    def parts(self, text: str, path: str, level: str) -> Reply:
        """In the graph's order, since replacing a later node hides an earlier one's fault too."""
        with self._answering(path):
            nodes = [node for export in _exports(Code(text, path)).graphs for node in export.nodes]
            return {"passes": list(dict.fromkeys(f"operator {operator_of(node)}" for node in nodes))}
        return {"passes": []}

    def shared_fault(self, text: str, level: str) -> list[str]:
        exports = _exports(Code(text))
        failure = trial(exports, level)
        if not (guilty := blame.guilty(exports, level, failure)):
            return []
        return sharing.shared_fault(exports, guilty, repr(failure.error) if failure.error else "")

    def shared_crash(self, text: str, culprit: Sequence[str]) -> list[str]:
        exports, named = _exports(Code(text)), _AN_OPERATOR.match(" ".join(culprit))
        guilty = blame.guilty_of_a_crash(exports, named[1]) if named else None
        return sharing.shared_fault(exports, guilty, "crash") if guilty else []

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

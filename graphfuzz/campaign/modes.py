"""The kinds of case, and which one a path holds. Each is imported only when it is needed."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from graphfuzz.errors import InputError
from graphfuzz.oracle.kind import Kind

if TYPE_CHECKING:
    from graphfuzz.campaign.settings import Settings

_SEED_DTYPES = ("float32", "float64", "int32", "int64", "uint8", "int8", "bool")


class Mode(NamedTuple):
    languages: tuple[str, ...]  # of the backends that it uses by default
    file: str  # that makes a folder one of its cases
    kind: Callable[["Settings"], Kind[Any]]
    recipes: Callable[[Path], list[str]]  # a user's files, for the corpus
    on_request: tuple[str, ...] = ()  # more languages, for backends that are asked for by name

    @property
    def takes(self) -> tuple[str, ...]:
        return (*self.languages, *self.on_request)


def _graph_kind(settings: "Settings") -> Kind[Any]:
    from graphfuzz.graph.oracles.kind import ProbingKind

    return ProbingKind(settings.generation(), settings.oracles)


def _graph_recipes(path: Path) -> list[str]:
    from graphfuzz.graph.kind import read_recipes

    return read_recipes(path)


def _tir_kind(settings: "Settings") -> Kind[Any]:
    from graphfuzz.graph.generate.generator import generate
    from graphfuzz.tir.kind import TirKind

    options = replace(settings, dtypes=settings.dtypes or _SEED_DTYPES).generation()
    small = replace(options, nodes=min(options.nodes, 4), static=True)
    return TirKind(lambda seed: generate(seed, small).onnx_bytes)


def _tir_recipes(path: Path) -> list[str]:
    from graphfuzz.tir.kind import read_recipes

    return read_recipes(path)


def _einsum_kind(settings: "Settings") -> Kind[Any]:
    from graphfuzz.einsum.kind import EinsumKind

    return EinsumKind(settings.bounds())


def _no_recipes(path: Path) -> list[str]:
    raise InputError("--mode einsum has no corpus")


MODES = {
    "graph": Mode(("onnx", "torch"), "model.onnx", _graph_kind, _graph_recipes),
    "tir": Mode(("tir",), "program.py", _tir_kind, _tir_recipes),
    "einsum": Mode(("einsum",), "einsum.json", _einsum_kind, _no_recipes, on_request=("onnx", "torch")),
}


def mode_of(file: Path) -> str:
    suffixes = {Path(mode.file).suffix: name for name, mode in MODES.items()}
    return suffixes.get(file.suffix, "graph")

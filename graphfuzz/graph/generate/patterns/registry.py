"""The table of patterns."""

from collections.abc import Callable
from typing import NamedTuple

from onnx_ir import DataType

from graphfuzz.graph.generate.planter import Planter
from graphfuzz_operators.dtypes import FLOAT

Build = Callable[[Planter], object]


class Pattern(NamedTuple):
    name: str
    build: Build
    dtype: DataType | None  # the one that optimizers expect; None for any
    weight: float


PATTERNS: list[Pattern] = []


def pattern(dtype: DataType | None = FLOAT, weight: float = 1.0) -> Callable[[Build], Build]:
    def register(build: Build) -> Build:
        PATTERNS.append(Pattern(build.__name__, build, dtype, weight))
        return build

    return register

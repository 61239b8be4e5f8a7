"""Importing, compiling and running a program's graphs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import tvm
from torch.utils.dlpack import from_dlpack

from graphfuzz_backends.pytorch.step import tensors_in
from graphfuzz_backends.pytorch.trial import Trial
from graphfuzz_backends.relax_import.converters import Watched, imported
from graphfuzz_backends.relax_import.exports import Export, Exports, dense
from graphfuzz_backends.tvm import Tvm
from graphfuzz_backends.worker import REFERENCE_STAGE, enter


def _run(module: Any, export: Export, level: str, disabled: Sequence[str]) -> list[Any]:
    enter("compile")
    machine = Tvm.build(module, level, disabled)
    enter("run")
    result = machine["main"](*(tvm.runtime.from_dlpack(dense(x)) for x in tensors_in(export.arguments)))
    enter(REFERENCE_STAGE)
    return [from_dlpack(y).clone() if hasattr(y, "numpy") else y for y in result]


def trial(
    exports: Exports, level: str, passes: Sequence[str] = (), is_replaced: Callable[[Any], bool] | None = None
) -> Trial:
    def run(export: Export) -> list[Any]:
        enter("compile")
        return _run(
            Watched(export, is_replaced).module() if is_replaced else imported(export), export, level, passes
        )

    return exports.trial(run)

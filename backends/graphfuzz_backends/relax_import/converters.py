"""The importer's converters: running them under watch, and putting torch's results in their place."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import tvm
from tvm import relax
from tvm.relax.frontend.torch import from_exported_program
from tvm.relax.frontend.torch.exported_program_translator import ExportedProgramImporter

from graphfuzz_backends.relax_import.exports import Export, dense


@cache
def convert_map() -> dict[str, Any]:
    return ExportedProgramImporter().convert_map


def operator_of(node: Any) -> str:
    """Such as "aten.add". An item of a tuple belongs to the operator that made the tuple."""
    if node.target is operator.getitem:
        return operator_of(node.args[0])
    return str(getattr(node.target, "overloadpacket", "") or node.target.__name__)


def converter_of(node: Any) -> str:
    """With the importer's function, which several operators may share."""
    if node.target is operator.getitem and operator_of(node.args[0]) != "getitem":
        node = node.args[0]
    name = getattr(convert_map().get(node.target.__name__), "__qualname__", "")
    function = re.match(r"\w+\.(_\w+)", name)
    if "<locals>" in name and torch.Tag.pointwise not in getattr(node.target, "tags", ()):
        function = None  # a wrapper for elementwise operators, around a call that is this one's own
    return f"converter {operator_of(node)}" + (f" ({function[1]})" if function else "")


def imported(export: Export) -> Any:
    return from_exported_program(export.program, run_ep_decomposition=False)


@dataclass
class Watched:
    """One import. The nodes for which `is_replaced` holds become the constants that torch computes."""

    export: Export
    is_replaced: Callable[[Any], bool] = lambda node: False
    failing: Any = None  # the node whose converter raised
    complaint: str = ""  # what it raised
    mistyped: Any = None  # the first whose dtype or shape is not torch's
    aspect: str = ""  # which of the two

    def module(self) -> Any:
        names = {node.target.__name__ for node in self.export.nodes} & convert_map().keys()
        watching = dict.fromkeys(names, self._convert)
        module = from_exported_program(
            self.export.program, run_ep_decomposition=False, custom_convert_map=watching
        )
        # With symbolic sizes, a replaced node has been converted too, for its type.
        return (
            relax.transform.DeadCodeElimination()(module) if self.export.program.range_constraints else module
        )

    def _convert(self, node: Any, importer: Any) -> Any:
        value, builder = self.export.values.get(node), importer.block_builder
        convert = importer.create_convert_map()[node.target.__name__]
        if self.is_replaced(node) and (constant := _constant(value, builder)) is not None:
            if any(isinstance(size, torch.SymInt) for size in getattr(node.meta.get("val"), "shape", ())):
                with suppress(Exception):  # fixed sizes would cure a later node's fault with symbolic ones
                    own = convert(node)
                    if own.ty.shape is not None and not _wrong_aspect(own, value):
                        return builder.match_cast(constant, own.ty)
            return constant
        try:
            result = convert(node)
        except Exception as error:
            if not self.failing:
                self.failing, self.complaint = node, str(error)
            raise
        if not self.mistyped and node.users and (aspect := _wrong_aspect(result, value)):
            self.mistyped, self.aspect = node, aspect
        return result


def _constant(value: Any, builder: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return builder.emit(relax.const(tvm.runtime.from_dlpack(dense(value))))
    if isinstance(value, (tuple, list)) and all(map(torch.is_tensor, value)):
        return relax.Tuple([_constant(item, builder) for item in value])
    return None


def _wrong_aspect(result: Any, value: Any) -> str:
    kind: Any = getattr(result, "ty", None) or getattr(result, "struct_info_", None)
    if not isinstance(value, torch.Tensor) or not hasattr(kind, "ndim"):
        return ""
    sizes = [getattr(size, "value", None) for size in getattr(kind.shape, "values", ())]
    has_other_size = any(size not in (None, right) for size, right in zip(sizes, value.shape))
    if f"torch.{getattr(kind.dtype, 'dtype', kind.dtype)}" != str(value.dtype):
        return "dtype"
    return "shape" if has_other_size or kind.ndim not in (-1, value.dim()) else ""

"""Tells the generator which statements the importer would decline, at a small part of an export's cost."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from tvm import relax
from tvm.relax.frontend.torch.exported_program_translator import ExportedProgramImporter

from graphfuzz_backends.pytorch.step import tensors_in
from graphfuzz_backends.relax_import.converters import convert_map

_Call = tuple[Any, Any, Any]  # an ATen operator, its arguments and its keywords
# An export has other operators in their place.
_REWRITTEN = ("lift_fresh", "detach", "_unsafe_view", "_reshape_alias")
_BY_LAYOUT = ("as_strided", "unfold")  # the importer takes them only where they amount to a reshape


class _Recording(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[_Call] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.calls.append((func, args, kwargs or {}))
        return func(*args, **(kwargs or {}))


@cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    return torch.export.default_decompositions().materialize()


class Foresight:
    """It follows each ATen call of a statement through export's decompositions to a converter."""

    def __init__(self, declines: Sequence[str]) -> None:
        self._declines = re.compile("|".join(f"(?:{pattern})" for pattern in declines))
        self._calls: list[_Call] = []
        _decompositions()

    @contextmanager
    def watching(self) -> Iterator[None]:
        with _Recording() as recording:
            self._calls = recording.calls
            yield

    def objection(self, statement: str) -> str:
        """To the calls that were watched last."""
        reads_a_value = torch.ops.aten._local_scalar_dense.default
        if "torch.cond" not in statement and any(func is reads_a_value for func, *_ in self._calls):
            return "torch.export cannot branch on a tensor's values"
        with torch.no_grad():
            return self._first_objection(self._calls)

    def _first_objection(self, calls: Sequence[_Call]) -> str:
        return next(filter(None, (self._to_call(*call) for call in calls)), "")

    def _to_call(self, func: Any, args: Any, kwargs: Any) -> str:
        name = func.__name__.partition(".")[0]
        if name in _REWRITTEN or f"{name}.vec" in convert_map():
            return ""
        if name in _BY_LAYOUT or any(x.is_complex() for x in tensors_in([args, kwargs])):
            return f"the importer does not take this call of {name}"
        func, kwargs = _functional(func, kwargs)
        composite = getattr(func, "py_kernels", {}).get(torch._C.DispatchKey.CompositeImplicitAutograd)
        if decompose := _decompositions().get(func, composite):
            args, kwargs = tree_map_only(Tensor, Tensor.clone, (args, kwargs))
            with suppress(Exception):
                with _Recording() as recording:
                    result = decompose(*args, **kwargs)
                if result is not NotImplemented:
                    return self._first_objection([call for call in recording.calls if call[0] is not func])
        if func.__name__ not in convert_map():
            return f"the importer has no converter for {func.__name__}"
        try:
            _convert(func, args, kwargs)
        except Exception as error:
            said = f"{type(error).__name__}: {error}"
            return said if self._declines.search(said) and "unsupported operand" not in said else ""
        return ""


def _functional(func: Any, kwargs: Any) -> tuple[Any, Any]:
    """The form that returns its result, of one that works in place or has `out`."""
    if not hasattr(func, "_schema") or not func._schema.is_mutable:
        return func, kwargs
    kept = [a for a in func._schema.arguments if not a.is_out]
    wanted = [str(a.type) for a in kept]
    packet = getattr(torch.ops.aten, func.__name__.partition(".")[0].removesuffix("_"), None)
    for other in (getattr(packet, name) for name in packet.overloads()) if packet else ():
        if not other._schema.is_mutable and [str(a.type) for a in other._schema.arguments] == wanted:
            return other, {a.name: kwargs[a.name] for a in kept if a.name in kwargs}
    return func, kwargs


def _convert(func: Any, args: Any, kwargs: Any) -> None:
    """A graph of this one node."""
    importer, graph = ExportedProgramImporter(), torch.fx.Graph()

    def operand(x: Tensor) -> Any:
        node = graph.placeholder(f"x{len(importer.env)}")
        node.meta["val"] = x
        kind = getattr(relax, "TensorType", None) or relax.TensorStructInfo
        importer.env[node] = relax.Var(node.name, kind(list(x.shape), str(x.dtype).removeprefix("torch.")))
        return node

    node = graph.call_function(func, *tree_map_only(Tensor, operand, (tuple(args), kwargs)))
    importer.block_builder = builder = relax.BlockBuilder()
    with builder.function("main", list(importer.env.values())):
        importer.convert_map[func.__name__](node)
        builder.emit_func_output(relax.Tuple([]))

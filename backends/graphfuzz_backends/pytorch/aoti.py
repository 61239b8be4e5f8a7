"""torch.export followed by AOTInductor."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from graphfuzz_backends.pytorch import parts

EXPORT = "export"
_REFUSALS = {
    "ConstraintViolationError",
    "DataDependentOutputException",
    "DynamicOutputShapeException",
    "GuardOnDataDependentSymNode",
    "UncapturedHigherOrderOpError",
    "Unsupported",
    "UnsupportedOperatorException",
    "UserError",
}
_REFUSING = re.compile(
    r"not (yet |currently )?(supported|allowed)|(don't|do not|does not|doesn't) (yet |currently )?support"
    r"|is (currently )?banned|cannot mutate tensors with frozen storage|data-dependent",
    re.IGNORECASE,
)


class Declined(Exception):
    """The level does not take such a program, by design."""


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def as_module(model: Any) -> torch.nn.Module:
    return model if isinstance(model, torch.nn.Module) else _Function(model)


class Exported:
    """An export holds for one set of shapes, strides, dtypes and scalars, so there is one for each."""

    def __init__(self, model: Any, options: Mapping[str, Any], folder: Path) -> None:
        self._module = as_module(model)
        self._options, self._folder = options, folder
        self._loaded: dict[str, Any] = {}

    def __call__(self, *arguments: Any) -> Any:
        leaves = tree_leaves(arguments)
        self._check([leaf for leaf in leaves if isinstance(leaf, torch.Tensor)])
        key = repr([_describe(leaf) for leaf in leaves])
        if key not in self._loaded:
            self._loaded[key] = self._build(arguments)
        return self._loaded[key](*arguments)

    def close(self) -> None:
        self._loaded.clear()  # a loaded package removes its unpacked files when it is freed

    def _check(self, tensors: Sequence[torch.Tensor]) -> None:
        if torch.is_grad_enabled() and any(x.requires_grad for x in (*tensors, *self._module.parameters())):
            raise Declined("AOTInductor computes no gradients")
        storages = [x.untyped_storage().data_ptr() for x in tensors if x.numel()]
        if len(set(storages)) < len(storages):
            raise Declined("export assumes that inputs share no memory")

    def _build(self, arguments: tuple[Any, ...]) -> Any:
        path = str(self._folder / f"model{len(self._loaded)}.pt2")
        try:
            program = parts.run(EXPORT, torch.export.export, self._module, arguments)
            if program.state_dict or program.constants:
                signature = parts.run(EXPORT, program.run_decompositions, {}).graph_signature
                if signature.buffers_to_mutate or signature.parameters_to_mutate:
                    raise Declined("a package changes its own copy of a module's state")
            torch._inductor.aoti_compile_and_package(
                program, package_path=path, inductor_configs=dict(self._options)
            )
        except Exception as error:
            if _is_refusal(error):
                raise Declined(str(error).strip().partition("\n")[0]) from error
            raise
        return torch._inductor.aoti_load_package(path)


def _describe(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.storage_offset(), value.dtype, value.device
    return value


def _is_refusal(error: Exception) -> bool:
    if type(error).__name__ == "InductorError":  # the program got past export
        return False
    return any(kind.__name__ in _REFUSALS for kind in type(error).__mro__) or bool(
        _REFUSING.search(str(error))
    )

"""Running a program's statements one at a time, for the generator and the reducer."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from math import prod
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from graphfuzz_backends.pytorch.memory import overlaps_itself
from graphfuzz_backends.pytorch.program import Code, is_plain, loaded
from graphfuzz_backends.pytorch.reference import plain_control_flow
from graphfuzz_backends.pytorch.shadow import Shadow
from graphfuzz_backends.pytorch.step import Step, tensors_in

_MOST_ELEMENTS = 300_000
_MOST_PASSING_ELEMENTS = 10 * _MOST_ELEMENTS  # of a value within a statement
_LITERAL_ELEMENTS = 256


class Critic(Protocol):
    """Knows statements that the compiler would decline."""

    def watching(self) -> AbstractContextManager[None]: ...
    def objection(self, statement: str) -> str: ...


class _FrugalShadow(Shadow):
    """Refuses a huge result before it is computed, which could take gigabytes and many seconds."""

    def _follow(self, step: Step, args: Any, kwargs: Any) -> Any:
        shapes = None
        if prod(x.numel() for x in step.operands) > _MOST_PASSING_ELEMENTS:
            with suppress(Exception):  # its shape depends on values, or it is about to refuse
                meta_args, meta_kwargs = tree_map_only(Tensor, lambda x: x.to("meta"), (args, kwargs))
                shapes = step.func(*meta_args, **meta_kwargs)
        if any(x.numel() > _MOST_PASSING_ELEMENTS for x in tensors_in(shapes)):
            raise ValueError("its result is too large")
        return super()._follow(step, args, kwargs)


class Bench:
    """A program under construction, with its variables in each of its calls."""

    def __init__(self, calls: int, training: bool, critic: Critic | None = None) -> None:
        self._scopes: list[dict[str, Any]] = [{} for _ in range(calls)]
        self._training, self._shadow, self._critic = training, _FrugalShadow(), critic
        torch.set_num_threads(1)
        torch.manual_seed(0)

    def step(self, setup: Sequence[str], statement: str, names: Sequence[str]) -> dict[str, Any]:
        """`setup` is for each call. The values of `names` in the first call, or the error of any."""
        in_setup = True
        try:
            for scope, preparation in zip(self._scopes, setup):
                exec(preparation, scope)
            in_setup = False
            for scope in self._scopes:
                self._run(statement, scope, names)
            return {"values": {name: self._facts(self._scopes[0][name]) for name in names}}
        except Exception as error:
            return {"refused": f"{type(error).__name__}: {error}", "in_setup": in_setup}

    def _run(self, statement: str, scope: dict[str, Any], names: Sequence[str]) -> None:
        self._shadow.lost = ""
        watching = self._critic.watching() if self._critic else nullcontext()
        with plain_control_flow(), torch.set_grad_enabled(self._training), self._shadow, watching:
            exec(statement, scope)
        objection = self._critic.objection(statement) if self._critic else ""
        if reason := self._shadow.lost or self._shadow.may_stop or objection:
            raise ValueError(reason)
        for x in tree_leaves([scope[name] for name in names]):
            if isinstance(x, Tensor) and (not is_plain(x) or x.numel() > _MOST_ELEMENTS):
                raise ValueError("its result is too large, or not a strided tensor")

    def _facts(self, value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return list(map(self._facts, value))
        if not is_plain(value):
            return None
        useless = self._shadow.bound(value).isinf() | value.detach().isnan()
        return _layout(value) | {
            "storage": value.untyped_storage().data_ptr(),
            "writable": not overlaps_itself(value),
            "useless": float(useless.double().mean()) if value.numel() else 0.0,
        }


def _layout(x: Tensor) -> dict[str, Any]:
    dtype = str(x.dtype).removeprefix("torch.")
    return {"shape": list(x.shape), "strides": list(x.stride()), "dtype": dtype, "grad": x.requires_grad}


def inspect(code: Code) -> dict[str, Any]:
    """For each call, its arguments as they are given and its outputs; None where there is no tensor."""
    with plain_control_flow(), loaded(code) as program:
        calls = []
        for arguments in program.calls:
            call = {"arguments": list(map(_recorded, arguments)), "outputs": None}
            with suppress(Exception), torch.set_grad_enabled(any(x.requires_grad for x in program.tensors())):
                call["outputs"] = list(map(_recorded, tree_leaves(program.model(*arguments))))
            calls.append(call)
        return {"calls": calls}


def _recorded(value: Any) -> dict[str, Any] | None:
    if isinstance(value, (bool, int, float)):
        return {"number": value}
    if not is_plain(value):
        return None
    small = value.numel() <= _LITERAL_ELEMENTS and not value.is_complex()
    real = value.detach().resolve_conj().real.double().nan_to_num(0, 0, 0)
    return _layout(value) | {
        "values": value.tolist() if small else None,
        "range": [float(real.min()), float(real.max())] if value.numel() else [0, 0],
    }

"""What a program means: its eager run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any
from unittest.mock import patch

import torch
from torch._subclasses import fake_tensor
from torch.utils._pytree import tree_map_only

from graphfuzz_backends.pytorch.observe import Call, observe
from graphfuzz_backends.pytorch.program import Code, Invalid, Program, loaded
from graphfuzz_backends.pytorch.shadow import Shadow

_NEEDS_VALUES = (
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
    fake_tensor.UnsupportedOperatorException,
)


def _cond(pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Any = ()) -> Any:
    return (true_fn if pred else false_fn)(*operands)


def _checked_cond(
    pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Any = ()
) -> Any:
    """The branch that is not taken must suit the operands' shapes too, though not their values."""
    taken, other = (true_fn, false_fn) if pred else (false_fn, true_fn)
    result = taken(*operands)
    try:
        with suppress(*_NEEDS_VALUES), fake_tensor.FakeTensorMode(allow_non_fake_inputs=True) as mode:
            other(*tree_map_only(torch.Tensor, mode.from_tensor, operands))
    except Exception as error:
        raise Invalid(f"the other branch of torch.cond fails: {error}") from None
    return result


def _while_loop(cond_fn: Callable[..., Any], body_fn: Callable[..., Any], carried_inputs: Any) -> Any:
    while cond_fn(*carried_inputs):
        carried_inputs = body_fn(*carried_inputs)
    return carried_inputs


@contextmanager
def plain_control_flow(cond: Callable[..., Any] = _cond) -> Iterator[None]:
    """As their documentation defines them. Eager's own versions call the compiler under test."""
    with patch.object(torch, "cond", cond), patch.object(torch, "while_loop", _while_loop, create=True):
        yield


class Reference:
    """Raises Invalid unless some call runs."""

    def __init__(self, code: Code) -> None:
        self._code = code
        with plain_control_flow(_checked_cond), loaded(code) as program:
            self._start = [x.untyped_storage().clone() for x in program.tensors()]
            self.calls = list(observe(program, program.model))
            errors = [call.error for call in self.calls if call.error and not call.in_backward]
            if invalid := next((error for error in errors if isinstance(error, Invalid)), None):
                raise invalid
            if len(errors) == len(self.calls):
                raise Invalid(f"it fails without torch.compile: {program.blame(errors[0])}")

    def align(self, program: Program) -> None:
        """Gives it the values that this run began with, which may have been uninitialized or unseeded."""
        storages = [x.untyped_storage() for x in program.tensors()]
        if [s.nbytes() for s in storages] != [s.nbytes() for s in self._start]:
            raise Invalid("`inputs()` gives tensors of other sizes each time")
        for storage, start in zip(storages, self._start):
            storage.copy_(start)

    @cached_property
    def shadowed(self) -> Sequence[Call]:
        """The same calls with their bounds. Only a difference makes it necessary."""
        with plain_control_flow(), loaded(self._code) as program:
            self.align(program)
            return list(observe(program, program.model, Shadow(forgiving=True)))

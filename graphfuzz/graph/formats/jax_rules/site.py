"""What a rule is given: one node, with its types and settings, in the function that is being written."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx_ir import DataType

from graphfuzz_operators import Call, TensorType
from graphfuzz_operators.dtypes import ANY_FLOAT, FLOATS, NAMES, NUMPY


@dataclass(frozen=True)
class Site:
    op: Any  # the spec, whose own methods work out windows, slices and axes
    call: Call
    results: Sequence[TensorType]
    let: Callable[[str], str]  # gives an expression a name

    def __getattr__(self, name: str) -> Any:
        return getattr(self.call, name)

    def __getitem__(self, name: str) -> str:
        """A setting as source, for a template."""
        return numbers(getattr(self.call, name))

    def shape_of(self, operand: int = 0) -> tuple[int, ...]:
        return tuple(self.call.operand(operand).shape)

    @property
    def rank(self) -> int:
        return len(self.shape_of())

    @property
    def result_shape(self) -> tuple[int, ...]:
        return tuple(self.results[0].shape)

    @property
    def result_dtype(self) -> str:
        return dtype_source(self.results[0].dtype)

    @property
    def is_float(self) -> bool:
        return self.call.dtype in FLOATS

    def scalar(self, value: Any) -> str:
        """Of the result's dtype."""
        return array_source(np.array(value, NUMPY[self.results[0].dtype]))

    def converted(self, x: str, operand: int, dtype: DataType | None = None) -> str:
        """That operand in the first one's dtype, or in the given one."""
        dtype = dtype or self.call.dtype
        return x if self.call.operand(operand).dtype == dtype else f"{x}.astype({dtype_source(dtype)})"

    def reshaped(self, x: str, operand: int, shape: Sequence[int]) -> str:
        return x if self.shape_of(operand) == tuple(shape) else f"{x}.reshape({tuple(shape)})"

    def per_channel(self, x: str, operand: int) -> str:
        """A parameter, ready to broadcast along the second axis of the first operand."""
        shape = self.shape_of(operand)
        wanted = shape if len(shape) > 1 else (*shape, *[1] * (self.rank - 2))
        return self.converted(self.reshaped(x, operand, wanted), operand)


# From the site and the operands' names, None for an absent one, to an expression for each result.
Rule = Callable[..., str | list[str]]


def template(text: str) -> Rule:
    """`{0}` is the first operand, and `{alpha}` a setting."""

    def rule(s: Site, *operands: str) -> str:
        return re.sub(r"{(\w+)}", lambda key: operands[int(key[1])] if key[1].isdigit() else s[key[1]], text)

    return rule


def dtype_source(dtype: DataType) -> str:
    return "jnp.bool_" if dtype == DataType.BOOL else f"jnp.{NAMES[dtype]}"


def numbers(value: Any) -> str:
    return re.sub(r"\b(inf|nan)\b", r"jnp.\1", repr(value))


def array_source(array: Any) -> str:
    dtype, values = dtype_source(DataType.from_numpy(array.dtype)), array
    if array.dtype.itemsize == 1 and DataType.from_numpy(array.dtype) in ANY_FLOAT:
        values = array.astype(np.float64)
    elif array.dtype.kind == "f":  # through text, for the shortest digits that give the same number
        values = array.astype(str).astype(np.float64)
    if not array.ndim:
        return f"{dtype}({numbers(values.tolist())})"
    if not array.size:
        return f"jnp.zeros({array.shape}, {dtype})"
    if array.size > 4 and array.tobytes() == array.flat[0].tobytes() * array.size:
        return f"jnp.full({array.shape}, {numbers(values.flat[0].item())}, {dtype})"
    return f"jnp.array({numbers(values.tolist())}, {dtype})"


def keywords(**given: Any) -> str:
    """Further arguments of a call, without those that are None."""
    return "".join(f", {name}={value}" for name, value in given.items() if value is not None)


def subscript(x: str, axis: int, index: str) -> str:
    return f"{x}[{':, ' * axis}{index}]"

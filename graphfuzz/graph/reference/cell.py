"""A value in the reference."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from onnx_ir import DataType
from torch import Tensor

from graphfuzz_operators import TensorType
from graphfuzz_operators.dtypes import FLOATS, NUMPY

T = TypeVar("T")
_DTYPES = {numpy: dtype for dtype, numpy in NUMPY.items()}


class Cell(NamedTuple):
    dtype: DataType | None  # None for what no spec covers: strings, sequences, 8-bit floats
    data: Any  # a tensor of the wide dtype, or else whatever onnx.reference uses
    unjudged: Tensor | None = None  # elements that a correct compiler may give any value
    exact: bool = True  # no rounding lies behind it
    infinite: bool = False  # some element is rightly infinite
    shape_known: bool = True

    @property
    def type(self) -> TensorType:
        assert self.dtype is not None
        return TensorType(self.dtype, tuple(self.data.shape))

    def to_numpy(self) -> Any:
        if self.dtype is None:
            return self.data
        with np.errstate(over="ignore"):
            return self.data.numpy().astype(NUMPY[self.dtype])


UNKNOWN = Cell(None, None, shape_known=False)


def to_cell(array: Any) -> Cell:
    if isinstance(array, np.generic):
        array = np.asarray(array)
    dtype = _DTYPES.get(array.dtype) if isinstance(array, np.ndarray) else None
    if dtype is None:
        return Cell(None, array)
    if dtype not in FLOATS:
        return Cell(dtype, torch.from_numpy(array.astype(bool if dtype == DataType.BOOL else np.int64)))
    wide = array.astype(np.float64)
    data = torch.from_numpy(wide)
    if np.isfinite(wide).all():
        return Cell(dtype, data)
    return Cell(dtype, data, any_or_none(data.isnan()), infinite=bool(data.isinf().any()))


def look_up(table: Mapping[Any, T], keys: Iterable[Any]) -> list[T | None]:
    """An absent operand stays absent."""
    return [None if key is None else table[key] for key in keys]


def any_or_none(mask: Tensor | None) -> Tensor | None:
    return mask if mask is not None and mask.any() else None


def union(*masks: Tensor | None) -> Tensor | None:
    result = None
    for mask in masks:
        if mask is not None:
            result = mask if result is None else result | mask
    return result

"""Arrays and text as Python source. Nothing of a case enters a script in any other way."""

from collections.abc import Iterator
from math import ceil, floor
from typing import Any

import numpy as np

from graphfuzz_backends.idioms.calls import literal

HANDY = 256  # elements that can still be read and edited
MOST = 20_000  # that are ever written out
SEEDS = 16
_REPEATED = 9  # from so many on, equal elements are written once


class TooLong(Exception):
    """The short script cannot say this."""


def array_source(array: Any) -> str:
    if source := formula(array):
        return source
    if array.size > MOST:
        raise TooLong
    return f"np.array({values_source(array)}, {dtype_source(array.dtype)})"


def dtype_source(dtype: Any) -> str:
    if dtype.kind in "Ob":
        return "object" if dtype.kind == "O" else "bool"
    return f"ml_dtypes.{dtype.name}" if is_narrow(dtype) else f"np.{dtype.name}"


def is_narrow(dtype: Any) -> bool:
    return bool(dtype.type.__module__ != "numpy")


def values_source(array: Any) -> str:
    """Nested lists, with the fewest digits that give each element back."""
    if array.ndim:
        return f"[{', '.join(values_source(array[place, ...]) for place in range(len(array)))}]"
    value = array.item()
    if not isinstance(value, float):
        return literal(value)
    if not np.isfinite(value):
        return "np.nan" if value != value else "np.inf" if value > 0 else "-np.inf"
    with np.errstate(over="ignore"):
        short = (float(f"{value:.{digits}g}") for digits in range(1, 18))
        # A number that is short as it is stays exact.
        return repr(value if len(repr(value)) < 8 else next(x for x in short if array.dtype.type(x) == array))


def formula(array: Any) -> str:
    """Source for an array whose elements need not be written out; or nothing."""
    dtype = dtype_source(array.dtype)
    if not array.size:
        return f"np.zeros({array.shape}, {dtype})"
    if array.size < _REPEATED or array.dtype.kind == "O":
        return ""
    first = array.ravel()[:1].reshape(())
    if array.tobytes() == first.tobytes() * array.size:
        return f"np.full({array.shape}, {values_source(first)}, {dtype})"
    if array.size <= HANDY:
        return ""
    return next((source for source, drawn in seeded(array) if drawn.tobytes() == array.tobytes()), "")


def seeded(array: Any) -> Iterator[tuple[str, Any]]:
    """For each seed, numbers of this array's shape, type and range, and their source."""
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        return
    low, high = floor(array.min().item()), ceil(array.max().item())
    if max(-low, high) > 2**31:
        return
    method, high = ("uniform", high) if array.dtype.kind == "f" else ("randint", high + 1)
    for seed in range(SEEDS):  # RandomState's numbers are the same in every release of NumPy
        drawn = getattr(np.random.RandomState(seed), method)(low, high, array.shape).astype(array.dtype)
        call = f"np.random.RandomState({seed}).{method}({low}, {high}, {array.shape})"
        yield f"{call}.astype({dtype_source(array.dtype)})", drawn


def text_source(text: str) -> str:
    """A block of lines as they are, unless something in them needs an escape."""
    if '"""' not in text and text.replace("\n", "").isprintable():
        return f'{"r" if chr(92) in text else ""}"""\n{text}\n"""'
    return "(\n" + "".join(f"    {line!r}\n" for line in text.splitlines(keepends=True)) + ")"

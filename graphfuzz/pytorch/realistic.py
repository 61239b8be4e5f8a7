"""What sets a reduced program apart from a real one, and the edits that take that away."""

import re
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any

from graphfuzz.oracle.caveats import Caveat, Caveats, of_options, of_types, unusual
from graphfuzz.pytorch.arguments import Inspect, Recorded, drawn, with_arguments
from graphfuzz.pytorch.case import ProgramCase
from graphfuzz.pytorch.describe import circumstances
from graphfuzz.pytorch.source import Source

_CASTS = {"half": "float16", "bfloat16": "bfloat16", "double": "float64", "short": "int16"}
_CASTS |= {"cfloat": "complex64", "cdouble": "complex128"}
_SHAPES = ((3,), (2, 3))


def caveats(case: ProgramCase, calls: Sequence[Mapping[str, Any]]) -> Caveats:
    """`calls` are as the worker has recorded them."""
    tensors = [value for call in calls for value in call["arguments"] if value and "shape" in value]
    types = [value["dtype"] for value in tensors]
    types += re.findall(r"torch\.(b?float\d+\w*|u?int\d+|complex\d+)\b", case.text)
    types += [_CASTS[name] for name in re.findall(rf"\.({'|'.join(_CASTS)})\(\)", case.text)]
    found = of_types(types)
    if "bfloat16" in found:  # many PyTorch models are trained in it
        found["bfloat16"] = Caveat.UNUSUAL
    found |= unusual(
        empty=any(0 in value["shape"] for value in tensors),
        scalar=tensors and all(value["shape"] == [] for value in tensors),
        special="NaN or infinity" in circumstances(case),
    )
    given = case.source.options if case.source else {}
    popular = (name for name in ("dynamic", "fullgraph") if given.get(name))
    return found | of_options(popular, Caveat.UNUSUAL) | of_options(given.get("options") or ())


def ordinary_shapes(source: Source, inspect: Inspect) -> Iterator[Source]:
    """Scalars gain axes. Reduction has already tried float32, plain values and tensors that are not empty."""
    columns = enumerate(zip(*(call["arguments"] for call in inspect(source))))
    scalars = {place: column for place, column in columns if all(map(_is_scalar, column))}
    for shape in _SHAPES if scalars else ():
        grown = {
            place: [drawn(v, shape, place) + (".requires_grad_()" if v["grad"] else "") for v in column]
            for place, column in scalars.items()
        }
        yield with_arguments(source, grown)


def _is_scalar(value: Recorded | None) -> bool:
    return bool(value and "shape" in value and prod(value["shape"]) == 1)

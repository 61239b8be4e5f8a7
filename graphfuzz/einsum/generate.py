"""Einsums that are valid by construction, their sparse operands, and their mutations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from string import ascii_lowercase
from typing import Any

import numpy as np

from graphfuzz.einsum.case import EinsumCase

PATTERNS = ("random", "diagonal", "banded", "block", "rows")
DTYPES = ("float64", "float32", "int64", "int32")
_DENSITIES = (0.0, 0.1, 0.1, 0.3, 0.3, 0.3, 0.5, 0.5, 0.7, 1.0)
_MOST_POINTS = 200_000  # of the iteration space
_DIAGONAL_SHARE = 0.06
_CONCORDANT_SHARE = 0.7  # most kernels need every operand stored in the order of one loop nest


@dataclass(frozen=True)
class Bounds:
    operands: int = 4
    rank: int = 3
    dim: int = 6
    density: float | None = None  # drawn for each tensor if not given
    patterns: Sequence[str] = PATTERNS
    dtypes: Sequence[str] = DTYPES


def random_einsum(random: Random, bounds: Bounds, steering: Mapping[str, float]) -> EinsumCase:
    """Its tensors are all dense so far; `mutated` draws their formats."""
    sizes, points = {}, 1
    for index in ascii_lowercase[8:][: random.randint(1, bounds.rank + 2)]:
        sizes[index] = min(random.randint(1, bounds.dim), _MOST_POINTS // points)
        points *= sizes[index]
    terms = []
    for _ in range(random.randint(1, bounds.operands)):
        rank = random.choice([0, *list(range(1, min(bounds.rank, len(sizes)) + 1)) * 4])
        term = random.sample(list(sizes), rank)
        if rank > 1 and random.random() < _DIAGONAL_SHARE * steering.get("diagonal", 1):
            term[-1] = term[0]
        terms.append("".join(term))
    used = sorted(set("".join(terms)))
    output = "".join(random.sample(used, random.randint(0, min(len(used), bounds.rank))))
    weights = [steering.get(dtype, 1) * (4 if dtype == "float64" else 1) for dtype in bounds.dtypes]
    (dtype,) = random.choices(bounds.dtypes, weights)
    arrays = [random_tensor(random, [sizes[index] for index in term], dtype, bounds) for term in terms]
    return EinsumCase(terms, output, ["dense"] * (len(terms) + 1), arrays)


def random_tensor(random: Random, shape: Sequence[int], dtype: str, bounds: Bounds) -> Any:
    """Small whole numbers. The density is that within the pattern."""
    values = np.random.default_rng(random.getrandbits(64))
    density = random.choice(_DENSITIES) if bounds.density is None else bounds.density
    pattern, places = random.choice(bounds.patterns), np.indices(shape)
    grain = {"block": [2] * len(shape), "rows": [1, *shape[1:]]}.get(pattern, [1] * len(shape))
    kept = (values.random(shape) < density)[tuple(place // size for place, size in zip(places, grain))]
    if pattern in ("diagonal", "banded") and shape:
        kept = kept & (np.ptp(places, axis=0) <= (pattern == "banded"))
    return np.asarray(kept * values.choice((-3, -2, -1, 1, 2, 3, 4, 5), shape), dtype)


def mutated(case: EinsumCase, random: Random) -> EinsumCase:
    """The same result, from operands in another order and in other formats."""
    order = random.sample(range(case.size), case.size)
    terms = [case.terms[place] for place in order]
    summed = sorted(set("".join(terms)) - set(case.output))
    nest = [*random.sample(case.output, len(case.output)), *random.sample(summed, len(summed))]
    agreeing = random.random() < _CONCORDANT_SHARE
    formats = [_some_format(indices, nest if agreeing else None, random) for indices in (*terms, case.output)]
    return replace(case, terms=terms, formats=formats, arrays=[case.arrays[place] for place in order])


def _some_format(indices: str, nest: Sequence[str] | None, random: Random) -> str:
    rank, luck = len(indices), random.random()
    axes = sorted(range(rank), key=lambda axis: nest.index(indices[axis]) if nest else random.random())
    in_order = axes == sorted(axes)
    if not rank or luck < 0.2:
        return "dense"
    if luck < 0.4 and (in_order or not nest):
        return "coo"
    if luck < 0.65 and rank == 2:
        return "csr" if in_order else "csc"
    return "".join(random.choice("dss") + ("" if in_order else str(axis)) for axis in axes)

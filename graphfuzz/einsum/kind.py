"""Einsums as a kind of case, for campaigns and triage."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

import numpy as np

from graphfuzz.einsum.case import EinsumCase, from_files, levels
from graphfuzz.einsum.generate import Bounds, mutated, random_einsum
from graphfuzz.oracle.caveats import Caveats, unusual
from graphfuzz.oracle.kind import Guidance, Outline
from graphfuzz.sandbox.worker import Worker

_Edit = Callable[[], EinsumCase]
_MUTANTS = 3  # consecutive cases share one expression and its values


class EinsumKind:
    name = "einsum"

    def __init__(self, bounds: Bounds | None = None) -> None:
        self.bounds = bounds or Bounds()

    def generate(self, seed: str, worker: Worker, guidance: Guidance) -> EinsumCase:
        campaign, _, index = seed.rpartition("/")
        family = f"{campaign}/{int(index) // _MUTANTS}" if index.isdigit() else seed
        return mutated(
            random_einsum(Random(family), self.bounds, guidance.steering), Random(seed + " formats")
        )

    def fine_features(self, case: EinsumCase) -> set[str]:
        return set()

    def corpus_entry(self, case: EinsumCase) -> None:
        return None

    def load(self, files: Mapping[str, bytes]) -> EinsumCase:
        return from_files(files)

    def finishers(self, worker: Worker) -> Sequence[Callable[[EinsumCase], Sequence[_Edit]]]:
        return ()

    def shrinkers(self, worker: Worker) -> Sequence[Callable[[EinsumCase], Sequence[_Edit]]]:
        return [
            partial(_edits, variants)
            for variants in (_fewer_operands, _plainer_formats, _smaller, _plainer_values)
        ]

    def parts(self, case: EinsumCase) -> Sequence[_Edit]:
        return []

    def traits(self, case: EinsumCase, output: str = "") -> frozenset[str]:
        return frozenset(_words(case))

    def required_traits(self, case: EinsumCase, exact: bool) -> frozenset[str]:
        return self.traits(case)

    def outline(self, case: EinsumCase) -> Outline:
        return Outline(", ".join(sorted(set(_words(case)))) or "einsum")

    def variant(self, case: EinsumCase) -> str:
        return f"{case.equation} as {','.join(case.formats)}"

    def subject(self, case: EinsumCase) -> str:
        return f"the einsum {self.variant(case)}"

    def caveats(self, case: EinsumCase, worker: Worker) -> Caveats:
        return unusual(scalar="" in case.terms, empty=any(not array.size for array in case.arrays))

    def realistic_edits(self, case: EinsumCase, worker: Worker) -> Sequence[_Edit]:
        return []

    def describe(self, case: EinsumCase) -> dict[str, Any]:
        lines = [f"einsum {case.equation}, {case.arrays[0].dtype}, the result as {case.formats[-1]}"]
        for (term, storage), (name, array) in zip(case.stored, case.inputs.items()):
            lines.append(
                f"{name}[{term}] as {storage} = {np.array2string(array, separator=', ', threshold=200)}"
            )
        return {"text": "\n".join(lines), "files": {}, "drawing": {}, "operators": [case.equation]}


def _words(case: EinsumCase) -> Iterator[str]:
    """What a reduced case still needs. Any case that contains it has them too."""
    yield from case.features() - {"float64"}
    if case.size > 1:
        yield "several operands"
    if "" in case.terms:
        yield "scalar operand"
    for place, (indices, storage) in enumerate(case.stored):
        role, layout = "result" if place == case.size else "operand", levels(storage, len(indices))
        axes = [axis for _, axis in layout]
        if any(kind == "s" for kind, _ in layout):
            yield f"sparse {role}"
        if axes != sorted(axes):
            yield "reordered axes"


def _edits(variants: Callable[[EinsumCase], Iterator[EinsumCase]], case: EinsumCase) -> list[_Edit]:
    return [partial(replace, variant) for variant in variants(case)]


def _without_axes(storage: str, indices: str, kept: Sequence[int]) -> str:
    if len(kept) == len(indices) or storage in ("dense", "coo"):
        return storage if kept else "dense"
    layout = [(kind, kept.index(axis)) for kind, axis in levels(storage, len(indices)) if axis in kept]
    in_order = [axis for _, axis in layout] == list(range(len(kept)))
    return "".join(kind + ("" if in_order else str(axis)) for kind, axis in layout) or "dense"


def _keeping(case: EinsumCase, operands: Sequence[int], keeps: Callable[[int, int], bool]) -> EinsumCase:
    """Those operands, and of each tensor the axes for which `keeps(tensor, axis)`."""
    terms, formats, arrays = list[str](), [], []
    for place in (*operands, case.size):
        indices, storage = case.stored[place]
        present = indices if place < case.size else "".join(terms)
        kept = [axis for axis, index in enumerate(indices) if keeps(place, axis) and index in present]
        terms.append("".join(indices[axis] for axis in kept))
        formats.append(_without_axes(storage, indices, kept))
        if place < case.size:
            dropped = tuple(set(range(len(indices))) - set(kept))
            arrays.append(np.asarray(case.arrays[place].sum(dropped, case.arrays[place].dtype)))
    return EinsumCase(terms[:-1], terms[-1], formats, arrays)


def _fewer_operands(case: EinsumCase) -> Iterator[EinsumCase]:
    everything = range(case.size)
    for place in everything if case.size > 1 else ():
        yield _keeping(case, [place], lambda *_: True)
        yield _keeping(case, [other for other in everything if other != place], lambda *_: True)
    for index in sorted(set("".join(case.terms))):
        yield _keeping(case, everything, lambda place, axis: case.stored[place][0][axis] != index)  # noqa: B023
    for dropped in (
        (place, axis) for place, (term, _) in enumerate(case.stored) for axis in range(len(term))
    ):
        yield _keeping(case, everything, lambda *pair: pair != dropped)  # noqa: B023


def _plainer_formats(case: EinsumCase) -> Iterator[EinsumCase]:
    for place, (indices, storage) in enumerate(case.stored):
        plainest = ("dense", "coo", "".join(kind for kind, _ in levels(storage, len(indices))), storage)
        for plainer in plainest[: plainest.index(storage)]:
            yield replace(case, formats=[*case.formats[:place], plainer, *case.formats[place + 1 :]])
    if case.arrays[0].dtype != np.float64:
        yield replace(case, arrays=[array.astype(np.float64) for array in case.arrays])


def _smaller(case: EinsumCase) -> Iterator[EinsumCase]:
    sizes = {
        index: size for term, array in zip(case.terms, case.arrays) for index, size in zip(term, array.shape)
    }
    for index, size in sizes.items():
        for part in (slice(size // 2), slice(size // 2, None), slice(-1), slice(1, None)) if size > 1 else ():
            cuts = (tuple(part if other == index else slice(None) for other in term) for term in case.terms)
            yield replace(case, arrays=[np.array(array[cut]) for array, cut in zip(case.arrays, cuts)])


def _plainer_values(case: EinsumCase) -> Iterator[EinsumCase]:
    for place, array in enumerate(case.arrays):
        if ((array != 0) & (array != 1)).any():
            ones = np.asarray(array != 0, array.dtype)
            yield replace(case, arrays=[*case.arrays[:place], ones, *case.arrays[place + 1 :]])

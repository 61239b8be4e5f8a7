"""Checking relations on the reference and on compiled models."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphfuzz.errors import InputError
from graphfuzz.graph.case import GraphCase
from graphfuzz.validation.relations import Relation


@dataclass(frozen=True)
class Trial:
    """One relation on one sample. The numbers are places in the list of samples."""

    relation: Relation
    source: int
    follow_up: int
    seed: int

    def holds(self, cases: Sequence[GraphCase], outputs: Sequence[Sequence[Any]] | None = None) -> bool:
        """On the compiled model's `outputs` for each sample, or else on the reference."""
        source, follow_up = cases[self.source], cases[self.follow_up]
        batch, answers = next((len(x) for x in source.inputs.values() if x.ndim), 0), []
        for place, (first, second) in enumerate(zip(source.outputs.rough, follow_up.outputs.rough)):
            a, b = (
                (outputs[n][place] for n in (self.source, self.follow_up))
                if outputs
                else (first.value, second.value)
            )
            if (
                a is None
                or b is None
                or first.value is None
                or a.shape != first.value.shape
                or not self.relation.holds
            ):
                continue
            tolerance = self.relation.aligned(_tolerance(first), batch, self.seed)
            tolerance = tolerance + _tolerance(second) if tolerance.shape == b.shape else 0
            try:
                answers.append(self.relation.holds(self.relation.aligned(a, batch, self.seed), b, tolerance))
            except (TypeError, ValueError) as error:
                raise InputError(
                    f"{self.relation.name} does not apply to the output {first.name!r}: {error}"
                ) from None
        if not outputs and all(answer is None for answer in answers):
            raise InputError(f"{self.relation.name} applies to none of the model's outputs")
        return all(answer is None or answer for answer in answers)


def _tolerance(allowed: Any) -> Any:
    error = np.zeros(np.shape(allowed.value)) if allowed.error is None else allowed.error
    return error if allowed.unjudged is None else np.where(allowed.unjudged, np.inf, error)

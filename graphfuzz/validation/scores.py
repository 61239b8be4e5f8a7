"""Outputs that score classes: their labels, margins and impurity."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def are_scores(array: Any) -> bool:
    """Floats over classes, alone or for each item of a batch. Trailing axes of size 1 do not count."""
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "fV" or not array.ndim:
        return False
    return set(array.shape[2:]) <= {1} and array.shape[:2][-1] > 1 and array.size > 0


def rows(scores: Any) -> Any:
    return scores.astype(np.float64).reshape(-1, scores.shape[:2][-1])


def first_scores(outputs: Sequence[Any]) -> int | None:
    return next((place for place, output in enumerate(outputs) if are_scores(output)), None)


def gini(scores: Any) -> float:
    """DeepGini's impurity of the least certain item: 0 when one class has it all, and more near a tie."""
    values = rows(scores)
    if (values < 0).any() or not np.allclose(values.sum(1), 1, atol=1e-2):  # logits
        values = np.exp(values - values.max(1, keepdims=True))
        values /= values.sum(1, keepdims=True)
    return float((1 - (values**2).sum(1)).max())

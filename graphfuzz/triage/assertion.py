"""The lines of a short script that compare one output with what it should be.

They never ask for more than the envelope does, so that a correct compiler passes them.
"""

from math import ceil, floor, log10
from typing import Any

import numpy as np

from graphfuzz.oracle.judge import Allowed, other_zeros, wrong_elements
from graphfuzz.oracle.literals import HANDY, array_source, dtype_source, is_narrow, values_source
from graphfuzz.oracle.verdict import SIGN, Mismatch

_SAMPLE = 16  # elements of a large output


def assertion(allowed: Allowed, actual: Any, mismatch: Mismatch, other: str, is_steady: bool) -> list[str]:
    """On a variable `actual`. `other` is source for the array that it must agree with, if it is not known."""
    assert allowed.value is not None
    if mismatch.aspect == "shape":
        return [f'assert actual.shape == {allowed.value.shape}, f"the shape is {{actual.shape}}"']
    if mismatch.aspect == "dtype":
        return [
            f'assert actual.dtype == {dtype_source(allowed.value.dtype)}, f"the dtype is {{actual.dtype}}"'
        ]
    is_sign = mismatch.aspect == SIGN
    wrong = (other_zeros if is_sign else wrong_elements)(allowed, actual).ravel()
    value = allowed.value.ravel()
    error = np.zeros(value.size) if allowed.error is None else np.broadcast_to(allowed.error, actual.shape)
    error = error.ravel()
    judged = np.ones(value.size, bool) if allowed.unjudged is None else ~allowed.unjudged.ravel()
    if value.dtype.kind == "f":  # an envelope that reaches past the lowest number holds -inf
        judged &= wrong | ~((error > 0) & (value - error <= np.finfo(value.dtype).min))
    tolerance = 0.0 if is_sign else _tolerance(value, actual.ravel(), error, judged, wrong)
    kept = judged & (value == 0 if is_sign else error <= tolerance)
    remark = "the other elements are undefined, or have more room for rounding"
    if is_sign:
        remark = "the zeros"
    if kept.sum() > HANDY and not other and (is_steady or not kept.all()):
        worst = np.flatnonzero(kept & wrong & _exceeds(value, actual.ravel(), -1 if is_sign else tolerance))
        kept, remark = np.isin(np.arange(value.size), worst[:_SAMPLE]), "some of the wrong elements"
    lines, subject, expected = [], "actual", allowed.value
    if not kept.all():
        lines.append(f"places = {np.flatnonzero(kept).tolist()}  # {remark}")
        subject, expected, other = "actual.ravel()[places]", value[kept], other and f"{other}.ravel()[places]"
    lines.append(f"expected = {other or array_source(expected)}")
    if is_sign and not error[kept].any():
        return [*lines, f"np.testing.assert_array_equal(np.signbit({subject}), np.signbit(expected))"]
    if is_sign:
        return [
            *lines,
            f"assert not np.any(({subject} == 0) & (np.signbit({subject}) != np.signbit(expected)))",
        ]
    # NumPy would round the tolerance to a narrow type, and knows no NaN in those that it lacks.
    wide = ".astype(float)" if is_narrow(value.dtype) or (value.dtype == np.float16 and tolerance) else ""
    if not tolerance:
        return [*lines, f"np.testing.assert_array_equal({subject}{wide}, expected{wide})"]
    atol = values_source(np.array(tolerance))
    return [*lines, f"np.testing.assert_allclose({subject}{wide}, expected{wide}, rtol=0, atol={atol})"]


def _tolerance(value: Any, actual: Any, error: Any, judged: Any, wrong: Any) -> float:
    """The roundest one that some wrong element exceeds, which is enough for all elements if it can be."""
    bounded = judged & np.isfinite(error)
    if not error[bounded].any():
        return 0.0
    largest, of_wrong = error[bounded].max(), error[bounded & wrong]
    for room in (largest, of_wrong.max(initial=0), of_wrong.min(initial=largest)):
        for digits in (1, 2, 4):
            tolerance = _rounded_up(float(room), digits)
            if np.any(wrong & (error <= tolerance) & _exceeds(value, actual, 1.001 * tolerance)):
                return tolerance
    return float(of_wrong.min(initial=largest))


def _exceeds(value: Any, actual: Any, tolerance: float) -> Any:
    if tolerance <= 0:
        return np.ones(value.size, bool)
    with np.errstate(all="ignore"):
        return ~(np.abs(value.astype(float) - actual.astype(float)) <= tolerance)


def _rounded_up(number: float, digits: int) -> float:
    if number < 1e-300:
        return number and 1e-300
    power = floor(log10(number)) - digits + 1
    return float(f"{ceil(number * 1.00001 / 10.0**power)}e{power}")

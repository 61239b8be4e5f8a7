"""What a fault may need that few users' programs have."""

import re
from collections.abc import Iterable
from enum import StrEnum


class Caveat(StrEnum):
    UNUSUAL = "unusual"  # it needs such a shape, value or type
    EXOTIC = "exotic"  # it needs a type that hardly any model has
    OPT_IN = "opt-in"  # it needs an option, or a pass that does not run by default
    DELIBERATE = "deliberate"  # the compiler stops at a check of its own
    DOUBTFUL = "doubtful"


Caveats = dict[str, str]  # the words for each, and its kind

SCALAR, EMPTY = "a scalar", "an empty tensor"
SPECIAL, EXTREME = "NaN, an infinity or a subnormal", "extreme values"
OPTION = "the option "
ORDINARY_TYPES = ("float32", "int8", "uint8", "int32", "int64", "bool")
_UNUSUAL_TYPES = ("float16", "float64", "int4", "uint4")
_TYPE = re.compile(r"\b(?:b?float\d+\w*|u?int\d+|complex\d+|double(?=[\[ ]))")
_EMPTY_IN_ONNX = re.compile(r"\b(?:b?float\w*|double|u?int\d+|bool)\[(?:\w+,)*0[,\]]")


def of_types(names: Iterable[str]) -> Caveats:
    odd = sorted(set(names).difference(ORDINARY_TYPES))
    return {name: Caveat.UNUSUAL if name in _UNUSUAL_TYPES else Caveat.EXOTIC for name in odd}


def unusual(**found: object) -> Caveats:
    words = {"scalar": SCALAR, "empty": EMPTY, "special": SPECIAL, "extreme": EXTREME}
    return {words[name]: Caveat.UNUSUAL for name, holds in found.items() if holds}


def of_options(names: Iterable[str], kind: Caveat = Caveat.OPT_IN) -> Caveats:
    return {OPTION + name: kind for name in names}


def in_text(text: str) -> Caveats:
    """As far as a program's text tells them."""
    types = (name.replace("double", "float64") for name in _TYPE.findall(text))
    return of_types(types) | unusual(empty=_EMPTY_IN_ONNX.search(text))


def of_checks(patterns: Iterable[str], words: str) -> Caveats:
    """For an error of one operator, in the compiler's `words`."""
    stopped = any(re.search(pattern, words) for pattern in patterns)
    return {"the operator's own code stops at a deliberate check": Caveat.DELIBERATE} if stopped else {}


def of_level(level: str, opt_in_levels: Iterable[str]) -> Caveats:
    return (
        {f"a pass of level {level}, which is off by default": Caveat.OPT_IN} if level in opt_in_levels else {}
    )

"""A program summed up, to know its fault again and to name it."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from graphfuzz.oracle.kind import Outline
from graphfuzz.oracle.phrases import having, listed
from graphfuzz.pytorch.case import ProgramCase
from graphfuzz.pytorch.definitions import definitions
from graphfuzz.pytorch.words import family, operators_in, telling

_DTYPE_CLASSES = {
    "integers": r"\.(long|int|short|char|byte)\(\)|torch\.u?int\d+|(?<!take\()randint\(.*?seed=\d+\)[,)\[]",
    "bool": r"\.bool\(\)|torch\.bool|\[(True|False)",
    "narrow floats": r"\.(half|bfloat16)\(\)|torch\.b?float16",
    "float64": r"\.double\(\)|torch\.float64",
    "complex": r"torch\.complex|\.c(float|double)\(\)",
}
_CIRCUMSTANCES = {
    "gradients": r"requires_grad(_\(\)|=True\)[,)\]])",
    "threads": r"set_num_threads",
    "NaN or infinity": r"(?<!import )(?<!import inf, )\b(nan|inf)\b",
    "shared memory": r"\bbase\d+\b",
}
_PHRASES = {"write": "a write in place", "dynamic": "dynamic shapes", "threads": "several threads"}
_PHRASES |= {"bool": "booleans", "narrow floats": "16-bit floats", "complex": "complex numbers"}


def circumstances(case: ProgramCase) -> Iterator[str]:
    """What it needs besides its operators and dtypes."""
    yield from (name for name, pattern in _CIRCUMSTANCES.items() if re.search(pattern, case.text))
    if source := case.source:
        if source.options.get("dynamic") or len(source.calls) > 1:
            yield "dynamic"
        yield from source.options.get("options") or ()


def _dtypes(case: ProgramCase) -> list[str]:
    return [name for name, pattern in _DTYPE_CLASSES.items() if re.search(pattern, case.text)]


def _operators(case: ProgramCase) -> list[str]:
    layers = re.findall(r"= nn\.(?!Parameter)(\w+)\(", case.text)
    return [*(name for name in operators_in(case.code) if name != "module"), *layers]


def traits(case: ProgramCase, output: str = "") -> frozenset[str]:
    return frozenset([*map(family, _operators(case)), *circumstances(case), *_dtypes(case)])


def required_traits(case: ProgramCase, exact: bool) -> frozenset[str]:
    return frozenset([*telling(_operators(case)), *circumstances(case), *_dtypes(case)])


def outline(case: ProgramCase) -> Outline:
    needs = [name for name in circumstances(case) if name in ("gradients", "dynamic", "shared memory")]
    operators = telling(_operators(case))
    return Outline(", ".join([*operators, *needs]), core="write" if "write" in operators else "")


def variant(case: ProgramCase) -> str:
    return ", ".join([*sorted(set(_operators(case))), *circumstances(case), *_dtypes(case)])


def subject(case: ProgramCase) -> str:
    operators = sorted(_operators(case), key=lambda name: name == "write")
    details = [_PHRASES.get(name, name) for name in (*_dtypes(case), *circumstances(case))]
    return having(listed(_PHRASES.get(name, name) for name in operators) or "a program", details)


def describe(case: ProgramCase) -> dict[str, Any]:
    operators = sorted(set(_operators(case))) or [
        type(node).__name__ for node in case.code[:1] or [ast.Pass()]
    ]
    described = {"text": case.text.strip(), "files": {}, "drawing": {}, "operators": operators}
    return described | {"definitions": definitions(case)}

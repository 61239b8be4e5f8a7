"""A low-level program in words, for signatures and reports."""

from collections.abc import Iterable, Iterator
from typing import Any

from graphfuzz.oracle.caveats import Caveat, Caveats, in_text
from graphfuzz.oracle.kind import Outline
from graphfuzz.tir import ir, lowering
from graphfuzz.tir.case import TirCase

_ROUTINE = {"+", "-", "*", "not"}  # in almost any function, so they tell no fault from another
_MOST_PLAIN_DIGITS = 6
_STEP_FAMILIES = {"reverse_compute_at": "compute_at", "cache_read": "Alloc", "cache_write": "Alloc"}


def fine_features(case: TirCase) -> set[str]:
    pairs = ((node, child) for node in ir.nodes(case.func) for _, _, child in ir.children(node))
    return {f"{_word(node)} of {_word(child)}" for node, child in pairs}


def traits(case: TirCase, output: str = "") -> frozenset[str]:
    return frozenset({*_words(case, ir.nodes(case.func)), *_optional_passes(case)})


def required_traits(case: TirCase, exact: bool) -> frozenset[str]:
    """Of a wrong result, also how its operations nest, since their names alone are in most functions."""
    words = {word for word in _words(case, _essential(case)) if exact or " of " not in word}
    return frozenset(words | _optional_passes(case))


def outline(case: TirCase) -> Outline:
    telling = {word.partition(":")[0] for word in _words(case, _essential(case)) if " of " not in word}
    families = {
        "compare" if word in ir.COMPARISONS else "min/max" if word in ("min", "max") else word
        for word in telling - _ROUTINE
    }
    return Outline(", ".join(sorted(families)))


def variant(case: TirCase) -> str:
    return ", ".join(sorted(word for word in _words(case, ir.nodes(case.func)) if " of " not in word))


def caveats(case: TirCase) -> Caveats:
    is_stock = list(case.source.passes) == lowering.stock_passes()
    needs = [] if is_stock else ["a list of passes other than that of tvm.compile"]
    return in_text(describe(case)["text"]) | dict.fromkeys(needs, Caveat.OPT_IN)


def describe(case: TirCase) -> dict[str, Any]:
    lines = case.source.text.splitlines()
    shown = [line for line in lines if not any(f'"{name}"' in line for name in lowering.PHASES)]
    operators = outline(case).text.split(", ")
    return {"text": "\n".join(shown).strip(), "files": {}, "drawing": {}, "operators": operators}


def _optional_passes(case: TirCase) -> set[str]:
    return {name for name, _ in case.source.passes} - lowering.PHASES.keys()


def _essential(case: TirCase) -> Iterator[Any]:
    """A fault that takes moving a block lies in where values go, by whatever operations they are made."""
    moves = any(step["do"].endswith("compute_at") for step in case.source.steps)
    return _without_values(case.func) if moves else ir.nodes(case.func)


def _without_values(node: Any, stored: bool = False) -> Iterator[Any]:
    if not stored:
        yield node
    for field, _, child in ir.children(node):
        is_value = field == "value" and isinstance(node, ir.Store)
        yield from _without_values(child, field != "indices" and (stored or is_value))


def _word(node: Any) -> str:
    if isinstance(node, ir.Op):
        return node.name
    return node.kind if isinstance(node, ir.For) else type(node).__name__


def _words(case: TirCase, nodes: Iterable[Any]) -> Iterator[str]:
    yield from (_STEP_FAMILIES.get(step["do"]) or step["do"] for step in case.source.steps)
    for node in nodes:
        if isinstance(node, ir.Op):
            yield f"{node.name}:{'float' if node.args[-1].dtype in ir.FLOATS else 'integer'}"
            yield from (f"{node.name} of {arg.name}" for arg in node.args if isinstance(arg, ir.Op))
        elif isinstance(node, ir.Const) and len(f"{abs(node.value):.17g}") > _MOST_PLAIN_DIGITS:
            yield "Const of many digits"  # without which its case may have no trait, and match any other
        elif isinstance(node, ir.If | ir.Let | ir.Alloc) or (
            isinstance(node, ir.For) and node.kind != "serial"
        ):
            yield _word(node)

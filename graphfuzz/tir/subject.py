"""A reduced low-level program as a title names it."""

from collections.abc import Iterator
from typing import Any

from graphfuzz.oracle.phrases import having
from graphfuzz.tir import ir
from graphfuzz.tir.case import TirCase
from graphfuzz.tir.printer import formula

_LONGEST_FORMULA, _LARGE = 44, 2**15
_ROLES = {"indices": "index", "condition": "condition", "value": "value"}
_ROLES |= dict.fromkeys(("start", "stop"), "loop bound")
_LOOPS = {"parallel": "a parallel loop", "vectorized": "a vectorized loop", "unroll": "an unrolled loop"}
_STATEMENTS = {ir.If: "a branch", ir.Let: "a binding", ir.Alloc: "a local buffer"}
_STEPS = _LOOPS | {
    "vectorize": _LOOPS["vectorized"],
    "split": "a split loop",
    "fuse": "fused loops",
    "reorder": "reordered loops",
    "cache_read": "a cached read",
    "cache_write": "a cached write",
    "compute_inline": "an inlined producer",
    "reverse_compute_inline": "an inlined consumer",
    "compute_at": "a producer in its consumer's loop",
    "reverse_compute_at": "a consumer in its producer's loop",
    "rfactor": "a factored reduction",
    "decompose_reduction": "a decomposed reduction",
}


def subject(case: TirCase) -> str:
    """Such as "a function with fused loops and the index i // 2 % -1"."""
    steps = [_STEPS[step["do"]] for step in case.source.steps]
    nodes = list(ir.nodes(case.func))
    loops = [_LOOPS[node.kind] for node in nodes if isinstance(node, ir.For) and node.kind in _LOOPS]
    role, expression = max(_expressions(case.func), key=lambda pair: _weight(pair[1]), default=("", None))
    kinds = {type(node) for node in nodes} - ({ir.If} if role == "condition" else set())
    if case.func.blocks:  # whose stages nearly always pass on their results in one
        kinds.discard(ir.Alloc)
    parts = [*steps, *loops, *(phrase for kind, phrase in _STATEMENTS.items() if kind in kinds)]
    if expression and (_weight(expression)[0] or _weight(expression)[1] > _LARGE):
        text = formula(expression)
        operations = (node.name for node in ir.nodes(expression) if isinstance(node, ir.Op))
        fits = len(text) <= _LONGEST_FORMULA
        parts.append(
            f"the {role} {text}" if fits else f"a long {role} ({', '.join(dict.fromkeys(operations))})"
        )
    return having("a function", parts)


def _expressions(node: Any) -> Iterator[tuple[str, ir.Expr]]:
    """Whole indices, conditions, bounds and stored values, if they are more than a name."""
    for field, _, child in ir.children(node):
        is_plain = isinstance(child, ir.Var) or (field == "value" and _is_routine(child))
        if field in _ROLES and not is_plain and not isinstance(node, ir.Axis):
            yield _ROLES[field], child
        yield from _expressions(child)


def _is_routine(value: ir.Expr) -> bool:
    """A sum of loads may be needed only to make a wrong one show."""
    parts = list(_outside_indices(value))
    names = {part.name for part in parts if _tells(part)}
    return names <= {"+", "-", "*"} and any(isinstance(part, ir.Load) for part in parts)


def _weight(expression: ir.Expr) -> tuple[int, float]:
    """Reduction leaves only the operations and the large constants that a fault needs."""
    operations = sum(map(_tells, _outside_indices(expression))) + isinstance(expression, ir.Load)
    sizes = (abs(node.value) for node in ir.nodes(expression) if isinstance(node, ir.Const))
    return operations, max(sizes, default=0)


def _tells(node: Any) -> bool:
    return isinstance(node, ir.Op) and (node.name != "Cast" or node.dtype == ir.BOOL)


def _outside_indices(node: Any) -> Iterator[Any]:
    yield node
    for argument in getattr(node, "args", ()):
        yield from _outside_indices(argument)

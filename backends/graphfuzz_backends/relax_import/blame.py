"""Names the ATen operator that TVM gets wrong."""

from __future__ import annotations

import operator
import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from graphfuzz_backends.pytorch.step import tensors_in
from graphfuzz_backends.pytorch.trial import Trial
from graphfuzz_backends.relax_import.converters import Watched, converter_of, operator_of
from graphfuzz_backends.relax_import.exports import Exports
from graphfuzz_backends.relax_import.running import trial

# Their converters are written alike, and choose the result's dtype in one way.
_SIBLINGS = {
    "converters of products": "mm|bmm|addmm|baddbmm|convolution",
    "converters that accumulate": "sum|prod|cumsum|cumprod",
}
_SHARED = {
    "sorting kernels": "sort|topk|median",
    "min and max in kernels": "(?<!soft)max|min|clamp|relu|hardtanh",
}
_SPECIAL: dict[str, Callable[[torch.Tensor], object]] = {
    "NaN": lambda x: x.isnan().any(),
    "infinity": lambda x: x.isinf().any(),
    "bfloat16": lambda x: x.dtype == torch.bfloat16,
    "bool": lambda x: x.dtype == torch.bool,
}


class Guilty(NamedTuple):
    culprit: str
    node: Any
    aspect: str = ""  # "dtype" or "shape", if its converter gets that wrong


def _symptom(found: Trial) -> str:
    if found.difference:
        return found.difference.aspect
    return re.sub(r"\d+", "", repr(found.error)) if found.error else ""


def guilty(exports: Exports, level: str) -> Guilty | None:
    seen = _symptom(trial(exports, level))

    def is_cured(nodes: Sequence[Any]) -> bool:
        return _symptom(trial(exports, level, (), set(nodes).__contains__)) != seen

    for export in exports.graphs:
        watched = Watched(export)
        try:
            watched.module()
        except Exception:
            if not watched.failing:
                return None
        # A result of the wrong type makes a later converter fail.
        if watched.mistyped and is_cured([watched.mistyped]):
            return Guilty(converter_of(watched.mistyped), watched.mistyped, watched.aspect)
        if watched.failing:
            return Guilty(converter_of(watched.failing), watched.failing)
    # With torch's results for all nodes before it, the guilty one is the last that still has to be replaced.
    nodes = [node for export in exports.graphs for node in export.nodes]
    last = bisect_left(range(len(nodes)), True, key=lambda place: is_cured(nodes[: place + 1]))
    return Guilty(f"operator {operator_of(nodes[last])}", nodes[last]) if last < len(nodes) else None


def shared_fault(exports: Exports, level: str) -> list[str]:
    """The code at fault, the special kind of operand that it was given, and what stands for the symptom."""
    if not (found := guilty(exports, level)):
        return []
    name, node = operator_of(found.node), found.node
    if _takes_an_axis_of_a_scalar(node):
        return ["converters that take an axis", "", "a scalar is mishandled"]
    if found.aspect:  # which may show as that, as a later node's error, or as a wrong value
        alike = (code for code, names in _SIBLINGS.items() if re.fullmatch(rf"aten\.({names})", name))
        code = next(alike, found.culprit) if found.aspect == "dtype" else found.culprit
        return [code, "", f"wrong {found.aspect}"]
    if node.kwargs and torch.Tag.pointwise in getattr(node.target, "tags", ()):
        return [converter_of(node), ", ".join(sorted(node.kwargs))]  # one function converts many of these
    code = next((code for code, names in _SHARED.items() if re.search(names, name)), "")
    if not code or not trial(exports, level).difference:
        return []
    values = next(export.values for export in exports.graphs if node in export.values)
    operands = tensors_in([values[operand] for operand in node.all_input_nodes])
    operands += [torch.tensor(x) for x in (*node.args, *node.kwargs.values()) if isinstance(x, float)]
    return next(([code, kind] for kind, has in _SPECIAL.items() if any(map(has, operands))), [])


def _takes_an_axis_of_a_scalar(node: Any) -> bool:
    """PyTorch allows the axes 0 and -1 there."""
    if node.target is operator.getitem:
        node = node.args[0]
    parameters = getattr(getattr(node.target, "_schema", None), "arguments", ())
    defaults = {parameter.name: parameter.default_value for parameter in parameters}
    axis = (defaults | dict(zip(defaults, node.args)) | node.kwargs).get("dim")
    lead = node.all_input_nodes[0].meta.get("val") if node.all_input_nodes else None
    return axis not in (None, []) and isinstance(lead, torch.Tensor) and lead.dim() == 0

"""What the many faces of one fault of the importer have in common, so that they are one finding."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any

import torch

from graphfuzz_backends.pytorch.step import tensors_in
from graphfuzz_backends.relax_import.blame import Guilty
from graphfuzz_backends.relax_import.converters import converter_of, operator_of
from graphfuzz_backends.relax_import.exports import Exports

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
_UNCONVERTED_SIZE = re.compile(r"OpaquePyObject|'Node'")  # torch's node, where its value belongs
_MISFIT = re.compile(r"cannot broadcast")
_NEGATIVE_CONSTANT = re.compile(r"cannot make uint from negative|-\d+ exceeds range of bool")


def shared_fault(exports: Exports, found: Guilty, error: str) -> list[str]:
    """The code at fault, the special kind of operand that it was given, and what stands for the symptom.

    `error` is empty for a wrong result.
    """
    name, node = operator_of(found.node), found.node
    values = next(export.values for export in exports.graphs if node in export.values)
    operands = tensors_in([values[operand] for operand in node.all_input_nodes])
    if _takes_an_axis_of_a_scalar(node):
        return ["converters that take an axis", "", "a scalar is mishandled"]
    if _UNCONVERTED_SIZE.search(found.complaint):
        return ["converters that take a size", "", "a symbolic size is mishandled"]
    # A wrong type may show as that, as an error in this node or a later one, or as a wrong value.
    if aspect := found.aspect or ("shape" if _MISFIT.search(found.complaint) else ""):
        alike = (code for code, names in _SIBLINGS.items() if re.fullmatch(rf"aten\.({names})", name))
        return [next(alike, found.culprit) if aspect == "dtype" else found.culprit, "", f"wrong {aspect}"]
    if _NEGATIVE_CONSTANT.search(error):
        return ["kernels that use -1", "", "an unsigned type is mishandled"]
    if found.culprit.startswith("operator") and any(x.numel() == 0 for x in operands):
        return [found.culprit, "", "an empty tensor is mishandled"]
    if node.kwargs and torch.Tag.pointwise in getattr(node.target, "tags", ()):
        return [converter_of(node), ", ".join(sorted(node.kwargs))]  # one function converts many of these
    code = next((code for code, names in _SHARED.items() if re.search(names, name)), "")
    if not code or error:
        return []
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

"""Where the operators of a PyTorch program are documented."""

import ast
import re
from collections.abc import Iterator

from graphfuzz.pytorch.case import ProgramCase
from graphfuzz.pytorch.syntax import callee
from graphfuzz.pytorch.words import operators_in

_DOCS = "https://docs.pytorch.org/docs/stable"
_SHORT = {"F": "torch.nn.functional", "nn": "torch.nn"}
# Each documented function of these has a page of its own.
_PAGED = ("torch", "torch.Tensor", "torch.nn", "torch.nn.functional", "torch.linalg", "torch.fft")


def definitions(case: ProgramCase) -> dict[str, str]:
    links: dict[str, str] = {}
    for operator, names in _spellings(case):
        if operator not in links and (link := next(filter(None, map(_link, names)), "")):
            links[operator] = link
    return dict(sorted(links.items()))


def _spellings(case: ProgramCase) -> Iterator[tuple[str, list[str]]]:
    """Each operator, and the full names that it may have."""
    for layer in re.findall(r"= nn\.(?!Parameter)(\w+)\(", case.text):
        yield layer, [f"torch.nn.{layer}"]
    for node in (node for statement in case.code for node in ast.walk(statement)):
        if isinstance(node, ast.BinOp | ast.AugAssign):
            operator = next(name for name in operators_in([node]) if name != "write")
            yield operator, [f"torch.{operator}"]
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            *owner, name = callee(node).split(".")
            operator = name.rstrip("_")
            if owner and owner[0] in ("torch", *_SHORT):
                yield operator, [".".join([_SHORT.get(owner[0], owner[0]), *owner[1:], name])]
            elif owner != ["self"]:  # a method's page mostly just points at the function's
                yield operator, [f"torch.{operator}", f"torch.Tensor.{name}"]


def _link(name: str) -> str:
    import torch

    module, _, last = name.rpartition(".")
    found: object = torch
    for part in name.split(".")[1:]:
        found = getattr(found, part, None)
    if last.startswith("_") or not callable(found) or not found.__doc__:
        return ""
    if module == "torch.special":
        return f"{_DOCS}/special.html#{name}"
    return f"{_DOCS}/generated/{name}.html" if module in _PAGED else ""

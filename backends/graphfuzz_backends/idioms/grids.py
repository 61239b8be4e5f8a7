"""TVMScript with `T.grid` and `T.axis.remap`, which say the same as nested loops and single axes."""

import ast
import re
from itertools import takewhile

_LOOP = re.compile(r"for (\w+) in range\((\d+|T\.int\d+\(\d+\))\):")
_AXIS = re.compile(r"(\w+) = T\.axis\.(spatial|reduce)\((.+), (\w+)\)")


def with_grids(function: str) -> str:
    tree = ast.parse(function)
    _shorten(tree, {})
    return ast.unparse(tree)


def _shorten(node: ast.AST, extents: dict[str, str]) -> None:
    """`extents` are those of the plain loops around it, by variable."""
    if isinstance(node, ast.For):
        loops, inner = dict[str, str](), node
        while found := _plain(inner):
            loops[found[1]], body = found[2], inner.body
            if len(body) != 1 or not isinstance(body[0], ast.For):
                break
            inner = body[0]
        extents = {name: x for name, x in extents.items() if name != ast.unparse(node.target)} | loops
        if len(loops) > 1:
            node.target = ast.Name(", ".join(loops))
            node.iter, node.body = ast.Name(f"T.grid({', '.join(loops.values())})"), body
    if isinstance(node, ast.With):
        matches = (_AXIS.fullmatch(ast.unparse(statement)) for statement in node.body)
        axes = [x for x in takewhile(lambda x: x and extents.get(x[4]) == x[3], matches) if x]
        if len(axes) > 1:
            names, kinds, _, values = zip(*(axis.groups() for axis in axes))
            letters = "".join(kind[0].upper() for kind in kinds)
            line = f"{', '.join(names)} = T.axis.remap({letters!r}, [{', '.join(values)}])"
            node.body[: len(axes)] = ast.parse(line).body
    for child in ast.iter_child_nodes(node):
        _shorten(child, extents)


def _plain(loop: ast.For) -> re.Match[str] | None:
    return _LOOP.fullmatch(f"for {ast.unparse(loop.target)} in {ast.unparse(loop.iter)}:")

"""The places in a function that can be changed, each with what is known there."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from graphfuzz.tir import ir
from graphfuzz.tir.arithmetic import ON_INTEGERS

Range = tuple[Any, Any]  # both ends included


@dataclass(frozen=True)
class Scope:
    ranges: dict[ir.Var, Range]
    buffers: tuple[ir.Buffer, ...]  # that may be read

    def with_var(self, var: ir.Var, bounds: Range) -> "Scope":
        return replace(self, ranges=self.ranges | {var: bounds})

    def bounds(self, expr: ir.Expr) -> Range:
        """By interval arithmetic, so they hold for any contents of the buffers."""
        limits = ir.LIMITS[expr.dtype]
        if isinstance(expr, ir.Const):
            return expr.value, expr.value
        if isinstance(expr, ir.Var):
            return self.ranges.get(expr, limits)
        if isinstance(expr, ir.Load) or expr.dtype not in ir.INTEGERS or expr.args[-1].dtype in ir.FLOATS:
            return limits
        args = [self.bounds(arg) for arg in expr.args]
        low, high = args[-1]
        if expr.name in ir.CHOICES or expr.name == "Cast":
            ends = [end for pair in args[-2:] for end in pair]
        elif expr.name in ir.DIVISIONS and low <= 0 <= high:
            return limits
        elif expr.name == "%":
            ends = [0, high - 1] if low > 0 else [low + 1, 0]
        elif expr.name == "truncmod":
            most = max(-low, high) - 1
            ends = [-most * (args[0][0] < 0), most * (args[0][1] > 0)]
        elif expr.name in ("+", "-", "*", "//", "truncdiv", "min", "max"):
            ends = [ON_INTEGERS[expr.name](*corner) for corner in product(*args)]
        else:
            return limits
        return (min(ends), max(ends)) if limits[0] <= min(ends) and max(ends) <= limits[1] else limits


@dataclass(frozen=True)
class Site:
    path: ir.Path
    node: Any
    scope: Scope
    size: int = 0  # of the axis, if the node is a whole index
    in_address: bool = False  # it is part of an index or of a loop's bounds


def sites(func: ir.Func) -> list[Site]:
    """In a function with blocks, only the expressions whose change breaks no block's promise."""
    return list(_within(func, (), Scope({}, func.params), False, bool(func.blocks)))


def _within(node: Any, path: ir.Path, scope: Scope, in_address: bool, fixed: bool) -> Iterator[Site]:
    inner, last_field = scope, ""
    for field, index, child in ir.children(node):
        if field != last_field:
            inner, last_field = _entering(node, field, scope), field
        here = (*path, (field, index))
        address = in_address or field in ("indices", "start", "stop")
        if not fixed:
            yield Site(here, child, inner, node.buffer.shape[index] if field == "indices" else 0, address)
        if isinstance(node, ir.Block) and field == "body":
            yield from _in_block(node, child, here, inner)
        else:
            yield from _within(child, here, inner, address, fixed)
        if isinstance(child, ir.Let):
            inner = inner.with_var(child.var, inner.bounds(child.value))
        elif isinstance(child, ir.Alloc) and not fixed:
            inner = replace(inner, buffers=(*inner.buffers, child.buffer))
        elif fixed and isinstance(node, ir.Func):  # what a finished nest has written
            inner = replace(inner, buffers=tuple(dict.fromkeys([*inner.buffers, *written(child)])))


def _entering(node: Any, field: str, scope: Scope) -> Scope:
    if isinstance(node, ir.Func) and node.blocks:
        outputs = written(node)
        return Scope({}, tuple(buffer for buffer in scope.buffers if buffer not in outputs))
    if isinstance(node, ir.For) and field == "body":
        low = scope.bounds(node.start)[0]
        return scope.with_var(node.var, (low, max(low, scope.bounds(node.stop)[1] - 1)))
    if isinstance(node, ir.Block):  # which sees its axes, and not the loops around it
        own = written(node)
        readable = tuple(buffer for buffer in scope.buffers if buffer not in own)
        return Scope({axis.var: (0, axis.extent - 1) for axis in node.axes}, readable)
    return scope


def _in_block(block: ir.Block, statement: ir.Stmt, path: ir.Path, scope: Scope) -> Iterator[Site]:
    """The stored value; of a reduction, only the term that it adds."""
    if not isinstance(statement, ir.Store):
        return
    value, path = statement.value, (*path, ("value", None))
    if any(axis.kind == "reduce" for axis in block.axes):
        if not isinstance(value, ir.Op) or value.args[:-1] != (ir.Load(statement.buffer, statement.indices),):
            return
        value, path = value.args[1], (*path, ("args", 1))
    yield Site(path, value, scope)
    yield from _within(value, path, scope, False, False)


def written(node: Any) -> list[ir.Buffer]:
    return list(dict.fromkeys(part.buffer for part in ir.nodes(node) if isinstance(part, ir.Store)))


def is_sound(func: ir.Func) -> bool:
    """The interpreter sees only the code that runs. TVM may refuse a division by zero in the rest too."""
    for site in sites(func):
        node = site.node
        if isinstance(node, ir.For) and site.scope.bounds(node.stop)[1] <= site.scope.bounds(node.start)[0]:
            return False
        if isinstance(node, ir.Op) and node.name in (*ir.DIVISIONS, "/"):
            low, high = site.scope.bounds(node.args[1])
            if low <= 0 <= high and not any(isinstance(part, ir.Load) for part in ir.nodes(node.args[1])):
                return False
    return True

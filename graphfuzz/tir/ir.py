"""The part of TVM's low-level IR that graphfuzz writes, as immutable trees."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

BOOL = "bool"
FLOATS = ("float32", "float64", "float16")
INTEGERS = ("int32", "int64", "int8", "int16", "uint8", "uint16", "uint32", "uint64")
LIMITS: dict[str, tuple[Any, Any]] = {BOOL: (0, 1)}
LIMITS |= {name: (int(np.iinfo(name).min), int(np.iinfo(name).max)) for name in INTEGERS}
LIMITS |= {name: (float(np.finfo(name).min), float(np.finfo(name).max)) for name in FLOATS}

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
DIVISIONS = ("//", "%", "truncdiv", "truncmod")
CHOICES = ("Select", "if_then_else")  # the first evaluates both alternatives, the second only one


@dataclass(frozen=True)
class Const:
    value: Any
    dtype: str


@dataclass(frozen=True)
class Var:
    name: str
    dtype: str


@dataclass(frozen=True)
class Buffer:
    name: str
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Load:
    buffer: Buffer
    indices: tuple["Expr", ...]

    @property
    def dtype(self) -> str:
        return self.buffer.dtype


@dataclass(frozen=True)
class Op:
    name: str  # as TVMScript spells it: "+", "and", "Cast", "min", "exp"
    args: tuple["Expr", ...]
    dtype: str


@dataclass(frozen=True)
class Store:
    buffer: Buffer
    indices: tuple["Expr", ...]
    value: "Expr"


@dataclass(frozen=True)
class Let:
    """Like `Alloc`, it holds for the statements after it."""

    var: Var
    value: "Expr"


@dataclass(frozen=True)
class Alloc:
    buffer: Buffer


@dataclass(frozen=True)
class For:
    var: Var
    start: "Expr"
    stop: "Expr"
    body: "Body"
    kind: str = "serial"  # or "parallel", "vectorized", "unroll"


@dataclass(frozen=True)
class If:
    condition: "Expr"
    then: "Body"
    orelse: "Body" = ()


@dataclass(frozen=True)
class Axis:
    var: Var
    kind: str  # "spatial" or "reduce"
    extent: int
    value: "Expr"


@dataclass(frozen=True)
class Block:
    """What schedules work on. It promises that its spatial instances are independent."""

    name: str
    axes: tuple[Axis, ...]
    init: "Body"
    body: "Body"


@dataclass(frozen=True)
class Func:
    params: tuple[Buffer, ...]
    body: "Body"

    @property
    def blocks(self) -> list[Block]:
        return [node for node in nodes(self) if isinstance(node, Block)]


Expr: TypeAlias = Const | Var | Load | Op
Stmt: TypeAlias = Store | Let | Alloc | For | If | Block
Body: TypeAlias = tuple[Stmt, ...]
Path: TypeAlias = tuple[tuple[str, int | None], ...]  # fields, each with a position if it holds a tuple

_CHILDREN: dict[type, tuple[str, ...]] = {
    Load: ("indices",),
    Op: ("args",),
    Store: ("indices", "value"),
    Let: ("value",),
    For: ("start", "stop", "body"),
    If: ("condition", "then", "orelse"),
    Axis: ("value",),
    Block: ("axes", "init", "body"),
    Func: ("body",),
}


def op(name: str, *args: Expr) -> Op:
    return Op(name, args, BOOL if name in COMPARISONS else args[-1].dtype)


def cast(expr: Expr, dtype: str) -> Expr:
    return expr if expr.dtype == dtype else Op("Cast", (expr,), dtype)


def const(value: Any, dtype: str) -> Const:
    plain = (
        float(np.dtype(dtype).type(value))
        if dtype in FLOATS
        else bool(value)
        if dtype == BOOL
        else int(value)
    )
    return Const(plain, dtype)


def loop(var: Var, extent: int, *body: Stmt) -> For:
    return For(var, const(0, var.dtype), const(extent, var.dtype), body)


def children(node: Any) -> Iterator[tuple[str, int | None, Any]]:
    for field in _CHILDREN.get(type(node), ()):
        child = getattr(node, field)
        if isinstance(child, tuple):
            yield from ((field, index, item) for index, item in enumerate(child))
        else:
            yield field, None, child


def nodes(root: Any) -> Iterator[Any]:
    yield root
    for _, _, child in children(root):
        yield from nodes(child)


def put(root: Any, path: Path, *new: Any) -> Any:
    """`root` with `new` at the end of the path. In a body, that may be any number of statements."""
    (field, index), rest = path[0], path[1:]
    old = getattr(root, field)
    if rest:
        new = (put(old if index is None else old[index], rest, *new),)
    return replace(root, **{field: new[0] if index is None else (*old[:index], *new, *old[index + 1 :])})


def substitute(node: Any, table: dict[Any, Any]) -> Any:
    """Of variables by expressions, or of buffers by buffers."""
    if isinstance(node, tuple):
        return tuple(substitute(item, table) for item in node)
    if isinstance(node, Var | Buffer):
        return table.get(node, node)
    fields = [*_CHILDREN.get(type(node), ()), *(f for f in ("buffer", "params") if hasattr(node, f))]
    return replace(node, **{field: substitute(getattr(node, field), table) for field in fields})


def fresh_name(func: Func, stem: str) -> str:
    taken = {buffer.name for buffer in func.params}
    taken |= {
        part.name for node in nodes(func) for part in vars(node).values() if isinstance(part, Var | Buffer)
    }
    return next(name for number in range(len(taken) + 1) if (name := f"{stem}{number}") not in taken)


def without_blocks(body: Body) -> Body:
    """The same computation as plain loops, on which any statement can be changed."""
    result: list[Stmt] = []
    for statement in body:
        match statement:
            case Block(_, axes, init, inner):
                for axis in (axis for axis in axes if axis.kind == "reduce" and init):
                    init = (If(op("==", axis.var, const(0, axis.var.dtype)), init),)
                values = {axis.var: cast(axis.value, axis.var.dtype) for axis in axes}
                result += substitute(without_blocks((*init, *inner)), values)
            case For():
                result.append(replace(statement, body=without_blocks(statement.body)))
            case If(condition, then, orelse):
                result.append(If(condition, without_blocks(then), without_blocks(orelse)))
            case _:
                result.append(statement)
    return tuple(result)

"""A function as TVMScript."""

import ast
import re
from collections.abc import Iterator
from math import isfinite

from graphfuzz.tir.ir import (
    COMPARISONS,
    Alloc,
    Block,
    Body,
    Buffer,
    Const,
    Expr,
    For,
    Func,
    If,
    Let,
    Load,
    Op,
    Store,
    Var,
)

_INFIX = {"+", "-", "*", "/", "//", "%", "and", "or", *COMPARISONS}


def script(func: Func) -> str:
    params = ", ".join(f"{buffer.name}: T.Buffer({_layout(buffer)})" for buffer in func.params)
    allocator = "sblock_alloc_buffer" if func.blocks else "alloc_buffer"
    lines = [
        "@T.prim_func(s_tir=True)",
        f"def main({params}):",
        "    T.func_attr({'tirx.noalias': True})",
        *_body(func.body, allocator),
    ]
    return ast.unparse(ast.parse("\n".join(lines))) + "\n"  # which drops the needless brackets


def formula(expr: Expr) -> str:
    """For a reader: without the prefixes, and the types of constants."""
    text = re.sub(r"T\.(?:u?int|float|bool)\d*(?=\()", "", _expr(expr))
    text = re.sub(r"T\.Cast\('(\w+)', ", r"\1(", text)
    return ast.unparse(ast.parse(re.sub(r"\bT\.", "", text)))


def _layout(buffer: Buffer) -> str:
    return f"{buffer.shape!r}, {buffer.dtype!r}"


def _body(body: Body, allocator: str) -> Iterator[str]:
    for line in _statements(body, allocator) if body else ["T.evaluate(0)"]:
        yield f"    {line}"


def _statements(body: Body, allocator: str) -> Iterator[str]:
    for statement in body:
        match statement:
            case Store(buffer, indices, value):
                yield f"{_expr(Load(buffer, indices))} = {_expr(value)}"
            case Let(var, value):
                yield f"{var.name}: T.let[T.{var.dtype}] = {_expr(value)}"
            case Alloc(buffer):
                yield f"{buffer.name} = T.{allocator}({_layout(buffer)})"
            case For(var, start, stop, inner, kind):
                bounds = [stop] if start == Const(0, start.dtype) else [start, stop]
                iterator = "range" if kind == "serial" else f"T.{kind}"
                yield f"for {var.name} in {iterator}({', '.join(map(_bare, bounds))}):"
                yield from _body(inner, allocator)
            case If(condition, then, orelse):
                yield f"if {_expr(condition)}:"
                yield from _body(then, allocator)
                yield from ["else:", *_body(orelse, allocator)] if orelse else []
            case Block(name, axes, init, inner):
                yield f"with T.sblock({name!r}):"
                for axis in axes:
                    extent = _bare(Const(axis.extent, axis.var.dtype))
                    yield f"    {axis.var.name} = T.axis.{axis.kind}({extent}, {_expr(axis.value)})"
                if init:
                    yield "    with T.init():"
                    yield from (f"    {line}" for line in _body(init, allocator))
                yield from _body(inner, allocator)


def _bare(expr: Expr) -> str:
    """Where TVM reads a plain number as int32."""
    return f"({expr.value})" if isinstance(expr, Const) and expr.dtype == "int32" else _expr(expr)


def _expr(expr: Expr) -> str:
    match expr:
        case Const(value, dtype):
            return f"T.{dtype}({value if isfinite(value) else repr(str(value))})"
        case Var(name):
            return name
        case Load(buffer, indices):
            return f"{buffer.name}[{', '.join(map(_bare, indices)) or '()'}]"
        case Op("Cast", (value,), dtype):
            return f"T.Cast({dtype!r}, {_expr(value)})"
        case Op("not", (value,)):
            return f"(not {_expr(value)})"
        case Op(name, (a, b)) if name in _INFIX:
            spell = _expr if isinstance(a, Const) and isinstance(b, Const) else _bare
            return f"({spell(a)} {name} {spell(b)})"
    return f"T.{expr.name}({', '.join(map(_expr, expr.args))})"

"""Reading TVMScript. It is parsed as Python syntax, and never run."""

import ast
from collections.abc import Sequence
from functools import reduce
from typing import Any, NoReturn

from graphfuzz.errors import InputError
from graphfuzz.tir import ir
from graphfuzz.tir.arithmetic import ARITIES
from graphfuzz.tir.ir import Body, Buffer, Const, Expr, Func, Stmt, Var

_SYMBOLS: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//"}
_SYMBOLS |= {
    ast.Mod: "%",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}
_SYMBOLS |= {ast.And: "and", ast.Or: "or", ast.LShift: "shift_left", ast.RShift: "shift_right"}
_SYMBOLS |= {ast.BitAnd: "bitwise_and", ast.BitOr: "bitwise_or", ast.BitXor: "bitwise_xor"}
_ALIASES = {"Add": "+", "Sub": "-", "Mul": "*", "Div": "/", "div": "/", "Mod": "truncmod", "fabs": "abs"}
_ALIASES |= {"FloorDiv": "//", "floordiv": "//", "FloorMod": "%", "floormod": "%", "Min": "min", "Max": "max"}
_ALIASES |= {"LT": "<", "LE": "<=", "GT": ">", "GE": ">=", "EQ": "==", "NE": "!=", "And": "and", "Or": "or"}
_LOOPS = {
    "range": "serial",
    "serial": "serial",
    "parallel": "parallel",
    "vectorized": "vectorized",
    "unroll": "unroll",
}
_AXES = {"S": "spatial", "R": "reduce", "spatial": "spatial", "reduce": "reduce"}
_HINTS = ("func_attr", "sblock_attr", "block_attr", "reads", "writes", "evaluate")  # TVM infers regions again

_Scope = dict[str, Any]  # a Var or a Buffer by name; under (name,), the extent of a loop's Var


def parse(text: str) -> dict[str, Func]:
    """Each `prim_func`, by name."""
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise InputError(f"not valid TVMScript: {error}") from None
    found = {
        node.name: _function(node)
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef)
        and any("prim_func" in ast.unparse(d) for d in node.decorator_list)
    }
    if not found:
        raise InputError("it holds no function with @T.prim_func")
    return found


def _refuse(node: Any, why: str = "is beyond the TVMScript that graphfuzz reads") -> NoReturn:
    raise InputError(f"line {node.lineno}: `{ast.unparse(node).splitlines()[0][:80]}` {why}")


def _call(node: Any) -> tuple[str, list[Any]]:
    """The last part of the callee's name, and the arguments; or no name."""
    if not isinstance(node, ast.Call):
        return "", []
    named = [keyword.value for keyword in node.keywords if keyword.arg in ("shape", "dtype")]
    return getattr(node.func, "attr", None) or getattr(node.func, "id", ""), [*node.args, *named]


def _function(node: ast.FunctionDef) -> Func:
    matched, statements = {}, []
    for statement in node.body:
        match statement, _call(getattr(statement, "value", None)):
            case ast.Assign(targets=[ast.Name(name)]), ("match_buffer", [ast.Name(handle), *layout]):
                matched[handle] = _buffer(name, layout, statement)
            case _:
                statements.append(statement)
    params = [matched.get(a.arg) or _buffer(a.arg, _call(a.annotation)[1], a) for a in node.args.args]
    return Func(tuple(params), _body(statements, {buffer.name: buffer for buffer in params}))


def _buffer(name: str, layout: Sequence[Any], where: Any) -> Buffer:
    dtype = getattr(layout[1], "value", None) if len(layout) > 1 else "float32"
    if not layout or dtype not in ir.LIMITS:
        _refuse(where, "is not a buffer of a fixed shape and a plain dtype")
    return Buffer(name, tuple(map(_size, getattr(layout[0], "elts", layout[:1]))), dtype)


def _size(node: Any) -> int:
    size = _expr(node, {})
    return size.value if isinstance(size, Const) and size.value > 0 else _refuse(node, "is not a fixed size")


def _body(statements: Sequence[Any], outer: _Scope) -> Body:
    scope, body = dict(outer), []
    for statement in statements:
        try:
            body += _statement(statement, scope)
        except (AttributeError, LookupError, TypeError, ArithmeticError, RecursionError):
            _refuse(statement)  # a known call, with arguments of another form
    return tuple(body)


def _statement(node: Any, scope: _Scope) -> list[Stmt]:
    name, arguments = _call(getattr(node, "value", None))
    match node:
        case ast.Pass() | ast.Expr(ast.Constant()):
            return []
        case ast.Expr() if name in _HINTS:
            return []
        case ast.Assign(targets=[ast.Name(target)]) if name.endswith("alloc_buffer") and target not in scope:
            scope[target] = _buffer(target, arguments, node)
            return [ir.Alloc(scope[target])]
        case ast.Assign(targets=[ast.Name(target)]) | ast.AnnAssign(target=ast.Name(target)) if (
            target not in scope
        ):
            value = _expr(node.value, scope)
            scope[target] = Var(target, value.dtype)
            return [ir.Let(scope[target], value)]
        case ast.Assign(targets=[ast.Subscript() as place]):
            load = _load(place, scope)
            return [
                ir.Store(load.buffer, load.indices, ir.cast(_expr(node.value, scope, load.dtype), load.dtype))
            ]
        case ast.AugAssign(ast.Subscript() as place, operator, operand):
            value_node = ast.copy_location(ast.BinOp(place, operator, operand), node)
            return _statement(ast.copy_location(ast.Assign([place], value_node), node), scope)
        case ast.If(test, then, orelse):
            return [ir.If(_expr(test, scope), _body(then, scope), _body(orelse, scope))]
        case ast.For():
            return [_loops(node, dict(scope))]
        case ast.With([item]) if _call(item.context_expr)[0] in ("sblock", "block"):
            return _block(node, dict(scope))
    _refuse(node)


def _loops(node: Any, scope: Any) -> Stmt:
    name, arguments = _call(node.iter)
    targets = getattr(node.target, "elts", [node.target])
    ranges = [[argument] for argument in arguments] if name == "grid" else [arguments]
    if (name != "grid" and name not in _LOOPS) or len(ranges) != len(targets) or len(ranges[0]) not in (1, 2):
        _refuse(node)
    headers = []
    for target, bounds in zip(targets, ranges):
        start, stop = _alike([ast.Constant(0), *bounds][-2:], scope)
        scope[target.id] = var = Var(target.id, stop.dtype)
        scope[target.id,] = stop.value if isinstance(stop, Const) and start == Const(0, stop.dtype) else None
        headers.append((var, start, stop))
    body = _body(node.body, scope)
    for header in reversed(headers):
        body = (ir.For(*header, body, _LOOPS.get(name, "serial")),)
    return body[0]


def _block(node: Any, scope: Any) -> list[Stmt]:
    axes: list[ir.Axis] = []
    init, rest = [], []
    for statement in node.body:
        name, arguments = _call(getattr(statement, "value", None))
        if name == "remap":
            targets = getattr(statement.targets[0], "elts", statement.targets)
            for target, kind, source in zip(targets, arguments[0].value, arguments[1].elts):
                value = _expr(source, scope)
                extent = scope.get((getattr(source, "id", ""),)) or _refuse(statement)
                axes.append(
                    ir.Axis(Var(target.id, value.dtype), _AXES.get(kind) or _refuse(statement), extent, value)
                )
        elif name in _AXES and len(arguments) == 2:
            value = _alike(arguments, scope)[1]
            axes.append(
                ir.Axis(Var(statement.targets[0].id, value.dtype), _AXES[name], _size(arguments[0]), value)
            )
        elif isinstance(statement, ast.With) and _call(statement.items[0].context_expr)[0] == "init":
            init = statement.body
        else:
            rest.append(statement)
    scope |= {axis.var.name: axis.var for axis in axes}
    label = next((str(argument.value) for argument in _call(node.items[0].context_expr)[1]), "block")
    body = _body(rest, scope)
    return list(body) if label == "root" else [ir.Block(label, tuple(axes), _body(init, scope), body)]


def _load(node: Any, scope: _Scope) -> ir.Load:
    buffer, indices = scope.get(getattr(node.value, "id", "")), getattr(node.slice, "elts", [node.slice])
    if not isinstance(buffer, Buffer) or len(indices) != len(buffer.shape):
        _refuse(node, "does not name one element of a buffer")
    return ir.Load(buffer, tuple(_expr(index, scope) for index in indices))


def _number(node: Any) -> Any:
    match node:
        case ast.Constant(int() | float() as value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
            return -value
    return None


def _alike(operands: Sequence[Any], scope: _Scope) -> list[Expr]:
    """In one dtype, as TVM promotes them. A plain number takes that of the others."""
    typed = {node: _expr(node, scope) for node in operands if _number(node) is None}
    like = next((expr.dtype for expr in typed.values()), "")
    exprs = [typed.get(node) or _expr(node, scope, like) for node in operands]
    widest = max((expr.dtype for expr in exprs), key=lambda dtype: (dtype in ir.FLOATS, ir.LIMITS[dtype][1]))
    return [ir.cast(expr, widest) for expr in exprs]


def _apply(name: str, operands: Sequence[Any], scope: _Scope) -> Expr:
    if name in ir.CHOICES:
        return ir.op(name, _expr(operands[0], scope), *_alike(operands[1:], scope))
    args = _alike(operands, scope)
    return ir.op("truncdiv" if name == "/" and args[0].dtype not in ir.FLOATS else name, *args)


def _expr(node: Any, scope: _Scope, like: str = "") -> Expr:
    if (number := _number(node)) is not None:
        own = ir.BOOL if isinstance(number, bool) else "float32" if isinstance(number, float) else "int32"
        return ir.const(number, like if like in ir.FLOATS or (like and own == "int32") else own)
    name, arguments = _call(node)
    match node:
        case ast.Name(identifier) if isinstance(scope.get(identifier), Var):
            return scope[identifier]
        case ast.Subscript():
            return _load(node, scope)
        case ast.BinOp(a, operator, b) if type(operator) in _SYMBOLS:
            return _apply(_SYMBOLS[type(operator)], [a, b], scope)
        case ast.Compare(a, [comparison], [b]) if type(comparison) in _SYMBOLS:
            return _apply(_SYMBOLS[type(comparison)], [a, b], scope)
        case ast.BoolOp(logic, values):
            return reduce(lambda a, b: ir.op(_SYMBOLS[type(logic)], a, b), _alike(values, scope))
        case ast.UnaryOp(ast.Not(), a):
            return ir.op("not", _expr(a, scope))
        case ast.UnaryOp(ast.USub(), a):
            return _apply("*", [a, ast.Constant(-1)], scope)
        case ast.Call(args=[ast.Constant("inf" | "-inf" as text)]) if name in ir.FLOATS:
            return ir.const(float(text), name)
        case ast.Call(args=[a]) if name in ir.LIMITS and _number(a) is not None:
            return ir.const(_number(a), name)
        case ast.Call(args=[ast.Constant(str(dtype)), a] | [a, ast.Constant(str(dtype))]) if (
            name.lower() == "cast"
        ):
            return ir.cast(_expr(a, scope), dtype) if dtype in ir.LIMITS else _refuse(node)
        case ast.Call() if ARITIES.get(_ALIASES.get(name, name)) == len(arguments):
            return _apply(_ALIASES.get(name, name), arguments, scope)
    _refuse(node)

"""Changes to a function. Each keeps it well-typed and in range; the interpreter vouches for the rest."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random

from graphfuzz.tir import ir
from graphfuzz.tir.expressions import Expressions
from graphfuzz.tir.ir import BOOL, Const, Expr, For, Func, Stmt, Store, op
from graphfuzz.tir.sites import Site, sites, written

# Gives what goes in the site's place, or nothing if it does not apply there.
_Mutator = Callable[[Func, Site, Expressions], Sequence[Expr | Stmt] | None]
_MUTATORS: list[tuple[_Mutator, Callable[[Site], bool]]] = []
_WEIGHTS: list[float] = []
_SWAPS = (("+", "-", "min", "max"), ir.DIVISIONS, ir.COMPARISONS, ir.CHOICES, ("and", "or"))


def mutate(func: Func, random: Random) -> Func:
    everywhere = sites(func)
    for mutator, suits in random.choices(_MUTATORS, _WEIGHTS, k=20):
        if candidates := list(filter(suits, everywhere)):
            site = random.choice(candidates)
            if (new := mutator(func, site, Expressions(random, site.scope))) is not None:
                return ir.put(func, site.path, *new)
    return func


def _mutator(weight: float, suits: Callable[[Site], bool]) -> Callable[[_Mutator], _Mutator]:
    def register(mutator: _Mutator) -> _Mutator:
        _MUTATORS.append((mutator, suits))
        _WEIGHTS.append(weight)
        return mutator

    return register


def _is_value(site: Site) -> bool:
    return isinstance(site.node, Expr) and not site.in_address


def _is_action(site: Site) -> bool:
    return isinstance(site.node, Store | For | ir.If)


def _is_loop(site: Site) -> bool:
    return isinstance(site.node, For)


def _is_counted_loop(site: Site) -> bool:
    return _is_loop(site) and isinstance(site.node.start, Const) and isinstance(site.node.stop, Const)


def _is_store(site: Site) -> bool:
    return isinstance(site.node, Store)


@_mutator(4, _is_value)
def _insert_operation(func: Func, site: Site, make: Expressions) -> list[Expr]:
    return [make.around(site.node, make.random.randint(0, 2))]


@_mutator(2, _is_value)
def _replace_expression(func: Func, site: Site, make: Expressions) -> list[Expr]:
    return [make.any(site.node.dtype, make.random.randint(0, 3))]


@_mutator(1, lambda site: _is_value(site) and isinstance(site.node, ir.Op))
def _delete_operation(func: Func, site: Site, make: Expressions) -> list[Expr]:
    return [ir.cast(make.random.choice(site.node.args), site.node.dtype)]


@_mutator(1, lambda site: _is_value(site) and isinstance(site.node, ir.Op))
def _swap_operator(func: Func, site: Site, make: Expressions) -> list[Expr] | None:
    family = next((names for names in _SWAPS if site.node.name in names), None)
    return [replace(site.node, name=make.random.choice(family))] if family else None


@_mutator(6, lambda site: site.size > 0 and site.node.dtype in ("int32", "int64"))
def _change_index(func: Func, site: Site, make: Expressions) -> list[Expr]:
    index = site.node
    for _ in range(make.random.randint(1, 3)):
        index = make.around(index, loads=make.random.random() < 0.1)
    return [make.confined(index, 0, site.size - 1)]


@_mutator(2, lambda site: site.size > 1 and site.node.dtype in ("int32", "int64"))
def _take_index_apart(func: Func, site: Site, make: Expressions) -> list[Expr]:
    """Into quotient and remainder, put together again rightly or nearly so, as splits and fusions do."""
    index, dtype = site.node, site.node.dtype
    factor = make.random.choice((2, 3, 4, 8))
    a, b, c = (ir.const(make.random.choice((factor,) * 5 + (2, 2 * factor)), dtype) for _ in range(3))
    shifted = make.random.choice((index, op("+", index, make.constant(dtype))))
    return [make.confined(op("+", op("*", op("//", shifted, a), b), op("%", shifted, c)), 0, site.size - 1)]


@_mutator(2, lambda site: isinstance(site.node, ir.Load) and bool(site.node.indices))
def _pad(func: Func, site: Site, make: Expressions) -> list[Expr] | None:
    """A shifted load, which only its condition keeps in range."""
    load, axis = site.node, make.random.randrange(len(site.node.indices))
    if site.in_address or (dtype := load.indices[axis].dtype) not in ("int32", "int64"):
        return None
    index = op("+", load.indices[axis], ir.const(make.random.choice((-2, -1, 1, 2)), dtype))
    above, below = (
        op(">=", index, ir.const(0, dtype)),
        op("<", index, ir.const(load.buffer.shape[axis], dtype)),
    )
    shifted = ir.put(load, (("indices", axis),), index)
    return [op("if_then_else", op("and", above, below), shifted, make.any(load.dtype, 0))]


@_mutator(3, _is_loop)
def _narrow_loop(func: Func, site: Site, make: Expressions) -> list[Stmt] | None:
    loop, field = site.node, make.random.choice(("start", "stop", "stop"))
    least, most = site.scope.bounds(loop.start)[1], site.scope.bounds(loop.stop)[0]
    if least >= most:
        return None
    bound = make.confined(make.any(loop.var.dtype, make.random.randint(0, 2), loads=False), least, most)
    return [replace(loop, kind="serial", **{field: bound})]


@_mutator(3, _is_counted_loop)
def _split_loop(func: Func, site: Site, make: Expressions) -> list[Stmt]:
    """With a guard for the tail, or with a shorter last trip."""
    loop, dtype = site.node, site.node.var.dtype
    factor, extent = make.random.choice((2, 3, 4, 5)), loop.stop.value - loop.start.value
    outer, inner = (ir.Var(ir.fresh_name(func, stem), dtype) for stem in "ab")
    base = op("*", outer, ir.const(factor, dtype))
    base = op("+", base, loop.start) if loop.start.value else base
    body = ir.substitute(loop.body, {loop.var: op("+", base, inner)})
    if make.random.random() < 0.6:
        trip = ir.loop(inner, factor, ir.If(op("<", op("+", base, inner), loop.stop), body))
    else:
        trip = For(
            inner, ir.const(0, dtype), op("min", ir.const(factor, dtype), op("-", loop.stop, base)), body
        )
    return [ir.loop(outer, -(-extent // factor), trip)]


@_mutator(2, _is_counted_loop)
def _fuse_loops(func: Func, site: Site, make: Expressions) -> list[Stmt] | None:
    match site.node:
        case For(outer, Const(0), Const(rows), (For(inner, Const(0), Const(columns) as stop, body),)) if (
            columns
        ):
            fused = ir.Var(ir.fresh_name(func, "f"), inner.dtype)
            table = {outer: ir.cast(op("//", fused, stop), outer.dtype), inner: op("%", fused, stop)}
            return [ir.loop(fused, rows * columns, *ir.substitute(body, table))]
    return None


@_mutator(1, _is_counted_loop)
def _shift_or_reverse_loop(func: Func, site: Site, make: Expressions) -> list[Stmt]:
    loop, dtype = site.node, site.node.var.dtype
    first, last = loop.start.value, loop.stop.value
    if shift := make.random.choice((0, 0, -3, -last, 5, 2**31 - 1 - last if dtype == "int32" else 2**31 - 2)):
        body = ir.substitute(loop.body, {loop.var: op("-", loop.var, ir.const(shift, dtype))})
        return [For(loop.var, ir.const(first + shift, dtype), ir.const(last + shift, dtype), body)]
    backward = op("-", ir.const(first + last - 1, dtype), loop.var)
    return [replace(loop, body=ir.substitute(loop.body, {loop.var: backward}))]


@_mutator(4, _is_loop)
def _annotate_loop(func: Func, site: Site, make: Expressions) -> list[Stmt]:
    return [replace(site.node, kind=make.random.choice(("vectorized", "vectorized", "unroll", "parallel")))]


@_mutator(1, _is_action)
def _repeat(func: Func, site: Site, make: Expressions) -> list[Stmt]:
    return [
        ir.loop(ir.Var(ir.fresh_name(func, "r"), make.index_dtype()), make.random.randint(1, 3), site.node)
    ]


@_mutator(4, _is_action)
def _add_condition(func: Func, site: Site, make: Expressions) -> list[Stmt]:
    node, orelse = site.node, list[Stmt]()
    if isinstance(node, Store) and make.random.random() < 0.6:
        orelse.append(replace(node, value=make.any(node.buffer.dtype, 1)))
    return [ir.If(make.any(BOOL, make.random.randint(1, 3)), (node,), tuple(orelse))]


@_mutator(2, _is_store)
def _add_store(func: Func, site: Site, make: Expressions) -> list[Stmt]:
    place = make.load(make.random.choice([b for b in written(func) if b in site.scope.buffers]))
    return make.random.sample([site.node, Store(place.buffer, place.indices, make.any(place.dtype, 2))], 2)


@_mutator(2, _is_store)
def _bind(func: Func, site: Site, make: Expressions) -> list[Stmt]:
    part = make.random.choice([*site.node.indices, site.node.value])
    var = ir.Var(ir.fresh_name(func, "x"), part.dtype)
    field, index, _ = next(child for child in ir.children(site.node) if child[2] is part)
    return [ir.Let(var, part), ir.put(site.node, ((field, index),), var)]


@_mutator(2, _is_store)
def _go_through_a_buffer(func: Func, site: Site, make: Expressions) -> list[Stmt]:
    store = site.node
    buffer = ir.Buffer(ir.fresh_name(func, "t"), (make.random.choice((1, 1, 2, 4)),), store.buffer.dtype)
    place = (make.index(buffer.shape[0], make.index_dtype()),)
    return [ir.Alloc(buffer), Store(buffer, place, store.value), replace(store, value=ir.Load(buffer, place))]


@_mutator(0.5, _is_action)
def _delete_statement(func: Func, site: Site, make: Expressions) -> list[Stmt] | None:
    return [] if sum(isinstance(node, Store) for node in ir.nodes(func)) > 2 else None

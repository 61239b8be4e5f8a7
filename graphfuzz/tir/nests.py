"""Loop nests from scratch: a few stages, each a block that fills one buffer from the earlier ones."""

from math import prod
from random import Random

from graphfuzz.tir import ir
from graphfuzz.tir.expressions import Expressions
from graphfuzz.tir.sites import Scope

_DTYPES = ("int32",) * 5 + ("float32",) * 4 + ("int64", "int64", "float64", "uint8", "int8", "uint32", "bool")
_SIZES = (1, 2, 2, 3, 3, 4, 4, 4, 5, 6, 7, 8, 8, 12, 16, 17)
_MOST_ELEMENTS = 64


def random_nests(random: Random) -> ir.Func:
    index, usual = random.choice(("int32", "int32", "int64")), random.choice(_DTYPES[:-1])
    shapes = [_shape(random) for _ in range(2)]

    def buffer(name: str) -> ir.Buffer:
        dtype = usual if random.random() < 0.8 else random.choice(_DTYPES)
        return ir.Buffer(name, random.choice([*shapes, shapes[0], _shape(random)]), dtype)

    inputs = [buffer(name) for name in "AB"[: random.randint(1, 2)]]
    *temporaries, output = made = [*map(buffer, "PQ"[: random.choice((0, 1, 1, 2))]), buffer("Y")]
    stages = [_stage(random, target, (*inputs, *made[:place]), index) for place, target in enumerate(made)]
    return ir.Func((*inputs, output), (*map(ir.Alloc, temporaries), *stages))


def _shape(random: Random) -> tuple[int, ...]:
    while prod(shape := tuple(random.choices(_SIZES, k=random.choice((1, 1, 2, 2, 2, 3))))) > _MOST_ELEMENTS:
        pass
    return shape


def _stage(random: Random, target: ir.Buffer, sources: tuple[ir.Buffer, ...], index: str) -> ir.Stmt:
    reduces = target.dtype != ir.BOOL and random.random() < 0.3
    extents = [*target.shape, *random.choices((2, 3, 4, 6), k=reduces)]
    kinds = ["spatial"] * len(target.shape) + ["reduce"]
    axes = tuple(
        ir.Axis(ir.Var(f"v{name}", index), kind, extent, ir.Var(name, index))
        for name, kind, extent in zip("ijkl", kinds, extents)
    )
    make = Expressions(random, Scope({axis.var: (0, axis.extent - 1) for axis in axes}, sources))
    value = ir.cast(make.load(sources[-1]), target.dtype)  # so that the stages form a chain
    for _ in range(random.choice((0, 1, 1, 2))):
        value = make.around(value)
    place = tuple(axis.var for axis in axes if axis.kind == "spatial")
    init: ir.Body = ()
    if reduces:
        low, high = ir.LIMITS[target.dtype]
        combine, identity = random.choice((("+", 0), ("+", 0), ("max", low), ("min", high)))
        init = (ir.Store(target, place, ir.const(identity, target.dtype)),)
        value = ir.op(combine, ir.Load(target, place), value)
    nest: ir.Stmt = ir.Block(target.name, axes, init, (ir.Store(target, place, value),))
    for axis in reversed(axes):
        nest = ir.loop(ir.Var(axis.var.name[1:], index), axis.extent, nest)
    return nest

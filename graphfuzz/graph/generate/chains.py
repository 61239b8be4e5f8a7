"""Short chains that end in a sum or a window, which a compiler merges into one kernel."""

from contextlib import suppress

from graphfuzz.graph.generate.draft import Draft
from graphfuzz.graph.generate.formulas import twins
from graphfuzz.graph.ir.builder import Value
from graphfuzz_operators import Invalid
from graphfuzz_operators.dtypes import ALL, BOOL

_MOVES = ("Pad", "Pad", "Slice", "Slice", "Concat", "Reshape", "Transpose", "Expand", "Gather", "Cast")
_ARITHMETIC = ("Add", "Sub", "Mul", "Mul", "Max", "Abs", "Neg")
_REDUCTIONS = ("ReduceSum", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceSumSquare", "ReduceProd")
_PRODUCTS = ("MatMul", "MatMul", "Gemm", "Einsum")
_WINDOWS = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "CumSum")
_CHAINS, _ATTEMPTS = 5, 40


def chains(g: Draft) -> None:
    """Several, on small tensors: a simplifier folds the moves into each other, or into what reads them."""
    made = 0
    for _ in range(_ATTEMPTS):
        with suppress(Invalid), g.attempt():
            x = _moved(g, _start(g))
            x = _moved(g, x) if g.chance(0.4) else x
            g.any_of(x, *g.choice(_MOVES, _REDUCTIONS, _PRODUCTS, _WINDOWS, _WINDOWS))
            made += 1
        if made == _CHAINS:
            return


def large_chain(g: Draft) -> None:
    """One, on tensors so large that a compiler hands all of it to a library of kernels."""
    x = _start(g)
    for among, share in ((_MOVES, 0.25), (_PRODUCTS, 0.3), (_ARITHMETIC, 0.6), (_ARITHMETIC, 0.3)):
        x = g.any_of(x, *among) if g.chance(share) else x
    x = g.any_of(x, *g.choice(_REDUCTIONS, _REDUCTIONS, _REDUCTIONS, _PRODUCTS, _WINDOWS))
    if g.chance(0.3):
        g.any_of(x, *_ARITHMETIC, *_REDUCTIONS)


def _start(g: Draft) -> Value:
    g.dtype = g.some_dtype(ALL - {BOOL})
    return g.other(g.shape(g.choice(1, 2, 2, 3, 3, 4, 4, 5)), constant=0)


def _moved(g: Draft, x: Value) -> Value:
    if g.chance(0.8):
        return g.any_of(x, *_MOVES)
    return g.node(g.choice("Add", "Mul", "Max"), *twins(g, x, lambda operand: g.any_of(operand, *_MOVES)))

"""Aiming graphs at XLA, whose passes rewrite layouts, sums and integer arithmetic, but few activations."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from math import inf, nan
from random import Random
from typing import Any

import numpy as np
from numpy.random import Generator, default_rng

from graphfuzz.graph.case import GraphCase
from graphfuzz.graph.edit.special_values import with_special_values
from graphfuzz.graph.evaluate.run import Run
from graphfuzz.graph.generate.chains import chains, large_chain
from graphfuzz.graph.generate.draft import Draft
from graphfuzz.graph.generate.formulas import formulas
from graphfuzz.graph.generate.options import Generation, Menu
from graphfuzz.graph.generator import realize
from graphfuzz_operators import Invalid
from graphfuzz_operators.dtypes import FLOATS, OF_NUMPY
from graphfuzz_operators.schema import NEWEST_OPSET

_LAYOUT = "Pad Slice Concat Reshape Transpose Expand"
_THEMES = (
    f"{_LAYOUT} Split Tile Squeeze Unsqueeze Add Where Trilu ReduceSum ReduceMax",
    f"{_LAYOUT} Gather GatherElements GatherND ScatterND ScatterElements TensorScatter Add If Loop Scan",
    f"{_LAYOUT} MatMul Gemm Einsum Mul Add Cast Gather ReduceSum",
    "Pad Slice Transpose Reshape Expand Conv ConvTranspose MaxPool AveragePool Mul Add Cast",
    f"{_LAYOUT} ReduceSum ReduceMax ReduceMin ReduceProd ReduceMean CumSum CumProd ArgMax TopK Cast Mul",
    "Add Sub Mul Div Mod Pow Neg Abs Sign Max Min Clip Cast Where Equal Less Greater GreaterOrEqual "
    "LessOrEqual Not And Or BitShift BitwiseAnd BitwiseOr BitwiseXor BitwiseNot Expand If Loop",
    "Add Sub Mul Div Pow Neg Abs Sqrt Exp Log Reciprocal Max Min Clip Cast Where Floor Less Equal",
)
_THEMED_SHARE, _SPECIAL_SHARE = 0.7, 0.4
_AIMED_SHARES = {formulas: 0.25, chains: 0.15, large_chain: 0.25, None: 0.35}
_AIMED_OPSET, _ATTEMPTS = 18, 20
_FOLDED_SHARE, _MOST_FOLDED = 0.2, 512  # of cases; and elements of an input


def themed(options: Generation, random: Random) -> Generation:
    """Mostly with just a few operators, so that those which a rewrite needs come next to each other."""
    if random.random() >= _THEMED_SHARE:
        return options
    return replace(options, menu=_within(options.menu, random.choice(_THEMES)))


@cache
def _within(menu: Menu, theme: str) -> Menu:
    """A user's own choice of operators stays as it is."""
    narrowed = Menu(frozenset(theme.split()), menu.dtypes)
    return narrowed if narrowed.operators <= menu.operators and narrowed.starts(NEWEST_OPSET) else menu


def aimed(options: Generation, random: Random) -> GraphCase | None:
    """Formulas or chains, unless the user has chosen the operators, a pass, or very small graphs."""
    is_free = options.wide and options.patterns and not (options.focus or options.large) and options.nodes > 2
    (build,) = random.choices(list(_AIMED_SHARES), list(_AIMED_SHARES.values()))
    if not build or not is_free or _within(options.menu, _THEMES[-1]) is options.menu:
        return None
    for _ in range(_ATTEMPTS):
        with suppress(Invalid):
            build(g := Draft(random, replace(options, tiled=build is large_chain), _AIMED_OPSET))
            if not g.nodes:
                continue
            ordinary = realize(g, values := default_rng(random.getrandbits(64)))
            if build is not formulas:
                return ordinary
            inputs = {name: _with_edges(x, values) for name, x in ordinary.inputs.items()}
            case = GraphCase(ordinary.run.with_inputs(inputs))
            case.stem = ordinary
            return case
    return None


def _with_edges(array: Any, values: Generator) -> Any:
    if OF_NUMPY[array.dtype] not in FLOATS:
        return array
    edges = values.choice((inf, -inf, nan, 0.0, 1.0, -1.0), array.shape).astype(array.dtype)
    return np.where(values.random(array.shape) < 0.5, edges, array)


def often_special(case: GraphCase, random: Random) -> GraphCase:
    """A wrong algebraic rewrite is mostly right for all but infinities and NaN."""
    if case.stem or case.largest > _MOST_FOLDED or random.random() >= _SPECIAL_SHARE:
        return case
    if not (special := with_special_values(case, random, default_rng(random.getrandbits(64)))):
        return case
    special.parent, special.stem = case.parent, case
    return special


def partly_folded(case: GraphCase, random: Random) -> GraphCase:
    """Now and then with constants for most inputs. XLA folds those in an interpreter of its own."""
    if random.random() >= _FOLDED_SHARE:
        return case
    graph = case.graph
    fixed = {name: x for name, x in case.inputs.items() if x.size <= _MOST_FOLDED and random.random() < 0.8}
    graph = replace(
        graph,
        inputs=tuple(name for name in graph.inputs if name not in fixed),
        constants={**graph.constants, **fixed},
        types={name: x for name, x in graph.types.items() if name not in fixed or name in graph.outputs},
    )
    folded = GraphCase(Run(graph, case.inputs, parent=case.run).complete())
    folded.parent, folded.stem = case.parent, case.stem
    return folded

"""What is done to a finished graph: control flow, features of its model, and other values and sizes."""

from functools import partial
from typing import NamedTuple

from numpy.random import Generator

from graphfuzz.graph.case import GraphCase, in_turn
from graphfuzz.graph.edit.control_flow import with_control_flow
from graphfuzz.graph.edit.functions import with_functions, with_namesake
from graphfuzz.graph.edit.names import with_awkward_names
from graphfuzz.graph.edit.overrides import with_overridden_initializers
from graphfuzz.graph.edit.special_values import with_special_values
from graphfuzz.graph.edit.symbolic import with_symbolic_dims
from graphfuzz.graph.generate.draft import Draft
from graphfuzz.graph.generate.options import CONTROL_FLOW


class _Shares(NamedTuple):
    control_flow: float
    symbolic: float
    special: float = 0


_PLAIN, _WIDE = _Shares(0.05, 0.04), _Shares(0.16, 0.3, 0.1)
_RESIZED_SHARE = 0.7  # of graphs that are symbolic already
_SOLVER_SHARE = 0.1  # of those whose sizes could not be guessed
_REPEATS = 2  # further runs of a large case, in which a race may show
_FEATURE_SHARE = 0.04  # for each feature of a model


def varied(case: GraphCase, g: Draft, values: Generator, scale: float = 1) -> GraphCase:
    """`scale` lessens what a child mostly has from its parent."""
    options = g.options
    shares = _WIDE if options.wide else _PLAIN
    if options.large or (options.static and (options.tiled or not options.traced)):
        return case
    if options.tiled:
        return in_turn(case, *[case] * _REPEATS)
    name = g.choice(*CONTROL_FLOW)
    if g.chance(scale * shares.control_flow) and name in options.menu.operators and g.keeps(name):
        case = with_control_flow(case, name, g.random, options) or case
    stem = case
    overriding = partial(with_overridden_initializers, feeds=options.feeds_initializers)
    outlining = with_functions if options.functions else with_namesake
    for feature in (outlining, overriding, with_awkward_names) if options.wide and not options.static else ():
        case = (g.chance(_FEATURE_SHARE) and feature(case, g.random)) or case
    if g.chance(shares.special):
        case = with_special_values(case, g.random, values) or case
    elif not options.static and g.chance(
        _RESIZED_SHARE if options.wide and case.graph.is_symbolic else scale * shares.symbolic
    ):
        resized = with_symbolic_dims(case, g.random, values)
        if not resized and g.chance(_SOLVER_SHARE):
            resized = with_symbolic_dims(case, g.random, values, g.solver_context)
        stem, case = (resized or stem) if stem is case else stem, resized or case
    case.stem = None if stem is case else stem
    return case

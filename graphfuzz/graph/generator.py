"""From a seed to a case: a fresh one, or a child of another."""

from collections.abc import Collection
from contextlib import suppress
from copy import copy
from dataclasses import replace
from math import prod
from random import Random

import numpy as np

from graphfuzz.errors import InputError
from graphfuzz.graph.case import GraphCase
from graphfuzz.graph.edit.editing import passes_behind_vendors
from graphfuzz.graph.edit.mutations import breed, near_miss, surround
from graphfuzz.graph.evaluate.run import Run
from graphfuzz.graph.evaluate.search import search
from graphfuzz.graph.evaluate.values import draw_values, whole_values
from graphfuzz.graph.generate.draft import Draft
from graphfuzz.graph.generate.grow import grow, open_ends, plant, some_pattern, with_one_node
from graphfuzz.graph.generate.options import Generation
from graphfuzz.graph.generate.patterns import BLOCKS, PATTERNS, Pattern
from graphfuzz.graph.variations import varied
from graphfuzz_operators import Invalid
from graphfuzz_operators.dtypes import FLOATS, NARROW

MOST_PLANTED = 64  # nodes of a pattern under --focus, or of a user's model in the corpus
_ATTEMPTS, _CHILD_ATTEMPTS = 50, 4
_STARTS = 600
_CHILD_TRIES = 5  # of the input search, at one node; another child is cheaper than more
_PATTERN_SHARE = 0.55  # of attempts at a start; some patterns do not fit the opset or the size
_EXACT_SHARE, _EXACT_SHARE_IF_AIMED = 0.45, 0.8
_SURROUNDED_SHARE_IF_AIMED = 0.35  # of children; a change inside a long pattern mostly stops its pass
_EXPOSED_SHARE = 0.06  # of intermediates that are outputs as well
_HEREDITY = 0.3  # children mostly get control flow and symbolic dims from their parents
_TILED_NODES = (1, 1, 2, 2, 3, 4)
_BLOCK_SHARE, _MOST_IN_A_BLOCK = 0.05, 400  # of planted starts; and nodes


def generate(seed: str, options: Generation) -> GraphCase:
    """A valid graph with inputs on which it is defined. A graph that the search gives up on is replaced."""
    if not options.menu.opsets(options.max_opset):
        raise InputError(f"the chosen operators need an opset above {options.max_opset}")
    if options.static and all(op.varies for op, _ in options.menu.starts(options.max_opset)):
        raise InputError("this backend needs fixed shapes, which none of the chosen operators gives")
    random = Random(seed)
    values = np.random.default_rng(random.getrandbits(64))
    for _ in range(_ATTEMPTS):
        with suppress(Invalid):
            return varied(realize(g := grown(random, options), values), g, values)
    raise InputError(f"found no valid graph of {options.nodes} nodes with the chosen operators and dtypes")


def tiled(seed: str, options: Generation) -> GraphCase | None:
    """A few nodes on large tensors. None if the chosen operators cannot have any."""
    random = Random(f"{seed} tiled")
    values = np.random.default_rng(random.getrandbits(64))
    options = replace(options, tiled=True, nodes=min(options.nodes, random.choice(_TILED_NODES)))
    for _ in range(_ATTEMPTS if options.menu.opsets(options.max_opset) else 0):
        with suppress(Invalid):
            return varied(realize(g := grown(random, options), values), g, values)
    return None


def founder(seed: str, options: Generation) -> tuple[GraphCase, frozenset[str]] | None:
    """A graph around an exact pattern, and the values that the pattern makes."""
    random = Random(f"{seed} founder")
    values = np.random.default_rng(random.getrandbits(64))
    for _ in range(_ATTEMPTS if options.menu.opsets(options.max_opset) else 0):
        with suppress(Invalid):
            # The larger of two, since it has more near misses.
            grow(g := max((_planted(random, options, exact=True) for _ in "12"), key=lambda g: len(g.core)))
            return realize(g, values), g.core
    return None


def child(
    random: Random, options: Generation, parent: GraphCase, donor: GraphCase, core: Collection[str] = ()
) -> GraphCase | None:
    values = np.random.default_rng(random.getrandbits(64))
    for _ in range(_CHILD_ATTEMPTS):
        with suppress(Invalid):
            g = Draft(random, options, parent.run)
            if options.focus and parent.size < MOST_PLANTED and g.chance(_SURROUNDED_SHARE_IF_AIMED):
                surround(g)
            else:
                breed(g, donor.run, core)
            return varied(realize(g, values), g, values, 0.7 if core else _HEREDITY)
    return None


def with_more_inputs(case: GraphCase, sets: int, random: Random) -> GraphCase:
    """Up to so many sets in all. Where there are floats, the integers stay: most are indices."""
    values, cells, later = (
        np.random.default_rng(random.getrandbits(64)),
        case.run.data_leaves(),
        [*case.later],
    )
    free = [name for name in case.inputs if name in cells and cells[name].dtype in FLOATS] or [
        name for name in case.inputs if name in cells
    ]
    for _ in range(sets - 1 - len(later) if free else 0):
        drawn = {name: draw_values(values, cells[name].type) for name in free}
        with suppress(InputError):
            run = search(Run(case.graph, case.inputs | drawn, parent=case.run), free, values, _CHILD_TRIES)
            if run and not any(run.misdeclared()):
                later.append(GraphCase(run, onnx_bytes=case.onnx_bytes))
    more = copy(case)
    more.later = later
    return more


def grown(random: Random, options: Generation) -> Draft:
    for _ in range(_STARTS):
        with suppress(Invalid):
            g = _started(random, options)
            break
    else:
        raise Invalid
    grow(g)
    if g.sizes.least and all(prod(g.type(name).shape) < g.sizes.least for name in g.open):
        raise Invalid
    g.outputs += [name for name in g.open if not g.is_leaf(name) and g.chance(_EXPOSED_SHARE)]
    return g


def _started(random: Random, options: Generation) -> Draft:
    is_aimed = bool(_aimed(options))
    share = 0.95 if is_aimed else _PATTERN_SHARE
    if not options.patterns or (options.nodes == 1 and not is_aimed) or random.random() >= share:
        return with_one_node(random, options)
    return _planted(
        random, options, exact=random.random() < (_EXACT_SHARE_IF_AIMED if is_aimed else _EXACT_SHARE)
    )


def _aimed(options: Generation) -> list[Pattern]:
    return (
        [pattern for pattern in (*PATTERNS, *BLOCKS) if not set(pattern.fires).isdisjoint(options.focus)]
        if options.focus
        else []
    )


def _planted(random: Random, options: Generation, exact: bool) -> Draft:
    is_block = options.wide and not options.tiled and bool(BLOCKS) and random.random() < _BLOCK_SHARE
    pattern = some_pattern(random, _aimed(options) or (BLOCKS if is_block else PATTERNS))
    allowed = range(options.menu.oldest_opset, options.max_opset + 1)
    opsets = [n for n in pattern.opsets or options.menu.opsets(options.max_opset) if n in allowed]
    if not opsets:
        raise Invalid
    g = Draft(random, options, random.choice(opsets))
    room = _MOST_IN_A_BLOCK if pattern.whole else MOST_PLANTED if options.focus else 0
    g.limit, g.allows_empty = max(g.limit, room), False
    plant(g, pattern)
    g.core = frozenset(name for node in g.nodes for name in node.outputs)
    if not exact:
        near_miss(g)
        g.open = []
        open_ends(g, 0)
    g.limit = max(options.nodes, len(g.nodes))
    return g


def realize(g: Draft, values: np.random.Generator) -> GraphCase:
    """With contents for its leaves on which it is defined. Raises Invalid if the search finds none."""
    is_sound = g.is_vouched_for and not g.parent
    try:
        tries = {"most_tries": _CHILD_TRIES} if g.parent or g.options.tiled else {}
        run = search(first_run(g, values), g.free, values, **tries)  # type: ignore[arg-type]
    except InputError as error:
        if is_sound:
            raise AssertionError("the generator made an invalid graph") from error
        raise Invalid from None  # a change has altered the shape that a later node computes with
    if run is None:
        raise Invalid
    foreseen = () if is_sound else run.graph.producers.keys() - run.graph.varying
    if any(not run.cells[name].dtype or run.cells[name].type != g.type(name) for name in foreseen):
        raise Invalid
    case = GraphCase(run.declaring())
    is_partly_typed = len(run.graph.opsets) > 1 and bool(run.graph.varying)  # onnx knows no vendor's types
    if (is_partly_typed or not g.is_vouched_for) and not (
        case.passes_checker() and passes_behind_vendors(case)
    ):
        raise Invalid
    return case


def first_run(g: Draft, values: np.random.Generator) -> Run:
    """Not yet begun, on the first contents that are drawn. Every loose end is an output."""
    read = dict.fromkeys(name for node in g.nodes for name in node.reads)
    made = [name for node in g.nodes for name in node.outputs]
    narrow = {name for name in (*made, *g.fed) if g.type(name).dtype in NARROW}
    g.set_outputs(name for name in made if name not in read or (name in g.outputs and name not in narrow))
    if not narrow.isdisjoint((*g.outputs, *g.fed)):
        raise Invalid  # few compilers can be fed or return such a type
    leaves = list(filter(g.is_leaf, read))
    if leaves and g.fed.keys().isdisjoint(leaves):  # a graph has an input
        if not (ordinary := [name for name in leaves if g.type(name).dtype not in NARROW]):
            raise Invalid
        g.restore_as_input(next(filter(g.free.__contains__, ordinary), ordinary[0]))
    for name in leaves:
        within = g.claims.within.get(name)
        if g.fed.get(name, g.constants.get(name)) is None or (within and g.parent and name in g.free):
            if g.options.tiled:
                g.assign(name, whole_values(values, g.type(name), within))
            else:
                g.assign(name, draw_values(values, g.type(name), within, name in g.constants))
    return Run(g.finish(), g.fed, parent=g.parent)

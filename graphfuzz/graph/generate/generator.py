"""From a seed to a case."""

from random import Random

import numpy as np

from graphfuzz.errors import InputError
from graphfuzz.graph.case import GraphCase
from graphfuzz.graph.generate.control_flow import with_control_flow
from graphfuzz.graph.generate.emit import Emitter
from graphfuzz.graph.generate.grow import Grower, Stuck
from graphfuzz.graph.generate.options import CONTROL_FLOW, Options
from graphfuzz.graph.generate.symbolic import with_symbolic_dims
from graphfuzz.graph.reference.search import search

_ATTEMPTS = 50
_SYMBOLIC_SHARE = 0.04
_CONTROL_FLOW_SHARE = 0.05


def generate(seed: str, options: Options) -> GraphCase:
    """A valid graph with inputs on which it is defined. A graph that the search gives up on is replaced."""
    if not options.menu.opsets(options.max_opset):
        raise InputError(f"the chosen operators need an opset above {options.max_opset}")
    random = Random(seed)
    values = np.random.default_rng(random.getrandbits(64))
    for _ in range(_ATTEMPTS):
        try:
            draft = Grower(random, options).grow()
        except Stuck:
            continue
        emitter = Emitter(draft, values)
        run = emitter.start_run()
        try:
            if not search(run, emitter.leaves, values):
                continue
        except InputError as error:
            if draft.has_near_miss:  # it has changed the shape that a later node computes with
                continue
            raise AssertionError("the generator made an invalid graph") from error
        case = GraphCase(emitter.model, emitter.commit(run), run=run)
        if not draft.has_near_miss or case.passes_checker():
            return (None if options.static or options.large else _make_dynamic(case, draft, values)) or case
    raise InputError(f"found no valid graph of {options.nodes} nodes with the chosen operators and dtypes")


def _make_dynamic(case: GraphCase, draft: Grower, values: np.random.Generator) -> GraphCase | None:
    random = draft.random
    if random.random() < _SYMBOLIC_SHARE:
        return with_symbolic_dims(case, random, values, draft.solver_context)
    name = random.choice(CONTROL_FLOW)
    if random.random() < _CONTROL_FLOW_SHARE and name in draft.options.menu.operators and draft.keeps(name):
        wrapped = with_control_flow(case, name, random)
        return wrapped if wrapped and wrapped.passes_checker() else None
    return None

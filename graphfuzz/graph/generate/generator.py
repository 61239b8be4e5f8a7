"""From a seed to a case."""

from random import Random

import numpy as np

from graphfuzz.errors import InputError
from graphfuzz.graph.case import GraphCase
from graphfuzz.graph.generate.emit import Emitter
from graphfuzz.graph.generate.grow import Grower, Stuck
from graphfuzz.graph.generate.options import Options
from graphfuzz.graph.reference.search import search

_ATTEMPTS = 50


def generate(seed: str, options: Options) -> GraphCase:
    """A valid graph with inputs on which it is defined. A graph that the search gives up on is replaced."""
    if not options.menu.opsets(options.max_opset):
        raise InputError(f"the chosen operators need an opset above {options.max_opset}")
    random = Random(seed)
    values = np.random.default_rng(random.getrandbits(64))
    for _ in range(_ATTEMPTS):
        try:
            emitter = Emitter(Grower(random, options).grow(), values)
        except Stuck:
            continue
        run = emitter.start_run()
        if search(run, emitter.leaves, values):
            return GraphCase(emitter.model, emitter.commit(run), run=run)
    raise InputError(f"found no valid graph of {options.nodes} nodes with the chosen operators and dtypes")

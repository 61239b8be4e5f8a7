"""Checks generated models against onnx.checker, and measures the input search beside plain sampling."""

import argparse
from random import Random

import numpy as np
import onnx
import torch

from graphfuzz.errors import InputError
from graphfuzz.graph.generate.emit import Emitter
from graphfuzz.graph.generate.generator import generate
from graphfuzz.graph.generate.grow import Grower, Stuck
from graphfuzz.graph.generate.options import Options
from graphfuzz.graph.reference.cell import to_cell
from graphfuzz.graph.reference.run import Run
from graphfuzz.graph.reference.search import search
from graphfuzz.graph.values import ordinary_values


def audit_validity(count: int) -> None:
    invalid = misshapen = unstable = 0
    for index in range(count):
        case = generate(f"audit/{index}", Options())
        try:
            # Every value is declared with its shape, so the full check compares ours with ONNX's.
            onnx.checker.check_model(case.onnx_bytes, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            invalid += 1
            print(index, error)
        results = [value for step in case.run.plan.steps for value in step.node.outputs]
        dims = (pair for v in results for pair in zip(v.shape, case.run.cells[v].type.shape, strict=True))
        misshapen += any(isinstance(declared, int) and declared != size for declared, size in dims)
        if index % 10 == 0:
            unstable += generate(f"audit/{index}", Options()).files() != case.files()
    print(f"{count} models: {invalid} invalid, {misshapen} differ in shape from the reference")
    print(f"{count // 10} generated again: {unstable} differ")


def is_domain_limited(draft: Grower) -> bool:
    return any(node.op.favoured(node.call) for node in draft.nodes)


def audit_search(count: int, nodes: int) -> None:
    """On every graph as it is grown: none is replaced here, as `generate` would replace it."""
    valid = dict.fromkeys(("plain sampling", "search from plain sampling", "first draw", "search"), 0)
    seen = seed = 0
    while seen < count:
        seed += 1
        try:
            draft, random = Grower(Random(seed), Options(nodes)).grow(), np.random.default_rng(seed)
        except Stuck:
            continue
        if not is_domain_limited(draft):
            continue
        seen += 1
        emitter = Emitter(draft, random)
        start = emitter.start_run()
        plain = {value: to_cell(ordinary_values(random, cell.type)) for value, cell in emitter.leaves.items()}
        try:
            first = emitter.start_run().complete()
        except InputError:  # a near miss has made the graph itself invalid
            seen -= 1
            continue
        valid["plain sampling"] += not Run(start.plan, start.cells | plain).complete().violations
        valid["search from plain sampling"] += search(Run(start.plan, start.cells | plain), plain, random)
        valid["first draw"] += not first.violations
        valid["search"] += search(start, emitter.leaves, random)
    shares = ", ".join(f"{method} {n / count:.1%}" for method, n in valid.items())
    print(f"{nodes} nodes, {count} of {seed} graphs have a domain-limited operator: {shares}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=10_000)
    parser.add_argument("--searches", type=int, default=1000)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    audit_validity(arguments.models)
    for size in (10, 30):
        audit_search(arguments.searches, size)

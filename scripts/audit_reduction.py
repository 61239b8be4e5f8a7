"""Buries ONNX Runtime's known bugs in 30 random nodes, and measures how well triage digs them out."""

import argparse
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx.helper import make_node

from graphfuzz.graph.case import GraphCase
from graphfuzz.graph.generate.options import Generation
from graphfuzz.graph.kind import GraphKind, supported_cases
from graphfuzz.graph.loading import ModelLoading, make_case
from graphfuzz.oracle.check import check, check_everywhere
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.sandbox.target import known_targets
from graphfuzz.sandbox.worker import Worker
from graphfuzz.triage.document import triage

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import KNOWN_CASES, known_case

OPSET = 17  # of the known cases
FLOAT = onnx.TensorProto.FLOAT


def clean_graphs(worker: Worker) -> Iterator[GraphCase]:
    for case in supported_cases(1, Generation(nodes=15), [worker]):
        # `bury` imports no other domain, and renames nothing inside a body.
        is_flat = not any(node.domain or node.bodies for node in case.graph.nodes)
        if case.graph.opset == OPSET and is_flat and check(case, worker, "all").verdict == Verdict.PASS:
            yield case


def bury(bug: GraphCase, before: GraphCase, after: GraphCase) -> GraphCase:
    """Each graph's first input is computed from the last one's output, without changing its value."""
    whole, inputs = onnx.GraphProto(name="buried"), {"keep": np.array(True)}
    whole.input.append(onnx.helper.make_tensor_value_info("keep", onnx.TensorProto.BOOL, []))
    previous = None
    for prefix, case in (("a_", before), ("b_", bug), ("c_", after)):
        graph = onnx.compose.add_prefix(onnx.load_from_string(case.onnx_bytes), prefix).graph
        inputs |= {prefix + name: array for name, array in case.inputs.items()}
        if previous:
            whole.node.extend(_bridge(previous, graph))
        for part in ("node", "input", "initializer", "output"):
            getattr(whole, part).extend(getattr(graph, part))
        previous = graph.output[0].name
    model = onnx.helper.make_model(whole, opset_imports=[onnx.helper.make_opsetid("", OPSET)], ir_version=8)
    return make_case(model, inputs, ModelLoading())


def _bridge(source: str, graph: onnx.GraphProto) -> list[Any]:
    name, dtype = graph.input[0].name, graph.input[0].type.tensor_type.elem_type
    for node in graph.node:
        node.input[:] = [f"{name}_fed" if operand == name else operand for operand in node.input]
    return [
        make_node("Cast", [source], [f"{name}_float"], to=FLOAT),
        make_node("ReduceMax", [f"{name}_float"], [f"{name}_max"], keepdims=0),
        make_node("Cast", [f"{name}_max"], [f"{name}_other"], to=dtype),
        make_node("Where", ["keep", name, f"{name}_other"], [f"{name}_fed"]),
    ]


def audit(trials: int) -> None:
    seconds, recovered = [], 0
    with Worker(known_targets()["onnxruntime"]) as worker:
        graphs = clean_graphs(worker)
        for name, known in KNOWN_CASES.items():
            if worker.release.version not in known["fails_on"]:
                continue
            bug, sizes = known_case(name), []
            size = min(bug.size, 3) if "unreduced" in name else bug.size
            while len(sizes) < trials:
                case = bury(bug, next(graphs), next(graphs))
                began = time.monotonic()
                results = check_everywhere(case, [worker])
                if not any(result.verdict.is_finding for result in results):
                    continue  # a bridge has no kernel, or the surroundings keep the rewrite from firing
                found = triage(GraphKind(), case, worker, results)
                seconds.append(time.monotonic() - began)
                sizes.append(found and found[0].nodes)
                blamed = found and (not known["culprit"] or known["culprit"] in found[0].blamed)
                recovered += bool(found and blamed and found[0].nodes <= size + 1)
            print(f"{name} ({size} nodes): {sizes}", flush=True)
    print(f"{recovered} of {len(seconds)} blamed rightly and within one node of their size")
    print(f"median {statistics.median(seconds):.1f} s, longest {max(seconds):.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5, help="for each bug")
    torch.set_num_threads(1)
    audit(parser.parse_args().trials)

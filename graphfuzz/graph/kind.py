"""ONNX graphs as a kind of case, for campaigns and triage."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import onnx

from graphfuzz.graph import describe
from graphfuzz.graph.case import GraphCase
from graphfuzz.graph.generate.generator import generate
from graphfuzz.graph.generate.options import Options
from graphfuzz.graph.load.cases import Loading, make_case
from graphfuzz.graph.shrink import details, shapes, structure
from graphfuzz.graph.shrink.editor import Edit
from graphfuzz.sandbox.worker import Worker


class GraphKind:
    traits = staticmethod(describe.traits)
    essence = staticmethod(describe.essence)
    outline = staticmethod(describe.outline)
    variant = staticmethod(describe.variant)
    parts = staticmethod(structure.drop_nodes)
    describe = staticmethod(describe.describe)

    def __init__(self, options: Options | None = None) -> None:
        self.options = options or Options()

    def generate(self, seed: str, worker: Worker, steering: Mapping[str, float]) -> GraphCase:
        return generate(seed, replace(self.options, max_opset=worker.release.max_opset, steering=steering))

    def load(self, files: Mapping[str, bytes]) -> GraphCase:
        tensors = (onnx.load_tensor_from_string(data) for name, data in files.items() if "/input_" in name)
        arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}
        model = onnx.load_from_string(files["model.onnx"])
        return make_case(model, {value.name: arrays[value.name] for value in model.graph.input}, Loading())

    def shrinkers(self) -> Sequence[Callable[[GraphCase], Sequence[Edit]]]:
        return (
            structure.drop_outputs,
            structure.drop_nodes,
            structure.bypass_nodes,
            structure.cut_edges,
            structure.simplify_operators,
            details.drop_operands,
            details.drop_attributes,
            details.plain_leaves,
            details.plain_dtypes,
            shapes.shrink_shapes,
            details.simplify_settings,
            shapes.drop_axes,
            details.simplify_values,
        )

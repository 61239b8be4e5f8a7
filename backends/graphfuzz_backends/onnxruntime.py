"""ONNX Runtime on the CPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphfuzz_backends.backend import Backend, Release

# The newest opset that each release takes, from that release on.
_OPSETS = {(1, 0): 13, (1, 12): 17, (1, 14): 18, (1, 15): 19, (1, 17): 20, (1, 18): 21, (1, 21): 22}
_OPSETS.update({(1, 23): 23, (1, 32): 28})


class OnnxRuntime(Backend):
    name = module = "onnxruntime"
    install_hint = "pip install onnxruntime"
    levels = ("none", "basic", "extended", "layout", "all")
    timeout = 20.0

    declines = (
        r"NOT_IMPLEMENTED : Could not find an implementation for",
        r"Unsupported model IR version",
        r"Opset \d+ is under development|only \*guarantees\* support for models stamped with",
        r"is not a registered function/op",
    )
    places = (r"node with name '([^']+)'", r"node\. Name:'([^']+)'", r"implementation for (\w+)\(")

    def start(self) -> Release:
        import onnxruntime as ort

        number = tuple(int(part) for part in ort.__version__.split(".")[:2])
        has_layout = hasattr(ort.GraphOptimizationLevel, "ORT_ENABLE_LAYOUT")
        levels = [level for level in self.levels if level != "layout" or has_layout]
        return Release(ort.__version__, levels, max(v for since, v in _OPSETS.items() if since <= number))

    @staticmethod
    def build(model: bytes, level: str, disabled: Sequence[str]) -> Any:
        import onnxruntime as ort

        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        name = "ORT_DISABLE_ALL" if level == "none" else f"ORT_ENABLE_{level.upper()}"
        options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, name)
        providers = ["CPUExecutionProvider"]
        return ort.InferenceSession(model, options, providers, disabled_optimizers=disabled, enable_fallback=0)

    @staticmethod
    def execute(compiled: Any, inputs: dict[str, Any]) -> list[Any]:
        return compiled.run(None, inputs)

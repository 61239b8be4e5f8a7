"""OpenVINO on the CPU. It is also the worked example: a copy runs as it is with `--plugin`."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from graphfuzz_backends import Backend, Release
from graphfuzz_backends.losses import FAKE_QUANTIZERS, FLUSHED_SUBNORMALS, UNQUANTIZED_FACTORS
from graphfuzz_backends.openvino_errors import CHECKED_LIMITS, DECLINES, DYNAMIC_RANK, read_model
from graphfuzz_backends.pristine import keep_pristine


class OpenVino(Backend):
    name = module = package = "openvino"
    install_hint = "install graphfuzz with its `openvino` extra"
    namespaces = ("com.microsoft",)
    levels = ("plain", "snippets")  # snippets fuse elementwise nodes into one generated kernel
    input_sets = 3
    reads_external_data = True
    declined_dtypes = ("float64", "uint64", "uint32", "bfloat16")  # see `build`
    # Most of its kernels compute an int32 in float32, and its importer makes a scalar of an empty constant.
    shared_needs = ("large integers", "an empty constant")
    helpers = (read_model,)
    declines, checked_limits = DECLINES, CHECKED_LIMITS
    assertions = (rf"(?m)^Unexpected: (?!{DYNAMIC_RANK})|Internal OpenVINO error",)
    places = (r"No conversion rule found for operations: (?:\w+\.)*(\w+)", r"<Node\((\w+)\)")
    boilerplate = (
        r"(?s)^.*(Exception from|failed at) src/\S*/|While validating[^\n]*?':\s",
        r"^_ov_api\.py.*",
    )

    def start(self) -> Release:
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # it would report the import
        import openvino

        keep_pristine()
        return Release(openvino.__version__.split("-")[0], self.levels, max_opset=21, takes_functions=False)

    def liberties(self, settings: Mapping[str, Any]) -> Sequence[str]:
        return FLUSHED_SUBNORMALS, FAKE_QUANTIZERS, UNQUANTIZED_FACTORS

    @staticmethod
    def load(program: bytes) -> Any:
        import openvino

        core = openvino.Core()
        return core, read_model(core, program)

    @staticmethod
    def build(model: Any, level: str, disabled: Sequence[str]) -> Any:
        core, graph = model
        options = {
            "EXECUTION_MODE_HINT": "ACCURACY",  # or it computes in bfloat16 where the processor can
            "INFERENCE_NUM_THREADS": "1",
            "SNIPPETS_MODE": "ENABLE" if level == "snippets" else "DISABLE",
        }
        inside = {port.element_type.get_type_name() for op in graph.get_ops() for port in op.outputs()}
        outside = {port.element_type.get_type_name() for port in (*graph.inputs, *graph.outputs)}
        if inside & {"f64", "u64", "u32"} or outside & {"i64", "bf16"}:
            raise NotImplementedError("unsupported element type: the CPU device narrows it by design")
        if outside & {"f8e4m3", "f8e5m2", "f8e8m0", "f4e2m1", "i4", "u4"}:
            raise NotImplementedError("unsupported element type: its Python API passes it as raw bytes")
        return core.compile_model(graph, "CPU", options)

    @staticmethod
    def execute(compiled: Any, inputs: dict[str, Any]) -> list[Any]:
        # By position, since a name can be lost with a no-op; inputs that nothing reads are dropped.
        arrays = list(inputs.values())
        if len(arrays) != len(compiled.inputs):
            arrays = [inputs[min(port.get_names() & inputs.keys())] for port in compiled.inputs]
        results = compiled(arrays, share_inputs=False)
        return [results[port] for port in compiled.outputs]

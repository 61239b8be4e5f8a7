"""A run of the command under test, and a session of ONNX Runtime for its result."""

from dataclasses import replace

from graphfuzz_backends.backend import source_of
from graphfuzz_backends.command import rewrite
from graphfuzz_backends.idioms import onnxruntime
from graphfuzz_backends.idioms.calls import Calls, Use, literal


def calls(use: Use) -> Calls:
    call = f"rewrite({literal(use.backend.words)}, {use.name}.SerializeToString())"
    runtime = onnxruntime.calls(replace(use, name="result", level="none", settings={}))
    return replace(
        runtime,
        imports=["from collections.abc import Sequence", *runtime.imports],
        definitions=source_of(rewrite),
        build=[f"result = onnx.load_from_string({call})", *runtime.build],
        save=(),
    )

"""Each compiler's calls as its maintainers would write them, for the short script of a report."""

from collections.abc import Callable

from graphfuzz_backends.backend import Backend
from graphfuzz_backends.command import Command
from graphfuzz_backends.cuda import OnnxRuntimeCuda
from graphfuzz_backends.function import Function
from graphfuzz_backends.idioms import (
    command,
    function,
    iree,
    onnxruntime,
    openvino,
    stages,
    tensorrt,
    tir,
    tvm,
    xla,
)
from graphfuzz_backends.idioms.calls import Calls, Use
from graphfuzz_backends.iree import Iree
from graphfuzz_backends.onnxruntime import OnnxRuntime
from graphfuzz_backends.openvino import OpenVino
from graphfuzz_backends.tensorrt import TensorRt
from graphfuzz_backends.tir import Tir
from graphfuzz_backends.tvm import Tvm
from graphfuzz_backends.xla import Xla

# By the very class, since a subclass or a copy may run its compiler in another way.
_IDIOMS: dict[type[Backend], Callable[[Use], Calls | None]] = {
    Command: command.calls,
    Function: function.calls,
    Iree: iree.calls,
    OnnxRuntime: onnxruntime.calls,
    OnnxRuntimeCuda: onnxruntime.calls_on_cuda,
    OpenVino: openvino.calls,
    TensorRt: tensorrt.calls,
    Tir: tir.calls,
    Tvm: tvm.calls,
    Xla: xla.calls,
}


def calls_for(use: Use) -> Calls:
    """Where no idiom is known, or it cannot say this, the source of the backend's stages does."""
    idiom = _IDIOMS.get(type(use.backend))
    return (idiom and idiom(use)) or stages.calls(use)

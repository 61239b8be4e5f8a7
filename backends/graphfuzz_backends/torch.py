"""torch.compile. A program is Python source that defines `model`."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from graphfuzz_backends.backend import Backend, Release


class TorchCompile(Backend):
    name = module = "torch"
    language = "torch"
    levels = ("eager", "aot_eager", "inductor", "inductor-cuda")
    timeout = 300.0

    declines = (
        r"not implemented for '\w+'",
    )

    def start(self) -> Release:
        self._cache = Path(tempfile.gettempdir(), "inductor")
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=str(self._cache), TORCHINDUCTOR_COMPILE_THREADS="1")
        import torch
        import torch._dynamo

        torch.set_num_threads(1)
        levels = ["eager", "aot_eager"]
        if shutil.which(os.environ.get("CXX", "g++")) or shutil.which("clang++"):
            levels.append("inductor")
        if torch.cuda.is_available():
            levels.append("inductor-cuda")
        return Release(torch.__version__, levels, max_opset=1000)

    @staticmethod
    def load(program: bytes) -> Any:
        namespace: dict[str, Any] = {"__name__": "program"}
        exec(compile(program, "model.py", "exec"), namespace)
        return namespace["model"]

    @staticmethod
    def build(model: Any, level: str, disabled: Sequence[str]) -> Any:
        import torch

        backend, _, device = level.partition("-")
        torch._dynamo.reset()
        torch.backends.cudnn.allow_tf32 = False
        torch.set_default_device(device or None)
        return model, torch.compile(model, backend=backend, fullgraph=True, dynamic=False)

    @staticmethod
    def execute(compiled: Any, inputs: dict[str, Any]) -> list[Any]:
        import torch

        plain, optimized = compiled
        tensors = [torch.tensor(array) for array in inputs.values()]
        plain(*tensors)  # what torch itself cannot run fails here, with its own message
        return [result.cpu().numpy() for result in optimized(*tensors)]

    def tidy(self) -> None:
        """Each graph leaves about a megabyte, and is never seen again."""
        from torch._inductor.utils import clear_caches

        clear_caches()
        shutil.rmtree(self._cache, ignore_errors=True)

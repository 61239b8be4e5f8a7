"""torch.compile. A program is Python source that defines `model`."""

from __future__ import annotations

import inspect
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from graphfuzz_backends.backend import Backend, Release, cured_without
from graphfuzz_backends.cuda import CudaBackend
from graphfuzz_backends.pristine import keep_pristine
from graphfuzz_backends.pytorch import hooks
from graphfuzz_backends.sides import Blamed, Show

_SMALLEST_PROGRAM = b"def model(x):\n    return [x + 1]\n"


def import_torch() -> Any:
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # asking for a GPU then spoils no fork
    import torch

    hooks.find("torch._inductor.compile_fx")  # which every compile imports
    keep_pristine(_prepare_for_scripts)
    return torch


def _prepare_for_scripts() -> None:
    """Nothing here changes the code that is generated."""
    from graphfuzz_backends.pytorch import caches

    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    caches.share_one_off_costs(Path(tempfile.gettempdir()))


def unusable(version: str, cause: str) -> RuntimeError:
    return RuntimeError(f"graphfuzz cannot use torch {version}: its smallest program fails with {cause}")


def end_if_context_is_spoiled() -> None:
    CudaBackend().tidy()


class TorchCompile(Backend):
    name = module = package = "torch"
    has_large_releases = True
    language = "torch"
    levels = ("eager", "aot_eager", "inductor", "inductor-cuda")
    extras = ("differentiate",)
    model_levels = ("inductor", "inductor-cuda")
    timeout = 300.0

    declines = (
        r"^(NotImplementedError|RuntimeError): .*not implemented for '\w+'",
        r"^NotImplementedError: this release of torch has no ",
    )
    boilerplate = (
        r"(?s)CppCompileError: .*?: error:",  # the C++ compiler's first complaint tells the fault
        r"\bc[a-z0-9]{51}\.\S+",  # a generated file, named by its hash
    )

    def requirements(self, release: str) -> list[str]:
        old = [int(part) for part in re.findall(r"\d+", release)[:2]] < [2, 3]
        return ["numpy<2" if old else "numpy", "ml_dtypes", "setuptools"]

    def start(self) -> Release:
        self._cache = Path(tempfile.gettempdir(), "inductor")
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=str(self._cache), TORCHINDUCTOR_COMPILE_THREADS="1")
        torch = import_torch()
        torch.set_num_threads(1)
        has_gpu = torch.cuda.is_available()
        self.forks = not has_gpu  # Dynamo initializes CUDA in every compile, at any level
        try:
            self._run_smallest_program()
        except Exception as error:
            raise unusable(torch.__version__, f"{type(error).__name__}: {error}") from error
        self._spare_repeated_builds()
        missing = {}
        if not shutil.which(os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")):
            missing["inductor"] = "a C++ compiler"
        if not has_gpu:
            missing["inductor-cuda"] = "a CUDA device and a CUDA build of torch"
        levels = [level for level in self.levels if level not in missing]
        note = "; ".join(f"{level} needs {what}" for level, what in missing.items())
        return Release(torch.__version__, levels, max_opset=1000, note=note)

    def _run_smallest_program(self) -> None:
        """So that no case is blamed for a part of the API that is missing."""
        import numpy as np
        import torch
        import torch._dynamo

        if "materialize_grads" not in inspect.signature(torch.autograd.grad).parameters:
            raise TypeError("torch.autograd.grad has no materialize_grads")
        compiled = TorchCompile.build(TorchCompile.load(_SMALLEST_PROGRAM), "eager", [])
        TorchCompile.execute(compiled, {"x": np.ones(1, np.float32)})

    def _spare_repeated_builds(self) -> None:
        from graphfuzz_backends.pytorch import caches

        caches.share_one_off_costs(self._cache.parent)
        caches.keep_loaded_kernels()

    @staticmethod
    def load(program: bytes) -> Any:
        import re

        import torch

        # The program was traced on graphfuzz's own torch, which may be newer.
        for name in re.findall(r"\b(?:aten|torch)(?:\.\w+)+", program.decode()):
            found: Any = torch.ops if name.startswith("aten.") else torch
            for part in name.removeprefix("torch.").split("."):
                if (found := getattr(found, part, None)) is None:
                    raise NotImplementedError(f"this release of torch has no {name}")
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
        tensors = [torch.as_tensor(array) for array in inputs.values()]
        if not hasattr(optimized, "has_run"):
            plain(
                *(x.clone() for x in tensors)
            )  # what torch itself cannot run fails here, with its own message
            optimized.has_run = True
        return [result.cpu().numpy() for result in optimized(*tensors)]

    @staticmethod
    def differentiate(compiled: Any, inputs: dict[str, Any], weights: dict[str, Any]) -> list[Any]:
        import torch

        tensors = [torch.tensor(array, requires_grad=array.dtype.kind == "f") for array in inputs.values()]
        for function in compiled:  # the plain one first, as in `execute`
            results = function(*tensors)
            loss: Any = sum(
                (results[int(place)] * torch.tensor(weight)).sum() for place, weight in weights.items()
            )
            found = torch.autograd.grad(loss, [x for x in tensors if x.requires_grad], materialize_grads=True)
        return [gradient.cpu().numpy() for gradient in found]

    def compile_call(self, level: str) -> str:
        stages = ("load", "build", "execute", "differentiate")
        if "-" in level or any(getattr(self, stage) is not getattr(TorchCompile, stage) for stage in stages):
            return ""  # it takes a device to be set up, or a subclass's own stages
        return f'torch.compile(model, backend="{level}", fullgraph=True)'

    def cure(self, culprit: Sequence[str]) -> str:
        return f"{cured_without(culprit)}\n`CompilerBisector` named that subsystem."

    def bisect(self, level: str, is_good: Callable[[], bool]) -> list[str]:
        bisector = hooks.find("torch._inductor.compiler_bisector:CompilerBisector")  # since 2.6
        found = bisector.do_bisect(is_good) if bisector and level.startswith("inductor") else None
        return [found.subsystem] if found and found.subsystem else []

    def serve(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        from graphfuzz_backends.pytorch.plain_switches import subsystem_switch

        if name != "switch":
            raise NotImplementedError(name)
        return dict(zip(("imports", "statements"), subsystem_switch(arguments["part"])))

    def show_passes(self, case: Blamed, show: Show) -> None:
        from graphfuzz_backends.pytorch import sides

        sides.show_subsystems(case.run, case.programs[0].decode(), case.culprit, show)

    def tidy(self) -> None:
        """Each graph leaves about a megabyte, and is never seen again."""
        from graphfuzz_backends.pytorch import caches

        if not self.forks:
            end_if_context_is_spoiled()
        caches.clear_memory()
        shutil.rmtree(self._cache, ignore_errors=True)

"""TVM on PyTorch's own programs, through torch.export. The worker judges them itself, against eager."""

from __future__ import annotations

import importlib.util
import os
import re
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from graphfuzz_backends.backend import BadOption, Release, cured_without
from graphfuzz_backends.pristine import keep_pristine
from graphfuzz_backends.sides import Blamed, Show
from graphfuzz_backends.tvm import Tvm, refusing_release
from graphfuzz_backends.tvm_passes import MIXED_PRECISION

_SMALLEST_PROGRAM = """
import torch

def model(x):
    return x + 1

def inputs():
    return [(torch.ones(2),)]
"""
# The limits that the importer states through an assertion.
_ASSERTED = (
    r"Unsupported function types \[|Dropout is not supported"
    r"|as_strided with non-(zero storage_offset|contiguous stride)"
)
_OF_AN_OPERATOR = ("converter ", "operator ")


class TvmPrograms(Tvm):
    listed_as = "tvm-program"
    language = "program"
    by_default = reads_external_data = False
    judges_itself = has_large_releases = True
    release_variant = "torch"
    level_shares = {"unfused": 35, "fused": 25, "fused-O3": 10, "extra": 30}
    declined_dtypes = ("complex64", "complex128")
    native_library = ""
    input_sets = 1

    declines = (
        *Tvm.declines,
        _ASSERTED,
        r"^Declined: ",
        r"scaled_dot_product_attention expects 2D or 4D inputs",
    )
    checked_limits = (*Tvm.checked_limits, _ASSERTED)
    operator_checks = ()
    places = ()
    shared_code = (*Tvm.shared_code, r"/(op_common|codegen_vm)\.")  # checks of every operator
    stages = {"import": "import", "compile": "import or compilation", "run": "kernel"}

    def lacks(self) -> str:
        return "" if importlib.util.find_spec("torch") else "needs torch"

    def requirements(self, release: str) -> list[str]:
        torch = metadata.version("torch").partition("+")[0]
        return [*super().requirements(release), f"torch=={torch}", "expecttest", "setuptools"]

    def start(self) -> Release:
        if self.options.get(MIXED_PRECISION):
            raise BadOption(f"{MIXED_PRECISION} gives up accuracy, which is bounded only for ONNX graphs")
        os.environ.update(TVM_NUM_THREADS="1", TVM_BACKTRACE="1", PYTORCH_NVML_BASED_CUDA_CHECK="1")
        import torch
        import torch._dynamo  # which every export imports
        import tvm

        with refusing_release(tvm.__version__):
            import tvm.relax.frontend.torch
        keep_pristine()
        torch.set_num_threads(1)
        self.forks = not torch.cuda.is_available()
        with refusing_release(tvm.__version__), warnings.catch_warnings():
            from graphfuzz_backends.relax_import.services import RelaxServices

            self._services = RelaxServices(self.declines, Path(tempfile.gettempdir()), self.folder)
            self._run_smallest_model("")
        warnings.simplefilter("ignore")
        for key, value in self.options.items():
            self._check_option(key, value)
        return Release(tvm.__version__, self.levels, max_opset=0)

    def _run_smallest_model(self, rest: str) -> None:
        (trial,) = self._services.trials([[_SMALLEST_PROGRAM, ""]], "extra", [], False)["trials"]
        if cause := trial.get("error") or trial["judged"]["detail"]:
            raise RuntimeError(cause)

    def serve(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        self.configure(self.options)
        return getattr(self._services, name.replace(" ", "_"))(**arguments)

    def varied_settings(self, program: bytes) -> Mapping[str, Sequence[Any]]:
        return {}

    def shared_fault(self, program: bytes, level: str, culprit: Sequence[str]) -> list[str]:
        if not all(map(self.pinpoints, culprit)):
            return []
        self.configure(self.options)
        return [*map(self.pass_family, self._services.shared_fault(bytes(program).decode(), level))]

    def shared_crash(self, program: bytes, culprit: Sequence[str]) -> list[str]:
        return [*map(self.pass_family, self._services.shared_crash(bytes(program).decode(), culprit))]

    def show_passes(self, case: Blamed, show: Show) -> None:
        self._services.show_passes(case, show)

    def compiled_source(
        self, level: str, options: Mapping[str, Any], cure: Sequence[str], log: str, crashes: bool
    ) -> tuple[list[str], str]:
        """For a script: imports, and the source of a function `compiled` that stands for `model`."""
        from graphfuzz_backends.idioms.tvm_program import compiled_source

        return compiled_source(self, level, options, cure, log, crashes)

    def has_plain_switch(self, name: str) -> bool:
        return not name.startswith(_OF_AN_OPERATOR)

    def can_disable(self, name: str) -> bool:
        return True

    def pinpoints(self, name: str) -> bool:
        return name.startswith(_OF_AN_OPERATOR)

    def pass_family(self, name: str) -> str:
        """The importer converts many operators with one function."""
        return re.sub(r"(?<=converter )\S+ \((\w+)\)", r"\1", re.sub(r"_?[123]d(?=\b|_)", "", name))

    def cure(self, culprit: Sequence[str]) -> str:
        if not self.pinpoints(culprit[0]):
            return cured_without(culprit)
        kind, operator, *_ = culprit[0].split()
        if kind == "converter":
            return f"The converter for `{operator}` raises the error, or gives a wrong dtype or shape."
        return (
            f"It goes away with torch's results in place of `{operator}` and any faulty nodes before it. "
            "So the fault is in that operator's converter or in its kernel."
        )

"""IREE: its ONNX importer, its LLVM target for the CPU, and its runtime."""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from graphfuzz_backends import Backend, BadOption, Release, iree_errors
from graphfuzz_backends.backend import SMALLEST_MODEL
from graphfuzz_backends.iree_phases import failing_step
from graphfuzz_backends.iree_stages import OPTIONS, compiler_flags, import_model, operator_at, run_phases
from graphfuzz_backends.losses import FLUSHED_SUBNORMALS, POLYNOMIALS
from graphfuzz_backends.pristine import keep_pristine
from graphfuzz_backends.sides import Blamed, Show, show_both_ways

# IREE cannot skip a pass by name. These flags each switch one off, and the IR shows that after this phase.
_SWITCHES = {
    "iree-dispatch-creation-enable-aggressive-fusion": "dispatch-creation",
    "iree-dispatch-creation-enable-aggressive-reshape-movement": "dispatch-creation",
    "iree-opt-aggressively-propagate-transposes": "global-optimization",
    "iree-opt-generalize-matmul": "global-optimization",
    "iree-opt-outer-dim-concat": "global-optimization",
    "iree-dispatch-creation-fuse-multi-use": "dispatch-creation",
    "iree-llvmcpu-reassociate-fp-reductions": "executable-targets",
    "iree-llvmcpu-use-decompose-softmax-fuse": "executable-targets",
    "iree-scheduling-optimize-bindings": "stream",
    "iree-opt-const-eval": "global-optimization",
    "iree-opt-const-expr-hoisting": "global-optimization",
}
# Those that are off at every level, which a campaign may switch on for a model with one of these operators.
_OPT_IN = {
    "iree-opt-data-tiling": (b"MatMul", b"Gemm", b"Einsum"),
    "iree-global-opt-use-im2col-for-convs": (b"Conv",),
    "iree-global-opt-propagate-transposes-through-conv": (b"Conv",),
    "iree-global-opt-enable-sink-transpose-through-pad": (b"Pad",),
    "iree-dispatch-creation-enable-fuse-padding-into-linalg-consumer-ops": (b"Pad", b"Conv", b"Pool"),
    "iree-dispatch-creation-enable-split-reduction": (b"Reduce", b"MatMul", b"Softmax"),
}
_NARROW = """
    float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu float6_e2m3fn float6_e3m2fn
    float4_e2m1fn int4 uint4 int2 uint2
""".split()  # noqa: SIM905


class Iree(Backend):
    name = module = "iree"
    package = "iree-base-compiler"
    install_hint = "install graphfuzz with its `iree` extra"
    by_default = False
    takes_options = True
    levels = ("O0", "O1", "O2", "O3")
    second_level_share = 0.1
    input_sets = 3
    timeout = 20.0  # a compile takes about a second
    declined_dtypes = ("float64", "bfloat16", "string", "uint16", "uint32", "uint64", *_NARROW)
    helpers = (compiler_flags, import_model, operator_at, run_phases)
    names_failing_step = True
    stages = {**Backend.stages, "run": "import or kernel"}

    declines, places = iree_errors.DECLINES, iree_errors.PLACES
    boilerplate, reasons = iree_errors.BOILERPLATE, iree_errors.REASONS
    shared_functions = iree_errors.SHARED_FUNCTIONS

    def requirements(self, release: str) -> list[str]:
        return [f"iree-base-runtime=={release}", "onnx<2", *super().requirements(release)]

    def imported(self) -> str:
        import iree.compiler

        return iree.compiler.__file__

    def start(self) -> Release:
        import iree.compiler.api
        import iree.compiler.extras.onnx_importer
        import iree.runtime  # noqa: F401
        import numpy as np
        from iree.compiler.version import VERSION

        keep_pristine()
        for key, value in self.options.items():
            self._check_option(key, value)
        self.configure(self.options)
        try:
            compiled = self.build(self.load(SMALLEST_MODEL), self.levels[0], [])
            self.execute(compiled, {"x": np.ones((), np.float32)})
        except Exception as error:
            if not self.options:
                raise
            cause = str(error).partition("\n")[0]
            raise BadOption(f"with {', '.join(self.options)}, its smallest program fails: {cause}") from None
        return Release(
            VERSION.partition("rc")[0], self.levels, max_opset=23, takes_functions=False, min_opset=13
        )

    def _check_option(self, key: str, value: Any) -> None:
        from iree.compiler.api import Session

        if key == "iree-opt-level":
            raise BadOption(f"{key} is the level: choose it as in -b iree:O2")
        if key not in (keys := [flag[2:].partition("=")[0] for flag in Session().get_flags()]):
            close = get_close_matches(key, keys, 1)
            hint = f"did you mean {close[0]!r}?" if close else "if it is another backend's, name that with -b"
            raise BadOption(f"this release's compiler sessions have no flag {key!r}; {hint}")
        self.configure({key: value})
        try:
            Session().set_flags(*compiler_flags(self.levels[0], []))
        except ValueError as error:
            raise BadOption(f"{key}={value}: {str(error).strip()}") from None

    def claims_option(self, key: str) -> bool:
        return key.startswith("iree-")

    def varied_settings(self, program: bytes) -> Mapping[str, Sequence[Any]]:
        return {flag: [True] for flag, words in _OPT_IN.items() if any(word in program for word in words)}

    def liberties(self, settings: Mapping[str, Any]) -> Sequence[str]:
        return FLUSHED_SUBNORMALS, POLYNOMIALS

    def configure(self, settings: Mapping[str, Any]) -> None:
        OPTIONS.clear()
        OPTIONS.update({key: value for key, value in settings.items() if value is not None})

    def preamble(self, settings: Mapping[str, Any]) -> str:
        given = {key: value for key, value in settings.items() if value is not None}
        return f"OPTIONS = {given!r}  # more flags of iree-compile" if given else ""

    @staticmethod
    def load(program: bytes) -> Any:
        """Through the `input` phase, in which torch-mlir lowers the operators. No level changes that."""
        import onnx

        model = onnx.load_from_string(program)
        dtypes = []
        for value in (*model.graph.input, *model.graph.output):
            if not value.type.HasField("tensor_type"):
                raise NotImplementedError("its functions take and return only tensors")
            dtypes.append(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
            if dtypes[-1].isbuiltin != 1 or dtypes[-1].kind not in "biufc":
                raise NotImplementedError("its Python API passes only NumPy's own numeric types")
        lowered = run_phases(import_model(model), compiler_flags("O0", []), "start", "input")
        return lowered.decode(), dtypes[len(model.graph.input) :]

    @staticmethod
    def build(model: Any, level: str, disabled: Sequence[str]) -> Any:
        source, dtypes = model
        return run_phases(source, compiler_flags(level, disabled), "input", "end"), dtypes

    @staticmethod
    def execute(compiled: Any, inputs: dict[str, Any]) -> list[Any]:
        import iree.runtime

        binary, dtypes = compiled
        module = iree.runtime.load_vm_flatbuffer(binary, driver="local-sync")
        names = module.vm_module.function_names
        results = module[next(name for name in names if f"{name}$async" in names)](*inputs.values())
        arrays = [result.to_host().copy() for result in (results if len(dtypes) > 1 else [results])]
        # Its integers have no sign.
        return [
            y.view(f"u{y.itemsize}") if y.dtype.kind + t.kind == "iu" else y for y, t in zip(arrays, dtypes)
        ]

    def optional_passes(self, level: str) -> list[str]:
        return [*_OPT_IN, *_SWITCHES]

    def cure(self, culprit: Sequence[str]) -> str:
        flags = " ".join(f"--{name}=false" for name in culprit)
        return f"The result is right with `{flags}`.\nTo see it: `python repro.py {' '.join(culprit)}`"

    def show_passes(self, case: Blamed, show: Show) -> None:
        phase = _SWITCHES.get(case.culprit[0], "dispatch-creation")

        def lowered(program: bytes, level: str, disabled: Sequence[str]) -> str:
            return run_phases(self.load(program)[0], compiler_flags(level, disabled), "input", phase).decode()

        show_both_ways(f"The IR after phase `{phase}`,", lowered, case, show)

    def serve(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        import onnx

        self.configure(arguments["settings"])
        source = import_model(onnx.load_from_string(base64.b64decode(arguments["program"])))
        return {"step": failing_step(source, compiler_flags(arguments["level"], []))}

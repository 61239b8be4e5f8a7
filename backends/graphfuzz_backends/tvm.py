"""Apache TVM: the Relax pipelines, with LLVM as the code generator."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import Any, ClassVar

from graphfuzz_backends.backend import Backend, Release

# The passes that a build can do without, with the graph rewrites first and the clean-ups last.
_OPTIONAL_PASSES = """
    CombineParallelMatmul AdjustMatmulOrder ExpandMatmulOfSum ReorderPermuteDimsAfterConcat
    ReorderTakeAfterMatmul RemoveRedundantReshape FuseTransposeMatmul EliminateCommonSubexpr FoldConstant
    RewriteDataflowReshape StaticPlanBlockMemory KillAfterLastUse
    s_tir.CompactBufferAllocation tirx.NarrowDataType s_tir.LoopPartition tirx.StorageRewrite
    s_tir.HoistIfThenElse tirx.UnrollLoop s_tir.RenormalizeSplitPattern s_tir.RewriteUnsafeSelect
    tirx.CommonSubexprElim FuseOps tirx.RemoveNoOp s_tir.StmtSimplify tirx.StmtSimplify CanonicalizeBindings
"""


def compile_module(
    module: Any, target: Any, fuse: bool, extra: bool, disabled: Sequence[str], instruments: Sequence[Any]
) -> Any:
    import tvm
    from tvm import relax

    @tvm.instrument.pass_instrument
    class Skip:
        def should_run(self, module: Any, info: Any) -> bool:
            return info.name not in disabled

    passes = ["DecomposeOpsForInference"]  # batch_norm cannot be built without it
    if extra:
        passes += [
            "CanonicalizeBindings",
            "EliminateCommonSubexpr",
            "FoldConstant",
            "CombineParallelMatmul",
            "AdjustMatmulOrder",
            "ExpandMatmulOfSum",
            "ReorderPermuteDimsAfterConcat",
            "ReorderTakeAfterMatmul",
            "RemoveRedundantReshape",
            "FuseTransposeMatmul",
            "DeadCodeElimination",
        ]
    pipeline = relax.get_default_pipeline(target) if fuse else "default"
    instruments = [*instruments, Skip()] if disabled else list(instruments)
    with target, tvm.transform.PassContext(config={"tirx.disable_assert": True}, instruments=instruments):
        for name in passes:
            module = getattr(relax.transform, name)()(module)
        return tvm.compile(module, target, relax_pipeline=pipeline)


def run_module(machine: Any, inputs: dict[str, Any], device: Any) -> list[Any]:
    import numpy as np
    import tvm

    def to_numpy(value: Any) -> Any:
        if hasattr(value, "numpy"):
            return value.numpy()
        if isinstance(value, tvm.runtime.ShapeTuple):  # what the importer makes of ONNX's Shape
            return np.array(list(value), np.int64)
        return np.array(value) if isinstance(value, (int, float)) else None

    result = machine["main"](*(tvm.runtime.tensor(array, device) for array in inputs.values()))
    device.sync()
    return [to_numpy(value) for value in (result if isinstance(result, tvm.ir.Array) else [result])]


class Tvm(Backend):
    name = module = "tvm"
    package = "apache-tvm"
    helpers = (compile_module, run_module)
    install_hint = "install graphfuzz with its `tvm` extra"
    levels = ("unfused", "fused", "fused-O3", "extra")
    rare_levels = ("fused-O3",)
    model_levels = ("fused-O3",)
    timeout = 120.0
    native_library = "libtvm"

    declines = (
        r"^(OpNotImplemented|NotImplementedError|OpAttributeUnImplemented)\b",
        r"^.*(\b[Uu]nsupported\b|\bnot (yet |currently )?support|\b[Oo]nly\b[^:]*\bsupport|supported only)",
        r"only applies to float|requires the input tensor to have float dtype",
        r"must be a constant|must be 1 for Relax frontend|(requires a|only) statically known",
        r"Cannot broadcast symbolic dimension|cannot handle ShapeExpr inputs",
        r"unknown dtype `object`",
    )
    places = (r"not supported for frontend ONNX: (\w+)", r"Error converting operator (\w+)")
    boilerplate: ClassVar[tuple[str, ...]] = (r"^function\.pxi.*",)
    shared_code = (r"src/(sym|arith|ir|target)/",)  # analysis, the IR's constructors, code generation
    stages = {**Backend.stages, "run": "import or kernel"}

    def requirements(self, release: str) -> list[str]:
        """With the apache-tvm-ffi that pip would pick, 0.25 does not import and later ones can crash."""
        pins = {"0.25": "==0.1.12", "0.26": "==0.1.14.post1", "0.27": "==0.1.14.post1"}
        return [f"apache-tvm-ffi{pins.get('.'.join(release.split('.')[:2]), '')}", "onnx<2"]

    def start(self) -> Release:
        os.environ["TVM_NUM_THREADS"] = "1"
        sys.modules.setdefault("torch", None)  # type: ignore[arg-type]  # TVM would spend seconds on it
        import onnx
        import tvm
        import tvm.relax.frontend.onnx

        return Release(tvm.__version__, self.levels, onnx.defs.onnx_opset_version())

    @staticmethod
    def load(program: bytes) -> Any:
        import onnx
        from tvm.relax.frontend.onnx import from_onnx

        return from_onnx(onnx.load_from_string(program))

    @staticmethod
    def build(model: Any, level: str, disabled: Sequence[str], instruments: Sequence[Any] = ()) -> Any:
        import tvm

        target = tvm.target.Target({"kind": "llvm", "opt-level": 3 if level.endswith("O3") else 0})
        fuse = level != "unfused"
        compiled = compile_module(model, target, fuse, level == "extra", disabled, instruments)
        return tvm.relax.VirtualMachine(compiled, tvm.cpu())

    @staticmethod
    def execute(compiled: Any, inputs: dict[str, Any]) -> list[Any]:
        import tvm

        return run_module(compiled, inputs, tvm.cpu())

    def traced_build(self, model: Any, level: str) -> tuple[Any, dict[str, bool]]:
        import tvm
        import tvm_ffi

        fired: dict[str, bool] = {}
        before: list[Any] = []  # passes nest

        @tvm.instrument.pass_instrument
        class Trace:
            def run_before_pass(self, module: Any, info: Any) -> None:
                before.append(module)

            def run_after_pass(self, module: Any, info: Any) -> None:
                old, name = before.pop(), str(info.name)
                if not fired.get(name):
                    fired[name] = not old.same_as(module) and not tvm_ffi.structural_equal(old, module)

        return self.build(model, level, [], [Trace()]), fired

    def optional_passes(self, level: str) -> list[str]:
        return _OPTIONAL_PASSES.split()

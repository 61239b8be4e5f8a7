"""Apache TVM: the Relax pipelines, with LLVM as the code generator."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any, ClassVar

from graphfuzz_backends import tvm_passes, tvm_sides
from graphfuzz_backends.backend import Backend, BadOption, Release
from graphfuzz_backends.losses import HALF_PRECISION
from graphfuzz_backends.pristine import keep_pristine
from graphfuzz_backends.sides import Blamed, Show
from graphfuzz_backends.tvm_passes import added_passes, make_pass, with_kernel_passes

# The passes that a build can do without, with the graph rewrites first and the clean-ups last.
OPTIONAL_PASSES = """
    CombineParallelMatmul AdjustMatmulOrder ExpandMatmulOfSum ReorderPermuteDimsAfterConcat
    ReorderTakeAfterMatmul RemoveRedundantReshape FuseTransposeMatmul EliminateCommonSubexpr FoldConstant
    RewriteDataflowReshape StaticPlanBlockMemory KillAfterLastUse
    s_tir.CompactBufferAllocation tirx.NarrowDataType s_tir.LoopPartition tirx.StorageRewrite
    s_tir.HoistIfThenElse tirx.UnrollLoop s_tir.RenormalizeSplitPattern s_tir.RewriteUnsafeSelect
    tirx.CommonSubexprElim FuseOps tirx.RemoveNoOp s_tir.StmtSimplify tirx.StmtSimplify CanonicalizeBindings
"""
_SCHEDULES = [f"dlight.{rule}" for rule in tvm_passes.RULES]

SHOW_DIAGNOSTICS = 'os.environ["TVM_BACKTRACE"] = "1"  # or TVM hides a DiagnosticError'

OPTIONS: dict[str, Any] = {}  # of the next builds; a repro.py has its own

# Its runtime has no tensors whose elements are less than a byte, and says so only by these checks.
_WHOLE_BYTES = r"TensorCopyFromBytes: size mismatch|dtype\.bits % 8 == 0"
_OWN_KEY = re.compile(r"(pass|lowered|dlight|relax|tirx?|s_tir)\.[\w.]+")
_SMALLEST_MODEL = '<ir_version: 8, opset_import: ["" : 17]> smallest (float[1] x) => '
_A_TENSOR = "(float[1] y) { y = Relu(x) }"
_A_TENSOR_AND_A_SHAPE = "(float[1] y, int64[1] size) { y = Relu(x)  size = Shape(x) }"
_A_FUNCTION = """
    <ir_version: 8, opset_import: ["" : 17, "local" : 1]> g (float[1] x) => (float[1] y) { y = local.F(x) }
    <domain: "local", opset_import: ["" : 17]> F (x) => (y) { y = Relu(x) }
"""


def compile_module(
    module: Any, target: Any, fuse: bool, extra: bool, disabled: Sequence[str], instruments: Sequence[Any]
) -> Any:
    import tvm

    options = globals().get("OPTIONS", {})
    # The pipeline cannot do without these, so only those that an option adds are left out.
    needed = ["ToNonDataflow", "Normalize", "DeadCodeElimination", "InlinePrivateFunctions"]
    needed += ["ExpandTupleArguments", "RemoveUnusedOutputs", "RemoveUnusedParameters"]

    @tvm.instrument.pass_instrument
    class Skip:
        def should_run(self, module: Any, info: Any) -> bool:
            return info.name not in disabled or info.name in needed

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
    added = added_passes(options, "pass.", disabled)  # they may go by other names inside
    # It looks for the operator that the first pass takes apart.
    passes = sorted([*passes, *added], key=lambda name: name != "FoldBatchnormToConv2D")
    instruments = [*instruments, Skip()] if disabled else list(instruments)
    # Assertions would double LLVM's work. The option's prefix differs between releases.
    config = {
        key: True for key in tvm.transform.PassContext.list_configs() if key.endswith(".disable_assert")
    }
    config.update({k: x for k, x in options.items() if not k.startswith(("pass.", "lowered.", "dlight."))})
    if bound := options.get("pass.StaticPlanBlockMemory.upper_bound"):
        module = module.clone()
        dims = (dim for value in module["main"].params for dim in getattr(value.ty, "shape", None) or ())
        bounds = {dim.name: int(bound) for dim in dims if hasattr(dim, "name")}
        module["main"] = module["main"].with_attr("tir_var_upper_bound", bounds)
    with target, tvm.transform.PassContext(config=config, instruments=instruments):
        for name in passes:
            module = make_pass(name, options)(module)
        module, pipeline = with_kernel_passes(module, target, fuse, options, disabled)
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

    bound = globals().get("OPTIONS", {}).get("pass.StaticPlanBlockMemory.upper_bound")
    if bound and any(size > bound for array in inputs.values() for size in array.shape):
        raise NotImplementedError("an input exceeds the upper bound that memory was planned for")
    result = machine["main"](*(tvm.runtime.tensor(array, device) for array in inputs.values()))
    device.sync()
    return [to_numpy(value) for value in (result if isinstance(result, tvm.ir.Array) else [result])]


@contextmanager
def refusing_release(version: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise RuntimeError(
            f"graphfuzz cannot use TVM {version}: its smallest program fails with {cause}"
        ) from error


def _imported_operators() -> list[str]:
    from tvm.relax.frontend.onnx import onnx_frontend

    converters: dict[str, Any] = getattr(onnx_frontend, "_get_convert_map", dict)()
    return [*converters, "If"] if converters else []  # the importer itself converts an If


def _takes_functions() -> bool:
    import onnx.parser

    try:
        Tvm.load(onnx.parser.parse_model(_A_FUNCTION).SerializeToString())
    except NotImplementedError:
        return False
    return True


class Tvm(Backend):
    name = module = "tvm"
    package = "apache-tvm"
    helpers = (added_passes, make_pass, with_kernel_passes, compile_module, run_module)
    takes_options: ClassVar[bool] = True
    install_hint = "install graphfuzz with its `tvm` extra"
    namespaces = ("com.microsoft",)
    levels = ("unfused", "fused", "fused-O3", "extra")
    rare_levels = ("fused-O3",)
    opt_in_levels = ("extra",)
    model_levels = ("fused-O3",)
    timeout = 120.0
    reads_external_data = True
    input_sets = 3
    varied_share = 0.4
    native_library = "libtvm"

    declines: ClassVar[tuple[str, ...]] = (
        r"^(OpNotImplemented|NotImplementedError|OpAttributeUnImplemented)\b",
        r"^.*(\b[Uu]nsupported\b|\bnot (yet |currently )?support|\b[Oo]nly\b[^:]*\bsupport|supported only)",
        r"only applies to float|requires the input tensor to have float dtype",
        r"must be a constant|must be 1 for Relax frontend|(requires a|only) statically known",
        r"Cannot broadcast symbolic dimension|cannot handle ShapeExpr inputs",
        r"unknown dtype `object`",
        r"mask index should be in shape of",
        r"param datatype should be one of|GatherND requires the input indices to have int64 dtype",
        _WHOLE_BYTES,
    )
    # The limits that its importer and its operators state through an assertion.
    checked_limits: ClassVar[tuple[str, ...]] = (
        r"Only constant (axes|depth|values) currently supported|Only constant position supported",
        r"Only resize1d.*resize3d are supported|Currently only 1D.* pooling is supported",
        r"Types \[.*\] are supported only, but",
        r"(embedding|key and value|custom scale|attention|past_sequence_length) is not currently supported",
        r"SkipLayerNormalization import currently only supports",
        r"mask index should be in shape of",
        r"_norm: only support float32 and float16 for now|\b(power|fmod) only applies to float",
        r"Data type \S+ not supported for (finiteness ops|isnan op)",
        r"Unsupported input dtype: ",  # of its sorting kernels
        _WHOLE_BYTES,
    )
    operator_checks: ClassVar[tuple[str, ...]] = (
        r'onnx_frontend\.py", line \d+, in _impl_v\d+\n +(raise |assert (?s:.*)AssertionError)',
    )
    # After a failure of nvcc, the message starts with the kernels' source.
    reasons: ClassVar[tuple[str, ...]] = (
        r"(?m)^\S+\(\d+\): (?:catastrophic |internal )?error(?: #[\w-]+)?: (.+)",
        r"(?m)^(?:nvcc|nvlink|ptxas)\b.*?\b(?:error|fatal) *: (.+)",
    )
    places: ClassVar[tuple[str, ...]] = (
        r"not supported for frontend ONNX: (\w+)",
        r"Error converting operator (\w+)",
    )
    boilerplate: ClassVar[tuple[str, ...]] = (
        r"^function\.pxi.*",
        r"(?<=an independent Var), but got .*",
        r"(?<=in source layout)\w+",
    )
    # Analysis, the IR's constructors, code generation.
    shared_code: ClassVar[tuple[str, ...]] = (r"src/(sym|arith|ir|target)/",)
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

        with refusing_release(tvm.__version__):
            self._run_smallest_model(_A_TENSOR_AND_A_SHAPE)
        keep_pristine()
        for key, value in self.options.items():
            self._check_option(key, value)
        release = Release(tvm.__version__, self.levels, onnx.defs.onnx_opset_version())
        return release._replace(operators=_imported_operators(), takes_functions=_takes_functions())

    def _check_option(self, key: str, value: Any) -> None:
        import tvm

        passes = [name for name in vars(tvm.relax.transform) if name[0].isupper()]
        keys = [f"{stage}.{name}" for stage in ("pass", "lowered") for name in passes]
        keys += [*tvm_passes.ARGUMENTS, tvm_passes.UPPER_BOUND, *_SCHEDULES]
        if key not in (keys := [*map(str, tvm.transform.PassContext.list_configs()), *keys]):
            close = get_close_matches(key, keys, 1)
            hint = f"did you mean {close[0]!r}?" if close else "if it is another backend's, name that with -b"
            raise BadOption(f"this release has no PassContext key or Relax pass {key!r}; {hint}")
        try:
            self.configure({key: value})
            self._run_smallest_model(_A_TENSOR)  # a pass that fails on a shape has a fault to find
        except Exception as error:
            raise BadOption(f"{key}={value}: {str(error).strip().splitlines()[-1]}") from None

    def claims_option(self, key: str) -> bool:
        return bool(_OWN_KEY.fullmatch(key))

    def varied_settings(self, program: bytes) -> Mapping[str, Sequence[Any]]:
        drawable = tvm_passes.drawable(program)
        return {key: values for key, values in drawable.items() if not (self.needs_gpu and key in _SCHEDULES)}

    def liberties(self, settings: Mapping[str, Any]) -> Sequence[str]:
        taken = [HALF_PRECISION] if settings.get(tvm_passes.MIXED_PRECISION) else []
        return [*super().liberties(settings), *taken]

    def configure(self, settings: Mapping[str, Any]) -> None:
        OPTIONS.clear()
        OPTIONS.update({key: value for key, value in settings.items() if value is not None})

    def preamble(self, settings: Mapping[str, Any]) -> str:
        given = {key: value for key, value in settings.items() if value is not None}
        options = f"\nOPTIONS = {given!r}  # more Relax passes, and PassContext keys" if given else ""
        return f"import os\n\n{SHOW_DIAGNOSTICS}{options}"

    def _run_smallest_model(self, rest: str) -> None:
        """Through all the API that the stages use, so that no case is blamed for a part that is missing."""
        import numpy as np
        import onnx.parser

        module = Tvm.load(onnx.parser.parse_model(_SMALLEST_MODEL + rest).SerializeToString())
        Tvm.execute(Tvm().traced_build(module, "extra")[0], {"x": np.ones(1, np.float32)})

    @staticmethod
    def load(program: bytes) -> Any:
        import onnx
        from tvm import relax
        from tvm.relax.frontend.onnx import from_onnx

        model = onnx.load_from_string(program)
        onnx.load_external_data_for_model(model, ".")
        module = from_onnx(model)
        if [value.type.HasField("sequence_type") for value in model.graph.output] == [True]:
            # A sequence is a tuple, which alone could not be told from several outputs.
            main = module["main"]
            body = relax.SeqExpr(main.body.blocks, relax.Tuple([main.body.body]))
            module["main"] = relax.Function(
                main.params, body, relax.TupleType([main.ret_ty]), attrs=main.attrs
            )
            module = relax.transform.Normalize()(module)
        return module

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

    def show_passes(self, case: Blamed, show: Show) -> None:
        tvm_sides.show_passes(lambda program, *how: self.build(self.load(program), *how), OPTIONS, case, show)

    def optional_passes(self, level: str) -> list[str]:
        asked = [name for stage in ("pass.", "lowered.") for name in added_passes(self.options, stage, ())]
        drawn = *_SCHEDULES, *tvm_passes.REWRITES.split()
        return list(dict.fromkeys([*asked, *drawn, *OPTIONAL_PASSES.split(), *tvm_passes.FORMS.split()]))

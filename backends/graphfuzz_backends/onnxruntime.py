"""ONNX Runtime on the CPU."""

from __future__ import annotations

import json
import os
import platform
import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from graphfuzz_backends import losses
from graphfuzz_backends.backend import SMALLEST_MODEL, Backend, BadOption, Release
from graphfuzz_backends.pristine import keep_pristine

# Its liberties.
SATURATION = "saturating byte products"
ROUNDED_ACTIVATIONS = {
    size: f"activations rounded to bytes in blocks of {size}" for size in (16, 32, 64, 128, 256)
}

OPTIONS: dict[str, Any] = {}  # of the next sessions; a repro.py has its own

_ACCURACY_LEVEL = "session.qdq_matmulnbits_accuracy_level"
_ATTRIBUTES = """
    enable_cpu_mem_arena enable_mem_pattern enable_mem_reuse enable_profiling execution_mode execution_order
    inter_op_num_threads intra_op_num_threads log_severity_level log_verbosity_level logid
    optimized_model_filepath profile_file_prefix use_deterministic_compute use_per_session_threads
"""
_ENTRY = re.compile(r"(session|optimization|mlas|ep)\.[\w.]+")
# By a pattern for the operators that they bear on. Only the `lossy_options` may change results.
_VARIED: dict[bytes, dict[str, Sequence[Any]]] = {
    b"": {
        "enable_cpu_mem_arena": [False],
        "enable_mem_pattern": [False],
        "enable_mem_reuse": [False],
        "execution_order": [1],  # by priority
        "use_deterministic_compute": [True],
        "session.graph_optimizations_loop_level": [0, 2],
        "session.use_device_allocator_for_initializers": [1],
    },
    b"Conv|Gemm|MatMul|LSTM|GRU|Normalization": {"session.disable_prepacking": [1]},
    b"Erf|Gelu": {"optimization.enable_gelu_approximation": [1]},
    b"Cast": {"optimization.enable_cast_chain_elimination": [1]},
    b"uantizeLinear|QLinear|Integer": {"session.x64quantprecision": [1]},
    b"uantizeLinear": {
        "session.disable_double_qdq_remover": [1],
        "session.disable_qdq_constant_folding": [1],
        "session.disable_quant_qdq": [1],
        "session.enable_dq_matmulnbits_fusion": [1],
        "session.enable_quant_qdq_cleanup": [1],
        "session.qdqisint8allowed": [1],
        _ACCURACY_LEVEL: [1],
    },
}

_LOSSES = {
    "WeightBiasQuantization": losses.ROUNDED_WEIGHTS,
    "DoubleQDQPairsRemover": losses.MERGED_QUANTIZERS,
    "QDQSelectorActionTransformer": losses.SOFTMAX_TABLES,
    "QDQFinalCleanupTransformer": losses.DROPPED_QUANTIZERS,
    "CastChainElimination": losses.DROPPED_CASTS,
    "GeluApproximation": losses.APPROXIMATE_GELU,
}

# The log names these only by the transformer that holds them. Unknown names are ignored.
_RULES = """
    DivMulFusion FuseReluClip GemmSumFusion GemmTransposeFusion NotWhereFusion ConvAddFusion ConvMulFusion
    ConvBNFusion Pad_Fusion MatMul_BatchNormalization_Fusion LabelEncoderFusion ClipQuantRewrite
    ReluQuantRewrite NoopElimination PreShapeNodeElimination CastChainElimination ExpandElimination
    UnsqueezeElimination EliminateSlice EliminateDropout CastElimination EliminateIdentity
"""
_INFORMATION = re.compile(rb"(?m)^.*\[I:onnxruntime.*\n")
_CLEAN_UP = re.compile("Eliminat|ConstantFolding|ConstantSharing|Fp16Initializer")


def open_session(
    model: bytes, level: str, disabled: Sequence[str], providers: Sequence[Any], **settings: Any
) -> Any:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    name = "ORT_DISABLE_ALL" if level == "none" else f"ORT_ENABLE_{level.upper()}"
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, name)
    for key, value in (globals().get("OPTIONS", {}) | settings).items():
        if "." in key:
            options.add_session_config_entry(key, str(int(value) if isinstance(value, bool) else value))
        elif members := getattr(type(getattr(options, key)), "__members__", None):  # by name or by number
            setattr(options, key, (members | {int(member): member for member in members.values()})[value])
        else:
            setattr(options, key, value)
    return ort.InferenceSession(model, options, providers, disabled_optimizers=disabled, enable_fallback=0)


def session_options(settings: Mapping[str, Any]) -> dict[str, Any]:
    """None stands for the default, and a subclass may have options of its own."""
    given = {key: value for key, value in settings.items() if value is not None}
    return {key: value for key, value in given.items() if key in _ATTRIBUTES.split() or _ENTRY.fullmatch(key)}


def _entries_of_this_build() -> set[str]:
    """ONNX Runtime ignores a config entry that it does not know, but its library spells out the others."""
    import onnxruntime as ort

    libraries = Path(ort.__file__).parent.glob("capi/*onnxruntime*")
    texts = (file.read_bytes() for file in libraries if file.is_file() and "providers" not in file.name)
    pattern = re.compile(rb"(?:session|optimization|mlas)\.[\w.]+(?=\0)")
    return {key.decode() for text in texts for key in pattern.findall(text)}


def _refuse_unknown(keys: Sequence[str]) -> None:
    attributes = _ATTRIBUTES.split()
    # Execution providers make up the names of their entries.
    doubtful = [key for key in keys if key not in attributes and not key.startswith("ep.")]
    entries = _entries_of_this_build() if doubtful else set()
    stems = tuple(entry for entry in entries if entry.endswith("."))
    readable = "session.disable_prepacking" in entries  # which every release has
    for key in doubtful:
        if key == "graph_optimization_level":
            raise BadOption(f"{key} is set by the level, as in -b onnxruntime:basic")
        if not _ENTRY.fullmatch(key) or (readable and key not in entries and not key.startswith(stems)):
            close = get_close_matches(key, [*attributes, *sorted(entries)], 1)
            hint = f"did you mean {close[0]!r}?" if close else "if it is another backend's, name that with -b"
            raise BadOption(f"this release has no session option or config entry {key!r}; {hint}")


@cache
def _lacks_vnni() -> bool:
    """Without it, x86 adds each two products of bytes in 16 bits."""
    if platform.machine().lower() not in ("x86_64", "amd64", "i686"):
        return False
    with suppress(OSError):
        return not re.search(r"\bavx(512)?_vnni\b", Path("/proc/cpuinfo").read_text())
    return True


def _newest_opset() -> int:
    """Asked, since a build's version does not tell; and in a child, so that the worker stays untouched."""
    if child := os.fork():
        return max(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), 13)
    opset = 13
    try:
        while opset < 100 and OnnxRuntime.build(SMALLEST_MODEL[:-1] + bytes([opset + 1]), "none", []):
            opset += 1
    finally:
        os._exit(opset)


class OnnxRuntime(Backend):
    name = module = package = "onnxruntime"
    extras: ClassVar[tuple[str, ...]] = ("build_threaded", "save")
    helpers = (open_session,)
    takes_options = reads_external_data = feeds_initializers = True
    install_hint = "pip install onnxruntime"
    namespaces = ("com.microsoft", "ai.onnx.ml")
    levels = ("none", "basic", "extended", "layout", "all")
    timeout = 20.0
    queue = 25
    thread_option = "intra_op_num_threads"
    second_level_share = 0.3  # the highest level runs the passes of all the others
    native_library = "onnxruntime_pybind11_state"

    declines = (
        r"NOT_IMPLEMENTED : |not implemented for CPU",
        r"Opset \d+ is under development|only \*guarantees\* support for models stamped with",
        r"is not a registered function/op",
        r"only supports|does not support|\bnot (yet )?supported",
        r"\b(?!(?<=has )unsupported type)[Uu]nsupported\b",  # those words are for a wrongly inferred type
        r"Numpy_type \d+ can't be converted|No corresponding Numpy type|only supported from non-string",
        r"Only 2b and 4b quantization is supported|parameter out of computation range",
        r"with type float8 should have no zero point|saturate is only used for cast to float 8",
        r"dimension size is known|shape must be known|slice a tensor with a subbyte element type",
        r"Failed to construct locale",  # the machine lacks it
    )
    places = (
        r"node with name '([^']+)'",
        r"node\. Name:'([^']+)'",
        r"(?:implementation|find kernel) for (\w+)",
        r"Op \((\w+)\) \[\w+InferenceError\]",
    )
    boilerplate = (
        r"^.*\[ONNXRuntimeError\] : \d+ : \w+ : ",  # also where one error quotes another
        r"Non-zero status code returned while running \w+ node\. Name:'[^']*' Status Message: ",
        r"Exception during initialization: ",
        r"(?<=\d )(virtual |static )?([\w:<>&*]+ )?onnxruntime::[^(]*\(.*?\)( const)?( \[with .*?\])? ",
        # Each call or body around a node adds a layer of these.
        r"(Inference error\(s\): )?\(op_type:[^)]*\): \[\w+Error\] (?=(Inference error\(s\): )?\(op_type)",
        r"Inference error\(s\): (?=\(op_type:[^)]*\): (?!\[))",
        # Whichever node of an expanded operator's body it met first.
        r"(?s)^This is an invalid model\. In Node, .*?_inlfunc_SequenceMap.*?Error (?=Nodes in a graph)",
        r"(?s)(?<=^Nodes in a graph must be topologically sorted).*",
        r"^onnxruntime_inference_collection\.py.*",
    )
    operator_checks = (r"/cpu/\S+(?<!_helper\.h):\d+ .* was false", r"Status Message: \w+ is not defined for")
    lossy_options = {
        "optimization.enable_gelu_approximation": "GeluApproximation",
        "optimization.enable_cast_chain_elimination": "CastChainElimination",
        "session.enable_quant_qdq_cleanup": "QDQFinalCleanupTransformer",
    }
    shared_passes = {"NhwcTransformer": "TransposeOptimizer"}
    stages = {**Backend.stages, "compile": "session creation"}

    def requirements(self, release: str) -> list[str]:
        old = [int(part) for part in re.findall(r"\d+", release)[:2]] < [1, 19]
        return ["numpy<2" if old else "numpy", "ml_dtypes"]

    def start(self) -> Release:
        import onnxruntime as ort

        keep_pristine()
        has_layout = hasattr(ort.GraphOptimizationLevel, "ORT_ENABLE_LAYOUT")
        levels = [level for level in self.levels if level != "layout" or has_layout]
        release = Release(ort.__version__, levels, _newest_opset())
        if self.options:
            self._check_options()
        return release

    def _check_options(self) -> None:
        # A subclass that says for itself that it takes options has keys of its own.
        if next(cls for cls in type(self).__mro__ if "takes_options" in vars(cls)) is OnnxRuntime:
            _refuse_unknown(list(self.options))
        for key, value in session_options(self.options).items():
            try:
                open_session(SMALLEST_MODEL, "all", [], ["CPUExecutionProvider"], **{key: value})
            except Exception as error:
                mistyped = isinstance(error, (TypeError, KeyError))
                reason = "it takes no such value" if mistyped else str(error).strip().partition("\n")[0]
                raise BadOption(f"{key}={value}: {reason}") from None

    def claims_option(self, key: str) -> bool:
        return bool(session_options({key: 0}))

    def varied_settings(self, program: bytes) -> Mapping[str, Sequence[Any]]:
        groups = (group for operators, group in _VARIED.items() if re.search(operators, program))
        return {key: values for group in groups for key, values in group.items()}

    def configure(self, settings: Mapping[str, Any]) -> None:
        OPTIONS.clear()
        OPTIONS.update(session_options(settings))

    def preamble(self, settings: Mapping[str, Any]) -> str:
        return f"OPTIONS = {session_options(settings)!r}  # session options and config entries"

    def liberties(self, settings: Mapping[str, Any]) -> Sequence[str]:
        """`session.x64quantprecision` does not end saturation: it only has constant weights converted."""
        taken = [SATURATION] if _lacks_vnni() else []
        if settings.get(_ACCURACY_LEVEL) in (None, 4, "4"):
            block = settings.get("session.qdq_matmulnbits_block_size") or 32  # or -1, to have it chosen
            taken += (
                [ROUNDED_ACTIVATIONS[block]] if block in ROUNDED_ACTIVATIONS else ROUNDED_ACTIVATIONS.values()
            )
        return [*super().liberties(settings), *taken]

    @staticmethod
    def build(model: bytes, level: str, disabled: Sequence[str]) -> Any:
        return open_session(model, level, disabled, ["CPUExecutionProvider"])

    @staticmethod
    def build_threaded(model: bytes, level: str, disabled: Sequence[str], threads: int) -> Any:
        return open_session(model, level, disabled, ["CPUExecutionProvider"], intra_op_num_threads=threads)

    @staticmethod
    def save(program: bytes, level: str, disabled: Sequence[str]) -> bytes:
        import tempfile

        with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
            open_session(
                program, level, disabled, ["CPUExecutionProvider"], optimized_model_filepath=file.name
            )
            with open(file.name, "rb") as saved:
                return saved.read()

    @staticmethod
    def execute(compiled: Any, inputs: dict[str, Any]) -> list[Any]:
        # NumPy lacks these types. A plain run would return the second as uint8.
        unusual = {"tensor(bfloat16)": "bfloat16", "tensor(float8e4m3fn)": "float8_e4m3fn"}
        if all(value.type not in unusual for value in (*compiled.get_inputs(), *compiled.get_outputs())):
            return compiled.run(None, inputs)
        import ctypes

        import ml_dtypes
        import numpy as np
        from onnxruntime import OrtValue

        if not hasattr(OrtValue, "tensor_size_in_bytes"):
            raise NotImplementedError("this release does not support arrays of these types in Python")

        def wrap(x: Any) -> Any:
            if onnx_type := {"bfloat16": 16, "float8_e4m3fn": 17}.get(x.dtype.name):
                return OrtValue.ortvalue_from_numpy_with_onnx_type(x, onnx_type)
            return OrtValue.ortvalue_from_numpy(x)

        def unwrap(y: Any) -> Any:
            if y.data_type() not in unusual:
                return y.numpy().copy()
            data = ctypes.string_at(y.data_ptr(), y.tensor_size_in_bytes())
            return np.frombuffer(data, getattr(ml_dtypes, unusual[y.data_type()])).reshape(y.shape())

        return list(map(unwrap, compiled.run_with_ort_values(None, {k: wrap(x) for k, x in inputs.items()})))

    def cure(self, culprit: Sequence[str]) -> str:
        setting = f"disabled_optimizers={json.dumps(list(culprit))}"
        return f"{super().cure(culprit)}\nIn your own code, pass `{setting}` to `InferenceSession`."

    def optimized(self, program: bytes, level: str, disabled: Sequence[str]) -> str | bytes | None:
        """Through `build`, which a subclass may change. Packing weights could fail before it is saved."""
        from unittest.mock import patch

        with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
            saving = {"optimized_model_filepath": file.name, "session.disable_prepacking": 1}
            with patch.dict(OPTIONS, saving):
                self.build(program, level, disabled)
            return Path(file.name).read_bytes() or super().optimized(program, level, disabled)

    def pass_family(self, name: str) -> str:
        return re.sub(r"L\d$|_\w+ExecutionProvider$", "", name)

    def lossy_passes(self, program: bytes) -> list[str]:
        """They round float weights, replace two quantizations by a third, and read Softmax off a table."""
        if b"QuantizeLinear" not in program:
            return []
        passes = ["WeightBiasQuantization", "DoubleQDQPairsRemover"]
        return [*passes, "QDQSelectorActionTransformer"] if b"Softmax" in program else passes

    def loss(self, name: str) -> str:
        return _LOSSES.get(name) or super().loss(name)

    def traced_build(
        self, model: bytes, level: str, disabled: Sequence[str] = ()
    ) -> tuple[Any, dict[str, bool]]:
        import onnxruntime as ort

        start = os.fstat(2).st_size  # in a worker, standard error is a file that it can read back
        ort.set_default_logger_severity(1)
        try:
            session = self.build(model, level, list(disabled))
        finally:
            ort.set_default_logger_severity(2)
            log = os.pread(2, os.fstat(2).st_size - start, start)
            os.ftruncate(2, start)
            os.write(2, _INFORMATION.sub(b"", log))  # a sanitizer's report may stand among them
        fired: dict[str, bool] = {}
        for name, modified in re.findall(
            r"GraphTransformer (\w+) modified: (\d)", log.decode(errors="replace")
        ):
            fired[name] = fired.get(name, False) or modified == "1"
        return session, fired

    def fires(self, model: bytes, level: str, name: str) -> bool:
        """A rule does if its holder changes the model with no other rule."""
        if name not in (rules := _RULES.split()):
            return False
        try:
            fired = self.traced_build(model, level, [rule for rule in rules if rule != name])[1]
        except Exception:  # a fault that only shows without some pass
            return False
        return any(did for holder, did in fired.items() if "RuleBased" in holder)

    def traced_passes(self) -> list[str]:
        return list(dict.fromkeys([*super().traced_passes(), *_RULES.split(), *self.lossy_options.values()]))

    def optional_passes(self, level: str) -> list[str]:
        """Read from the log, so that the list is right for any release."""
        if level == "none":
            return []
        opt_in = ["Avx2WeightS8ToU8Transformer", "DQMatMulNBitsFusion", *self.lossy_options.values()]
        names = dict.fromkeys([*_RULES.split(), *self.traced_build(SMALLEST_MODEL, level)[1], *opt_in])
        return sorted(names, key=lambda name: "RuleBased" in name)

    def clears_the_way(self, name: str) -> bool:
        return "RuleBased" in name or bool(_CLEAN_UP.search(name))  # a rule is more telling than its holder

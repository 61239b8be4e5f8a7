"""A session of ONNX Runtime."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from graphfuzz_backends.idioms.calls import Calls, Use, literal
from graphfuzz_backends.onnxruntime import session_options

_NOT_IN_NUMPY = {16: "bfloat16", 17: "float8_e4m3fn"}  # by ONNX's number; a plain run cannot pass them
_ENUMS = {
    "execution_mode": ("ExecutionMode", ["ORT_SEQUENTIAL", "ORT_PARALLEL"]),
    "execution_order": ("ExecutionOrder", ["DEFAULT", "PRIORITY_BASED", "MEMORY_EFFICIENT"]),
}


def calls(use: Use, providers: Sequence[Any] = ("CPUExecutionProvider",)) -> Calls:
    settings = ({"intra_op_num_threads": 1} if use.is_delicate else {}) | session_options(use.settings)
    options = [_setting(*item) for item in settings.items()]
    if use.level != "all":
        name = "ORT_DISABLE_ALL" if use.level == "none" else f"ORT_ENABLE_{use.level.upper()}"
        options.insert(0, f"options.graph_optimization_level = ort.GraphOptimizationLevel.{name}")
    build = ["options = ort.SessionOptions()", *options] if options else []
    opening = f"session = ort.InferenceSession({use.name}.SerializeToString(), "
    if use.cure or len(providers) > 1:
        build.append(f"providers = {literal(list(providers))}")
        rest = "options, providers" if options else "providers=providers"
    else:
        rest = ("options, " if options else "providers=") + literal(list(providers))
    build.append(f"{opening}{rest}{', disabled_optimizers=disabled' if use.cure else ''})")
    run = ["outputs = session.run(None, inputs)"]
    plain = Calls(["import onnxruntime as ort"], [], build, run, save=_saving(use, options))
    return _with_ort_values(use, plain) if use.stage == "run" else plain


def calls_on_cuda(use: Use) -> Calls:
    cuda = "CUDAExecutionProvider", {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}
    plain = calls(use, [cuda, "CPUExecutionProvider"])
    preload = ['if hasattr(ort, "preload_dlls"):', "    ort.preload_dlls()"]
    loaded = 'assert "CUDAExecutionProvider" in session.get_providers(), "CUDA did not load"'
    return replace(plain, build=[*preload, *plain.build, loaded], save=())


def _saving(use: Use, options: Sequence[str]) -> list[str]:
    rest = 'options, ["CPUExecutionProvider"]' + (", disabled_optimizers=disabled" if use.cure else "")
    return [
        "options = ort.SessionOptions()",
        *options,
        'with tempfile.NamedTemporaryFile(suffix=".onnx") as saved:',
        "    options.optimized_model_filepath = saved.name",
        f"    ort.InferenceSession({use.name}.SerializeToString(), {rest})",
        "    optimized = onnx.load(saved.name)",
    ]


def _setting(key: str, value: Any) -> str:
    if "." in key:
        text = str(int(value) if isinstance(value, bool) else value)
        return f"options.add_session_config_entry({literal(key)}, {literal(text)})"
    if key in _ENUMS:
        enum, members = _ENUMS[key]
        return f"options.{key} = ort.{enum}.{value if value in members else members[value]}"
    return f"options.{key} = {literal(value)}"


def _with_ort_values(use: Use, plain: Calls) -> Calls:
    graph = use.model.graph
    given = {x.name: x.type.tensor_type.elem_type for x in graph.input}
    returned = [y.type.tensor_type.elem_type for y in graph.output]
    if _NOT_IN_NUMPY.keys().isdisjoint([*given.values(), *returned]):
        return plain
    narrow = {name: number for name, number in given.items() if number in _NOT_IN_NUMPY}
    constant = {tensor.name for tensor in graph.initializer}
    numbers = {name: number for name, number in given.items() if name not in constant or name in narrow}
    if not narrow:
        run = ["values = {name: ort.OrtValue.ortvalue_from_numpy(x) for name, x in inputs.items()}"]
    else:
        run = [
            f"wrap, types = ort.OrtValue.ortvalue_from_numpy_with_onnx_type, {literal(numbers)}",
            "values = {name: wrap(x, types[name]) for name, x in inputs.items()}",
        ]

    def output(place: int) -> str:
        y = f"outputs[{place}]"
        if returned[place] not in _NOT_IN_NUMPY:
            return f"{y}.numpy()"
        data = f"ctypes.string_at({y}.data_ptr(), {y}.tensor_size_in_bytes())"
        return f"np.frombuffer({data}, ml_dtypes.{_NOT_IN_NUMPY[returned[place]]}).reshape({y}.shape())"

    return replace(plain, run=[*run, "outputs = session.run_with_ort_values(None, values)"], output=output)

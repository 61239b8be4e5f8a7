"""TensorRT's parser, builder and runtime, for a model of fixed shapes."""

from graphfuzz_backends.idioms.calls import Calls, Use, literal, wrapped

_COPY = "cudart.cudaMemcpy({}, {}, x.nbytes, cudart.cudaMemcpyKind.cudaMemcpyDefault)"


def calls(use: Use) -> Calls | None:
    if use.stage != "import" and not _is_plain(use):
        return None
    results = (
        f"{literal(y.name)}: np.zeros({array.shape}, {literal(array.dtype.name)})"
        for y, array in zip(use.model.graph.output, use.expected)
        if array is not None
    )
    typed = "1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)"
    return Calls(
        imports=["import tensorrt as trt"]
        + (["from cuda.bindings import runtime as cudart"] if use.stage == "run" else []),
        load=[
            "logger = trt.Logger()",
            'trt.init_libnvinfer_plugins(logger, "")',
            "builder = trt.Builder(logger)",
            f'flags = {typed} if trt.__version__.startswith("10.") else 0',
            "network = builder.create_network(flags)",
            "parser = trt.OnnxParser(network, logger)",
            f"if not parser.parse({use.name}.SerializeToString()):",
            "    raise RuntimeError(parser.get_error(0).desc())",
        ],
        build=[
            "config = builder.create_builder_config()",
            f"config.builder_optimization_level = {int(use.level)}",
            "config.clear_flag(trt.BuilderFlag.TF32)",
            "plan = builder.build_serialized_network(network, config)",
            "if plan is None:",
            '    raise RuntimeError("the build failed")',
            "runtime = trt.Runtime(logger)",
            "engine = runtime.deserialize_cuda_engine(plan)",
            "context = engine.create_execution_context()",
        ],
        run=[
            *wrapped("outputs = {", results, "}"),
            "addresses = {name: cudart.cudaMalloc(x.nbytes)[1] for name, x in (inputs | outputs).items()}",
            "for name, x in (inputs | outputs).items():",
            "    " + _COPY.format("addresses[name]", "x.ctypes.data"),
            "    context.set_tensor_address(name, addresses[name])",
            "if not context.execute_async_v3(0):",
            '    raise RuntimeError("execute_async_v3 failed")',
            "if int(status := cudart.cudaDeviceSynchronize()[0]):",
            '    raise RuntimeError(f"cudaDeviceSynchronize failed: {status.name}")',
            "for name, x in outputs.items():",
            "    " + _COPY.format("x.ctypes.data", "addresses[name]"),
        ],
        output=lambda place: f"outputs[{literal(use.model.graph.output[place].name)}]",
    )


def _is_plain(use: Use) -> bool:
    """No profile is needed, nothing lies on the host, and each tensor has one buffer of a known size."""
    graph = use.model.graph
    tensors = [value.type.tensor_type for value in (*graph.input, *graph.output)]
    names = [value.name for value in (*graph.input, *graph.output)]
    return (
        all(x.HasField("shape") and all(dim.dim_value for dim in x.shape.dim) for x in tensors)
        and all(x.type.tensor_type.elem_type not in (6, 7) for x in graph.input)  # may decide a shape
        and len(set(names)) == len(names)
        and all(array is not None for array in use.expected)
        and not (use.stage == "run" and ("expected shape" in use.message or "expected dtype" in use.message))
    )

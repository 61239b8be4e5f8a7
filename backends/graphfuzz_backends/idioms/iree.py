"""IREE's importer, `compile_str` and runtime."""

from graphfuzz_backends.idioms.calls import Calls, Use, literal, wrapped


def calls(use: Use) -> Calls:
    import onnx

    given = {"iree-llvmcpu-target-cpu": "host", "iree-opt-level": use.level}
    given |= {"iree-input-demote-f64-to-f32": "false"}
    given |= {key: x for key, x in use.settings.items() if x is not None}
    flags = [f"--{key}={str(x).lower() if isinstance(x, bool) else x}" for key, x in given.items()]
    extra = 'flags + [f"--{name}=false" for name in disabled]' if use.cure else "flags"
    in_process = use.crashes and use.stage != "run"  # `compile_str` would turn the crash into an exception
    if in_process:
        flags = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu", *flags]
    build = wrapped("flags = [", map(literal, flags), "]")
    if in_process:
        build += [
            "session = Session()",
            f"session.set_flags(*{extra})",
            "invocation = session.invocation()",
            "invocation.parse_source(Source.wrap_buffer(session, str(module).encode()))",
            "assert invocation.execute()",
        ]
    else:
        arguments = ["str(module)", 'target_backends=["llvm-cpu"]', f"extra_args={extra}"]
        build += wrapped("binary = iree.compiler.compile_str(", arguments, ")")
    load = [
        f"info = onnx_importer.ModelInfo(onnx.shape_inference.infer_shapes({use.name}, data_prop=True))",
        "module = info.create_module(context=iree.compiler.ir.Context()).operation",
        "onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()",
    ]
    graph = use.model.graph

    def output(index: int) -> str:
        array = f"outputs[{index}].to_host()" if len(graph.output) > 1 else "outputs.to_host()"
        dtype = onnx.helper.tensor_dtype_to_np_dtype(graph.output[index].type.tensor_type.elem_type)
        return f'{array}.view("{dtype}")' if dtype.kind == "u" else array

    return Calls(
        imports=[
            "import iree.compiler.ir",
            *(["import iree.runtime"] if use.stage == "run" else []),
            "import onnx",
            *(["from iree.compiler.api import Session, Source"] if in_process else []),
            "from iree.compiler.extras import onnx_importer",
        ],
        # Most of the import is the first phase of the compiler.
        load=[*load, *build] if use.stage == "import" else load,
        build=build,
        run=[
            'functions = iree.runtime.load_vm_flatbuffer(binary, driver="local-sync")',
            f"outputs = functions[{use.name}.graph.name](*inputs.values())",
        ],
        output=output,
    )

"""OpenVINO's Core."""

from graphfuzz_backends.idioms.calls import Calls, Use, literal


def calls(use: Use) -> Calls:
    config = {"EXECUTION_MODE_HINT": "ACCURACY"}
    config |= {"INFERENCE_NUM_THREADS": "1"} if use.is_delicate or use.level == "snippets" else {}
    config |= {} if use.level == "snippets" else {"SNIPPETS_MODE": "DISABLE"}
    graph = use.model.graph
    read = {name for node in graph.node for name in node.input}
    # By position, since a name can be lost with a no-op; but an input that nothing reads is dropped.
    if all(x.name in read for x in graph.input):
        arrays = "list(inputs.values())"
    else:
        arrays = "[inputs[min(port.get_names() & inputs.keys())] for port in compiled.inputs]"
    return Calls(
        imports=["import openvino as ov"],
        load=["core = ov.Core()", f"imported = core.read_model({use.name}.SerializeToString())"],
        build=[f"config = {literal(config)}", 'compiled = core.compile_model(imported, "CPU", config)'],
        run=[f"outputs = compiled({arrays})"],
    )

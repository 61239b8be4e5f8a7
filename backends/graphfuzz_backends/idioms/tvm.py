"""TVM's importer, Relax passes and virtual machine."""

from collections.abc import Mapping
from typing import Any

from graphfuzz_backends import tvm_passes
from graphfuzz_backends.idioms.calls import Calls, Use, indented, literal, unless_disabled, wrapped
from graphfuzz_backends.tvm import OPTIONAL_PASSES, SHOW_DIAGNOSTICS
from graphfuzz_backends.tvm_passes import added_passes

_EXTRA = """
    CanonicalizeBindings EliminateCommonSubexpr FoldConstant CombineParallelMatmul AdjustMatmulOrder
    ExpandMatmulOfSum ReorderPermuteDimsAfterConcat ReorderTakeAfterMatmul RemoveRedundantReshape
    FuseTransposeMatmul DeadCodeElimination
"""
_LAYOUTS = {3: ["NWC", "OWI"], 4: ["NHWC", "OHWI"], 5: ["NDHWC", "ODHWI"]}  # by rank
_NO_ASSERTIONS = '{key: True for key in tvm.transform.PassContext.list_configs() if "disable_assert" in key}'


def calls(use: Use) -> Calls | None:
    graph = use.model.graph
    if [y.type.HasField("sequence_type") for y in graph.output] == [True] and use.stage == "run":
        return None
    imports = ["from tvm.relax.frontend.onnx import from_onnx"]
    load = [f"module = from_onnx({use.name})"]
    if use.message.startswith("DiagnosticError"):
        imports, load = [*imports, "import os"], [SHOW_DIAGNOSTICS, *load]
    if use.stage == "import":
        return Calls(imports, load, [], [])
    more, build = building(use)

    def output(place: int) -> str:
        y = f"result[{place}]" if len(graph.output) > 1 else "result"
        may_be_shape = graph.output[place].type.tensor_type.elem_type == 7 and b"Shape" in use.program
        return f'{y}.numpy() if hasattr({y}, "numpy") else np.int64({y})' if may_be_shape else f"{y}.numpy()"

    run = ['result = machine["main"](*map(tvm.runtime.tensor, inputs.values()))']
    return Calls([*imports, *more], load, build, run, output)


def building(use: Use) -> tuple[list[str], list[str]]:
    """Imports, and the lines that compile `module`."""
    options = {key: value for key, value in use.settings.items() if value is not None}
    config = {key: x for key, x in options.items() if not key.startswith(("pass.", "lowered.", "dlight."))}
    build = [f"target = tvm.target.Target({literal({'kind': 'llvm', 'opt-level': 3 * ('O3' in use.level)})})"]
    context = []
    if use.stage == "run" and use.crashes:  # an assertion might stop it first
        build.append(f"config = {_NO_ASSERTIONS}")
        context.append(f"config=config | {literal(config)}" if config else "config=config")
    elif config:
        context.append(f"config={literal(config)}")
    if set(use.cure) & set(OPTIONAL_PASSES.split()):
        context.append("disabled_pass=disabled")
    if bound := options.get(tvm_passes.UPPER_BOUND):
        dims = (dim.dim_param for x in use.model.graph.input for dim in x.type.tensor_type.shape.dim)
        bounds = dict.fromkeys(filter(None, dims), int(bound))
        build.append(f'module["main"] = module["main"].with_attr("tir_var_upper_bound", {literal(bounds)})')
    scope = f", tvm.transform.PassContext({', '.join(context)})" if context else ""
    build += [f"with target{scope}:", *indented([*_graph_passes(use, options), *_compile(use, options)])]
    if use.stage == "run" or "VirtualMachine" in use.message or use.is_delicate:
        build.append("machine = relax.VirtualMachine(executable, tvm.cpu())")
    imports = ["import tvm", "from tvm import relax"]
    imports += ["from tvm.s_tir import dlight"] if added_passes(options, "dlight.", ()) else []
    return imports, build


def _graph_passes(use: Use, options: Mapping[str, Any]) -> list[str]:
    added = added_passes(options, "pass.", ())
    first = [name for name in added if name == "FoldBatchnormToConv2D"]
    lines = [line for name in (*first, "DecomposeOpsForInference") for line in _applied(name, use, options)]
    if use.level == "extra":
        step = ["module = getattr(relax.transform, name)()(module)"]
        step = ["if name not in disabled:", *indented(step)] if set(use.cure) & set(_EXTRA.split()) else step
        lines += [*wrapped("for name in (", map(literal, _EXTRA.split()), "):"), *indented(step)]
    return lines + [line for name in added if name not in first for line in _applied(name, use, options)]


def _compile(use: Use, options: Mapping[str, Any]) -> list[str]:
    names, rules = (added_passes(options, stage, ()) for stage in ("lowered.", "dlight."))
    if "DataflowUseInplaceCalls" in added_passes(options, "pass.", ()):
        names = [name for name in names if name not in ("EliminateCommonSubexpr", "TopologicalSort")]
    fuse = use.level != "unfused"
    if not names and not rules:
        pipeline = ", relax_pipeline=relax.get_default_pipeline(target)" if fuse else ""
        return [f"executable = tvm.compile(module, target{pipeline})"]
    legalize = "*relax.pipeline.legalize_passes(target)" if fuse else "relax.transform.LegalizeOps()"
    lines = [f"for step in (*relax.pipeline.library_dispatch_passes(target), {legalize}):"]
    if fuse and use.cure:
        lines += ["    module = module if step.info.name in disabled else step(module)"]
    else:
        lines += ["    module = step(module)"]
    lines += [line for name in names for line in _applied(name, use, options)]
    if rules and any(name.startswith("dlight.") for name in use.cure):
        spelled = ", ".join(f'"dlight.{rule}": dlight.cpu.{rule}()' for rule in rules)
        lines += [
            f"rules = [rule for name, rule in {{{spelled}}}.items() if name not in disabled]",
            "module = dlight.ApplyDefaultSchedule(*rules)(module) if rules else module",
        ]
    elif rules:
        spelled = ", ".join(f"dlight.cpu.{rule}()" for rule in rules)
        lines.append(f"module = dlight.ApplyDefaultSchedule({spelled})(module)")
    return [*lines, 'executable = tvm.compile(module, target, relax_pipeline=relax.get_pipeline("default"))']


def _applied(name: str, use: Use, options: Mapping[str, Any]) -> list[str]:
    def is_set(argument: str) -> bool:
        return bool(options.get(f"pass.{name}.{argument}"))

    arguments: list[Any] = []
    if name == "ConvertLayout":
        values = (*use.model.graph.input, *use.model.graph.output)
        ranks = {len(x.type.tensor_type.shape.dim) for x in values} & _LAYOUTS.keys()
        ranks = ranks if len(use.model.graph.node) == 1 else set(_LAYOUTS)
        arguments = [{f"relax.nn.conv{rank - 2}d": _LAYOUTS[rank] for rank in sorted(ranks)}]
    elif name == "EliminateCommonSubexpr" and is_set("call_only"):
        arguments = [True]
    elif name == "TopologicalSort":
        arguments = ["breadth-first" if is_set("breadth_first") else "depth-first"]
        arguments.append("from-outputs" if is_set("from_outputs") else "from-inputs")
    lines = [f"module = relax.transform.{name}({', '.join(map(literal, arguments))})(module)"]
    if name == "ConvertLayout" and len(arguments[0]) > 1:
        lines = [f"layouts = {literal(arguments[0])}", f"module = relax.transform.{name}(layouts)(module)"]
    return unless_disabled(name, lines) if name in use.cure else lines

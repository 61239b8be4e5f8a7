"""TVM's low-level passes. A program is TVMScript, after comments that hold its schedule and passes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from graphfuzz_backends.analyzer import wrong_simplification
from graphfuzz_backends.backend import Release
from graphfuzz_backends.sides import Blamed, Show, around
from graphfuzz_backends.tir_causes import ADVANCE, ROOT_CAUSE, root_cause
from graphfuzz_backends.tir_steps import spell_steps
from graphfuzz_backends.tvm import Tvm, refusing_release
from graphfuzz_backends.tvm_sides import script

# What a lowering can do without, the general clean-ups last; then the schedule's primitives.
_OPTIONAL = """
    s_tir.CompactBufferAllocation s_tir.PlanAndUpdateBufferAllocationLocation tirx.NarrowDataType
    s_tir.LoopPartition tirx.VectorizeLoop tirx.StorageRewrite s_tir.HoistIfThenElse s_tir.HoistExpression
    tirx.UnrollLoop s_tir.RenormalizeSplitPattern s_tir.RewriteUnsafeSelect tirx.CommonSubexprElim
    tirx.RemoveNoOp s_tir.StmtSimplify tirx.StmtSimplify tirx.ConvertSSA s_tir.LowerMatchBuffer
    rfactor compute_at reverse_compute_at compute_inline reverse_compute_inline cache_read cache_write
    decompose_reduction vectorize parallel unroll reorder fuse split
"""
_SMALLEST_FUNCTION = """
# schedule: {"do": "unroll", "block": "Y"}
# pass: ["s_tir.CanonicalizeLoop", {}]
# pass: ["s_tir.LowerInitBlock", {}]
# pass: ["s_tir.ConvertBlocksToOpaque", {}]
# pass: ["s_tir.LowerOpaqueBlock", {}]
# pass: ["tirx.FlattenBuffer", {}]
# pass: ["tirx.VectorizeLoop", {}]
# pass: ["tirx.MakePackedAPI", {}]
# pass: ["tirx.LowerTVMBuiltin", {}]
# pass: ["tirx.LowerIntrin", {}]
@T.prim_func(s_tir=True)
def main(Y: T.Buffer((2,), "int32")):
    for i in range(2):
        with T.sblock("Y"):
            v = T.axis.spatial(2, i)
            Y[v] = 1
"""


class Misfit(Exception):
    """A step finds nothing to act on, so TVM is not asked."""


class Refused:
    steps: list[str] = []  # why each one was left out


def take_step(schedule: Any, do: str, block: str, nth: int = 0, loop: int = 0, number: int = 0) -> None:
    """On the nth block whose name starts so. Positions wrap around, so that most steps fit a function."""

    def leaves(parent: Any) -> list[Any]:
        return [leaf for child in schedule.get_child_blocks(parent) for leaf in leaves(child) or [child]]

    def some(items: Any, what: str, least: int = 1) -> Any:
        if len(items) < least:
            raise Misfit(f"there is no {what}")
        return items

    named = [b for b in leaves(schedule.get_sblock("root")) if schedule.get(b).name_hint.startswith(block)]
    subject = named[nth % len(some(named, "such block"))]
    if do in ("compute_inline", "reverse_compute_inline"):
        getattr(schedule, do)(subject)
    elif do in ("cache_read", "cache_write"):
        regions = schedule.get(subject).reads if do == "cache_read" else schedule.get(subject).writes
        getattr(schedule, do)(subject, number % len(some(regions, "buffer to cache")), "global")
    elif do in ("compute_at", "reverse_compute_at"):
        others = (schedule.get_consumers if do == "compute_at" else schedule.get_producers)(subject)
        loops = some(schedule.get_loops(some(others, "block to move it to")[-1]), "loop")
        getattr(schedule, do)(subject, loops[loop % len(loops)], preserve_unit_loops=bool(number % 2))
    else:
        loops = some(schedule.get_loops(subject), "loop")
        if do in ("fuse", "reorder"):
            some(loops, "second loop", least=2)
        loop %= len(loops)
        if do == "split":
            schedule.split(loops[loop], [None, number] if number > 0 else [-number, None])
        elif do == "fuse":
            schedule.fuse(*loops[min(loop, len(loops) - 2) :][:2])
        elif do == "reorder":
            schedule.reorder(loops[(loop + 1 + number % (len(loops) - 1)) % len(loops)], loops[loop])
        elif do == "rfactor":
            schedule.rfactor(loops[loop], 0)
        elif do == "decompose_reduction":
            schedule.decompose_reduction(subject, loops[loop])
        else:
            getattr(schedule, do)(loops[loop])


def can_be_lowered(function: Any) -> bool:
    """A schedule accepts annotations that TVM's lowering is documented to refuse."""
    import tvm_ffi
    from tvm import tirx

    def loops_in(statement: Any) -> list[Any]:
        found: list[Any] = []
        tvm_ffi.structural_walk(statement, (tirx.For, lambda loop: found.append(loop)))
        return found

    kinds = tirx.ForKind
    refused = {kinds.PARALLEL: {kinds.PARALLEL}, kinds.VECTORIZED: {kinds.PARALLEL, kinds.VECTORIZED}}
    for loop in loops_in(function.body):
        if loop.kind in (kinds.VECTORIZED, kinds.UNROLLED) and not isinstance(loop.extent, tirx.IntImm):
            return False
        if any(inner.kind in refused.get(loop.kind, ()) for inner in loops_in(loop.body)):
            return False
    return True


def apply_schedule(module: Any, steps: Sequence[dict[str, Any]]) -> Any:
    """A step that TVM refuses is left out. Any other exception is a failure."""
    from tvm import s_tir

    for step in steps:
        schedule = s_tir.Schedule(module, error_render_level="fast")
        try:
            take_step(schedule, **step)
        except (s_tir.ScheduleError, Misfit) as refusal:
            Refused.steps.append(f"{step['do']} is left out: {str(refusal).removeprefix('ScheduleError: ')}")
            continue
        if can_be_lowered(schedule.mod["main"]):
            module = schedule.mod
            print(str(schedule.trace.as_python()[-1]))
        else:
            Refused.steps.append(f"{step['do']} is left out: TVM does not lower such loops")
    return module


def run_pass(module: Any, name: str, options: dict[str, Any], vectorize: bool) -> Any:
    import tvm
    from tvm import s_tir, tirx

    family, _, short = name.partition(".")
    make = getattr({"tirx": tirx, "s_tir": s_tir}[family].transform, short)
    arguments: Any = {"NarrowDataType": [32], "VectorizeLoop": [vectorize]}.get(short, [])
    with tvm.transform.PassContext(config={name: options} if options else {}):
        return make(*arguments)(module)


def lower(module: Any, passes: Sequence[Any], vectorize: bool, fired: dict[str, bool] | None) -> Any:
    import tvm_ffi
    from tvm import s_tir

    for name, options in passes:
        before, module = module, run_pass(module, name, options, vectorize)
        # LowerIntrin repeats a Let along with its expression, which code generation allows.
        checked = name != "tirx.LowerIntrin" and not before.same_as(module)
        if checked and not s_tir.analysis.verify_well_formed(module, False):
            try:
                s_tir.analysis.verify_well_formed(module)
            except Exception as error:
                raise RuntimeError(f"{name} leaves ill-formed IR: {error}") from None
        if fired is not None:
            fired[name] = fired.get(name) or not tvm_ffi.structural_equal(before, module)
    return module


def _scheduled(program: bytes, level: str) -> tuple[Any, Any]:
    """The module as its first pass gets it, and the passes."""
    import tvm

    module, steps, passes = Tir.load(program)
    module = apply_schedule(module, [] if level == "minimal" else steps)
    Refused.steps = []
    target = tvm.target.Target("llvm")
    return tvm.tirx.transform.BindTarget(target.with_host(target))(module), passes


class Tir(Tvm):
    name, language = "tvm-tir", "tir"
    helpers = (Misfit, Refused, take_step, can_be_lowered, apply_schedule, run_pass, lower)  # type: ignore[assignment]
    levels = ("minimal", "mutated", "mutated-O3", "mutated-c")
    main_level, takes_options = "mutated", False
    rare_levels, rare_weight = ("minimal", "mutated-O3", "mutated-c"), 0.12  # type: ignore[assignment]
    realistic_levels = dict.fromkeys(("minimal", "mutated"), "mutated-O3")
    timeout = 60.0
    declines = (r"^NotImplementedError",)
    places = (r"(\S+) leaves ill-formed IR",)
    boilerplate = (
        r"^(function\.pxi|tir\.py|diagnostics\.py).*",
        r"^DiagnosticError: error: |^\w+Error: (?=Check failed)",
        r"\b(I|ir)\.(?=[A-Z])",  # the printer has two spellings for a node's type
        r"(?s) at <root>.*",  # the path to a node of the IR, and what else is said of it
        r"(?s)(?<=TensorRegion pattern match failed): .*",  # the index that a schedule cannot match
    )
    stages = {"import": "parser", "compile": "lowering", "run": "lowering or code generation"}

    def start(self) -> Release:
        import shutil

        release = super().start()
        if not release.version.startswith("0.27."):
            raise RuntimeError(
                f"--mode tir needs TVM 0.27, whose low-level API it uses; this is {release.version}"
            )
        with refusing_release(release.version):
            self._run_smallest_function()
        if shutil.which("g++") or shutil.which("clang++"):
            return release
        return release._replace(levels=self.levels[:-1], note="mutated-c needs a C++ compiler")

    def _run_smallest_function(self) -> None:
        import numpy as np
        import tvm

        for family, _, name in (name.partition(".") for name in _OPTIONAL.split() if "." in name):
            getattr(getattr(tvm, family).transform, name)
        compiled = Tir.build(Tir.load(_SMALLEST_FUNCTION.encode()), "mutated", [], {})
        Tir.execute(compiled, {"Y": np.zeros(2, np.int32)})

    @staticmethod
    def load(program: bytes) -> Any:
        import json
        import re

        import tvm

        text = program.decode()
        steps, passes = (
            [*map(json.loads, re.findall(f"(?m)^# {key}: (.*)", text))] for key in ("schedule", "pass")
        )
        function = tvm.script.from_source(text).with_attr("global_symbol", "main")
        return tvm.IRModule({"main": function}), steps, passes

    @staticmethod
    def build(model: Any, level: str, disabled: Sequence[str], fired: Any = None) -> Any:
        import re

        import tvm
        import tvm_ffi

        module, steps, passes = model
        needed = """
            s_tir.CanonicalizeLoop s_tir.LowerInitBlock s_tir.ConvertBlocksToOpaque s_tir.LowerOpaqueBlock
            tirx.FlattenBuffer tirx.VectorizeLoop tirx.MakePackedAPI tirx.LowerTVMBuiltin tirx.LowerIntrin
        """
        if level == "minimal":
            again = tvm.script.from_source(module["main"].script())
            if mismatch := tvm_ffi.get_first_structural_mismatch(module["main"], again):
                where = "its blocks' regions" if re.search(r"\.(reads|writes)", str(mismatch[0])) else "it"
                raise RuntimeError(f"printing a function and parsing it again changes {where}\n{mismatch[0]}")
            steps, disabled = [], [name for name, _ in passes]
        module = apply_schedule(module, [step for step in steps if step["do"] not in disabled])
        passes = [entry for entry in passes if entry[0] in needed.split() or entry[0] not in disabled]
        llvm = {"kind": "llvm", "opt-level": 3 if level == "mutated-O3" else 0}
        target = tvm.target.Target("c" if level == "mutated-c" else llvm)
        target = target.with_host(target)
        vectorize = level != "mutated-c" and "tirx.VectorizeLoop" not in disabled
        module = lower(tvm.tirx.transform.BindTarget(target)(module), passes, vectorize, fired)
        module = tvm.tirx.transform.SkipAssert()(module)  # they would double LLVM's work
        built = tvm.get_global_func(f"target.build.{target.kind.name}")(module, target)
        return tvm.runtime.Executable(built).jit()

    @staticmethod
    def execute(compiled: Any, inputs: dict[str, Any]) -> list[Any]:
        import tvm

        tensors = [tvm.runtime.tensor(array) for array in inputs.values()]
        compiled["main"](*tensors)
        return [tensor.numpy() for tensor in tensors]

    def traced_build(self, model: Any, level: str) -> tuple[Any, dict[str, bool]]:
        fired: dict[str, bool] = {}
        return self.build(model, level, [], fired), fired

    def serve(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        if name == ADVANCE:
            module, passes = _scheduled(arguments["text"].encode(), "mutated")
            return {"text": lower(module, passes, True, None)["main"].script()}
        if name == ROOT_CAUSE:
            module, passes = _scheduled(arguments["text"].encode(), arguments["level"])
            one_pass = lambda module, entry: lower(module, [entry], True, None)  # noqa: E731
            return {"cause": root_cause(module, passes, one_pass, arguments["error"])}
        return spell_steps(**arguments)

    def excused(self) -> list[str]:
        steps, Refused.steps = Refused.steps, []
        return steps

    def optional_passes(self, level: str) -> list[str]:
        return [] if level == "minimal" else _OPTIONAL.split()

    def pass_family(self, name: str) -> str:
        return name.replace("s_tir.StmtSimplify", "tirx.StmtSimplify")

    def shared_fault(self, program: bytes, level: str, culprit: Sequence[str]) -> list[str]:
        """The analyzer is questioned on the function as each pass gets it."""
        module, passes = _scheduled(program, level)
        for entry in passes:
            before, module = module, lower(module, [entry], True, None)
            if not before.same_as(module) and (found := wrong_simplification(before["main"], module["main"])):
                return found
        return []

    def show_passes(self, case: Blamed, show: Show) -> None:
        import tvm

        module, steps, passes = Tir.load(case.programs[0])
        runs: Counter[str] = Counter()

        def watched(name: str, module: Any, change: Callable[[Any], Any]) -> Any:
            if name not in case.culprit:
                return change(module)
            runs[name] += 1
            before = script(module["main"])
            show(around("The function", name, before, None, runs[name]))
            module = change(module)
            show(around("The function", name, before, script(module["main"]), runs[name]))
            return module

        for step in steps:
            module = watched(step["do"], module, partial(apply_schedule, steps=[step]))
        target = tvm.target.Target("c" if case.level == "mutated-c" else "llvm")
        module = tvm.tirx.transform.BindTarget(target.with_host(target))(module)
        for name, options in passes:
            change = partial(run_pass, name=name, options=options, vectorize=case.level != "mutated-c")
            module = watched(name, module, change)
            if name != "tirx.LowerIntrin" and not tvm.s_tir.analysis.verify_well_formed(module, False):
                return  # as `lower` does

    def derive(self, program: bytes) -> list[str]:
        """The functions that an ONNX model is lowered to, unfused and fused."""
        from tvm import relax, tirx

        module = relax.transform.DecomposeOpsForInference()(Tvm.load(program))
        lowered = relax.transform.LegalizeOps()(module), relax.get_pipeline("zero")(module)
        functions = (function for module in lowered for _, function in module.functions_items())
        return list(dict.fromkeys(f.script() for f in functions if isinstance(f, tirx.PrimFunc)))

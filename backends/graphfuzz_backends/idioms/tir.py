"""A function of TVMScript, its schedule and its lowering."""

import json
import re
from collections.abc import Sequence
from typing import Any

from graphfuzz_backends.idioms.calls import Calls, Use, indented, literal, unless_disabled, wrapped
from graphfuzz_backends.idioms.grids import with_grids
from graphfuzz_backends.tir_steps import SPELL_STEPS, STOCK
from graphfuzz_backends.tvm import SHOW_DIAGNOSTICS

_NOTE = re.compile(r"(?m)^# (schedule|pass): (.*)\n")
_NEEDED = """
    s_tir.CanonicalizeLoop s_tir.LowerInitBlock s_tir.ConvertBlocksToOpaque s_tir.LowerOpaqueBlock
    tirx.FlattenBuffer tirx.VectorizeLoop tirx.MakePackedAPI tirx.LowerTVMBuiltin tirx.LowerIntrin
"""
_VECTORIZER = "tirx.VectorizeLoop"
_ARGUMENTS = {"tirx.NarrowDataType": "32"}


def calls(use: Use) -> Calls | None:
    text = use.program.decode()
    notes = _NOTE.findall(text)
    steps, passes = ([json.loads(x) for key, x in notes if key == kind] for kind in ("schedule", "pass"))
    imports = ["import tvm", "from tvm.script import tirx as T"]
    program = with_grids(_NOTE.sub("", text).strip())
    if use.message.startswith("DiagnosticError"):
        imports, program = [*imports, "import os"], f"{SHOW_DIAGNOSTICS}\n\n{program}"
    if use.stage == "import":
        return Calls(imports[1:], [], [], [], program=program)
    if use.level == "minimal":
        if use.message.startswith(("RuntimeError: printing a function", "DiagnosticError")):
            return Calls([*imports, "import tvm_ffi"], [], _round_trip(use), [], program=program)
        steps, passes = [], [entry for entry in passes if entry[0] in _NEEDED.split()]
    spelled = use.ask(SPELL_STEPS, program=text)["calls"] if steps else []
    build, module = (
        _schedule(spelled, use.cure),
        "schedule.mod" if spelled else 'tvm.IRModule({"main": main})',
    )
    is_stock = [name for name, options in passes if not options] == STOCK.split()
    if is_stock and "ill-formed" not in use.message:
        build += _compile(use, "schedule.mod" if spelled else "main")
    else:
        build += _lower(use, module, passes)
    source = "\n".join(build)
    if families := [name for name in ("s_tir", "tirx") if re.search(rf"(?<![\w\"]){name}\.", source)]:
        imports.append(f"from tvm import {', '.join(families)}")
    run = ["tensors = [tvm.runtime.tensor(x) for x in inputs.values()]", 'executable["main"](*tensors)']
    return Calls(imports, [], build, run, "tensors[{}].numpy()".format, program=program)


def _round_trip(use: Use) -> list[str]:
    said = re.match("RuntimeError: (printing a function.*)", use.message)
    return [
        "again = tvm.script.from_source(main.script())",
        "if mismatch := tvm_ffi.get_first_structural_mismatch(main, again):",
        f"    raise RuntimeError({literal((said[1] if said else 'it differs') + ' at ')} + str(mismatch[0]))",
    ]


def _schedule(spelled: Sequence[Sequence[str]], cure: Sequence[str]) -> list[str]:
    """The steps behind a guilty one go with it, since they may act on what it makes."""
    if not spelled:
        return []
    first = next((place for place, (name, _) in enumerate(spelled) if name in cure), len(spelled))
    lines = [line for _, line in spelled]
    guilty = unless_disabled(spelled[first][0], lines[first:]) if lines[first:] else []
    return ["schedule = s_tir.Schedule(main)", *lines[:first], *guilty]


def _target(use: Use) -> str:
    llvm = {"kind": "llvm", "opt-level": 3 if use.level == "mutated-O3" else 0}
    return literal("c" if use.level == "mutated-c" else llvm)


def _compile(use: Use, module: str) -> list[str]:
    call = f"executable = tvm.compile({module}, tvm.target.Target({_target(use)}))"
    context = ["disabled_pass=disabled"] if any("." in x and x != _VECTORIZER for x in use.cure) else []
    if use.level == "mutated-c" or _VECTORIZER in use.cure:
        off = "True" if use.level == "mutated-c" else f"{literal(_VECTORIZER)} in disabled"
        context.append(f'config={{"tirx.disable_vectorize": {off}}}')
    return (
        [f"with tvm.transform.PassContext({', '.join(context)}):", *indented([call])] if context else [call]
    )


def _lower(use: Use, module: str, passes: Sequence[Any]) -> list[str]:
    ill_formed = re.search(r"(\S+) leaves ill-formed IR", use.message)
    if ill_formed:
        last = max(place for place, (name, _) in enumerate(passes) if name == ill_formed[1])
        passes = passes[: last + 1]
    config = {name: options for name, options in passes if options}
    lines = [f"module, target = {module}, tvm.target.Target({_target(use)})"]
    steps = ["tirx.transform.BindTarget(target.with_host(target))", *(_made(name, use) for name, _ in passes)]
    lines += wrapped("passes = [", steps, "]")
    step = ["module = step(module)"]
    if set(use.cure) & {name for name, _ in passes} - {_VECTORIZER}:
        step = ["module = module if step.info.name in disabled else step(module)"]
    loop = ["for step in passes:", *indented(step)]
    lines += (
        [f"with tvm.transform.PassContext(config={literal(config)}):", *indented(loop)] if config else loop
    )
    if ill_formed:
        return [*lines, "s_tir.analysis.verify_well_formed(module)"]
    builder = literal(f"target.build.{'c' if use.level == 'mutated-c' else 'llvm'}")
    return [
        *lines,
        f"executable = tvm.runtime.Executable(tvm.get_global_func({builder})(module, target)).jit()",
    ]


def _made(name: str, use: Use) -> str:
    argument = _ARGUMENTS.get(name, "")
    if name == _VECTORIZER and use.level == "mutated-c":
        argument = "False"
    elif name == _VECTORIZER and name in use.cure:
        argument = f"{literal(name)} not in disabled"
    return f"{name.replace('.', '.transform.')}({argument})"

"""A call of the function under test, and a session of ONNX Runtime for its result."""

import re
from dataclasses import replace
from typing import Any

from graphfuzz_backends.idioms import onnxruntime
from graphfuzz_backends.idioms.calls import Calls, Use, literal

_VARIABLES = r"model|rewritten|result|options|session|inputs|outputs|actual|expected|first|places|values"


def calls(use: Use) -> Calls | None:
    is_checked = use.stage == "compile" and use.message.startswith("AssertionError")
    facts = use.ask("convention", program=use.program.hex(), call=use.stage == "run" or is_checked)
    module = facts["module"]
    if not module or re.fullmatch(_VARIABLES, module.partition(".")[0]):
        return None
    imports, load = ["import copy"], []
    if facts["folder"]:
        imports.append("import sys")
        load = [f"sys.path.insert(0, {literal(facts['folder'])})", f"import {module}"]
    else:
        imports.append(f"import {module}")
    if facts["takes ir"] or facts.get("gives ir"):
        imports.append("import onnx_ir")
    build = _call(use, facts)
    if facts.get("flaw"):
        check = _check(use, facts["flaw"])
        return Calls(imports, load, [*build, *check], []) if check else None
    if use.stage != "run":
        return Calls(imports, load, build, [])
    runtime = onnxruntime.calls(replace(use, name="result", level="none", settings={}))
    return replace(
        runtime, imports=[*imports, *runtime.imports], load=load, build=[*build, *runtime.build], save=()
    )


def _call(use: Use, facts: dict[str, Any]) -> list[str]:
    given = f"copy.deepcopy({use.name})"
    given = f"onnx_ir.from_proto({given})" if facts["takes ir"] else given
    name, part = f"{facts['module']}.{facts['function']}", facts.get("part", "")
    if part is None:
        lines = [f"result = {given}", f"{name}(result{facts['keywords']})"]
    else:
        lines = [f"result = {name}({given}{facts['keywords']}){part}"]
    if facts.get("gives ir"):
        lines.append("result = onnx_ir.to_proto(result)")
    return [*lines, "result = onnx.load_from_string(result)"] if facts.get("gives bytes") else lines


def _check(use: Use, flaw: str) -> list[str]:
    if flaw == "invalid":
        return [
            "try:",
            "    onnx.checker.check_model(result, full_check=True)",
            "except Exception as error:",
            '    raise AssertionError(f"the result is invalid: {error}") from None',
        ]
    graph = use.model.graph
    if flaw not in ("input", "output") or {x.name for x in graph.input} & {x.name for x in graph.initializer}:
        return []
    listing = f"[(x.name, x.type.tensor_type.elem_type) for x in m.graph.{flaw}]"
    return [
        f"before, after = ({listing} for m in ({use.name}, result))",
        f"assert after == before, {literal(use.message.removeprefix('AssertionError: '))}",
    ]

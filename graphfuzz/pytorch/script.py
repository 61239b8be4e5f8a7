"""A finding's `repro.py`: the program, and the few lines of plain PyTorch that show its fault.

`reproduction` is the short form. `script` takes any program, and leaves nothing out that the worker does.
"""

import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from graphfuzz.oracle.check import Result
from graphfuzz.oracle.reproduction import Reproduction
from graphfuzz.oracle.switch import with_switch
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.pytorch.case import ProgramCase
from graphfuzz.pytorch.exporting import Exporting
from graphfuzz.pytorch.source import Source
from graphfuzz.pytorch.syntax import uses
from graphfuzz.sandbox.history import PastRun
from graphfuzz.sandbox.worker import Worker

_BACKWARD = """leaves = torch.utils._pytree.tree_leaves(outputs)
sum(y.sum() for y in leaves if y.is_floating_point()).backward()"""
_AOTI = """def compiled(*arguments):
    class Module(torch.nn.Module):
        def forward(self, *arguments):
            return model(*arguments)

    exported = torch.export.export(Module(), copy.deepcopy(arguments))
    package = torch._inductor.aoti_compile_and_package(exported{configs})
    return torch._inductor.aoti_load_package(package)(*arguments)

"""
_ANSWERED = """try:
    actual = run(compiled)
except Exception as error:
    print("it is refused, as in eager:", error)
else:
    raise AssertionError(f"eager raises an error, but the compiled program gives {actual}")"""

_SEED = "torch.manual_seed(0)"
_DRAWS = re.compile(r"\b(rand|randn|\w+_like|randperm|normal_?|uniform_|bernoulli_?)\(|nn\.[A-Z](?!arameter)")
_DEFINITIONS = ("def ", "class ", "@")

_REPLAY = """import torch

EARLIER = [  # run first, in this order
{rows}]
for text, backend in EARLIER:
    exec(text, program := {{"__name__": "program"}})
    options = program.get("OPTIONS", {{}}) if backend == "inductor" else {{}}
    compiled = torch.compile(program["model"], **options | {{"backend": backend}})
    try:
        for arguments in program["inputs"]():
            compiled(*arguments)
    except Exception as error:
        print("an earlier program was refused:", error)

"""


def reproduction(
    case: ProgramCase, result: Result, worker: Worker, culprit: Sequence[str] = ()
) -> Reproduction | None:
    """None for a program that cannot be taken apart."""
    if not (source := case.source):
        return None
    difference = (result.outcome.judged or {}).get("difference")
    backend = worker.backend
    cure = culprit if isinstance(backend, Exporting) and all(map(backend.has_plain_switch, culprit)) else ()
    imports, compiling = _compiling(result, worker, dict(source.options), False, cure)
    own = [line for line in source.header if line.startswith(("import ", "from "))]
    imports = [*(line for line in own if "__future__" in line), *imports, *own, "import torch"]
    if difference and difference["aspect"] == "answer":
        checks = [_ANSWERED]
    elif difference:
        checks = ["expected, actual = run(model), run(compiled)", _comparison(difference)]
    else:
        checks = ["run(model)", "run(compiled)"]
    if result.verdict == Verdict.TIMEOUT:
        imports.append("import faulthandler")
        checks.insert(1, f"faulthandler.dump_traceback_later({worker.timeout:g}, exit=True)")
    model = f"def model({', '.join(source.parameters)}):\n{_indented(source.statements)}"
    parts = [line for line in source.header if line.startswith(_DEFINITIONS)]
    if not _has_state(source):
        parts += filter(None, ["\n".join(_state(source))])
    definitions = "\n\n".join([*parts, model, _short_run(source, result, difference)])
    found = Reproduction(list(dict.fromkeys(imports)), definitions, "\n".join([compiling, *checks]))
    if isinstance(backend, Exporting):
        return replace(found, cure=cure)
    if list(culprit) == ["AOTAutograd"] and result.level == "aot_eager":
        body = found.body.replace('"aot_eager"', '"eager" if disabled else "aot_eager"', 1)
        return replace(found, body=body, cure=culprit)
    return with_switch(found, worker, culprit)


def _state(source: Source) -> list[str]:
    """The statements that make its parameters, modules and other globals."""
    return [line for line in source.header if not line.startswith(("import ", "from ", *_DEFINITIONS))]


def _has_state(source: Source) -> bool:
    """Whether a run may depend on the one before."""
    may_write = re.search(r"\w_\(|\] = |[^=!<> ]= |out=|inplace", "\n".join(source.statements))
    state = "\n".join(_state(source))
    return bool(state and (may_write or _DRAWS.search(state) or "given_" in state or _trains(source.text)))


def _trains(text: str) -> bool:
    """Whether an argument needs a gradient."""
    return bool(re.search(r"requires_grad(_\(\)|=True\)[,)\]])", text))


def _short_run(source: Source, result: Result, difference: Mapping[str, Any] | None) -> str:
    calls = source.calls[: (result.outcome.judged or {}).get("call") or None]
    steps, seen = _steps(result, difference, _trains(source.text))
    lines = [_SEED] if _DRAWS.search(source.text) else []
    if _has_state(source):
        names = dict.fromkeys(name for line in _state(source) for name in uses(line).defines)
        lines = [*[f"global {', '.join(names)}"] * bool(names), *lines, *_state(source)]
    lines += source.setup
    taken = {name for line in (*source.header, *source.setup, *calls[0]) for name in re.findall(r"\w+", line)}
    whole = re.search(r"arguments(?!\[\d+\])", seen) or taken & {*source.parameters}
    if len(calls) == 1 and not whole:
        lines += [f"{name} = {value}" for name, value in zip(source.parameters, calls[0])]
        lines += [step.replace("*arguments", ", ".join(source.parameters)) for step in steps]
        seen = re.sub(r"arguments\[(\d+)\]", lambda found: source.parameters[int(found[1])], seen)
        if lines[-1].startswith("outputs = ") and seen.count("outputs") == 1 and seen.startswith("outputs"):
            seen = seen.replace("outputs", lines.pop().removeprefix("outputs = "))
        elif "outputs" not in seen:
            lines[-1] = lines[-1].removeprefix("outputs = ")
    else:
        rows = [f"({', '.join(call)}{',' * (len(call) == 1)})," for call in calls]
        lines += ["outputs = None"] * ("earlier" in seen)
        lines += ["for arguments in [", _indented(rows), "]:", _indented(steps)]
    decorator = "" if _trains(source.text) else "@torch.no_grad()\n"
    return f"{decorator}def run(function):\n{_indented([*lines, f'return {seen}'])}"


def _indented(statements: Sequence[str]) -> str:
    return textwrap.indent("\n".join(statements), "    ")


def script(case: ProgramCase, result: Result, worker: Worker) -> str:
    """It exits with a non-zero status while the bug is there."""
    difference = (result.outcome.judged or {}).get("difference")
    source = case.source
    text = replace(source, options={}).text if source else re.sub(r"(?ms)^if __name__ ==.*", "", case.text)
    options = dict(source.options) if source else None
    imports, compiling = _compiling(result, worker, options, "OPTIONS" in text)
    lines = [compiling]
    if difference and difference["aspect"] == "answer":
        lines.append(_ANSWERED)
    else:
        lines.append("expected = run(model)" if difference else "run(model)")
        if source and _has_state(source):  # it may have changed
            lines += [_SEED, *_state(source)]
        if result.verdict == Verdict.TIMEOUT:
            imports.append("import faulthandler")
            lines.append(f"faulthandler.dump_traceback_later({worker.timeout:g}, exit=True)")
        lines += ["actual = run(compiled)", _comparison(difference)] if difference else ["run(compiled)"]
    start = "".join(f"{line}\n" for line in dict.fromkeys([*imports, "import torch", _SEED]))
    text = re.sub(r"(?m)^import torch\n", "", text)
    text = re.sub(r"(?s)\A(.*from __future__ [^\n]*\n)?", lambda found: found[0] + start, text)
    return "\n\n\n".join([text.rstrip(), _run(case, result, difference), "\n".join(lines)]) + "\n"


def replay(earlier: Sequence[PastRun]) -> str:
    rows = "".join(
        f"    ({run.program.code.decode()!r}, {run.level if 'eager' in run.level else 'inductor'!r}),\n"
        for run in earlier
    )
    return _REPLAY.format(rows=rows)


def _compiling(
    result: Result,
    worker: Worker,
    options: dict[str, Any] | None,
    has_options: bool,
    cure: Sequence[str] = (),
) -> tuple[list[str], str]:
    """Imports, and the source that defines `compiled`."""
    level, settings = result.level, dict(worker.target.options)
    if isinstance(worker.backend, Exporting):
        crashes = result.verdict == Verdict.CRASH
        return worker.backend.compiled_source(level, options or {}, cure, result.outcome.log, crashes)
    keywords, backend, imports = dict(options or {}), settings.pop("backend", ""), []
    inductor = (keywords.pop("options", None) or {}) | settings
    keywords.pop("backend", None)
    if level == "aoti":
        return ["import copy"], _AOTI.format(configs=f", inductor_configs={inductor!r}" if inductor else "")
    if level.startswith("inductor"):
        keywords |= {"options": inductor} if inductor else {}
        written = [f"{key}={value!r}" for key, value in keywords.items()]
    else:
        keywords.pop("mode", None)
        named = repr(backend if level == "custom" else level)
        if ":" in named:
            imports, named = ["import pkgutil"], f"pkgutil.resolve_name({named})"
        written = [f"backend={named}", *(f"{key}={value!r}" for key, value in keywords.items())]
    written += ["**OPTIONS"] if has_options else []
    device = "torch.set_default_device('cuda')\n" if level.endswith("cuda") else ""
    return imports, f"{device}compiled = torch.compile({', '.join(['model', *written])})".replace("'", '"')


def _steps(result: Result, difference: Mapping[str, Any] | None, trains: bool) -> tuple[list[str], str]:
    """The statements of one call, and the expression for what is wrong after it."""
    places = difference["places"] if difference else []
    steps = ["outputs = function(*arguments)"]
    if trains and (difference["aspect"] == "gradient" if difference else "backward" in result.outcome.log):
        steps.append("outputs.sum().backward()" if places[1:] == ["outputs"] else _BACKWARD)
    seen = places[0] if places else "outputs"
    if difference and difference["aspect"] == "aliasing":
        seen = " == ".join(f"{place}.untyped_storage().data_ptr()" for place in places)
    return ["earlier = outputs", *steps] if "earlier" in seen else steps, seen


def _run(case: ProgramCase, result: Result, difference: Mapping[str, Any] | None) -> str:
    steps, seen = _steps(result, difference, _trains(case.text))
    number = (result.outcome.judged or {}).get("call", 0)
    lines = [_SEED, *["outputs = None"] * ("earlier" in seen)]
    lines.append(f"for arguments in {f'list(inputs())[:{number}]' if number else 'inputs()'}:")
    steps = steps if _trains(case.text) else ["with torch.no_grad():", _indented(steps)]
    return f"def run(function):\n{_indented([*lines, _indented(steps), f'return {seen}'])}"


def _comparison(difference: Mapping[str, Any]) -> str:
    aspect, index = difference["aspect"], tuple(difference["index"])
    if aspect == "aliasing":
        return 'assert actual == expected, f"memory is shared: {actual}, but in eager: {expected}"'
    if aspect in ("dtype", "shape") and difference["is_tensor"]:
        return f"assert actual.{aspect} == expected.{aspect}, (actual.{aspect}, expected.{aspect})"
    if not difference["is_tensor"]:
        return "assert repr(actual) == repr(expected), (actual, expected)"
    if aspect == "sign of zero":
        return f"assert actual[{index}].signbit() == expected[{index}].signbit(), (actual, expected)"
    at = "" if difference["is_exact"] or not index else f"[{', '.join(map(str, index))}]"
    tolerance = f"rtol=0, atol={difference['allowed']:.3g}, equal_nan=True"
    return f"torch.testing.assert_close(actual{at}, expected{at}, {tolerance})"

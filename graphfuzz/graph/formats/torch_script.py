"""A finding on torch.compile as plain PyTorch, which compares the compiled model with the eager one."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphfuzz.oracle.check import Checkable, Result
from graphfuzz.oracle.judge import Allowed, first_mismatch
from graphfuzz.oracle.reproduction import Reproduction
from graphfuzz.oracle.switch import with_switch
from graphfuzz.oracle.verdict import SIGN, Verdict
from graphfuzz.sandbox.outcome import Program
from graphfuzz.sandbox.worker import Worker

_READABLE_ELEMENTS = 512
_NEED_NO_WATCH = (Verdict.WRONG_RESULT, Verdict.ERROR, Verdict.CRASH)
_GRADIENTS = """def gradients(function):
    outputs = function(*inputs)
    loss = {loss}
    return torch.autograd.grad(loss, [x for x in inputs if x.requires_grad], materialize_grads=True)

"""


def torch_reproduction(
    case: Checkable, result: Result, worker: Worker, culprit: Sequence[str] = ()
) -> Reproduction | None:
    """None if such a script would be unreadable, or would not show the fault."""
    backend = worker.backend
    call = backend.compile_call(result.level)
    if backend.language != "torch" or not call or result.verdict not in _NEED_NO_WATCH:
        return None
    program = case.program(backend.language)
    *_, envelope = case.expected.envelopes()
    arrays = [array for inputs in program.input_sets for array in inputs.values()]
    arrays += [allowed.unjudged for allowed in envelope if _is_partial(allowed)]
    if program.routine not in ("once", "gradients") or sum(x.size for x in arrays) > _READABLE_ELEMENTS:
        return None
    if result.verdict == Verdict.WRONG_RESULT and not _differs_from_eager(program, envelope, result, worker):
        return None
    signs = result.mismatch is not None and result.mismatch.aspect == SIGN
    checks = [_check(place, allowed, signs) for place, allowed in enumerate(envelope) if allowed.is_judged]
    model = "def model(" + program.code.decode().partition("def model(")[2]
    imports = ["from math import inf, nan"] * bool(re.search(r"\b(inf|nan)\b", model)) + ["import torch"]
    definitions = model.replace("aten.", "torch.ops.aten.")
    body = f'{_runs(program, call)}{"".join(checks)}print("ok")'
    return with_switch(Reproduction(imports, definitions, body), worker, culprit)


def torch_script(case: Checkable, result: Result, worker: Worker) -> str:
    found = torch_reproduction(case, result, worker)
    return found.script() if found else ""


def _differs_from_eager(
    program: Program, envelope: Sequence[Allowed], result: Result, worker: Worker
) -> bool:
    """The finding was judged against graphfuzz's reference, which eager PyTorch may miss too."""
    eager = worker.run(program, worker.release.levels[0])
    if eager.failure or first_mismatch(envelope, eager.outputs):
        return False
    around_eager = [
        replace(allowed, value=output, error=np.full(output.shape, _tolerance(allowed)))
        if allowed.is_judged
        else replace(allowed, value=None)
        for allowed, output in zip(envelope, eager.outputs)
    ]
    return first_mismatch(around_eager, result.outcome.outputs) is not None


def _runs(program: Program, call: str) -> str:
    backward = program.routine == "gradients"
    tensors = [
        _tensor(array) + (".requires_grad_()" if backward and array.dtype.kind == "f" else "")
        for array in program.inputs.values()
    ]
    inputs = "".join(tensors) if len(tensors) < 2 else "\n" + "".join(f"    {x},\n" for x in tensors)
    setup = f"inputs = [{inputs}]\ncompiled = {call}\n"
    if not backward:
        return f"{setup}expected, actual = model(*inputs), compiled(*inputs)\n"
    (weights,) = program.later_inputs
    loss = " + ".join(f"(outputs[{int(place)}] * {_tensor(w)}).sum()" for place, w in weights.items())
    return (
        f"{setup}\n{_GRADIENTS.format(loss=loss)}expected, actual = gradients(model), gradients(compiled)\n"
    )


def _check(place: int, allowed: Allowed, signs: bool) -> str:
    before, part = "", f"[{place}]"
    if _is_partial(allowed):
        judged = _tensor(~np.asarray(allowed.unjudged))
        before = f"judged = {judged}  # the rest is undefined, or hangs on rounding\n"
        part += "[judged]"
    arguments = f"actual{part}, expected{part}, rtol=0, atol={_tolerance(allowed):g}"
    if allowed.value is not None and (allowed.value != allowed.value).any():
        arguments += ", equal_nan=True"
    if signs and allowed.signed:
        arguments = f"1 / actual{part}, 1 / expected{part}, equal_nan=True"  # which tells the zeros apart
    return f"{before}torch.testing.assert_close({arguments})\n"


def _is_partial(allowed: Allowed) -> bool:
    return allowed.is_judged and allowed.unjudged is not None and bool(allowed.unjudged.any())


def _tolerance(allowed: Allowed) -> float:
    """Twice the largest allowed error, since two right results may be off in opposite directions."""
    if allowed.error is None:
        return 0.0
    errors = allowed.error if allowed.unjudged is None else np.where(allowed.unjudged, 0, allowed.error)
    return float(f"{2 * np.max(errors, initial=0):.3g}")


def _tensor(array: Any) -> str:
    array = np.asarray(array)
    # Through text, for the shortest digits that give the same number in its own dtype.
    values = array.astype(str).astype(np.float64) if array.dtype.kind == "f" else array
    numbers = re.sub(r"inf|nan", r"torch.\g<0>", str(values.tolist()))
    source = f"torch.tensor({numbers}, dtype=torch.{array.dtype.name})"
    return source if array.size else f"{source}.reshape({list(array.shape)})"

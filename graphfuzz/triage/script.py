"""A finding's `repro.py`: the backend's own three stages, the case, and a check."""

import base64
import re
import textwrap
from typing import Any

import numpy as np

from graphfuzz.oracle.check import Checkable, Result, expected_on, settings_for
from graphfuzz.oracle.judge import Allowed
from graphfuzz.oracle.verdict import SIGN, Verdict
from graphfuzz.sandbox.worker import Worker
from graphfuzz_backends.backend import source_of
from graphfuzz_backends.routines import routine_source

ML_DTYPES = "import ml_dtypes  # for the types that NumPy lacks"
_READABLE_ELEMENTS = 64
_HEADER = '''"""Exits with a non-zero status while the bug is there. Arguments are passes to disable.

Status 125 means that this script itself could not run.
"""

from __future__ import annotations

import base64
import faulthandler
import os
import sys
import traceback
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any


def tell_own_failure(kind, error, trace):
    sys.__excepthook__(kind, error, trace)
    raised_here = traceback.extract_tb(trace)[-1].filename == tell_own_failure.__code__.co_filename
    if {is_own}:
        print("This script could not run. That says nothing about the bug.", file=sys.stderr, flush=True)
        os._exit(125)


sys.excepthook = tell_own_failure

import numpy as np
from numpy import inf, nan
'''
_CHECK = """
def check(name, actual, expected, allowed_error, unjudged, signed):
    assert actual is not None, f"{name} is not a tensor"
    assert actual.dtype == expected.dtype, f"{name}: expected {expected.dtype}, got {actual.dtype}"
    assert actual.shape == expected.shape, f"{name}: expected shape {expected.shape}, got {actual.shape}"
    right = (actual == expected) | ((actual != actual) & (expected != expected))
    if signed:
        right = right & ((expected != 0) | (np.signbit(actual) == np.signbit(expected)))
    if allowed_error is not None:
        right = right | (np.abs(actual.astype(float) - expected.astype(float)) <= allowed_error)
    if unjudged is not None:  # elements that are undefined, or that hang on rounding
        right = right | unjudged
    assert np.all(right), f"{name}: expected\\n{expected}\\ngot\\n{actual}"
"""
MEMORY_WATCH = """
def watch_memory(limit):
    import os, resource, threading, time

    def watch():
        unit = 1 if sys.platform == "darwin" else 1024
        while resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit < limit:
            time.sleep(0.02)
        print(f"used more than {limit >> 20} MiB", flush=True)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
"""
_MAIN = """if __name__ == "__main__":
    faulthandler.enable()
    faulthandler.dump_traceback_later({timeout:g}, exit=True){watch}
    stages = SimpleNamespace({stages})
    outputs = {routine}(stages, PROGRAMS, INPUTS, {level!r}, sys.argv[1:]{options})
    assert len(outputs) == len(EXPECTED), f"expected {{len(EXPECTED)}} outputs, got {{len(outputs)}}"
    for actual, (name, expected, *room) in zip(outputs, EXPECTED):
        if isinstance(expected, int):  # it must agree with that output
            expected = outputs[expected]
        if expected is not None:
            check(name, actual, expected, *room)
    print("ok")
"""


def repro_script(case: Checkable, result: Result, worker: Worker) -> str:
    """Whatever comes from the case enters the source only as a Python literal."""
    backend = worker.backend
    program = case.program(backend.language)
    envelope = result.envelope if result.mismatch else list(expected_on(case, worker).envelopes())[-1]
    inputs = "".join(map(inputs_source, program.input_sets))
    expected = "".join(_expectation(allowed.given(result.outcome.outputs), result) for allowed in envelope)
    codes = "".join(f"{program_source(code, backend.language)},\n" for code in program.codes)
    hog = result.verdict == Verdict.OUT_OF_MEMORY
    watch = f"\n    watch_memory({worker.limits.memory})" if hog else ""
    timeout = worker.timeout if result.verdict == Verdict.TIMEOUT else max(worker.timeout, 600)
    is_own = "raised_here and isinstance(error, NameError)"
    if not result.detail.startswith(("ImportError", "ModuleNotFoundError")):  # which would be the bug itself
        is_own = f"isinstance(error, ImportError) or ({is_own})"
    header = _HEADER.format(is_own=is_own) + (f"{ML_DTYPES}\n" if needs_ml_dtypes(inputs + expected) else "")
    extras = backend.extras if program.routine in ("repeat", "gradients") else ()
    stages = ", ".join(f"{name}={name}" for name in ("load", "build", "execute", *extras))
    if program.routine in ("repeat", "economy"):
        stages += f", extras={extras!r}, lowest={backend.levels[0]!r}, timeout={backend.timeout}"
    options = "".join(f", {name}={value!r}" for name, value in program.options.items())
    parts = [
        f"{header}\nPROGRAMS = [\n{textwrap.indent(codes, '    ')}]\nINPUTS = [\n{inputs}]\n"
        f"EXPECTED = [  # name, value, allowed error, unjudged elements, signed zeros\n{expected}]",
        backend.preamble(settings_for(case, worker)),
        backend.script(),
        *([source_of(*(getattr(backend, name) for name in extras))] if extras else []),
        routine_source(program.routine),
        _CHECK,
        *([MEMORY_WATCH] if hog else []),
        _MAIN.format(
            timeout=timeout,
            watch=watch,
            level=result.level,
            stages=stages,
            routine=program.routine,
            options=options,
        ),
    ]
    return "\n\n\n".join(part.strip() for part in parts if part) + "\n"


def needs_ml_dtypes(arrays_source: str) -> bool:
    return bool(re.search(r"'(bfloat16|float[468]_\w+|u?int[24])'", arrays_source))


def program_source(code: bytes, language: str) -> str:
    if language == "onnx":
        return _binary(code)
    return (
        "(\n" + "".join(f"    {line!r}\n" for line in code.decode().splitlines(keepends=True)) + ").encode()"
    )


def _binary(data: bytes) -> str:
    text = base64.b64encode(data).decode()
    lines = "".join(f'    "{text[start : start + 100]}"\n' for start in range(0, len(text) or 1, 100))
    return f"base64.b64decode(\n{lines})"


def inputs_source(inputs: dict[str, Any]) -> str:
    return (
        "    {\n"
        + "".join(f"        {name!r}: {_array(array)},\n" for name, array in inputs.items())
        + "    },\n"
    )


def _expectation(allowed: Allowed, result: Result) -> str:
    signed = allowed.signed and result.mismatch is not None and result.mismatch.aspect == SIGN
    value = _array(allowed.value) if allowed.like is None else allowed.like
    arrays = "".join(
        f"        {a},\n" for a in (value, _array(allowed.error), _array(allowed.unjudged), signed)
    )
    return f"    (\n        {allowed.name!r},\n{arrays}    ),\n"


def _array(array: Any) -> str:
    if array is None:
        return "None"
    if array.dtype.kind == "O" or 0 < array.size <= _READABLE_ELEMENTS:
        return f"np.array({array.tolist()!r}, {array.dtype.name!r})"
    data = _binary(np.ascontiguousarray(array).tobytes())
    return f"np.frombuffer({data}, {array.dtype.name!r}).reshape({array.shape}).copy()"

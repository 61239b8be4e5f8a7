"""Finding the phase and the pass in which `iree-compile` fails."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Sequence
from itertools import pairwise

PHASES = """
    start input abi preprocessing global-optimization dispatch-creation flow stream
    executable-sources executable-configurations executable-targets hal vm end
""".split()  # noqa: SIM905

_FAILED = re.compile(rb"(?m)^// -----// IR Dump After (?:\S+::)?(\w+) Failed")
_BEGUN = re.compile(rb"(?m)^// -----// IR Dump Before (?:\S+::)?(\w+)")


def failing_step(source: str, flags: Sequence[str]) -> str:
    """Such as "phase flow, Canonicalizer"; empty if it compiles, one phase at a time."""
    module = source.encode()
    for after, phase in pairwise(PHASES):
        bounded = [*flags, f"--compile-from={after}", f"--compile-to={phase}"]
        done = _compile(module, [*bounded, "--mlir-print-ir-after-failure"])
        if done.returncode:
            names = _FAILED.findall(done.stderr)[:1]
            if done.returncode < 0:  # the pass that crashes is the last to begin
                verbose = [*bounded, "--mlir-print-ir-before-all", "--mlir-print-skip-regions"]
                names = _BEGUN.findall(_compile(module, verbose).stderr)[-1:]
            return ", ".join([f"phase {phase}", *map(bytes.decode, names)])
        module = done.stdout
    return ""


def _compile(module: bytes, flags: Sequence[str]) -> subprocess.CompletedProcess[bytes]:
    from iree.compiler.tools.binaries import find_tool

    command = [find_tool("iree-compile"), "-", "--mlir-disable-threading", *flags]
    return subprocess.run(command, input=module, capture_output=True, check=False)

"""Ways to use a compiler's stages. A worker runs one for each case, and its source goes into `repro.py`.

Each takes the stages, the programs, their sets of inputs, the level and the passes to disable.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphfuzz_backends.backend import source_of

Inputs = Sequence[dict[str, Any]]
Names = Sequence[str]


def once(stages: Any, programs: Sequence[bytes], inputs: Inputs, level: str, disabled: Names) -> list[Any]:
    compiled = stages.build(stages.load(programs[0]), level, disabled)
    return [output for arrays in inputs for output in stages.execute(compiled, arrays)]


def imports(stages: Any, programs: Sequence[bytes], inputs: Inputs, level: str, disabled: Names) -> list[Any]:
    for program in programs:
        stages.load(program)
    return []


def each(stages: Any, programs: Sequence[bytes], inputs: Inputs, level: str, disabled: Names) -> list[Any]:
    """Programs that mean the same, each with its own inputs."""
    runs = (once(stages, [program], [arrays], level, disabled) for program, arrays in zip(programs, inputs))
    return [output for outputs in runs for output in outputs]


def gradients(
    stages: Any, programs: Sequence[bytes], inputs: Inputs, level: str, disabled: Names
) -> list[Any]:
    """The second set of inputs holds the derivatives by the outputs."""
    return stages.differentiate(stages.build(stages.load(programs[0]), level, disabled), *inputs)


def repeat(
    stages: Any, programs: Sequence[bytes], inputs: Inputs, level: str, disabled: Names, trials: Names
) -> list[Any]:
    """The outputs of a first run, and then what each trial gives. A stage that is missing repeats them."""
    import copy

    def run(compiled: Any, arrays: dict[str, Any]) -> list[Any]:
        return stages.execute(compiled, copy.deepcopy(arrays))

    program, arrays = programs[0], inputs[0]
    compiled, given = stages.build(stages.load(program), level, disabled), copy.deepcopy(arrays)
    first = stages.execute(compiled, given)
    outputs = copy.deepcopy(first)
    for trial in trials:
        if trial == "inputs":
            outputs += given.values()
        elif trial in ("again", "between"):
            if trial == "between":
                run(compiled, inputs[1])
            outputs += run(compiled, arrays)
        elif trial == "rebuilt":
            outputs += run(stages.build(stages.load(program), level, disabled), arrays)
        elif trial == "threads" and "build_threaded" in stages.extras:
            outputs += run(stages.build_threaded(stages.load(program), level, disabled, 3), arrays)
        elif trial == "reloaded" and "save" in stages.extras:
            outputs += run(
                stages.build(stages.load(stages.save(program, level, disabled)), stages.lowest, []), arrays
            )
        else:
            outputs += outputs[: len(first)]
        if trial == "fixed point" and "save" in stages.extras:
            saved, sizes = program, list[int]()
            while len(sizes) < 2 or sizes[-1] != sizes[-2]:
                sizes.append(len(saved := stages.save(saved, level, disabled)))
                if len(sizes) > 12:
                    raise RuntimeError(
                        f"optimizing the saved model again never settles; its sizes are {sizes}"
                    )
    return outputs


def cost(stages: Any, programs: Sequence[bytes], inputs: Inputs, level: str, disabled: Names) -> list[Any]:
    """Of the best run and of the build in CPU seconds, which other processes do not add to; then in bytes."""
    import contextlib
    import os
    import pathlib
    import re
    import time

    import numpy as np

    def clock() -> float:
        return time.process_time() + sum(os.times()[2:4])

    def memory(field: str) -> int:
        with contextlib.suppress(OSError):
            return 1024 * int(
                re.findall(f"{field}:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[0]
            )
        return 0

    before = 2**62
    with contextlib.suppress(OSError):
        pathlib.Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = memory("VmRSS")
    began = clock()
    compiled = stages.build(stages.load(programs[0]), level, disabled)
    stages.execute(compiled, inputs[0])  # some compile only now
    build, runs = clock() - began, []
    for _ in range(5):
        began = time.process_time()
        stages.execute(compiled, inputs[0])
        runs.append(time.process_time() - began)
    return [np.array([min(runs), build, max(memory("VmHWM") - before, 0)])]


def excess(baseline: Callable[[], Any], measure: Callable[[], Any], build_seconds: float) -> str:
    """What is several times as costly in each of five interleaved rounds, the best against the worst."""
    limits = {
        "running": (4, 5e-4, "s"),
        "compiling": (10, build_seconds, "s"),
        "memory": (10, 2**28, "bytes"),
    }
    least, most, suspects = [float("inf")] * 3, [0.0] * 3, []
    for _ in range(5):
        most, least = list(map(max, most, baseline())), list(map(min, least, measure()))
        suspects = [
            f"{what} takes {new:.3g} {unit} against {old:.3g} {unit}"
            for (what, (factor, floor, unit)), old, new in zip(limits.items(), most, least)
            if new > max(factor * old, old + floor)
        ]
        if not suspects:
            return ""
    return suspects[0]


def economy(stages: Any, programs: Sequence[bytes], inputs: Inputs, level: str, disabled: Names) -> list[Any]:
    """The outputs, unless the level costs far more than the lowest."""
    if level != stages.lowest and (
        complaint := excess(
            lambda: cost(stages, programs, inputs, stages.lowest, [])[0],
            lambda: cost(stages, programs, inputs, level, disabled)[0],
            stages.timeout / 10,
        )
    ):
        raise RuntimeError(f"too costly: {complaint} at level {stages.lowest}")
    return once(stages, programs, inputs, level, disabled)


ROUTINES: dict[str, Callable[..., list[Any]]] = {
    routine.__name__: routine for routine in (once, imports, each, gradients, repeat, cost, economy)
}


def routine_source(name: str) -> str:
    helpers: dict[str, list[Any]] = {"each": [once], "economy": [once, cost, excess]}
    return source_of(*helpers.get(name, []), ROUTINES[name])

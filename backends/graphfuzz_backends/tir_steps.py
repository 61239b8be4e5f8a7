"""A schedule's steps as the calls that they come to. Only TVM can say which loops a block has by then."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

SPELL_STEPS = "spell steps"
STOCK = """
    s_tir.CanonicalizeLoop s_tir.LowerInitBlock s_tir.PlanAndUpdateBufferAllocationLocation
    s_tir.ConvertBlocksToOpaque s_tir.CompactBufferAllocation s_tir.LowerMatchBuffer s_tir.StmtSimplify
    s_tir.LowerOpaqueBlock tirx.FlattenBuffer tirx.NarrowDataType s_tir.LoopPartition tirx.VectorizeLoop
    tirx.StorageRewrite s_tir.HoistIfThenElse tirx.UnrollLoop s_tir.RenormalizeSplitPattern tirx.StmtSimplify
    tirx.RemoveNoOp s_tir.RewriteUnsafeSelect tirx.CommonSubexprElim tirx.MakePackedAPI tirx.LowerTVMBuiltin
    tirx.LowerIntrin
"""


class _Scribe:
    """Answers questions as the schedule does, and writes a primitive down in place of applying it."""

    def __init__(self, schedule: Any) -> None:
        self.schedule, self.call = schedule, ""
        self.loops: list[tuple[Any, str]] = []

    def get_loops(self, block: Any) -> list[Any]:
        loops = list(self.schedule.get_loops(block))
        self.loops += [(x, f"schedule.get_loops({self.spelled(block)})[{n}]") for n, x in enumerate(loops)]
        return loops

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def write(*arguments: Any, **named: Any) -> None:
            words = [*map(self.spelled, arguments), *(f"{key}={x!r}" for key, x in named.items() if x)]
            self.call = f"schedule.{name}({', '.join(words)})"

        return getattr(self.schedule, name) if name.startswith("get") else write

    def spelled(self, value: Any) -> str:
        if isinstance(value, (str, int, list)):
            return json.dumps(value) if isinstance(value, str) else repr(value)
        loop = next((text for known, text in self.loops if known is value), "")
        return loop or json.dumps(str(self.schedule.get(value).name_hint))


def spell_steps(program: str) -> dict[str, Any]:
    """Each step's primitive and call. The last is not applied, since that may be what fails."""
    from tvm import s_tir

    from graphfuzz_backends.tir import Misfit, Refused, Tir, apply_schedule, take_step

    module, steps, _ = Tir.load(program.encode())
    calls = []
    for place, step in enumerate(steps, 1):
        try:
            scribe = _Scribe(s_tir.Schedule(module))
        except Exception:  # the fault is in its analysis of what the steps so far have made
            calls.append([step["do"], "schedule = s_tir.Schedule(schedule.mod)"])
            break
        try:
            take_step(scribe, **step)
        except Misfit:
            continue
        before, module = module, module if place == len(steps) else apply_schedule(module, [step])
        if place == len(steps) or module is not before:
            calls.append([step["do"], scribe.call])
    Refused.steps = []
    return {"calls": calls}

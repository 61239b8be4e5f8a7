"""Schedules and pass lists: which pass is legal in which phase, and how both are varied."""

from collections.abc import Sequence
from random import Random
from typing import Any, NamedTuple

from graphfuzz.errors import InputError
from graphfuzz.tir import ir

Step = dict[str, Any]  # the arguments of `take_step` in the backend


class Pass(NamedTuple):
    name: str
    options: dict[str, Any]


_SIMPLIFY, _BLOCK_SIMPLIFY = "tirx.StmtSimplify", "s_tir.StmtSimplify"
_PLAN, _COMPACT = "s_tir.PlanAndUpdateBufferAllocationLocation", "s_tir.CompactBufferAllocation"
_FLAT = (
    "tirx.NarrowDataType",
    "s_tir.LoopPartition",
    _SIMPLIFY,
    "tirx.RemoveNoOp",
    "s_tir.RenormalizeSplitPattern",
)
_SCALAR: tuple[str, ...] = (
    *_FLAT[1:],
    "tirx.StorageRewrite",
    "s_tir.HoistIfThenElse",
    "s_tir.HoistExpression",
    "tirx.UnrollLoop",
)
_SCALAR += ("s_tir.RewriteUnsafeSelect", "tirx.CommonSubexprElim", "tirx.ConvertSSA")

# Every lowering runs the keys, in this order. Each opens a phase, in which its values are legal.
PHASES: dict[str, tuple[str, ...]] = {
    "s_tir.CanonicalizeLoop": (),
    "s_tir.LowerInitBlock": (_PLAN,),
    "s_tir.ConvertBlocksToOpaque": (_COMPACT, "s_tir.LowerMatchBuffer", _BLOCK_SIMPLIFY),
    "s_tir.LowerOpaqueBlock": (_SIMPLIFY, "tirx.RemoveNoOp"),
    "tirx.FlattenBuffer": _FLAT,
    "tirx.VectorizeLoop": _SCALAR,
    "tirx.MakePackedAPI": (),
    "tirx.LowerTVMBuiltin": (),
    "tirx.LowerIntrin": (),
}
_ONCE = (_PLAN, _COMPACT, "tirx.StorageRewrite")
_STOCK = {  # as `tvm.compile` runs them on a CPU
    "s_tir.LowerInitBlock": [_PLAN],
    "s_tir.ConvertBlocksToOpaque": [_COMPACT, "s_tir.LowerMatchBuffer", _BLOCK_SIMPLIFY],
    "tirx.FlattenBuffer": ["tirx.NarrowDataType", "s_tir.LoopPartition"],
    "tirx.VectorizeLoop": [
        *("tirx.StorageRewrite", "s_tir.HoistIfThenElse", "tirx.UnrollLoop", "s_tir.RenormalizeSplitPattern"),
        *(_SIMPLIFY, "tirx.RemoveNoOp", "s_tir.RewriteUnsafeSelect", "tirx.CommonSubexprElim"),
    ],
}
_OPTIONS: dict[str, dict[str, Sequence[Any]]] = {
    "tirx.UnrollLoop": {"auto_max_step": (4, 16, 64), "auto_max_extent": (2, 4), "explicit_unroll": (False,)},
    "s_tir.LoopPartition": {"partition_const_loop": (True,), "no_unroll_loop_with_extent_one": (True,)},
    _SIMPLIFY: dict.fromkeys(
        (
            "transitively_prove_inequalities",
            "convert_boolean_to_and_of_ors",
            "apply_constraints_to_boolean_branches",
        ),
        (True,),
    ),
}
_PRIMITIVES = {
    "split": 6,
    "fuse": 3,
    "reorder": 3,
    "vectorize": 3,
    "unroll": 1,
    "parallel": 1,
    "cache_read": 2,
}
_PRIMITIVES |= {"cache_write": 2, "compute_inline": 2, "reverse_compute_inline": 1, "compute_at": 4}
_PRIMITIVES |= {"reverse_compute_at": 2, "rfactor": 2, "decompose_reduction": 1}
_MOST_PASSES, _MOST_STEPS = 30, 8


def stock_passes() -> list[Pass]:
    return [Pass(name, {}) for opener in PHASES for name in (opener, *_STOCK.get(opener, ()))]


def illegality(passes: Sequence[Pass]) -> str:
    """Empty for a legal list. TVM may crash on any other, and that is no fault of its."""
    names = [name for name, _ in passes]
    if [name for name in names if name in PHASES] != list(PHASES) or names[0] not in PHASES:
        return f"a lowering must run {', '.join(PHASES)}, once each and in that order"
    for name, options in passes:
        if name in PHASES:
            opener = name
        elif name not in PHASES[opener]:
            return f"{name} is not legal after {opener}"
        if name in _ONCE and names.count(name) > 1:
            return f"{name} may run only once"
        if unknown := options.keys() - _OPTIONS.get(name, {}).keys():
            return f"graphfuzz does not vary the option {min(unknown)!r} of {name}"
    return ""


def require_legal(steps: Sequence[Step], passes: Sequence[Pass]) -> None:
    if reason := illegality(passes):
        raise InputError(reason)
    for step in steps:
        numbers = [
            value for key, value in step.items() if key in ("nth", "loop", "number") and type(value) is int
        ]
        if step.get("do") not in list(_PRIMITIVES) or "block" not in step or len(numbers) != len(step) - 2:
            raise InputError(f"{step} is not a step of a schedule")


def some_passes(random: Random) -> list[Pass]:
    passes = stock_passes() if random.random() < 0.5 else [Pass(name, {}) for name in PHASES]
    for _ in range(random.randint(0, 3) if len(passes) > len(PHASES) else random.randint(2, 8)):
        passes = vary_passes(passes, random)
    return passes


def vary_passes(passes: Sequence[Pass], random: Random) -> list[Pass]:
    """Inserts, drops or moves one, or draws its options again."""
    varied, luck = list(passes), random.random()
    optional = [place for place, entry in enumerate(passes) if entry.name not in PHASES]
    name = random.choice([name for legal in PHASES.values() for name in legal])
    if optional and (luck < 0.4 or len(passes) >= _MOST_PASSES):
        name = varied.pop(random.choice(optional)).name
        if luck < 0.15:
            return varied
    options = {
        key: random.choice(values) for key, values in _OPTIONS.get(name, {}).items() if random.random() < 0.5
    }
    for place in random.sample(range(1, len(varied)), len(varied) - 1):
        if not illegality(candidate := [*varied[:place], Pass(name, options), *varied[place:]]):
            return candidate
    return varied


def vary_schedule(steps: Sequence[Step], func: ir.Func, random: Random) -> list[Step]:
    if not func.blocks:
        return []
    varied = list(steps)
    if varied and (random.random() < 0.2 or len(varied) >= _MOST_STEPS):
        del varied[random.randrange(len(varied))]
    (do,) = random.choices(list(_PRIMITIVES), list(_PRIMITIVES.values()))
    reductions = [block for block in func.blocks if block.init]
    step = {
        "do": do,
        "block": random.choice((do in ("rfactor", "decompose_reduction") and reductions) or func.blocks).name,
        "nth": random.choice((0, 0, 1)),
        "loop": -1 if do in ("vectorize", "rfactor") and random.random() < 0.7 else random.randrange(4),
        "number": random.choice((2, 2, 3, 4, 4, 5, 8, -2, -3, 1)),
    }
    return [*varied, step]

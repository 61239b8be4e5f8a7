"""What one program is about. Each leaves most features out, so that those it has meet often."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import prod
from random import Random
from typing import Any

from graphfuzz.pytorch.tensors import DTYPES, FLOATS, INTEGERS, Shape

EXPORT = "export"  # in place of a level
_SMALL = (1, 2, 2, 3, 3, 3, 4, 4, 5, 6)
_VECTOR = (7, 8, 9, 13, 15, 16, 17, 18, 24, 31, 32, 33, 40, 63, 65)  # around 8, 16 and 32 lanes
_LARGE = (127, 130, 257, 513, 1025, 2049, 4097, 8195, 16385, 40001, 66000)  # threads, chunked sums
_DTYPE_WEIGHTS = dict(zip(DTYPES, (6, 3, 3, 3, 5, 3, 1.5, 2, 2.5, 3.5, 1, 0.3)))
_VARIATIONS = ("sizes", "sizes", "sizes", "layouts", "aliasing", "scalars")
# Settings that Inductor's users are told to try.
_OPTIONS: tuple[tuple[str, Any], ...] = (
    ("cpp.dynamic_threads", True),
    ("cpp.enable_tiling_heuristics", False),
    ("cpp.fallback_scatter_reduce_sum", False),
    ("cpp.enable_concat_linear", True),
    ("aggressive_fusion", True),
    ("emulate_precision_casts", True),
    ("force_layout_optimization", True),
    ("memory_planning", True),
    ("efficient_conv_bn_eval_fx_passes", True),
    ("force_pointwise_cat", True),
    ("keep_output_stride", False),
    ("comprehensive_padding", False),
    ("split_reductions", True),
)


@dataclass
class Profile:
    random: Random
    dtypes: Sequence[str]  # the first is the usual one
    sizes: Sequence[int]
    budget: int  # of elements in a new tensor
    calls: int = 1
    varies: frozenset[str] = frozenset()  # between the calls
    training: bool = False
    threads: int = 1
    exports: bool = False  # numbers are then constants, and strides are lost
    strided: float = 0.0  # the share of arguments that are not contiguous
    values: str = "whole"  # or "fractions", "special", "extreme"
    options: dict[str, Any] = field(default_factory=dict)
    _resized: dict[tuple[int, int], int] = field(default_factory=dict)

    @property
    def is_symbolic(self) -> bool:
        return "sizes" in self.varies or bool(self.options.get("dynamic"))

    def dtype(self) -> str:
        return self.dtypes[0] if self.random.random() < 0.6 else self.random.choice(self.dtypes)

    def size(self) -> int:
        return self.random.choice(self.sizes)

    def shape(self, rank: int | None = None) -> Shape:
        if rank is None:
            (rank,) = self.random.choices(range(6), (0.3, 3, 7, 4, 2.5, 0.3))
        sizes = [self.size() for _ in range(rank)]
        while prod(sizes) > self.budget:
            sizes[self.random.randrange(rank)] = self.random.choice(_SMALL[:5])
        return tuple(sizes)

    def resized(self, shape: Shape, call: int) -> Shape:
        """Equal sizes stay equal, so that most statements fit every call."""
        if not call or "sizes" not in self.varies:
            return shape
        for size in shape:
            if (call, size) not in self._resized:
                other = max(size + self.random.choice((-1, 1, 1, 2, 3, size)), 1)
                self._resized[call, size] = other if size > 1 and self.random.random() < 0.6 else size
        return tuple(self._resized[call, size] for size in shape)

    def sharpen(self) -> None:
        """On ordinary values, an operator by itself has been tested by PyTorch."""
        if self.values in ("whole", "fractions") and self.random.random() < 0.6:
            self.values = (
                self.random.choice(("special", "extreme")) if self.dtypes[0] in FLOATS else "extreme"
            )
        self.sizes = [*self.sizes, 4, 9]

    def inductor(self, name: str, value: Any) -> None:
        self.options.setdefault("options", {})[name] = value


def draw_profile(random: Random, allowed: Sequence[str], level: str) -> Profile:
    def chance(share: float) -> bool:
        return random.random() < share

    dtypes = random.choices(
        allowed, [_DTYPE_WEIGHTS[name] for name in allowed], k=random.choice((1, 2, 2, 3))
    )
    if "float32" in allowed and chance(0.25):
        dtypes = ["float32", *dtypes[1:]]
    sizes, budget, threads = random.choices(_SMALL, k=4), 1500, 1
    if level.startswith("inductor") and level != "inductor-passes":
        if chance(0.08):
            sizes[:2], budget, threads = (
                random.choices(_LARGE + _VECTOR[-4:], k=2),
                140_000,
                random.choice((1, 2, 3)),
            )
        elif chance(0.5):
            sizes[:2], budget, threads = random.choices(_VECTOR, k=2), 12_000, 2 if chance(0.12) else 1
    if chance(0.05):
        sizes[-1] = 0
    profile = Profile(random, dtypes, sizes, budget, threads=threads, strided=random.choice((0, 0.2, 0.6)))
    (profile.values,) = random.choices(("whole", "fractions", "special", "extreme"), (55, 12, 19, 14))
    # Special values mean nothing to the other dtypes.
    wanted = {"special": FLOATS, "extreme": INTEGERS + FLOATS[:1]}.get(profile.values, ())
    if dtypes[0] not in wanted and (suiting := [name for name in wanted if name in allowed]):
        profile.dtypes = dtypes = [random.choice(suiting), *dtypes[1:]]
    if level == EXPORT:
        options = {"dynamic": True} if chance(0.07) else {}
        return replace(profile, exports=True, strided=0.0, options=options)
    if level == "aoti":  # it exports one call, without gradients
        return profile
    profile.training = chance(0.13)
    if profile.training and "float32" in allowed and not dtypes[0].startswith(("float", "bfloat")):
        profile.dtypes = ["float32", *dtypes]
    if chance(0.13):
        profile.varies = frozenset(random.sample(_VARIATIONS, random.choice((1, 1, 2))))
        profile.calls = 3 if "scalars" in profile.varies or chance(0.15) else 2
    if chance(0.07):
        profile.options["dynamic"] = chance(0.92)
    if chance(0.08):
        profile.options["fullgraph"] = True  # which also traces `item()` and data-dependent shapes
    if level.startswith("inductor") and chance(0.1):
        profile.inductor(*random.choice(_OPTIONS))
    if level.startswith("inductor") and not profile.training and chance(0.04):
        profile.inductor("freezing", True)
    return profile

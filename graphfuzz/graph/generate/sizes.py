"""How large a graph's tensors are. Most are tiny, but blocked kernels and threads need far more."""

from collections.abc import Sequence
from math import prod
from random import Random

from graphfuzz_operators import Call, Operator, TensorType
from graphfuzz_operators.elementwise import Elementwise
from graphfuzz_operators.products import SumOfProducts
from graphfuzz_operators.terms import Shape

MAX_DIM = 512
USUAL_ELEMENTS = 2048
MOST_ELEMENTS = 2**16  # more than random nodes get, for blocked layouts and for pieces of users' models

_DIMS = (1, 1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 4, 5, 5, 6, 7, 8, 8, 9)
_VECTOR_WIDTHS = (15, 16, 16, 17, 31, 32, 33, 64)
_MOST_WORK = 2**27  # about the multiplications of one node in the reference
_LONGEST_SQUARED = 1100  # an axis along which the work may be quadratic, as in attention or a transform


class Sizes:
    """Those of one graph."""

    least = 0  # elements of its largest tensor
    most = USUAL_ELEMENTS  # of any that a spec draws
    is_solvable = True  # Z3 may be asked for a node

    def __init__(self, random: Random) -> None:
        self.random = random

    def dim(self) -> int:
        return self.random.choice(_VECTOR_WIDTHS if self.random.random() < 0.09 else _DIMS)

    def shape(self, rank: int) -> Shape | None:
        """Of the first tensor, if it is not to be drawn dim by dim."""
        return None

    def affords(self, op: Operator, call: Call, results: Sequence[TensorType]) -> bool:
        return all(dim <= MAX_DIM for type_ in (*call.operands, *results) if type_ for dim in type_.shape)


class TimedSizes(Sizes):
    """Large enough for a run to be timed."""

    least, most = 2**13, 2**17

    def __init__(self, random: Random) -> None:
        super().__init__(random)
        self._scale = random.choice((4, 8, 16, 64))

    def dim(self) -> int:
        dim = super().dim()
        return dim if dim == 1 else min(dim * self._scale, MAX_DIM)


class TiledSizes(Sizes):
    """Up to a million elements, with dims at and beside the sizes of tiles and blocks."""

    least, most, is_solvable = 2 * USUAL_ELEMENTS, 2**20, False

    def __init__(self, random: Random) -> None:
        super().__init__(random)
        self._bits = random.triangular(12, 20, 15)  # of the first tensor's size; the smaller cost less

    def dim(self) -> int:
        return super().dim() if self.random.random() < 0.5 else self._near_a_tile(self.random.uniform(4, 9))

    def shape(self, rank: int) -> Shape:
        shares = [self.random.random() ** 2 + 1e-9 for _ in range(rank)]
        return tuple(self._near_a_tile(self._bits * share / sum(shares)) for share in shares)

    def _near_a_tile(self, bits: float) -> int:
        if bits < 3:
            return round(2**bits)
        tile = self.random.choice((4, 4, 4, 4, 3, 5)) << (round(bits) - 2)
        return tile + self.random.choice((0, 0, 1, 1, -1, -1, 3, tile // 8 + 1))

    def affords(self, op: Operator, call: Call, results: Sequence[TensorType]) -> bool:
        if isinstance(op, Elementwise) or op.moves_bits or op.family in ("Scatter", "Reduce"):
            return True
        if isinstance(op, SumOfProducts):
            return prod(results[0].shape) * op.terms(call) <= _MOST_WORK
        shapes = [type_.shape for type_ in (*call.operands, *results) if type_]
        longest = max((dim for shape in shapes for dim in shape), default=1)
        return longest <= _LONGEST_SQUARED and max(map(prod, shapes)) * longest <= _MOST_WORK // 4

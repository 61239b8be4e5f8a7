"""What to generate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate

from onnx_ir import DataType

from graphfuzz.errors import InputError
from graphfuzz.sandbox.target import choose
from graphfuzz_operators import OPERATORS, Operator
from graphfuzz_operators.dtypes import ALL, NAMES
from graphfuzz_operators.schema import NEWEST_OPSET

OLDEST_OPSET = 13
DEFAULT_MAX_OPSET = 26  # with no backend to ask
DEFAULT_DTYPES = ALL - {DataType.BFLOAT16}
DTYPE_WEIGHTS = dict.fromkeys(sorted(ALL), 0.4) | {
    DataType.FLOAT: 7.0,
    DataType.DOUBLE: 2.5,
    DataType.FLOAT16: 2.0,
    DataType.INT32: 2.0,
    DataType.INT64: 2.0,
    DataType.UINT8: 1.0,
    DataType.BOOL: 1.0,
}


@dataclass(frozen=True)
class Menu:
    """The operators and dtypes that may appear."""

    operators: frozenset[str] = field(default_factory=lambda: frozenset(OPERATORS))
    dtypes: frozenset[DataType] = DEFAULT_DTYPES

    @classmethod
    def parse(cls, operators: Sequence[str], excluded: Sequence[str], dtypes: Sequence[str]) -> "Menu":
        names = sorted(OPERATORS)
        wanted = {choose("operator", name, names) for name in operators} or set(names)
        wanted -= {choose("operator", name, names) for name in excluded}
        by_name = {NAMES[dtype]: dtype for dtype in sorted(DEFAULT_DTYPES)}
        types = frozenset(by_name[choose("dtype", name, list(by_name))] for name in dtypes)
        menu = cls(frozenset(wanted), types or DEFAULT_DTYPES)
        if not menu.opsets(NEWEST_OPSET):
            raise InputError("none of the chosen operators takes any of the chosen dtypes")
        return menu

    @cache  # noqa: B019  (a process has one or two menus)
    def opsets(self, newest: int) -> list[int]:
        """Those that offer something."""
        opsets = range(OLDEST_OPSET, min(newest, NEWEST_OPSET) + 1)
        return [
            opset for opset in opsets if any(self.choices(opset, dtype, None)[0] for dtype in self.dtypes)
        ]

    @cache  # noqa: B019
    def choices(self, opset: int, dtype: DataType, rank: int | None) -> tuple[list[Operator], list[float]]:
        """The operators that take such a lead operand, with their cumulative weights."""
        operators = [
            op
            for op in map(OPERATORS.__getitem__, sorted(self.operators))
            if dtype in lead_dtypes(op, opset) & self.dtypes and (rank is None or rank in op.ranks)
        ]
        return operators, list(accumulate(op.weight for op in operators))


@cache
def lead_dtypes(op: Operator, opset: int) -> frozenset[DataType]:
    signature = op.signature(opset)
    return signature.input(op.lead).dtypes & op.dtypes if signature else frozenset()


@cache
def feature(op: Operator, opset: int, dtype: DataType) -> str:
    """The unit in which a compiler supports things, such as "Conv-22:float64"."""
    signature = op.signature(opset)
    assert signature is not None
    return f"{op.name}-{signature.version}:{NAMES[dtype]}"


@dataclass(frozen=True)
class Options:
    nodes: int = 10
    menu: Menu = field(default_factory=Menu)
    always_solve: bool = False  # skip the fast path, and send every node through Z3
    max_opset: int = DEFAULT_MAX_OPSET
    steering: Mapping[str, float] = field(default_factory=dict)  # the chance that a drawn feature is kept

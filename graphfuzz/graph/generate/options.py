"""What to generate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import accumulate
from typing import Any

from onnx_ir import DataType

from graphfuzz.errors import InputError
from graphfuzz.sandbox.target import choose
from graphfuzz_operators import OPERATORS, Operator
from graphfuzz_operators.dtypes import ALL, ANY, NAMES, NARROW
from graphfuzz_operators.schema import NEWEST_OPSET

OLDEST_OPSET = 7
DEFAULT_MAX_OPSET = 26  # with no backend to ask
CONTROL_FLOW = (*("If", "Loop", "Scan") * 3, "SequenceMap")  # as often as each is drawn
DTYPE_WEIGHTS = dict.fromkeys(sorted(ALL), 0.4) | {
    DataType.FLOAT: 7.0,
    DataType.DOUBLE: 2.5,
    DataType.FLOAT16: 2.0,
    DataType.INT32: 2.0,
    DataType.INT64: 2.0,
    DataType.UINT8: 1.0,
    DataType.BOOL: 1.0,
}
DTYPE_WEIGHTS |= dict.fromkeys(NARROW, 0.1)


@dataclass(frozen=True)
class Menu:
    """The operators and dtypes that may appear."""

    operators: frozenset[str] = field(default_factory=lambda: frozenset(OPERATORS))
    dtypes: frozenset[DataType] = ANY
    oldest_opset: int = OLDEST_OPSET

    @classmethod
    def parse(cls, operators: Sequence[str], excluded: Sequence[str], dtypes: Sequence[str]) -> "Menu":
        names = sorted(OPERATORS)
        wanted = {choose("operator", name, names) for name in operators} or set(names)
        wanted -= {choose("operator", name, names) for name in excluded}
        by_name = {NAMES[dtype]: dtype for dtype in sorted(ANY)}
        types = frozenset(by_name[choose("dtype", name, list(by_name))] for name in dtypes)
        menu = cls(frozenset(wanted), types or ANY)
        if not menu.opsets(NEWEST_OPSET):
            raise InputError("none of the chosen operators takes any of the chosen dtypes")
        return menu

    @cache  # noqa: B019
    def within(self, namespaces: frozenset[str]) -> "Menu":
        """Without the operators of other domains than these and the default one, unless it has no others."""
        kept = self.operators - {op.name for op in self.specs() if op.namespace not in {"", *namespaces}}
        return Menu(kept, self.dtypes) if kept else self

    @cache  # noqa: B019
    def of_types(self, op_types: frozenset[str]) -> "Menu":
        """Only the operators with those names in any domain, unless none of them can begin a graph."""
        menu = Menu(frozenset(x for x in self.operators if x.rpartition(".")[2] in op_types), self.dtypes)
        return menu if menu.starts(NEWEST_OPSET) else self

    @cache  # noqa: B019
    def without_dtypes(self, names: frozenset[str]) -> "Menu":
        """Unless nothing could then begin a graph."""
        menu = Menu(self.operators, frozenset(dtype for dtype in self.dtypes if NAMES[dtype] not in names))
        return menu if menu.starts(NEWEST_OPSET) else self

    @cache  # noqa: B019
    def since(self, opset: int) -> "Menu":
        """Without older opsets, unless nothing could then begin a graph."""
        menu = replace(self, oldest_opset=max(opset, self.oldest_opset))
        return menu if menu.starts(NEWEST_OPSET) else self

    def specs(self) -> list[Operator]:
        return [OPERATORS[name] for name in sorted(self.operators) if name in OPERATORS]

    @cache  # noqa: B019  (a process has one or two menus)
    def opsets(self, newest: int) -> list[int]:
        """Those that offer something."""
        opsets = range(self.oldest_opset, min(newest, NEWEST_OPSET) + 1)
        return [
            opset for opset in opsets if any(self.choices(opset, dtype, None)[0] for dtype in self.dtypes)
        ]

    @cache  # noqa: B019
    def starts(self, newest: int) -> list[tuple[Operator, list[int]]]:
        """Each operator that can begin a graph, with the opsets at which it can."""
        operators = [op for op in self.specs() if op.weight]
        pairs = [
            (op, [n for n in self.opsets(newest) if lead_dtypes(op, n) & self.dtypes]) for op in operators
        ]
        return [(op, opsets) for op, opsets in pairs if opsets]

    @cache  # noqa: B019
    def choices(self, opset: int, dtype: DataType, rank: int | None) -> tuple[list[Operator], list[float]]:
        """The operators that take such a lead operand, with their cumulative weights."""
        if rank is None:
            candidates = self.specs() if dtype in self.dtypes else []
            operators = [op for op in candidates if op.weight and dtype in lead_dtypes(op, opset)]
        else:
            operators = [op for op in self.choices(opset, dtype, None)[0] if rank in op.ranks]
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


def refinements(unit: str, dtypes: Sequence[DataType | None], attributes: Mapping[str, Any]) -> list[str]:
    """What else a node of that feature may be refused for: its mix of dtypes, and each of its modes."""
    # A mode is a word, which an Einsum's equation is not.
    finer = [f"{unit} {k}={v}" for k, v in attributes.items() if isinstance(v, str) and k != "equation"]
    if len(mix := dict.fromkeys(filter(None, dtypes))) > 1:
        finer.append(f"{unit} with {'/'.join(NAMES[dtype] for dtype in mix)}")
    return finer


@dataclass(frozen=True)
class Generation:
    nodes: int = 10
    menu: Menu = field(default_factory=Menu)
    always_solve: bool = False  # skip the fast path, and send every node through Z3
    max_opset: int = DEFAULT_MAX_OPSET
    steering: Mapping[str, float] = field(default_factory=dict)  # the chance that a drawn feature is kept
    usage: Mapping[str, int] = field(default_factory=dict)  # of each feature so far; rare ones are favoured
    focus: Sequence[str] = ()  # passes to aim at
    patterns: bool = True
    wide: bool = False  # some cases are tiled, or whole blocks, or have special values or model features
    feeds_initializers: bool = True
    functions: bool = True  # if not, a local function is always named like an operator
    large: bool = False  # tensors big enough to be timed
    tiled: bool = False  # tensors of up to a million whole numbers
    static: bool = False  # no control flow and no symbolic dims, which torch programs cannot hold
    traced: bool = False  # though static, it may have control flow and special values, as JAX programs can

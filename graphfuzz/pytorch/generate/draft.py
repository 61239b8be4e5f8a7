"""A program under construction. A statement is kept once the worker has run it eagerly in every call."""

import ast
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, TypeVar

from graphfuzz.pytorch.generate.near_miss import near_miss
from graphfuzz.pytorch.generate.profile import Profile
from graphfuzz.pytorch.source import Source
from graphfuzz.pytorch.syntax import uses
from graphfuzz.pytorch.tensors import COMPLEX, FLOATS, INTEGERS, Data, Shape, laid_out
from graphfuzz.pytorch.words import operators_in
from graphfuzz.sandbox.outcome import Outcome, ServiceFailed
from graphfuzz.sandbox.worker import Worker

T = TypeVar("T")
_SPECIAL = ("inf", "-inf", "nan", "-0.0", "0.0", "1.0", "-2.0", "3.0")
_FAR = (
    "1e-30",
    "-1e-8",
    "1e-4",
    "0.5",
    "-0.5",
    "2.5",
    "-1.0",
    "30.0",
    "-90.0",
    "100.0",
    "6e4",
    "-1e10",
    "1e20",
)
_STEP_SECONDS = 20


class Refused(Exception):
    """Eager does not take the statement, or its result is undefined."""


@dataclass
class Value:
    name: str
    shape: Shape
    dtype: str
    strides: Sequence[int] = ()
    grad: bool = False
    storage: int = 0
    writable: bool = True
    useless: float = 0.0  # the share of its elements that are NaN or unjudged

    def __str__(self) -> str:
        return self.name

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOATS


def _value(name: str, facts: dict[str, Any]) -> Value:
    return replace(Value(name, **facts), shape=tuple(facts["shape"]))


class Draft:
    def __init__(self, worker: Worker, profile: Profile, start: Source | None = None) -> None:
        self.worker, self.profile, self.random = worker, profile, profile.random
        self.source = start or Source(calls=((),) * profile.calls)
        self.values: list[Value] = []
        self.constants: list[str] = []
        self.fine_features: set[str] = set()
        self.fans_out = (
            False  # statements read arguments and constants, so that none can hide another's fault
        )
        self.banned: frozenset[str] = frozenset()  # operators
        self.stray: int | None = None  # after so many more statements, one is a near miss
        self._pending: list[Value] = []  # arguments that the worker has not made yet
        self._setup = ["\n".join(self.source.header)] * profile.calls
        self._scalars: list[tuple[str, type]] = []
        self._count = max(map(int, re.findall(r"\b[a-z]+(\d{1,4})\b", self.source.text)), default=0)
        for place, name in enumerate(self.source.parameters):
            self._pending.append(Value(name, (), ""))
            lines = (
                [*(() if place else self.source.setup), f"{name} = {call[place]}"]
                for call in self.source.calls
            )
            self._setup = ["\n".join([setup, *more]) for setup, more in zip(self._setup, lines)]
        worker.service("open bench", calls=profile.calls, training=profile.training)

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def pick(self, *choices: T) -> T:
        return self.random.choice(choices)

    def word(self, choices: str) -> str:
        return self.random.choice(choices.split())

    def weighted(self, *forms: tuple[float, str | Callable[[], str]]) -> str:
        """A form that makes operands is a function, so that only the chosen one does."""
        (form,) = self.random.choices([form for _, form in forms], [weight for weight, _ in forms])
        return form if isinstance(form, str) else form()

    def name(self, stem: str) -> str:
        self._count += 1
        return f"{stem}{self._count}"

    # Statements

    def let(self, expression: str, vague: bool = False) -> Value:
        """Of a tuple, the first or some of its items. Unless `vague`, most elements must be judged."""
        name = self.name("t")
        statement = self._strayed(f"{name} = {expression}")
        facts = self._step(statement, [name])[name]
        if isinstance(facts, list):
            return self._unpack(name, statement, facts)
        if facts is None or (facts["useless"] > 0.75 and not vague):
            raise Refused
        self._keep(statement)
        return self._add(name, facts)

    def do(self, statement: str, defines: Sequence[str] = (), touches: Sequence[Value] = ()) -> None:
        """`touches` are values whose shape or strides it may change."""
        statement = self._strayed(statement)
        found = self._step(statement, [*defines, *map(str, touches)])
        self._keep(statement)
        for name, facts in found.items():
            if isinstance(facts, dict):
                self._add(name, facts)

    def probe(self, expression: str) -> Value:
        """What it would give, without a statement for it."""
        return _value(expression, self._step(f"probed = {expression}", ["probed"])["probed"])

    def declare(self, stem: str, expression: str) -> str:
        """A global, such as a module."""
        name = self.name(stem)
        self.define(f"{name} = {expression}")
        return name

    def define(self, statement: str) -> None:
        self.source = replace(self.source, header=(*self.source.header, statement))
        self._setup = [f"{setup}\n{statement}" for setup in self._setup]

    def _strayed(self, statement: str) -> str:
        if self.stray is None:
            return statement
        self.stray = self.stray - 1 if self.stray else None
        return statement if self.stray is not None else near_miss(statement, self.random)

    def _step(self, statement: str, names: Sequence[str]) -> dict[str, Any]:
        if self.banned and self.banned.intersection(operators_in(ast.parse(statement).body)):
            raise Refused
        pending, setup = self._pending, self._setup
        self._pending, self._setup = [], [""] * self.profile.calls
        asked = [*names, *map(str, pending)]
        reply = self.worker.service("step", _STEP_SECONDS, setup=setup, statement=statement, names=asked)
        if "refused" in reply:
            if reply["in_setup"]:  # the calls are now out of step
                raise ServiceFailed(Outcome(message=reply["refused"]))
            raise Refused(reply["refused"])
        for value in pending:
            if facts := reply["values"].pop(value.name, None):
                self._add(value.name, facts)
        return reply["values"]

    def _keep(self, statement: str) -> None:
        self.source = replace(self.source, body=(*self.source.body, statement))

    def _add(self, name: str, facts: dict[str, Any]) -> Value:
        value = _value(name, facts)
        self.values = [*(other for other in self.values if other.name != name), value]
        return value

    def _unpack(self, name: str, statement: str, items: list[Any]) -> Value:
        good = [i for i, facts in enumerate(items) if isinstance(facts, dict) and facts["useless"] <= 0.75]
        if not good:
            raise Refused
        expression = statement.partition(" = ")[2]
        if len(good) == len(items) and 1 < len(items) <= 4:
            names = [self.name("t") for _ in items]
            found = self._step(f"{', '.join(names)} = {name}", names)
            self._keep(f"{', '.join(names)} = {expression}")
            return [self._add(item, found[item]) for item in names][0]  # noqa: RUF015
        index = self.random.choice(good)
        found = self._step(f"{name} = {name}[{index}]", [name])
        self._keep(f"{name} = {expression}[{index}]")
        return self._add(name, found[name])

    # Operands

    def some(self, fits: Callable[[Value], object] = lambda _: True) -> Value | None:
        """Mostly a recent one."""
        fitting = [value for value in self.values if fits(value)]
        if self.fans_out and self.chance(0.85):
            fitting = [value for value in fitting if value.name in (*self.source.parameters, *self.constants)]
        weights = [1.6**place for place in range(len(fitting))]
        return self.random.choices(fitting, weights)[0] if fitting else None

    def tensor(self, ranks: Iterable[int] = range(9), dtypes: Sequence[str] = ()) -> Value:
        """One at hand, or else a new argument."""
        ranks = list(ranks)
        found = self.some(lambda value: value.rank in ranks and (not dtypes or value.dtype in dtypes))
        if found and self.chance(0.93):
            return found
        shape, dtype = self.profile.shape(), self.profile.dtype()
        shape = shape if len(shape) in ranks else self.profile.shape(self.random.choice(ranks[:3]))
        return self.argument(shape, dtype if not dtypes or dtype in dtypes else dtypes[0])

    def like(self, shape: Shape, dtype: str, other_than: Value | None = None) -> Value:
        found = self.some(lambda v: (v.shape, v.dtype) == (shape, dtype) and v is not other_than)
        return found if found and self.chance(0.65) else self.argument(shape, dtype)

    def partner(self, x: Value, dtype: str = "", within: bool = False) -> Value:
        """One that broadcasts with `x`; if `within`, to its shape."""
        dtype = dtype or (x.dtype if self.chance(0.6) else "")

        def fits(y: Value) -> bool:
            sizes = zip(reversed(x.shape), reversed(y.shape))
            broadcasts = all(a == b or b == 1 or (a == 1 and not within) for a, b in sizes)
            return broadcasts and y.dtype == (dtype or y.dtype) and (y.rank <= x.rank or not within)

        if (found := self.some(lambda y: fits(y) and (y is not x or self.chance(0.2)))) and self.chance(0.6):
            return found
        shape = x.shape
        if self.chance(0.35):
            shape = tuple(
                1 if self.chance(0.35) else size for size in shape[self.random.randint(0, x.rank) :]
            )
        return self.argument(shape, dtype or self.profile.dtype())

    def index(self, shape: Shape, size: int, negative: bool = False) -> Value:
        low = -size if negative and self.chance(0.3) else 0
        return self.argument(shape, "int64", Data(low, max(size - 1, 0)))

    def argument(self, shape: Shape, dtype: str, data: Data | None = None) -> Value:
        profile = self.profile
        if prod(shape) > 2 * profile.budget + 4096:
            raise Refused
        grad = profile.training and dtype in FLOATS + COMPLEX and self.chance(0.8)
        twin = None if data or grad or profile.exports else self._twin(shape, dtype)
        data, seed = data or self._data(dtype), self.random.randrange(90)
        layout, strided = self.random.random(), self.chance(profile.strided)
        written = []
        for call in range(profile.calls):

            def dense(sizes: Shape, seed: int = seed + 2 * call) -> str:
                return data.written(sizes, dtype, seed)

            sizes = profile.resized(shape, call)
            if call and "layouts" in profile.varies:
                layout, strided = self.random.random(), self.chance(0.6)
            text = laid_out(dense, sizes, type(self.random)(layout)) if strided else dense(sizes)
            written.append(f"{text}.requires_grad_()" if grad else text)
        if twin:
            written = self._overlapping(twin, written, data)
        return self.given(written, shape, dtype)

    def given(self, written: Sequence[str], shape: Shape, dtype: str) -> Value:
        value = Value(self._parameter("x", written), shape, dtype)
        self._pending.append(value)
        return value

    def _parameter(self, stem: str, written: Sequence[str]) -> str:
        name = self.name(stem)
        self.source = self.source.with_argument(name, written)
        self._setup = [f"{setup}\n{name} = {text}" for setup, text in zip(self._setup, written)]
        return name

    def _data(self, dtype: str) -> Data:
        kind = self.profile.values if self.chance(0.7) else "whole"
        if kind == "special" and dtype in FLOATS:
            return Data(values=[*self.random.sample(_SPECIAL[:4], self.pick(1, 2, 4)), *_SPECIAL[4:]])
        if kind == "extreme" and dtype in INTEGERS:
            bits = int(dtype.partition("int")[2]) - dtype.startswith("int")
            least = 0 if dtype == "uint8" else -(2**bits)
            return Data(values=list(map(str, (least, 2**bits - 1, 2 ** (bits - 1) + 1, 0, 1, 3))))
        if kind == "extreme" and dtype in FLOATS and self.chance(0.5):
            return Data(values=self.random.sample(_FAR, 6))
        if kind == "extreme" and dtype in FLOATS:
            return Data(-9, 9, 10 ** self.pick(3, 6)) if self.chance(0.4) else Data(-300, 300)
        if kind == "fractions":
            return Data(-40, 40, self.pick(2, 4, 7, 10, 16))
        return self.pick(Data(), Data(), Data(), Data(1, 9), Data(0, 2), Data(-50, 50))

    def _twin(self, shape: Shape, dtype: str) -> Value | None:
        """An argument to share memory with."""
        share = 0.8 if "aliasing" in self.profile.varies else 0.05
        shared = {name for line in self.source.setup for name in uses(line).reads}
        fitting = (v for v in self._pending if (v.shape, v.dtype) == (shape, dtype))
        twin = next(fitting, None) or self.some(
            lambda v: v.name in self.source.parameters and v.shape == shape
        )
        return (
            twin if twin and twin.dtype == dtype and twin.name not in shared and self.chance(share) else None
        )

    def _overlapping(self, twin: Value, written: list[str], data: Data) -> list[str]:
        """In one call, it and its twin become views of one tensor."""
        call, place = self.random.randrange(self.profile.calls), self.source.parameters.index(twin.name)
        shape, base = self.profile.resized(twin.shape, call), self.name("base")
        first, second = base, self.pick(base, f"{base}.view({shape})", f"{base}.detach()")
        if shape and self.chance(0.7):
            first, second = self.random.sample((f"{base}[1:]", f"{base}[:-1]"), 2)
            shape = (shape[0] + 1, *shape[1:])
        elif len(shape) == 2 and shape[0] == shape[1]:
            second = f"{base}.t()"
        line = f"{base} = {data.written(shape, twin.dtype, self.random.randrange(90))}"
        calls = [list(arguments) for arguments in self.source.calls]
        calls[call][place] = first
        self.source = replace(self.source, setup=(*self.source.setup, line), calls=tuple(map(tuple, calls)))
        self._setup[call] += f"\n{line}\n{twin} = {first}"
        return [second if number == call else text for number, text in enumerate(written)]

    def scalar(self, dtype: str = "float32") -> str:
        """A Python number that suits tensors of that dtype: a constant, an argument, or a size."""
        whole = dtype in INTEGERS or dtype == "bool" or self.chance(0.4)
        numbers: tuple[float, ...] = (
            (0, 1, 1, 2, 2, 3, 5, -1, -2, -3) if whole else (0.5, 1.0, 2.0, -1.5, 0.0, 2.5, 0.25, -1.0, 0.1)
        )
        numbers = tuple(abs(n) for n in numbers) if dtype == "uint8" else numbers
        if dtype == "bool" and self.chance(0.6):
            return self.pick("True", "False")
        if self.profile.values == "special" and dtype in FLOATS and self.chance(0.3):
            return self.pick("inf", "(-inf)", "nan", "(-0.0)")
        if self.profile.values == "extreme" and self.chance(0.15):
            return self.word("127 255 (-128) 100 64" if whole else "1e-10 1e10 (-100.0) 0.3")
        if self.profile.is_symbolic and self.chance(0.3) and (x := self.some(lambda value: value.rank)):
            return self.size_formula(x, whole)
        if self.chance(0.7 if "scalars" in self.profile.varies else 0.003 if self.profile.exports else 0.06):
            earlier = [name for name, kind in self._scalars if kind is type(numbers[0])]
            if earlier and self.chance(0.6):
                return self.random.choice(earlier)
            drawn = self.random.sample(numbers, self.profile.calls)
            drawn = drawn if "scalars" in self.profile.varies else drawn[:1] * len(drawn)
            self._scalars.append((self._parameter("s", list(map(str, drawn))), type(numbers[0])))
            return self._scalars[-1][0]
        number = self.random.choice(numbers)
        return f"({number})" if number < 0 else str(number)

    def size_formula(self, x: Value, whole: bool = True) -> str:
        n, k = f"{x}.shape[{self.random.randrange(x.rank)}]", self.pick(2, 3, 4, 7)
        forms = [
            n,
            n,
            f"{x}.numel()",
            f"({n} // {k})",
            f"({n} % {k})",
            f"(({k} - {n}) // 2)",
            f"(-{n} % {k})",
        ]
        forms += [
            f"min({n}, {k})",
            f"max({n} - {k}, 1)",
            f"round({n} / {k})",
            f"int({n} * 0.7)",
            f"abs({k} - {n})",
        ]
        return self.random.choice(
            forms if whole else [f"({n} / {k})", f"({n} ** -0.5)", f"(1 / {n})", f"({n} * 0.5)"]
        )

    def size(self, x: Value, axis: int) -> str:
        return f"{x}.shape[{axis}]" if self.profile.is_symbolic else str(x.shape[axis])

    def axis(self, x: Value) -> int:
        if not x.rank:
            raise Refused
        return self.random.randrange(x.rank) - (x.rank if self.chance(0.25) else 0)

    def finished(self, outputs: Sequence[str] = ()) -> Source:
        """It returns what no statement reads, and now and then something that one does."""
        read = {name for line in self.source.body if uses(line).is_pure for name in uses(line).reads}
        used = {name for line in self.source.body for name in (*uses(line).reads, *uses(line).defines)}
        made = [value.name for value in self.values if value.name not in self.source.parameters]
        ends = [name for name in made if name not in read]
        ends += [v.name for v in self.values if v.name in used and v.name not in ends and self.chance(0.07)]
        source = replace(self.source, options=self.profile.options)
        return replace(source, outputs=tuple(dict.fromkeys([*outputs, *ends])) or (self.values[-1].name,))

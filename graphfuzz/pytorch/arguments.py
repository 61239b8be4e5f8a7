"""Edits that make a program's arguments simpler, from what the worker records of them."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import ceil, floor, prod
from typing import Any

from graphfuzz.pytorch.source import Source
from graphfuzz.pytorch.syntax import callee, rewritten, substituted, whole_number
from graphfuzz.pytorch.tensors import Data, Shape, literal, permuted

Recorded = dict[str, Any]
Inspect = Callable[[Source], list[dict[str, Any]]]  # for each call; none if the program does not load

_PLAIN = re.compile(r"randint\(-?\d+, \d+, \([\d, ]*\), seed=\d+\)(\.float\(\))?")
_WRITTEN_OUT = 12  # elements, up to which a literal reads better than a formula
_MAKERS = ("randint", "rand", "randn", "ones", "zeros", "full", "expand", "view", "Parameter")


def as_recorded(value: Recorded, seed: int) -> str:
    """With its values if they are few, and its axes in their order in memory."""
    if "number" in value:
        return repr(value["number"])
    shape, strides = tuple(value["shape"]), value["strides"]
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis] if shape[axis] > 1 else 0)
    long = [axis for axis in order if shape[axis] > 1]
    if long == sorted(long) and value["values"] is not None:
        return _graded(literal(value["values"], shape, value["dtype"]), value)
    return _graded(permuted(lambda sizes: drawn(value, sizes, seed), shape, order), value)


def drawn(value: Recorded, shape: Shape, seed: int, dtype: str = "") -> str:
    """Small whole numbers; within the recorded range, where that may matter, as for indices and divisors."""
    low, high = value["range"]
    if low >= 0 or value["dtype"] == "int64":
        data = Data(max(min(ceil(low), 1), -4), max(min(floor(high), 9), min(ceil(low), 1)))
        data = data if value["dtype"] == "int64" else Data(data.low, 9)
    else:
        data = Data()
    return data.written(shape, dtype or value["dtype"], seed)


def _graded(text: str, value: Recorded) -> str:
    return f"{text}.requires_grad_()" if value["grad"] else text


def with_arguments(source: Source, changes: Mapping[int, Sequence[str]]) -> Source:
    """`changes` has, for some parameters, the argument of each call."""
    calls = [
        [changes[p][c] if p in changes else text for p, text in enumerate(call)]
        for c, call in enumerate(source.calls)
    ]
    return replace(source.with_prelude(), calls=tuple(map(tuple, calls))).pruned()


def plain_arguments(source: Source, inspect: Inspect) -> Iterator[Source]:
    """Contiguous, of small whole numbers, without gradients, float32: all together, then each."""
    columns = list(zip(*(call["arguments"] for call in inspect(source))))
    tensors = {p: column for p, column in enumerate(columns) if all(v and "shape" in v for v in column)}
    texts = {place: [call[place] for call in source.calls] for place in tensors}

    def plain(place: int, dtype: str = "") -> list[str]:
        return [
            _graded(drawn(value, tuple(value["shape"]), place + call, dtype), value)
            for call, value in enumerate(tensors[place])
        ]

    def is_drawn(text: str) -> bool:
        return bool(
            re.fullmatch(rf"{_PLAIN.pattern}(\.(?!t\(|div|permute|expand|contiguous)\w+\([\w.]*\))*", text)
        )

    ways: list[dict[int, Sequence[str]]] = [
        {
            p: [text.replace(".requires_grad_()", "") for text in texts[p]]
            for p in tensors
            if "_grad_" in texts[p][0]
        },
        {p: plain(p) for p in tensors if not all(map(is_drawn, texts[p])) and _count(tensors[p]) > 0},
        {p: plain(p, "float32") for p in tensors if tensors[p][0]["dtype"] != "float32"},
        {  # it needs its values, or its layout, but not the user's code that made them
            p: [as_recorded(value, p) for value in tensors[p]]
            for p in tensors
            if any("given[" in text for text in texts[p])
        },
    ]
    for way in filter(None, ways):
        yield with_arguments(source, way)
        yield from (with_arguments(source, {place: way[place]}) for place in way if len(way) > 1)
    for place, column in enumerate(columns):
        if all(value and "number" in value for value in column):
            numbers = [repr(value["number"]) for value in column]
            names = {source.parameters[place]: numbers[0]}
            body, outputs = (
                tuple(substituted(s, names) for s in part) for part in (source.body, source.outputs)
            )
            yield replace(source.with_prelude(), body=body, outputs=outputs).pruned()
            yield with_arguments(source, {place: numbers})


def _count(column: Sequence[Recorded]) -> int:
    return max(prod(value["shape"]) for value in column)


def smaller_sizes(source: Source, _: Inspect) -> Iterator[Source]:
    """Each size changes wherever it stands in a shape; all of them at once, if that will do."""
    found: list[int] = []
    for text in (*source.setup, *(argument for call in source.calls for argument in call)):
        _resized(text, lambda size: found.append(size) or size)  # type: ignore[func-returns-value]
    sizes = sorted(set(found), reverse=True)
    tables = [{size: 2 for size in sizes if size > 2}, {size: 3 for size in sizes if size > 3}]
    tables += [
        {size: new}
        for size in sizes
        if size > 4
        for new in dict.fromkeys((2, 9, 17, size // 2 + 1))
        if new < size
    ]
    tables += [{0: 2}] if 0 in sizes else []
    for table in filter(None, tables):

        def change(texts: Sequence[str], table: dict[int, int] = table) -> tuple[str, ...]:
            return tuple(_resized(text, lambda size: table.get(size, size)) for text in texts)

        fields = {name: change(getattr(source, name)) for name in ("body", "outputs", "setup", "header")}
        yield replace(source, **fields, calls=tuple(map(change, source.calls)))  # type: ignore[arg-type]


def _resized(statement: str, new: Callable[[int], int]) -> str:
    def sized(node: ast.AST) -> ast.AST:
        return node if (size := whole_number(node)) is None else ast.Constant(new(size))

    def rewrite(node: ast.AST) -> None:
        if isinstance(node, ast.Call) and (name := callee(node).rpartition(".")[2]) in _MAKERS:
            shapes = [argument for argument in node.args if isinstance(argument, ast.Tuple)]
            for shape in shapes:
                shape.elts = list(map(sized, shape.elts))  # type: ignore[arg-type]
            if not shapes and name != "randint":
                node.args = list(map(sized, node.args))  # type: ignore[arg-type]

    return statement if "randint(low" in statement else rewritten(statement, rewrite)


def written_out(source: Source, inspect: Inspect) -> Iterator[Source]:
    """Literals, if every tensor is small enough that the formula for them can go."""
    columns = list(zip(*(call["arguments"] for call in inspect(source))))
    formulas = [
        place for place in range(len(columns)) if any("randint(" in call[place] for call in source.calls)
    ]
    if formulas and all(
        value and value.get("values") is not None for place in formulas for value in columns[place]
    ):
        literals = {place: [as_recorded(value, 0) for value in columns[place]] for place in formulas}
        few = all(_count(columns[place]) <= _WRITTEN_OUT for place in formulas)
        if few and not any("randint(" in text for texts in literals.values() for text in texts):
            yield with_arguments(source, literals)

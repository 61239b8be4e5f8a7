"""A graph as a JAX function, for XLA. No name from the model reaches the source."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from onnx_ir import DataType

from graphfuzz.graph.evaluate.cell import UNKNOWN, Cell, to_cell
from graphfuzz.graph.evaluate.run import Run
from graphfuzz.graph.evaluate.walker import scan_ways, unfolds
from graphfuzz.graph.formats.jax_rules import RULES
from graphfuzz.graph.formats.jax_rules.site import Site, array_source, dtype_source
from graphfuzz.graph.ir.graph import Declared, Graph, Node
from graphfuzz.oracle.check import Untranslatable
from graphfuzz.sandbox.outcome import Program
from graphfuzz_backends.xla import IMPORTS, Xla
from graphfuzz_operators import Invalid, TensorType
from graphfuzz_operators.dtypes import ANY, NAMES
from graphfuzz_operators.packed import Packed
from graphfuzz_operators.spec import as_list

WRITTEN_OPERATORS = frozenset({*RULES, "If", "Loop", "Scan"})
_DTYPES = frozenset(dtype for dtype in ANY if NAMES[dtype] not in Xla.declined_dtypes)
_LITERAL_ELEMENTS = 4096  # a larger constant becomes an argument, or its text would take longer than XLA


def jax_program(run: Run) -> Program:
    """It defines `model`, and `shapes` for its arguments."""
    writer = _Writer(run)
    results = writer.block(run.graph)
    arguments = writer.arguments
    shapes = (
        f"jax.ShapeDtypeStruct({x.shape}, {dtype_source(DataType.from_numpy(x.dtype))})"
        for x in arguments.values()
    )
    function = _function("model", list(arguments), writer.lines, f"[{', '.join(results)}]")
    parts = "\n".join(IMPORTS), "\n".join(function), f"shapes = [{', '.join(shapes)}]\n"
    return Program("\n\n\n".join(parts).encode(), arguments)


def _function(name: str, parameters: Sequence[str], lines: Sequence[str], result: str) -> list[str]:
    return [f"def {name}({', '.join(parameters)}):", *(f"    {x}" for x in (*lines, f"return {result}"))]


def _tuple(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _lacks(what: str) -> NoReturn:
    raise Untranslatable(f"graphfuzz has no JAX form of {what}")


def _data(node: Node) -> Sequence[str]:
    return node.reads if node.bodies else node.operands


def _needed(graph: Graph) -> list[Node]:
    """Without the nodes that only work out shapes and axes, which the source holds as numbers."""
    wanted, found = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if not wanted.isdisjoint(node.outputs):
            wanted.update(_data(node))
            found.append(node)
    return found[::-1]


class _Writer:
    def __init__(self, run: Run) -> None:
        self.lines: list[str] = []
        self.arguments: dict[str, Any] = {}
        self._run, self._counts = run, Counter[str]()
        self._names: dict[str, str] = {}  # in the source, by the graph's
        self._types: dict[str, TensorType] = {}
        self._constants = dict(run.arrays)
        read = {*run.graph.outputs, *(name for node in _needed(run.graph) for name in _data(node))}
        for name in filter(read.__contains__, run.inputs):  # in their own order, and once for all bodies
            self._read(name)

    def block(self, graph: Graph) -> list[str]:
        for node in _needed(graph):
            if unfolds(node) and node.op_type in WRITTEN_OPERATORS:
                {"If": self._branch, "Loop": self._loop, "Scan": self._scan}[node.op_type](node)
            else:
                self._apply(node)
        return [self._read(name) for name in graph.outputs]

    def _fresh(self, prefix: str) -> str:
        self._counts[prefix] += 1
        return f"{prefix}{self._counts[prefix] - 1}"

    def _let(self, expression: str, prefix: str = "t") -> str:
        if expression.isidentifier():
            return expression
        self.lines.append(f"{(name := self._fresh(prefix))} = {expression}")
        return name

    def _define(self, name: str, source: str, tensor: TensorType) -> str:
        if tensor.dtype not in _DTYPES or isinstance(tensor.shape, Packed):
            _lacks("sequences, optionals, or one of the model's element types")
        self._names[name], self._types[name] = source, tensor
        return source

    def _read(self, name: str) -> str:
        if name in self._names:
            return self._names[name]
        array = self._constants[name]
        if not isinstance(array, np.ndarray | np.generic) or (cell := to_cell(array)).dtype not in _DTYPES:
            _lacks("one of the model's element types")
        if name in self._run.inputs or array.size > _LITERAL_ELEMENTS:
            self.arguments[argument := self._fresh("x")] = np.asarray(array)
            return self._define(name, argument, cell.type)
        return self._define(name, self._let(array_source(np.asarray(array)), "c"), cell.type)

    def _known(self, name: str) -> Cell:
        """A value that is the same whenever it is read."""
        cell = to_cell(self._constants[name]) if name in self._constants else self._run.cells.get(name)
        if cell is None or cell.dtype is None or cell.unjudged is not None:
            _lacks("a shape or a count that is only known at run time")
        return cell

    def _apply(self, node: Node) -> None:
        if node.operator not in RULES or node.op is None:
            _lacks(node.operator)
        operands = [self._read(name) if name else None for name in node.operands]
        static = {key: self._known(name) for key, name in node.static.items()}
        try:
            call, results = node.bind(
                [self._types[name] if name else None for name in node.operands],
                {key: cell.data.tolist() for key, cell in static.items()},
                next((cell.dtype for cell in static.values()), None),
            )
        except Invalid:
            _lacks("a body that is invalid for its operands")
        if call is None:
            _lacks(f"this use of {node.operator}")
        if any(result.dtype not in _DTYPES for result in results):
            _lacks("one of the model's element types")
        expressions = as_list(RULES[node.operator](Site(node.op, call, results, self._let), *operands))
        for name, expression, result in zip(node.outputs, expressions, results):
            if name:
                self._define(name, self._let(expression, "v"), result)

    def _body(
        self, body: Graph, given: Sequence[TensorType]
    ) -> tuple[list[str], list[str], list[str], list[TensorType]]:
        """Its parameters, lines, results, and their types."""
        outer = self.lines, dict(self._names), dict(self._types), self._constants
        self.lines, self._constants = [], {**self._constants, **body.constants}
        for name in body.constants:
            self._names.pop(name, None)
        parameters = [self._define(name, self._fresh("p"), one) for name, one in zip(body.inputs, given)]
        results = self.block(body)
        written = parameters, self.lines, results, [self._types[name] for name in body.outputs]
        self.lines, self._names, self._types, self._constants = outer
        return written

    def _results(self, names: Sequence[str], types: Sequence[TensorType]) -> list[str]:
        sources = [self._fresh("v") for _ in types]
        for name, source, tensor in zip(names, sources, types):
            self._define(name, source, tensor)
        return sources

    def _scalar(self, name: str) -> str:
        source = self._read(name)
        return f"{source}.reshape(())" if self._types[name].shape else source

    def _branch(self, node: Node) -> None:
        condition, functions, types = self._scalar(node.inputs[0]), [], []
        for key in ("then_branch", "else_branch"):
            _, lines, results, found = self._body(node.bodies[key], [])
            functions.append(self._fresh("branch"))
            types.append(found)
            self.lines += _function(functions[-1], [], lines, _tuple(results))
        if types[0] != types[1]:
            _lacks("branches whose results differ in shape")
        targets = _tuple(self._results(node.outputs, types[0]))
        self.lines.append(f"{targets} = lax.cond({condition}, {', '.join(functions)})")

    def _loop(self, node: Node) -> None:
        body, (most, condition), step = node.bodies["body"], (*node.inputs, "", "")[:2], self._fresh("step")
        if any(body.types.get(name, Declared()).shape for name in body.inputs[:2]):
            _lacks("a loop whose counter or condition is no scalar")
        start = [self._read(name) for name in node.inputs[2:]]
        state = [self._types[name] for name in node.inputs[2:]]
        own = [TensorType(DataType.INT64, ()), TensorType(DataType.BOOL, ())]
        (trip, going, *carried), lines, (goes_on, *results), (flag, *types) = self._body(body, own + state)
        if types[: len(state)] != state:
            _lacks("a loop whose state changes its shape")
        if len(results) == len(state):
            goes_on = f"{goes_on}.reshape(())" if flag.shape else goes_on
            lines = [f"{_tuple([trip, going, *carried])} = state", *lines]
            following = _tuple([f"{trip} + 1", goes_on if condition else going, *results])
            self.lines += _function(step, ["state"], lines, following)
            test = f"(state[0] < {self._scalar(most)}) & state[1]" if most else "state[1]"
            first = _tuple(
                ["jnp.int64(0)", self._scalar(condition) if condition else "jnp.bool_(True)", *start]
            )
            targets = _tuple(["_", "_", *self._results(node.outputs, state)])
            self.lines.append(f"{targets} = lax.while_loop(lambda state: {test}, {step}, {first})")
            return
        # It gathers results, so its count of trips is a shape, which is written as a number like any other.
        gathered = self._run.cells.get(node.outputs[len(state)], UNKNOWN)
        if not gathered.dtype or not gathered.shape_known or not (count := len(gathered.data)):
            _lacks("a loop that gathers no results, or an unknown number")
        lines = [f"{going} = jnp.bool_(True)", *lines]
        stacked = [TensorType(dtype, (count, *shape)) for dtype, shape in types[len(state) :]]
        self._write_scan(
            step, carried, trip, lines, results, start, f"jnp.arange({count})", node, state + stacked
        )

    def _scan(self, node: Node) -> None:
        sources = [self._read(name) for name in node.inputs]
        given = [self._types[name] for name in node.inputs]
        count, scanned, rows = len(sources) - node.attributes["num_scan_inputs"], [], []
        for x, (dtype, shape), (axis, backward) in zip(
            sources[count:], given[count:], scan_ways(node, "input")
        ):
            axis, length = axis % len(shape), shape[axis]
            scanned.append((f"jnp.moveaxis({x}, {axis}, 0)" if axis else x) + "[::-1]" * bool(backward))
            rows.append(TensorType(dtype, (*shape[:axis], *shape[axis + 1 :])))
        step = self._fresh("step")
        parameters, lines, results, types = self._body(node.bodies["body"], given[:count] + rows)
        if types[:count] != given[:count]:
            _lacks("a loop whose state changes its shape")
        stacked = [TensorType(dtype, (length, *shape)) for dtype, shape in types[count:]]
        row, all_types = _tuple(parameters[count:]), given[:count] + stacked
        self._write_scan(
            step, parameters[:count], row, lines, results, sources[:count], _tuple(scanned), node, all_types
        )
        for name, (dtype, shape), (axis, backward) in zip(
            node.outputs[count:], stacked, scan_ways(node, "output")
        ):
            y, axis = self._names[name] + "[::-1]" * bool(backward), axis % len(shape)
            moved = TensorType(dtype, (*shape[1 : axis + 1], length, *shape[axis + 1 :]))
            self._define(name, self._let(f"jnp.moveaxis({y}, 0, {axis})" if axis else y, "v"), moved)

    def _write_scan(
        self,
        step: str,
        carried: Sequence[str],
        row: str,
        lines: Sequence[str],
        results: Sequence[str],
        start: Sequence[str],
        scanned: str,
        node: Node,
        types: Sequence[TensorType],
    ) -> None:
        def pair(items: Sequence[str]) -> str:
            return f"{_tuple(items[: len(start)])}, {_tuple(items[len(start) :])}"

        unpacking = f"{_tuple(carried)}, {row} = state, row"
        self.lines += _function(step, ["state", "row"], [unpacking, *lines], pair(results))
        targets = pair(self._results(node.outputs, types))
        self.lines.append(f"{targets} = lax.scan({step}, {_tuple(start)}, {scanned})")

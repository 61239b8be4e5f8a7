"""Changes to a graph that keep its meaning. Each raises Refused where it does not apply."""

from collections.abc import Callable
from random import Random
from typing import Any

import numpy as np
import onnx_ir as ir

from graphfuzz.graph.build import typed_value
from graphfuzz.graph.reference.plan import Step
from graphfuzz.graph.shrink.editor import Editor, Refused
from graphfuzz_operators import TensorType
from graphfuzz_operators.dtypes import BOOL, DOUBLE, FLOAT, FLOATS, INT64, INTEGERS, NUMPY, SIGNED

_COMMUTATIVE = {"Add", "Mul", "Min", "Max", "Sum", "Mean", "And", "Or", "Xor", "Equal"}
_COMMUTATIVE |= {"BitwiseAnd", "BitwiseOr", "BitwiseXor"}
_ASSOCIATIVE = _COMMUTATIVE - {"Mean", "Equal"}
_NEWEST_TARGET = 19  # an opset that every backend takes


class Site:
    """One node of the original graph, with the means to build beside its copy: `g.Neg(x)` adds a node."""

    def __init__(self, editor: Editor, step: Step, random: Random) -> None:
        self.editor, self.step, self.random = editor, step, random
        self.node, cell = editor.node(step), editor.case.run.cells[step.node.outputs[0]]
        if cell.dtype is None or not cell.shape_known or step.opset < 13 or self.node.graph is None:
            raise Refused
        self.dtype, self.shape = cell.type
        self._made: list[ir.Node] = []

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def build(*operands: Any, outputs: int = 1, **attributes: Any) -> Any:
            values = [x if isinstance(x, ir.Value) else self.constant(x) for x in operands]
            results = [self.editor.fresh_value("r") for _ in range(outputs)]
            node = ir.node(name, values, attributes, outputs=results, name=f"n{results[0].name}")
            self._made.append(node)
            return results if outputs > 1 else results[0]

        return build

    def constant(self, value: Any) -> ir.Value:
        """A list is of indices; a number has the result's dtype."""
        return self.editor.leaf(
            np.array(value, np.int64 if isinstance(value, list) else NUMPY[self.dtype]), True
        )

    def require(self, condition: object) -> None:
        if not condition:
            raise Refused

    def axis(self) -> int:
        self.require(self.shape and 0 not in self.shape)
        return self.random.randrange(len(self.shape))

    def replace_result(self, build: Callable[[ir.Value], ir.Value | None]) -> None:
        """Its readers get what `build` makes of it."""
        old, graph = self.node.outputs[0], self.editor.graph
        readers, new = list(old.uses()), build(old)
        graph.insert_after(self.node, self._made)
        if new is None:
            return
        for reader, index in readers:
            reader.replace_input_with(index, new)
        for place in [place for place, value in enumerate(graph.outputs) if value is old]:
            graph.outputs[place] = new
            new.type, new.shape = old.type, old.shape


Rewrite = Callable[[Site], None]
REWRITES: dict[str, Rewrite] = {}
DYNAMIC = ("branch never taken", "symbolic dim")  # which a torch program cannot hold


def _rewrite(function: Rewrite) -> Rewrite:
    REWRITES[function.__name__.strip("_").replace("_", " ")] = function
    return function


def _of_result(function: Callable[[Site, ir.Value], ir.Value | None]) -> Rewrite:
    def rewrite(g: Site) -> None:
        g.replace_result(lambda y: function(g, y))

    rewrite.__name__ = function.__name__
    return _rewrite(rewrite)


@_of_result
def _no_op(g: Site, y: ir.Value) -> ir.Value:
    forms = [lambda: g.Identity(y), lambda: g.Cast(y, to=int(g.dtype)), lambda: g.Expand(y, list(g.shape))]
    return g.random.choice([*forms, *[lambda: g.Concat(y, axis=0)] * bool(g.shape)])()


@_of_result
def _transpose_and_back(g: Site, y: ir.Value) -> ir.Value:
    g.require(len(g.shape) > 1)
    order = g.random.sample(range(len(g.shape)), len(g.shape))
    return g.Transpose(g.Transpose(y, perm=order), perm=np.argsort(order).tolist())


@_of_result
def _reshape_and_back(g: Site, y: ir.Value) -> ir.Value:
    g.require(0 not in g.shape)
    return g.Reshape(g.Reshape(y, g.random.choice(([-1], [1, -1], [-1, *g.shape[-1:]]))), list(g.shape))


@_of_result
def _split_and_concat(g: Site, y: ir.Value) -> ir.Value:
    size = g.shape[axis := g.axis()]
    g.require(size > 1)
    first = g.random.randrange(1, size)
    return g.Concat(*g.Split(y, [first, size - first], axis=axis, outputs=2), axis=axis)


@_of_result
def _pad_and_slice(g: Site, y: ir.Value) -> ir.Value:
    axis, pads = g.axis(), [0] * 2 * len(g.shape)
    pads[axis], pads[axis + len(g.shape)] = g.random.randint(0, 2), g.random.randint(1, 2)
    return g.Slice(g.Pad(y, pads), [pads[axis]], [pads[axis] + g.shape[axis]], [axis])


@_of_result
def _widen_and_narrow(g: Site, y: ir.Value) -> ir.Value:
    g.require(g.dtype.bitwidth < 64)
    wider = INT64 if g.dtype not in FLOATS else DOUBLE if g.dtype == FLOAT else FLOAT
    return g.Cast(g.Cast(y, to=int(wider)), to=int(g.dtype))


@_of_result
def _add_a_computed_zero(g: Site, y: ir.Value) -> ir.Value:
    g.require(g.dtype != BOOL)
    x = g.editor.leaf(np.full(g.shape[-1:], 3, NUMPY[g.dtype]), constant=g.random.random() < 0.3)
    return g.Add(*g.random.sample([y, g.Sub(x, x)], 2))


@_of_result
def _multiply_by_a_computed_one(g: Site, y: ir.Value) -> ir.Value:
    g.require(g.dtype != BOOL)
    x = g.editor.leaf(np.full(g.shape[-1:], 2, np.int32), constant=g.random.random() < 0.3)
    return g.Mul(*g.random.sample([y, g.Cast(g.Equal(x, x), to=int(g.dtype))], 2))


@_of_result
def _dead_code(g: Site, y: ir.Value) -> None:
    g.editor.keep(g.Not(y) if g.dtype == BOOL else g.Abs(y))


@_of_result
def _branch_never_taken(g: Site, y: ir.Value) -> ir.Value:
    def branch(name: str, *operands: ir.Value) -> ir.Graph:
        result = typed_value(g.editor.fresh_value("b").name or "", TensorType(g.dtype, g.shape))
        return ir.Graph([], [result], nodes=[ir.node(name, operands, outputs=[result])], name=name)

    never = g.editor.leaf(np.array(False), constant=g.random.random() < 0.5)
    other = branch("Not", y) if g.dtype == BOOL else branch("Sub", y, y)
    return g.If(never, then_branch=other, else_branch=branch("Identity", y))


@_rewrite
def _commute(g: Site) -> None:
    operands = list(g.node.inputs)
    g.require(g.step.op and g.node.op_type in _COMMUTATIVE and len(set(operands)) > 1)
    for index, value in enumerate(reversed(operands)):
        g.node.replace_input_with(index, value)


@_of_result
def _reassociate(g: Site, y: ir.Value) -> ir.Value:
    name, operands = g.node.op_type, list(g.node.inputs)
    g.require(g.step.op and name in _ASSOCIATIVE and len(operands) == 2)
    for inner, c in (operands, operands[::-1]):
        if inner and (node := inner.producer()) and node.op_type == name and len(node.inputs) == 2:
            return getattr(g, name)(node.inputs[0], getattr(g, name)(node.inputs[1], c))
    raise Refused


def _softmax(g: Site, x: ir.Value, axis: int = -1) -> ir.Value:
    top = g.ReduceMax(x, [axis]) if g.step.opset >= 18 else g.ReduceMax(x, axes=[axis])
    powers = g.Exp(g.Sub(x, top))
    return g.Div(powers, g.ReduceSum(powers, [axis]))


def _gemm(g: Site, a: ir.Value, b: ir.Value, c: ir.Value | None = None, **settings: Any) -> ir.Value:
    product = g.MatMul(
        g.Transpose(a) if settings["transA"] else a, g.Transpose(b) if settings["transB"] else b
    )
    scaled = g.Mul(product, settings["alpha"])
    return scaled if c is None else g.Add(scaled, g.Mul(c, settings["beta"]))


def _clip(g: Site, x: ir.Value, low: ir.Value | None = None, high: ir.Value | None = None) -> ir.Value:
    x = g.Identity(x) if low is None else g.Max(x, low)
    return x if high is None else g.Min(x, high)


# Each with the dtypes of the result for which it holds.
_DECOMPOSITIONS: dict[str, tuple[Callable[..., ir.Value], frozenset[ir.DataType]]] = {
    "Sub": (lambda g, a, b: g.Add(a, g.Neg(b)), FLOATS | SIGNED),
    "Neg": (lambda g, x: g.Mul(x, -1), FLOATS | SIGNED),
    "Abs": (lambda g, x: g.Max(x, g.Neg(x)), FLOATS | SIGNED),
    "Relu": (lambda g, x: g.Max(x, 0), FLOATS | SIGNED),
    "LeakyRelu": (lambda g, x, alpha: g.Where(g.Less(x, 0), g.Mul(x, alpha), x), FLOATS),
    "Reciprocal": (lambda g, x: g.Div(1, x), FLOATS),
    "Sigmoid": (lambda g, x: g.Div(1, g.Add(1, g.Exp(g.Neg(x)))), FLOATS),
    "Softsign": (lambda g, x: g.Div(x, g.Add(1, g.Abs(x))), FLOATS),
    "Softmax": (_softmax, FLOATS),
    "Gemm": (_gemm, FLOATS),
    "Clip": (_clip, FLOATS | INTEGERS),
    "Greater": (lambda g, a, b: g.Less(b, a), frozenset({BOOL})),
    "LessOrEqual": (lambda g, a, b: g.Or(g.Less(a, b), g.Equal(a, b)), frozenset({BOOL})),
    "And": (lambda g, a, b: g.Not(g.Or(g.Not(a), g.Not(b))), frozenset({BOOL})),
    "Where": (lambda g, condition, a, b: g.Where(g.Not(condition), b, a), FLOATS | INTEGERS),
}


@_of_result
def _decompose(g: Site, y: ir.Value) -> ir.Value:
    build, dtypes = _DECOMPOSITIONS.get(g.node.op_type, (None, ()))
    if build is None or not g.step.op or g.dtype not in dtypes or 0 in g.shape:
        raise Refused
    return build(g, *g.node.inputs, **g.step.attributes)


def _swap_leaf(g: Site, to_constant: bool) -> None:
    case = g.editor.case
    leaves = [
        v for v in g.step.operands if v in case.data_leaves() and v and v.is_graph_input() == to_constant
    ]
    g.require(leaves)
    leaf = g.random.choice(leaves)
    g.editor.redirect(g.editor.value(leaf), g.editor.leaf(g.editor.recorded(leaf), to_constant))


@_rewrite
def _input_to_constant(g: Site) -> None:
    _swap_leaf(g, True)


@_rewrite
def _constant_to_input(g: Site) -> None:
    _swap_leaf(g, False)


@_rewrite
def _symbolic_dim(g: Site) -> None:
    """All input dims of one size get one name."""
    inputs = [
        value for value in g.editor.graph.inputs if value.shape is not None and not value.is_initializer()
    ]
    sizes = sorted({dim for value in inputs for dim in value.shape or () if isinstance(dim, int) and dim > 1})
    g.require(sizes)
    size = g.random.choice(sizes)
    for value in inputs:
        value.shape = ir.Shape([f"n{size}" if dim == size else dim for dim in value.shape or ()])


@_rewrite
def _another_opset(g: Site) -> None:
    """One in which each operator is the same but for its dtypes."""
    steps = g.editor.case.run.plan.steps

    def form(step: Step, opset: int) -> Any:
        signature = step.op.signature(opset) if step.op else None
        return signature and (signature.names, signature.attributes, signature.defaults)

    g.require(all(step.op or step.node.domain for step in steps))
    opsets = range(13, max(g.step.opset, _NEWEST_TARGET) + 1)
    fitting = [n for n in opsets if n != g.step.opset and all(form(s, n) == form(s, s.opset) for s in steps)]
    g.require(fitting)
    g.editor.graph.opset_imports[""] = g.random.choice(fitting)
    g.editor.model.ir_version = max(g.editor.model.ir_version, 9)

"""A graph in words and as a drawing's data, for signatures and reports."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import onnx
import onnx_ir as ir

from graphfuzz.graph.case import GraphCase
from graphfuzz.graph.definitions import definition
from graphfuzz.graph.edit.model_features import feature_words
from graphfuzz.graph.edit.order import STAND_INS
from graphfuzz.graph.evaluate.expected import InTurn
from graphfuzz.graph.formats.text import model_text
from graphfuzz.graph.generate.sizes import USUAL_ELEMENTS
from graphfuzz.graph.ir.graph import Node
from graphfuzz.oracle.kind import Outline
from graphfuzz_operators import Operator
from graphfuzz_operators.dtypes import FLOAT, INTEGERS, NAMES
from graphfuzz_operators.elementwise import Elementwise
from graphfuzz_operators.vendor import ML

# Attributes that follow from the shapes and dtypes, and so vary among the cases of one fault.
_INCIDENTAL = {"axis", "perm", "to", "kernel_shape", "strides", "pads", "group", "num_groups"}
_INCIDENTAL |= {"num_outputs", "blocksize", "size", "hidden_size", "equation", "num_heads"}
_INCIDENTAL |= {
    "q_num_heads",
    "kv_num_heads",
    "batch_axis",
    "time_axis",
    "nearest_mode",
    "extrapolation_value",
    "num_scan_inputs",
    "scan_input_axes",
    "scan_output_axes",
}
_ORDERED = {"Div", "Sub", "Pow"}  # a rewrite that ignores the order of their operands has a fault of its own
_HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_TEXT_BYTES = 20_000


def traits(case: GraphCase, output: str = "") -> frozenset[str]:
    """At every degree of detail, so that any `required_traits` can be a subset."""
    found = _traits(case, output, lambda node: {_name(case, node, word) for word in (_exact, _broad, _none)})
    return found.union(feature_words(case.run))


def fine_features(case: GraphCase) -> set[str]:
    """Operator by dtype, operator by class of shape, and producer by consumer."""
    found = set()
    for node in case.graph.nodes:
        name, cell = _title(node), case.run.cells[node.reads[0] if node.reads else node.outputs[0]]
        if cell.dtype:
            found |= {f"{name}:{NAMES[cell.dtype]}", f"{name} on {_shape_class(cell.data.shape)}"}
        found |= {f"{source} > {name}" for value in node.reads if (source := _source(case, value))}
    return found


def _source(case: GraphCase, value: str) -> str:
    node = case.graph.producers.get(value)
    return _title(node) if node else "Constant" if value in case.graph.as_nodes else ""


def _shape_class(shape: Sequence[int]) -> str:
    size = "empty" if 0 in shape else "one" if prod(shape) == 1 else "wide" if shape[-1] >= 16 else "small"
    return f"{size} rank {len(shape)}"


def required_traits(case: GraphCase, exact: bool) -> frozenset[str]:
    if features := feature_words(case.run):
        return frozenset(features)
    return _traits(case, "", lambda node: {_name(case, node, _exact if exact else _broad)})


def _traits(case: GraphCase, output: str, names: Callable[[Node], set[str]]) -> frozenset[str]:
    graph = case.graph
    behind = {value for value in graph.outputs if InTurn.output_name(output) in ("", value)}
    essential, found = essential_nodes(case), set()
    for node in reversed(graph.nodes):
        if behind.isdisjoint(node.outputs):
            continue
        behind.update(node.reads)
        facts = [
            "",
            *(f"{k}={a}" if isinstance(a, str) else k for k, a in node.attributes.items()),
        ]
        facts += [f"empty {k}" for k, a in node.attributes.items() if isinstance(a, list) and not a]
        facts += [f"constant {i}" for i, value in enumerate(node.operands) if value in graph.constants]
        facts += [f"operand {i}" for i, value in enumerate(node.inputs) if i and value]
        facts += [f"holds {inner.op_type}" for inner in node.nested()]
        facts += _oddities(case, node)
        facts += [f"result {i}" for i in range(1, len(node.outputs))]
        producers = (graph.producers[value].op_type for value in node.reads if value in graph.producers)
        facts += [f"after {source}" for source in producers if source not in STAND_INS]
        facts += [order] if (order := _order(node, essential)) else []
        if node in essential:
            found |= {f"{name} {fact}".strip() for name in names(node) for fact in facts}
    return frozenset(found)


def outline(case: GraphCase) -> Outline:
    """Such as "Div, Mul", "Pool(auto_pad, dilations)" or "Reduce(integer)"."""
    if features := feature_words(case.run):  # the fault needs them, whichever operators are left to show it
        if "overload" in features:  # a call that reaches the wrong function may fail in any way
            return Outline("function, overload", conditions=2)
        return Outline(", ".join(features))
    nodes, parts, bystanders = essential_nodes(case), set(), set()
    for node in nodes:
        name, notes = _title(node), telling_attributes(node)
        notes += [order] if (order := _order(node, nodes)) else []
        if len(nodes) == 1 and node.op and node.operands:
            lead = node.operands[node.op.lead]
            dtype = _broad(case.run.cells[lead].dtype) if lead else ""
            # Relatives share code, so one condition under which they all fail is one fault.
            name = node.op.family if node.op.family and (notes or dtype in ("integer", "bool")) else name
            if dtype and "dtype" not in notes:  # then it only differs from that one
                notes.append(dtype)
            if all(value in case.graph.constants for value in node.reads):
                notes.append("folded")
            notes += _oddities(case, node)
            if "not finite" in notes:  # which says more than its attributes do
                name, notes = node.op.family or name, ["not finite"]
        parts.add(part := name + (f"({', '.join(notes)})" if notes else ""))
        if isinstance(node.op, Elementwise):
            bystanders.add(part)
    text, first = ", ".join(sorted(parts)), nodes[0]
    conditions = sum(len(telling_attributes(node)) for node in nodes)
    if len(case.graph.nodes) > 1:
        inner = (inner for inner in first.nested() if inner.op_type not in STAND_INS)
        return Outline(
            text,
            conditions,
            source=next(inner, first).op_type,
            parts=tuple(sorted(parts)),
            bystanders=tuple(sorted(bystanders)),
        )
    return Outline(text, conditions, is_plain=text == _title(first))


def variant(case: GraphCase) -> str:
    return ", ".join(dict.fromkeys(_name(case, node, _exact) for node in essential_nodes(case)))


def describe(case: GraphCase) -> dict[str, Any]:
    proto = onnx.load_from_string(case.onnx_bytes)
    whole = len(case.onnx_bytes) < 50 * _TEXT_BYTES
    text = model_text(proto) if whole else str(ir.from_proto(proto).graph)
    nodes = [node for outer in case.graph.nodes for node in (outer, *outer.nested())]
    return {
        "text": text if len(text) < _TEXT_BYTES else text[:_TEXT_BYTES] + "\n[...]",
        "files": {"model.onnxtxt": text.encode()} if whole else {},
        "drawing": _drawing(case),
        "operators": list(dict.fromkeys(map(_title, case.graph.nodes))),
        "definitions": {_title(node): link for node in nodes if (link := definition(node))},
    }


def _drawing(case: GraphCase) -> dict[str, Any]:
    """Boxes, and arrows as pairs of their positions."""
    graph = case.graph
    boxes: list[dict[str, str]] = []
    arrows: list[tuple[int, int]] = []
    sources: dict[str, int] = {}

    def box(role: str, title: str, value: str) -> int:
        cell = case.run.cells[value]
        note = f"{_exact(cell.dtype)}{list(getattr(cell.data, 'shape', ()))}"
        if role == "constant" and cell.dtype and cell.data.numel() <= 4:
            title = str(cell.to_numpy())
        boxes.append({"role": role, "title": title, "note": note})
        return len(boxes) - 1

    def source(value: str) -> int:
        if value not in sources:
            sources[value] = box("constant" if value in graph.constants else "input", value, value)
        return sources[value]

    for node in graph.nodes:
        origins = list(map(source, node.reads))
        position = box("node", node.op_type, node.outputs[0])
        arrows += [(origin, position) for origin in origins]
        sources.update(dict.fromkeys(node.outputs, position))
    arrows += [(source(value), box("output", value, value)) for value in graph.outputs]
    return {"boxes": boxes, "arrows": arrows}


def _title(node: Node) -> str:
    """With its domain only where ONNX has an operator of that name too."""
    return node.operator if node.domain and node.op and onnx.defs.has(node.op_type) else node.op_type


def essential_nodes(case: GraphCase) -> Sequence[Node]:
    nodes = case.graph.nodes
    return [node for node in nodes if node.op_type not in STAND_INS] or nodes


def _order(node: Node, among: Sequence[Node]) -> str:
    """Such as "Sub by Sqrt", if the order matters and both operands are computed among these nodes."""
    operands = node.operands if node.op_type in _ORDERED else ()
    feeders = [other.op_type for value in operands for other in among if value in other.outputs]
    return " by ".join(feeders) if len(feeders) == 2 else ""


def telling_attributes(node: Node) -> list[str]:
    # `axes` tells something only where reduction could have spelled it away.
    avoidable = node.op is not None and type(node.op).plainer is not Operator.plainer
    incidental = _INCIDENTAL if avoidable else _INCIDENTAL | {"axes"}
    if node.domain and node.op and (signature := node.op.signature(node.opset)):
        incidental = incidental | signature.required  # every such node has them
    if node.domain == ML:  # whose lists are a model's weights
        incidental = incidental | {key for key, a in node.attributes.items() if isinstance(a, list)}
    return sorted(node.attributes.keys() - node.bodies.keys() - incidental)


def _oddities(case: GraphCase, node: Node) -> list[str]:
    cells = [case.run.cells[value] for value in (*node.operands, *node.outputs) if value]
    sizes = [cell.data.numel() for cell in cells if cell.dtype]
    found = {
        "empty": 0 in sizes,
        "symbolic": case.graph.is_symbolic,
        "large": max(sizes, default=0) > USUAL_ELEMENTS,
        "not finite": any(case.run.cells[value].special for value in node.operands if value),
    }
    return [word for word, holds in found.items() if holds]


def _name(case: GraphCase, node: Node, word: Callable[[ir.DataType | None], str]) -> str:
    words = {word(case.run.cells[value].dtype) for value in node.operands if value} - {""}
    return f"{_title(node)}:{'/'.join(sorted(words))}".removesuffix(":")


def _exact(dtype: ir.DataType | None) -> str:
    return NAMES[dtype] if dtype else "other"


def _broad(dtype: ir.DataType | None) -> str:
    """Reduction leaves float32 wherever the type does not matter."""
    if dtype in _HALVES:
        return "16-bit float"
    return "" if dtype == FLOAT else "integer" if dtype in INTEGERS else _exact(dtype)


def _none(dtype: ir.DataType | None) -> str:
    return ""

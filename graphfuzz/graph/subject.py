"""A reduced graph as the subject of a title, such as "Transpose followed by MatMul with a vector"."""

from collections.abc import Iterator

from graphfuzz.graph.case import GraphCase
from graphfuzz.graph.describe import essential_nodes, telling_attributes
from graphfuzz.graph.edit.model_features import feature_words
from graphfuzz.graph.ir.graph import Node
from graphfuzz.oracle.phrases import having, listed
from graphfuzz_operators.dtypes import FLOAT, NAMES

_FEW = 3  # nodes, up to which their details are told
_FEATURES = {
    "function": "a local function",
    "overload": "an overload",
    "initializer as input": "an initializer that is an input",
    "awkward name": "an unusual name",
}


def subject(case: GraphCase) -> str:
    nodes = essential_nodes(case)
    is_pair = len(nodes) == 2 and not set(nodes[0].outputs).isdisjoint(nodes[1].reads)
    names = " followed by ".join(map(_name, nodes)) if is_pair else listed(map(_name, nodes))
    details = [word for node in nodes for word in _details(case, node)] if len(nodes) <= _FEW else []
    details += [_FEATURES[word] for word in feature_words(case.run) if word in _FEATURES]
    details += ["symbolic shapes"] if case.graph.is_symbolic else []
    lead = nodes[0].operands[nodes[0].op.lead] if nodes[0].op and nodes[0].operands else ""
    dtype = case.run.cells[lead].dtype if lead else None
    return having(f"{NAMES[dtype]} {names}" if dtype and dtype != FLOAT else names, details)


def _name(node: Node) -> str:
    inner = next((inner.op_type for inner in node.nested() if inner.op_type != "Identity"), "")
    return f"{inner} inside {node.op_type}" if inner else node.op_type


def _details(case: GraphCase, node: Node) -> Iterator[str]:
    for key in telling_attributes(node):
        value = node.attributes[key]
        yield f"{key}={value}" if isinstance(value, int | str) and not key.endswith("dtype") else key
    cells = [case.run.cells[name] for name in node.operands if name and case.run.cells[name].dtype]
    if node.op_type == "MatMul" and any(cell.data.ndim == 1 for cell in cells):
        yield "a vector"
    if any(not cell.data.numel() for cell in cells):
        yield "an empty tensor"
    if any(cell.special for cell in cells):
        yield "NaN" if any(cell.data.isnan().any() for cell in cells) else "an infinity"

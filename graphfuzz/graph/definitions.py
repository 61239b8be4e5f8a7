"""Where an ONNX operator is defined."""

import onnx

from graphfuzz.graph.ir.graph import Node
from graphfuzz_operators.vendor import MICROSOFT, ML, vendor_signature

_ONNX = "https://onnx.ai/onnx/operators"
_CONTRIB = "https://github.com/microsoft/onnxruntime/blob/main/docs/ContribOperators.md"


def definition(node: Node) -> str:
    """A link to the version that the node uses; empty for an operator that has no public page."""
    name, domain = node.op_type, "" if node.domain == "ai.onnx" else node.domain
    if domain == MICROSOFT:
        return f"{_CONTRIB}#{domain}.{name}" if vendor_signature(domain, name, node.opset) else ""
    if domain not in ("", ML) or not onnx.defs.has(name, node.opset, domain):
        return ""
    anchor = f"{name.lower()}-{onnx.defs.get_schema(name, node.opset, domain).since_version}"
    if domain == ML:
        return f"{_ONNX}/onnx_aionnxml_{name}.html#{anchor}-ai-onnx-ml"
    return f"{_ONNX}/onnx__{name}.html#{anchor}"

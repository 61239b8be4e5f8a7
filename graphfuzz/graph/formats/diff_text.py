"""A model in ONNX's text syntax, laid out for a diff: one thing to a line, and no names of nodes."""

import re
import zlib

import onnx

from graphfuzz.graph.formats.text import model_text

_PRINTED_BYTES = 4096
_UNIQUE_NAME = re.compile(r'"(\w+)_[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"')


def diff_text(serialized: bytes) -> str:
    model = onnx.load_from_string(serialized)
    _strip(model.graph, {entry.domain: entry.version for entry in model.opset_import})
    bare = onnx.ModelProto(graph=model.graph, functions=model.functions)
    text = model_text(bare).partition(">\n")[2]  # the header lists every domain that the compiler knows
    text = _UNIQUE_NAME.sub(r"\1", text)
    text = re.sub(r"\A(.*\)) \{\n", r"\1\n{\n", text)  # as where it has constants
    return re.sub(r"(?m)^( +)<(.*)>\n?\s*\{$", _constants, text)


def _strip(graph: onnx.GraphProto, opsets: dict[str, int]) -> None:
    del graph.value_info[:]
    graph.initializer.sort(key=lambda tensor: tensor.name)
    for tensor in graph.initializer:
        _shorten(tensor)
    for node in graph.node:
        node.ClearField("name")
        _drop_defaults(node, opsets.get(node.domain, 0))
        node.attribute.sort(key=lambda attribute: attribute.name)
        for attribute in node.attribute:
            if attribute.HasField("t"):
                _shorten(attribute.t)
            if attribute.HasField("g"):
                _strip(attribute.g, opsets)


def _drop_defaults(node: onnx.NodeProto, opset: int) -> None:
    """An optimizer spells them out on one side only."""
    if onnx.defs.has(node.op_type, opset, node.domain):
        known = onnx.defs.get_schema(node.op_type, opset, node.domain).attributes
        for attribute in list(node.attribute):
            if attribute.name in known and attribute == known[attribute.name].default_value:
                node.attribute.remove(attribute)


def _shorten(tensor: onnx.TensorProto) -> None:
    if tensor.ByteSize() > _PRINTED_BYTES:
        checksum = f"{zlib.crc32(tensor.SerializeToString()):08x}"
        tensor.CopyFrom(onnx.TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type))
        tensor.data_location = tensor.EXTERNAL
        tensor.external_data.add(key="checksum", value=checksum)


def _constants(found: re.Match[str]) -> str:
    indent = found[1]
    each = re.split(r'(?<=\}), |(?<="\]), ', found[2])
    return "".join(
        [
            f"{indent}<\n",
            *(f"{indent}   {one.replace(' =  ', ' = ')},\n" for one in each),
            f"{indent}>\n{indent[3:]}{{",
        ]
    )

"""A model as Python source that parses its text."""

import re
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

import onnx
import onnx.parser
from google.protobuf.message import Message
from onnx.numpy_helper import from_array, to_array

from graphfuzz.graph.formats.text import model_text
from graphfuzz.oracle.literals import HANDY, MOST, TooLong, array_source, text_source
from graphfuzz_backends.idioms.calls import WIDTH, filled, literal

_REMARKS = ("producer_name", "producer_version", "doc_string", "metadata_props")
_LONGEST = 12 * MOST  # characters


def model_source(data: bytes, name: str, raw_weights: bool = False) -> str:
    """Raises TooLong unless it gives that very model. Weights that text would spoil follow as arrays."""
    model = onnx.load_from_string(data)
    for remark in _REMARKS:
        model.ClearField(remark)
    for is_apart in (bool,) if raw_weights else (_is_large, _is_large_or_spoilt, bool):
        bare = deepcopy(model)
        del bare.graph.initializer[:]
        apart = [tensor for tensor in model.graph.initializer if is_apart(tensor)]
        bare.graph.initializer.extend(tensor for tensor in model.graph.initializer if not is_apart(tensor))
        if text := next((text for text in _texts(bare) if _means(text, bare)), ""):
            arrays = (f"{array_source(to_array(tensor))}, {literal(tensor.name)}" for tensor in apart)
            added = (f"{name}.graph.initializer.append(onnx.numpy_helper.from_array({x}))" for x in arrays)
            return "\n".join([f"{name} = onnx.parser.parse_model({text_source(text)})", *added])
    raise TooLong


def _is_large(tensor: onnx.TensorProto) -> bool:
    return bool(to_array(tensor).size > HANDY)


def _is_large_or_spoilt(tensor: onnx.TensorProto) -> bool:
    graph = onnx.helper.make_graph([], "holder", [], [], [tensor])
    holder = onnx.ModelProto(ir_version=onnx.IR_VERSION, graph=graph)
    return _is_large(tensor) or not any(_means(text, holder) for text in _texts(holder))


def _texts(model: onnx.ModelProto) -> Iterator[str]:
    """The tidiest first. Tidying knows no grammar, so a name or a string may make it go wrong."""
    try:
        text = model_text(model).strip()
    except ValueError:  # a string that is no UTF-8
        return
    if len(text) <= _LONGEST:
        yield from (_tidied(text), text)


def _tidied(text: str) -> str:
    steps: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
        (r"(?m)^<\n((?:.+\n)+?)>$", lambda found: f"<{' '.join(found[1].split())}>"),
        (r"(?<=\w): (?:ints?|strings?) = (?!\[\]|@)", " = "),
        (r"=  \{", "= {"),
        (r"(?m) +$|\n(?=\n)", ""),
        (r"(?m)^( +)<(.*\})>$", _initializers),
        (r"(?m)>\n *\{$", "> {"),
        (r"(?m)\)\n\{$", ") {"),
    ]
    for pattern, replacement in steps:
        text = re.sub(pattern, replacement, text)
    return text


def _initializers(found: re.Match[str]) -> str:
    lines = filled(re.split(r"(?<=\},) ", found[2]), WIDTH - len(found[1]) - 4)
    return f"{found[1]}<" + f"\n{found[1]} ".join(lines) + ">"


def _means(text: str, model: onnx.ModelProto) -> bool:
    try:
        return _content(onnx.parser.parse_model(text)) == _content(model)
    except Exception:  # the parser lets those of C++ through, as for a subnormal number
        return False


def _content(value: Any) -> Any:
    """Without what only differs in how it is stored."""
    if isinstance(value, onnx.TensorProto):
        stored = from_array(to_array(value))
        return value.data_type, list(value.dims), stored.SerializeToString()
    if isinstance(value, float):
        return repr(value)
    if isinstance(value, (str, bytes, int)):
        return value
    if not isinstance(value, Message):
        return [(getattr(x, "name", ""), _content(x)) for x in value]
    fields = ((field.name, x) for field, x in value.ListFields() if field.name not in _REMARKS)
    return {name: _content(x) for name, x in fields if not (isinstance(x, str) and not x)}

"""What `onnx.defs` says about an operator at an opset, in the form that specs use."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import onnx
from onnx_ir import AttributeType, DataType

from graphfuzz_operators.dtypes import ALL

NEWEST_OPSET = 29  # the specs were checked against the definitions up to this one

_DTYPES = {f"tensor({dtype.name.lower()})": dtype for dtype in ALL}


@dataclass(frozen=True)
class Parameter:
    name: str
    type_variable: str
    dtypes: frozenset[DataType]
    option: str  # "Single", "Optional" or "Variadic"


@dataclass(frozen=True)
class Signature:
    version: int
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    attributes: dict[str, AttributeType]
    required: frozenset[str]
    defaults: dict[str, Any]

    def input(self, position: int) -> Parameter:
        return self.inputs[min(position, len(self.inputs) - 1)]  # a variadic parameter is last

    def output(self, position: int) -> Parameter:
        return self.outputs[min(position, len(self.outputs) - 1)]


@cache
def signature(name: str, opset: int) -> Signature | None:
    """None where the operator does not exist, is deprecated, or is newer than the specs."""
    if not onnx.defs.has(name, opset):
        return None
    schema: Any = onnx.defs.get_schema(name, opset)
    if schema.deprecated or schema.since_version > NEWEST_OPSET:
        return None
    return Signature(
        version=schema.since_version,
        inputs=tuple(map(_parameter, schema.inputs)),
        outputs=tuple(map(_parameter, schema.outputs)),
        attributes={key: AttributeType[a.type.name] for key, a in schema.attributes.items()},
        required=frozenset(key for key, a in schema.attributes.items() if a.required),
        defaults={
            key: _default(a.default_value) for key, a in schema.attributes.items() if a.default_value.type
        },
    )


def _parameter(formal: Any) -> Parameter:
    dtypes = frozenset(_DTYPES[name] for name in formal.types if name in _DTYPES)
    return Parameter(formal.name, formal.type_str, dtypes, formal.option.name)


def _default(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    return value.decode() if isinstance(value, bytes) else value

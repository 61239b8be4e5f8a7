"""Small pieces of onnx-ir graphs."""

from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from graphfuzz_operators import TensorType


def typed_value(name: str, type_: TensorType) -> ir.Value:
    return ir.Value(name=name, type=ir.TensorType(type_.dtype), shape=ir.Shape(type_.shape))


def initializer(name: str, array: Any) -> ir.Value:
    """Untyped, so that it is not described a second time in the graph's `value_info`."""
    return ir.Value(name=name, const_value=ir.Tensor(np.asarray(array), name=name))


def ir_version(opset: int) -> int:
    """The oldest that has this opset."""
    return onnx.helper.OP_SET_ID_VERSION_MAP["ai.onnx", opset]

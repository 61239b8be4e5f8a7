"""Specs of ONNX operators. Importing the package registers every module in `families`."""

import importlib
import pkgutil

from graphfuzz_operators import families
from graphfuzz_operators.call import Call, Invalid, TensorType
from graphfuzz_operators.draw import Draw
from graphfuzz_operators.spec import OPERATORS, Operator, register

__all__ = ["OPERATORS", "Call", "Draw", "Invalid", "Operator", "TensorType", "register"]

for _family in pkgutil.iter_modules(families.__path__):
    importlib.import_module(f"{families.__name__}.{_family.name}")

"""Sparse tensor compilers. A program is JSON: an einsum, and each tensor's format by name and by level."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import metadata
from typing import Any, ClassVar

from graphfuzz_backends.backend import Backend, Release


def stored_in_sparse(array: Any, storage: str, levels: Sequence[Any]) -> Any:
    """The nearest format that the `sparse` package has."""
    import sparse

    axes = [axis for _, axis in levels]
    if all(kind == "d" for kind, _ in levels):
        return array
    if storage == "coo" or array.ndim == 1:
        return sparse.COO.from_numpy(array)
    if storage not in ("csr", "csc") and all(kind == "s" for kind, _ in levels) and axes == sorted(axes):
        return sparse.DOK.from_numpy(array)
    count = max(sum(kind == "d" for kind, _ in levels), 1)
    return sparse.GCXS.from_numpy(array, compressed_axes=sorted(axes[:count]))


class _Einsum(Backend):
    language = "einsum"
    install_hint = "install graphfuzz with its `sparse` extra"
    stages: ClassVar[dict[str, str]] = dict.fromkeys(Backend.stages, "einsum")

    def start(self) -> Release:
        __import__(self.module)
        return Release(metadata.version(self.package), self.levels, max_opset=0)

    @staticmethod
    def load(program: bytes) -> Any:
        import json

        return json.loads(program)

    @staticmethod
    def build(model: Any, level: str, disabled: Sequence[str]) -> Any:
        return model | {"level": level}


class Tensora(_Einsum):
    name = module = package = "tensora"
    levels = ("llvm",)
    declines = (r"^(NoKernelFoundError|DiagonalAccessError|NotImplementedError: tensora)",)

    @staticmethod
    def execute(compiled: Any, inputs: dict[str, Any]) -> list[Any]:
        import numpy as np
        import tensora

        left, output = compiled["equation"].split("->")
        *formats, result = (
            "".join(f"{kind}{axis}" for kind, axis in levels) for levels in compiled["levels"]
        )
        tensors = {}
        for (name, array), storage in zip(inputs.items(), formats):
            if array.dtype != np.float64:
                raise NotImplementedError("tensora has only float64")
            places = list(map(tuple, np.argwhere(array).tolist()))
            values = [array[place] for place in places]
            tensors[name] = tensora.Tensor.from_aos(places, values, dimensions=array.shape, format=storage)
        product = " * ".join(f"{name}({','.join(term)})" for name, term in zip(inputs, left.split(",")))
        return [tensora.evaluate(f"y({','.join(output)}) = {product}", result, **tensors).to_numpy()]

    def tidy(self) -> None:
        from tensora.compile._porcelain import cachable_tensor_method

        cachable_tensor_method.cache_clear()


class Sparse(_Einsum):
    name = module = package = "sparse"
    helpers = (stored_in_sparse,)
    levels = ("einsum",)
    timeout = 180.0  # Numba compiles each kernel when it is first used
    declines = (r"would (produce|result in) a dense|^NotImplementedError",)

    @staticmethod
    def execute(compiled: Any, inputs: dict[str, Any]) -> list[Any]:
        import numpy as np
        import sparse

        operands = list(map(stored_in_sparse, inputs.values(), compiled["formats"], compiled["levels"]))
        if all(isinstance(operand, np.ndarray) for operand in operands):
            operands[0] = sparse.COO.from_numpy(operands[0], fill_value=0)
        result = sparse.einsum(compiled["equation"], *operands)
        dense = np.asarray(result.todense() if hasattr(result, "todense") else result)
        # It sums integers in a wider type, as numpy.sum does and numpy.einsum does not.
        return [dense.astype(operands[0].dtype) if dense.dtype.kind == "i" else dense]


class OptEinsum(_Einsum):
    """Its contraction paths, on NumPy's arrays."""

    name = module = package = "opt_einsum"
    levels = ("unoptimized", "greedy", "branch-2", "dp", "optimal")

    @staticmethod
    def execute(compiled: Any, inputs: dict[str, Any]) -> list[Any]:
        import numpy as np
        import opt_einsum

        operands = []
        for array, levels in zip(inputs.values(), compiled["levels"]):  # in memory, the axes lie as stored
            axes = [axis for _, axis in levels]
            operands.append(np.array(array.transpose(axes), order="C").transpose(np.argsort(axes)))
        path = compiled["level"] != "unoptimized" and compiled["level"]
        return [np.asarray(opt_einsum.contract(compiled["equation"], *operands, optimize=path))]


class Finch(_Einsum):
    name, module, package = "finch", "finch", "finch-tensor"
    by_default = False  # it takes seconds for each kernel
    levels = ("numba",)
    timeout = 300.0
    declines = (r"^NotImplementedError",)

    @staticmethod
    def execute(compiled: Any, inputs: dict[str, Any]) -> list[Any]:
        import finch
        import numpy as np
        import scipy.sparse

        left, output = compiled["equation"].split("->")
        terms, operands = [], []
        for array, term, levels in zip(inputs.values(), left.split(","), compiled["levels"]):
            # Its levels follow the axes, so another order is stored as the transpose.
            kinds, axes = "".join(kind for kind, _ in levels), [axis for _, axis in levels]
            array = np.array(array.transpose(axes), order="C")
            if kinds in ("ds", "sd", "ss"):  # it can be given no other sparse tensors than SciPy's matrices
                array = scipy.sparse.coo_array(array)
                array.coords = tuple(axis.astype(np.int64) for axis in array.coords)  # it takes no int32
                array = array.tocsr() if kinds == "ds" else array
            operands.append(finch.defer(finch.asarray(array)))
            terms.append("".join(term[axis] for axis in axes))
        result = finch.compute(
            finch.einsum(f"{','.join(terms)}->{output}", *operands), ctx=finch.COMPILE_NUMBA
        )
        return [np.asarray(result.to_numpy() if hasattr(result, "to_numpy") else result)]

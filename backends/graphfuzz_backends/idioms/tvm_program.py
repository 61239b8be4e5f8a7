"""torch.export and TVM's importer for it. The rest is as for an ONNX model."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphfuzz_backends.idioms.calls import Use, indented
from graphfuzz_backends.idioms.tvm import building
from graphfuzz_backends.tvm import SHOW_DIAGNOSTICS

_MODULE = """class Module(torch.nn.Module):
    def forward(self, *arguments):
        return model(*arguments)
"""
_DENSE = (
    "arguments = pytree.tree_map_only(torch.Tensor, lambda x: x.detach().contiguous().clone(), arguments)"
)
_SHAPES = "shapes = pytree.tree_map(lambda x: [torch.export.Dim.AUTO] * x.dim(), arguments)"
_RUN = """outputs = machine["main"](*map(tvm.runtime.from_dlpack, pytree.tree_leaves(arguments)))
outputs, layout = [torch.from_dlpack(y) for y in outputs], exported.call_spec.out_spec
return pytree.tree_unflatten(outputs[-layout.num_leaves :], layout)"""


def compiled_source(
    backend: Any, level: str, options: Mapping[str, Any], cure: Sequence[str], log: str, crashes: bool
) -> tuple[list[str], str]:
    imports = ["import torch", "import torch.utils._pytree as pytree"]
    shapes = ", dynamic_shapes=(shapes,)" if options.get("dynamic") else ""
    lines = [
        _DENSE,
        *[_SHAPES] * bool(shapes),
        f"exported = torch.export.export(Module(), arguments{shapes})",
    ]
    if "DiagnosticError" in log:
        imports, lines = ["import os", *imports], [SHOW_DIAGNOSTICS, *lines]
    if "in from_exported_program" in log:
        lines.append("from_exported_program(exported)")
    else:
        more, build = building(
            Use(backend, b"", level, backend.options, cure, "run", log, crashes, False, (), dict)
        )
        imports += more
        lines += ["module = from_exported_program(exported)", *build, *_RUN.splitlines()]
    imports.append("from tvm.relax.frontend.torch import from_exported_program")
    return imports, "\n".join([_MODULE, "def compiled(*arguments):", *indented(lines), ""])

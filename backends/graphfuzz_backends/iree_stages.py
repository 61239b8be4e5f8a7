"""What IREE's stages call. Their source goes into a finding's `repro.py`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

OPTIONS: dict[str, Any] = {}  # of the next builds; a repro.py has its own


def compiler_flags(level: str, disabled: Sequence[str]) -> list[str]:
    flags = {
        "iree-hal-target-device": "local",
        "iree-hal-local-target-device-backends": "llvm-cpu",
        "iree-llvmcpu-target-cpu": "host",
        "iree-input-demote-f64-to-f32": False,
        "iree-opt-level": level,
        **globals().get("OPTIONS", {}),
        **dict.fromkeys(disabled, False),
    }
    return [f"--{key}={str(x).lower() if isinstance(x, bool) else x}" for key, x in flags.items()]


def import_model(model: Any) -> str:
    """As `iree-import-onnx` does."""
    import onnx
    from iree.compiler import ir
    from iree.compiler.extras import onnx_importer

    info = onnx_importer.ModelInfo(onnx.shape_inference.infer_shapes(model, data_prop=True))
    module = info.create_module(context=ir.Context()).operation
    onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
    return module.get_asm()


def operator_at(source: str, line: int) -> str:
    """For a message. Of a node in a body, the graph's own node is named too."""
    import re

    lines = source.split("\n")[:line]
    if not (inner := re.search(r'^( *).*?"onnx\.(\w+)"', lines[-1])):
        return ""
    outer = re.findall(r'(?m)^    \S.*?"onnx\.(\w+)"', "\n".join(lines))
    return f"\nat operator {inner[2]}" + (f" in {outer[-1]}" if len(inner[1]) > 4 and outer else "")


def run_phases(source: str, flags: Sequence[str], after: str, until: str) -> bytes:
    """As `iree-compile --compile-from=AFTER --compile-to=UNTIL` does, but in this process."""
    import ctypes
    import re

    from iree.compiler.api import Output, Session, Source, ctypes_dl

    errors = []

    def note(diagnostic: Any) -> bool:
        if "ERROR" in str(diagnostic.severity):
            line = re.search(r'"source.mlir":(\d+)', str(diagnostic.location))
            errors.append(diagnostic.message[:1000] + (operator_at(source, int(line[1])) if line else ""))
        return True

    session = Session()
    session.set_flags(*flags)
    session.context.enable_multithreading(False)
    with session.context.attach_diagnostic_handler(note):
        invocation, output = session.invocation(), Output.open_membuffer()
        # The Python API does not wrap these two functions of the C API.
        handle = ctypes.c_void_p(invocation._inv_p)
        ctypes_dl._dylib.ireeCompilerInvocationSetCompileFromPhase(handle, after.encode())
        ctypes_dl._dylib.ireeCompilerInvocationSetCompileToPhase(handle, until.encode())
        try:
            if invocation.parse_source(Source.wrap_buffer(session, source.encode())) and invocation.execute():
                (invocation.output_vm_bytecode if until == "end" else invocation.output_ir)(output)
                return bytes(output.map_memory())
        except ValueError as error:
            errors.append(str(error))
        finally:
            invocation.close()
    message = "\n".join(errors[:4]) or "a pass failed without a diagnostic"
    if "failed to link" in message and re.search(r"\b(math\.\w+|arith\.remf) .*: f64", source):
        raise NotImplementedError("its executables have no math library for float64")
    raise RuntimeError(f"error: {message}")

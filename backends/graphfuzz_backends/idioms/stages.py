"""For any backend: the source of its stages, and a call of each."""

import re

from graphfuzz_backends.idioms.calls import Calls, Use, literal

# What a stage may use without importing it, as in `repro.py`. An annotation needs no import.
_GIVEN = {
    r"\bsys\.": "import sys",
    r"\bbase64\.": "import base64",
    r"\bSimpleNamespace\(": "from types import SimpleNamespace",
}


def calls(use: Use) -> Calls:
    backend = use.backend
    source = "\n\n".join(filter(None, [backend.preamble(use.settings), backend.script().strip()]))
    imports = [line for pattern, line in _GIVEN.items() if re.search(pattern, source)]
    data = f"{use.name}.SerializeToString()" if backend.language == "onnx" else f"{use.name}.encode()"
    return Calls(
        imports=["from __future__ import annotations", *imports],
        definitions=source,
        load=[f"loaded = load({data})"],
        build=[f"compiled = build(loaded, {literal(use.level)}, {'disabled' if use.cure else '[]'})"],
        run=["outputs = execute(compiled, inputs)"],
    )

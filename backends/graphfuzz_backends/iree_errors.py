"""How IREE words its refusals, and which words of an error say nothing about its cause."""

DECLINES = (
    r"^NotImplementedError",
    # No pattern takes the operator, or this use of it.
    r"\ARuntimeError: error: failed to legalize operation 'torch\.(operator|aten\.|prims?\.)",
    r"\A.*(\b[Uu]nimplemented\b|\b[Uu]nsupport|\bnot (yet |currently )?support|\b[Oo]nly\b[^:]*\bsupport)",
    r"\AOnnxImportError: (Unknown ONNX tensor element type|Unhandled ONNX|ONNX importer does not support)",
)
PLACES = (r"\A.*\nat operator (\w+)",)
BOILERPLATE = (
    r"^iree\w*\.py:.*",
    r"^RuntimeError: error: |\nat operator \w+",
    r"'(!|tensor<|vector<|memref<)[^']*'",
)
# Signatures drop what stands in quotes, but here that is the operation which is malformed.
REASONS = (r"\A.*?'([a-z_]+\.[\w.]+)'",)

"""How IREE words its refusals, and which words of an error say nothing about its cause."""

DECLINES = (
    r"^NotImplementedError",
    # No pattern takes an operator, or this use of it. It may name just a constant that the operator reads.
    r"\ARuntimeError: error: failed to legalize operation 'torch\.",
    r"\A.*(\b[Uu]nimplemented\b|\b[Uu]nsupport|\bnot (yet |currently )?support|\b[Oo]nly\b[^:]*\bsupport)",
    # Only because we keep float64, which by default it demotes.
    r"\ARuntimeError: error: failed to legalize operation 'arith\..*\bf64\b.*\nconversion to vm\.",
    r"\AOnnxImportError: (Unknown ONNX tensor element type|Unhandled ONNX|ONNX importer does not support)",
)
# A body is seldom to blame for an error in it, but a refusal is about the very node.
PLACES = (r"\A.*failed to legalize operation.*\nat operator (\w+)", r"\A.*\nat operator (?:\w+ in )?(\w+)")
BOILERPLATE = (
    r"^iree\w*\.py:.*",
    r"^RuntimeError: error: |\nat operator .*",
    r", (strided<|#\w+\.)[^'\n]*(?=')",  # a type's layout, whose spaces would keep it in a signature
    r" in function @.*|; expected shape `.*",
)
# Signatures drop what stands in quotes, but here that is the operation which is malformed.
REASONS = (r"\A.*?'([a-z_]+\.[\w.]+)'",)
# LLVM's handler of signals, and the code through which every pass makes and reads operations.
SHARED_FUNCTIONS = (
    r"^(SignalHandler|buildGenericRegion)$|^llvm::function_ref|Op::(create|build)$",
    r"^mlir::(detail|Op(Builder|eration|erationState|erand|Result)|Value(Range)?|\w*Type(Range)?)::",
)

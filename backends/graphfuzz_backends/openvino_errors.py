"""How OpenVINO words its refusals, and which part of its importer's report is the cause."""

from __future__ import annotations

from typing import Any

# A documented limit. But a NullNode is a placeholder that its importer has left in the graph.
DYNAMIC_RANK = r"CPU plug-in doesn't support (?!NullNode)\w+ operation with dynamic rank"
_STATED_LIMITS = (
    r"Unknown activation function|No nested TensorIterator|Col2Im '\w+' attribute must have size \[2\]",
    r"dimension of input data must be static|requires static dimension on the split axis",
    r"'gather_axis' and 'quantize_axis' must differ",
    r"must be divisible by the block size|cannot be divided by block_size|be a multiple of block_size",
    r"DequantizeLinear cannot operate with dynamic shapes",
    r"for QuantizeLinear operator must be one of the supported types",
)
DECLINES = (
    *_STATED_LIMITS,
    r"No conversion rule found|does not support|doesn't support|[Ii]nput element type must be",
    r"\b[Uu]nsupported\b|\bnot (yet |currently )?(supported|implemented)|\b[Oo]nly\b[^:]*\bsupport",
    r"The supported shape of|\w+ limitation: ",
)
# It words nearly every error as a failed check. These sentences state a limit.
CHECKED_LIMITS = (
    *_STATED_LIMITS,
    DYNAMIC_RANK,
    r"(?m:Unsupported input type \w+$)|GatherBlockQuantized: unsupported '\w+' type",
    r"Unsupported transpose order for i4/u4",
    r"[Ii]nput element type must be|operation does not support inputs? with element type",
    r"this type of (coordinate transformation|interpolation) mode is not supported",
    r"Not Implemented:\s+cpu_convert can't convert from",
    r"GridSample is only supported for 4D input|Only normalization of 1st or 2nd order is supported",
    r"Non-constant training_mode input is not supported|Training mode is not supported for Dropout",
    r"Unsupported input (\w+ )?(data )?type\b.*\b(accepted|[Ee]xpected)|Unsupported padding mode",
    r"Unsupported value of attribute: `reduction`|'mean' reduction type is not supported for boolean",
    r"`sequence_lens` input is not supported|Rounding CEIL_TORCH is not supported",
    r"only supported for batch_size == 1",
    r"The supported shape of the \w+ (data )?tensor is 4D|MatMulNBits limitation: ",
    r"Loading input model\s+Unsupported type",  # a sequence, an optional or a narrow type
)


def read_model(core: Any, program: bytes) -> Any:
    """The importer goes on behind a node that it cannot convert, and then fails on values without a type."""
    import re

    try:
        return core.read_model(program)
    except RuntimeError as error:
        if missing := re.search(r"No conversion rule found for operations: .*", str(error)):
            raise NotImplementedError(missing[0]) from None
        head, *failures = re.split(r"(?m)^(?=-- \S+ with a message:$)", str(error).partition("\nSummary:")[0])
        untyped = r"NotSupportedONNXNode|(type|got:) dynamic|:dynamic\[(?!0\])|is_static\(\)|:\w+\[\.\.\.\]"
        causes = [failure for failure in failures if not re.search(untyped, failure)]
        if causes and len(causes) < len(failures):
            raise RuntimeError("".join([head, *causes]).strip()) from None
        raise

"""A compiler's message, cut down for a title."""

import re
import textwrap

_NOISE = [  # what a reader skips; the values in a message stay
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r'ir\.Op\(span=.*?name="([\w.]+)".*?support_level=\d+\)', r"\1"),
        (r"(?:\S*/)?[\w+-]+\.(?:cc|h|cpp|hpp):\d+(?::\d+)?:? ", ""),
        (r"\b(?:constexpr|virtual|static) [^\n]*?\]: (?=Assertion)", ""),
        (r"^(?:const )?\S+ onnxruntime::\S+\(.*?\[with .*?\] ", ""),
        (r"^(?:\w+Error: )(?=Check failed|\w+Error: )|^killed by |^RuntimeError: |Type Error: ", ""),
        (r"Check failed: .*? is false: +(?:: )?(?=\w)", ""),
        (r"This is an invalid model\. (?:In Node, .*? , Error |Error: )?|Node \([^)]*\) Op \(\w+\) ", ""),
        (r"\(0x[0-9a-f]{6,}\)", "(...)"),
        (r"\[\w+InferenceError\] |\(op_type:[^)]*\): ", ""),
    )
]
_MESSAGE_LENGTH = 96


def gist(message: str) -> str:
    """The telling part of a message, in its own words."""
    lines = [line for line in message.splitlines() if line.strip()]
    text = " ".join(lines[:2]) if lines and lines[0].rstrip().endswith(":") else "".join(lines[:1])
    for pattern, replacement in _NOISE:
        text = pattern.sub(replacement, text)
    sentence = re.match(r".{30,}?(?=\. +[A-Z])|.*", text.strip())
    lines = textwrap.wrap(sentence[0] if sentence else "", _MESSAGE_LENGTH)
    return "".join(lines[:1]).strip(" :") + (" ..." if lines[1:] else "")

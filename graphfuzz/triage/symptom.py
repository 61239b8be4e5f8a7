"""What a failure looks like, without the details that differ between cases of one fault."""

import re

from graphfuzz.oracle.check import Result
from graphfuzz.oracle.verdict import Verdict

_LENGTH = 200
_DETAILS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\[ONNXRuntimeError\] : \d+ : \w+ : ", ""),
        (r"(?:/[\w.+-]+)+/([\w+-]+\.\w+)", r"\1"),  # paths
        (r"(\.(?:cc|h|cpp|hpp|py)):\d+(:\d+)?", r"\1"),
        (r" \[with [^\]]*\]", ""),  # C++ template arguments
        (r"\b0x[0-9a-f]+\b", "N"),
        (r"'[^'\n]*'(?<!' object)|\"[^\"\n]*\"", "'_'"),
        (r"\b(?:T\.|torch\.)?(?:b?float|u?int|double|bool)(?:\d+(?:_t)?)?\b", "T"),
        (r"\b[A-Za-z]{1,4}\d+(?:_\w+)?\b", "_"),  # generated names
        (r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?", "N"),
        (r"\s+", " "),
    )
]
_BRACKETS = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}")
_FRAME = re.compile(r'File "[^"]*?([^"/]+)", line \d+, in (\S+)')


def symptom(result: Result) -> str:
    if result.mismatch:
        return f"wrong {result.mismatch.aspect}"
    if result.verdict == Verdict.ERROR:
        return normalize(result.detail)
    if result.verdict == Verdict.CRASH:
        return f"crash, {result.detail}"
    return result.verdict.value


def normalize(message: str) -> str:
    """Its first line, without names, numbers, types and whatever stands in brackets."""
    lines = [line for line in message.splitlines() if line.strip()]
    text = " ".join(lines[:2]) if lines and lines[0].rstrip().endswith(":") else "".join(lines[:1])
    for pattern, replacement in _DETAILS[:4]:
        text = pattern.sub(replacement, text)
    text = re.sub(r"Check failed: \((.*)\) is false", lambda m: "Check failed: " + _flat(m[1]), text)
    while (shorter := _BRACKETS.sub("", text)) != text:
        text = shorter
    for pattern, replacement in _DETAILS[4:]:
        text = pattern.sub(replacement, text)
    return text[:_LENGTH].strip()


def _flat(condition: str) -> str:
    """A failed condition says which check it was, so its brackets go but their contents stay."""
    return re.sub(r"[()\[\]]", " ", condition)


def origin(result: Result) -> str:
    """The function that raised, where the log has a traceback."""
    frames = _FRAME.findall(result.outcome.log) if result.verdict == Verdict.ERROR else []
    return ":".join(frames[-1]) if frames else ""

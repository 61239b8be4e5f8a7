"""The stack that a report shows. No signature is made from it."""

import re
from itertools import takewhile

from graphfuzz.sandbox.outcome import Failure, Outcome

_DEEPEST = 32
_NOWHERE = "?? (in no library, such as generated code)"
# Python's tracebacks and its dump on a crash. TVM writes its C++ frames in the same form.
_FRAME = re.compile(r'(?m)^ +File "([^"\n]*)", line (\d+),? in (.+)')
_NEW_TRACEBACK = re.compile(r"(?m)^(?:Traceback \(most recent call last\)|Current thread \S+ .*):$")
_OURS = re.compile(r"/graphfuzz_backends/|^<string>$|/contextlib\.py$")
_INSTALLED = re.compile(r"^.*/(site|dist)-packages/")
_C10 = re.compile(r"(?m)^frame #\d+: (.+) \+ 0x\w+ \(0x\w+ in .*?([^/]+)\)$")  # torch's C++ frames
# The place of a failed check in C++, as a message gives it: file, line and perhaps the function.
_CHECK = re.compile(r"([\w./+-]+\.(?:cc|cpp|cu|hpp|h)):(\d+)(?: [^(\n]*?([\w:]+::[\w~]+)[(<])?")


def frames(outcome: Outcome) -> list[str]:
    """The innermost first: of a crash the native ones, and otherwise those that the compiler printed."""
    if outcome.stack or outcome.failure not in (Failure.CRASH, Failure.ERROR):
        return [_NOWHERE if frame == "??" else frame for frame in outcome.stack]
    printed = _FRAME.findall(_NEW_TRACEBACK.split(outcome.log)[-1])
    if outcome.failure == Failure.ERROR:
        printed.reverse()
    printed = list(takewhile(lambda frame: frame[2] != "_PyEval_EvalFrameDefault", printed))
    if not any(file.endswith((".cc", ".cpp", ".h")) for file, _, _ in printed):
        printed[:0] = [check for check in reversed(_CHECK.findall(outcome.message)) if check[2]]
    native = [" ".join(frame).removeprefix("<unknown function> ") for frame in _C10.findall(outcome.message)]
    others = [
        f"{function} at {_INSTALLED.sub('', file)}:{line}" if line != "0" else function
        for file, line, function in printed
        if not _OURS.search(file)
    ]
    return [*native[: _DEEPEST // 2], *others][:_DEEPEST]

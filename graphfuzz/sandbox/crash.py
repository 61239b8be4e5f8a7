"""What tells one crash from another: its assertion, its sanitizer's report, or its top frames."""

import re
from collections.abc import Sequence
from itertools import dropwhile, takewhile
from pathlib import PurePath

from graphfuzz.sandbox.stack import Frame

# The group says what is wrong. UBSan does not end the process, and prints a summary only on request.
_SANITIZERS = (
    re.compile(r"(?m)^SUMMARY: ((?!Undefined|Leak)\w+Sanitizer: [A-Za-z][\w-]*(?: race)?)"),
    re.compile(r"(?m)^(\S+: runtime error: .*)"),
)
_ASSERTIONS = (
    re.compile(r"(?m)([^\s:/]+:\d+: (?:.*: )?Assertion .*failed)"),  # glibc's, after the program's name
    re.compile(r"(?m)^terminate called after throwing an instance of '(.*'\n\s*what\(\):\s*.*)"),
    re.compile(
        r"(?m)^(.*(?:[Aa]ssert(?:ion)?\b|Check failed|LLVM ERROR|UNREACHABLE|panicked at|CUDA error).*)"
    ),
)
_PYTHON_DUMP = re.compile(r"(?s)Fatal Python error: (?:Aborted|Segm|Bus|Floating|Illegal).*")
# Where the allocator notices damage is chance.
_DAMAGED_HEAP = re.compile(
    r"(?m)^(?:\w*alloc\w*|free|munmap_chunk)\(\): |^(double free|corrupted )|glibc error"
)
_ALLOCATOR = re.compile(r"alloc|free|^operator (new|delete)|unlink_chunk")
_RUNTIME_LIBRARY = re.compile(r"^(lib(c|m|pthread|stdc\+\+|c\+\+(abi)?|gcc_s|\w+san)|ld-linux.*)[.-]")
_RUNTIME_FUNCTION = re.compile(
    r"^(std::|__gnu_cxx::|__(interceptor|[amt]san|ubsan|sanitizer|GI_))|^mem(cpy|move|set)"
)
_INTERPRETER = re.compile(r"^(lib)?python|^libffi|^_ctypes")
_INTERPRETER_FUNCTION = re.compile(r"^_?Py|^ffi_|^pybind11::|^nanobind::")
_SIGNING_FRAMES = 2


def sanitizer_report(log: str) -> str:
    """Its one telling line, if there is a report."""
    return next((found[1] for pattern in _SANITIZERS if (found := pattern.search(log))), "")


def last_words(log: str, aborted: bool) -> str:
    """What the compiler said as it gave up. Before any other death, a warning may stand there by chance."""
    log = _PYTHON_DUMP.sub("", log).strip()
    if not aborted or _DAMAGED_HEAP.search(log[-300:]):
        return ""
    said = next((found[-1] for pattern in _ASSERTIONS if (found := pattern.findall(log))), None)
    return " ".join((said or log.rpartition("\n")[2]).split())


def top_functions(stack: Sequence[Frame], log: str, shared: Sequence[str] = ()) -> list[str]:
    """The compiler's innermost ones. None if the first has no name: an address holds for one build only."""
    if _DAMAGED_HEAP.search(log) or any(_ALLOCATOR.search(f.function) for f in takewhile(_is_runtime, stack)):
        return []
    own = (frame for frame in dropwhile(_is_runtime, stack) if not _is_runtime(frame))
    named = takewhile(lambda frame: frame.function and not _is_interpreter(frame), own)
    functions = dict.fromkeys(_bare(frame.function) for frame in named)
    return [name for name in functions if not any(re.search(x, name) for x in shared)][:_SIGNING_FRAMES]


def _is_runtime(frame: Frame) -> bool:
    library = PurePath(frame.library).name
    return bool(_RUNTIME_LIBRARY.search(library) or _RUNTIME_FUNCTION.search(_bare(frame.function)))


def _is_interpreter(frame: Frame) -> bool:
    library = PurePath(frame.library).name
    return bool(_INTERPRETER.search(library) or _INTERPRETER_FUNCTION.search(_bare(frame.function)))


def _bare(function: str) -> str:
    """Without template arguments, parameters and return type, which differ between its instances."""
    function = function.replace("(anonymous namespace)::", "")
    while (shorter := re.sub(r"<[^<>]*>|\[[^\[\]]*\]", "", function)) != function:
        function = shorter
    return re.sub(
        r"^.* (?!new|delete)|\.(cold|isra|part|constprop).*", "", function.partition("(")[0].strip()
    )

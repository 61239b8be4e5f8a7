"""A copy of the worker from before graphfuzz changed anything in the compiler.

Scripts run in forks of it much as they would in a new interpreter, but without the seconds that imports take.
"""

from __future__ import annotations

import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from graphfuzz_backends.lifeline import die_with_parent

_OURS = ("graphfuzz", "graphfuzz_backends", "graphfuzz_operators")
_COMMON = {"numpy": "numpy.testing", "ml_dtypes": "ml_dtypes", "onnx": "onnx.parser"}  # by a script's import

_private: Sequence[int] = ()  # the descriptors of the worker's messages
_search_path: list[str] = []
_copy: tuple[int, Any] | None = None  # its process, and the line to it


def begin(private: Sequence[int]) -> None:
    """Before the backend starts."""
    global _private, _search_path
    _private, _search_path = private, list(sys.path)
    keep_pristine()


def keep_pristine(prepare: Callable[[], None] = lambda: None) -> None:
    """For `Backend.start`, once it has imported the compiler: a finding's scripts start from this state.

    `prepare` is called in the copy, before its first script.
    """
    global _copy
    if not _private:  # this is no worker
        return
    if _copy:
        os.kill(_copy[0], signal.SIGKILL)
        os.waitpid(_copy[0], 0)
        _copy[1].close()
    parent, (near, far) = os.getpid(), socket.socketpair()
    with near, far:
        if child := os.fork():
            _copy = child, near.makefile("rwb", buffering=0)
            return
        try:
            near.close()
            for descriptor in _private:
                os.dup2(0, descriptor)
            die_with_parent(parent)
            _serve(far.makefile("rwb", buffering=0), prepare)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)


def run(file: str, variables: dict[str, str]) -> Iterator[dict[str, Any]]:
    """Tells the script's process, and then how that ended."""
    assert _copy
    _tell(_copy[1], {"file": file, "variables": variables})
    for _ in range(2):
        yield json.loads(_copy[1].readline())


def _tell(line: Any, message: dict[str, Any]) -> None:
    line.write(json.dumps(message).encode() + b"\n")


def _serve(line: Any, prepare: Callable[[], None]) -> None:
    gc.freeze()
    gc.enable()  # it is off while the worker starts
    parent = os.getpid()
    for number, request in enumerate(map(json.loads, iter(line.readline, b""))):
        if not number:
            prepare()
        file = Path(request["file"])
        for name, module in _COMMON.items():
            if f"\nimport {name}".encode() in b"\n" + file.read_bytes():
                with suppress(ImportError):
                    importlib.import_module(module)
        if not (child := os.fork()):
            die_with_parent(parent)
            os.environ.update(request["variables"])
            _be_script(file)
        _tell(line, {"script": child})
        _tell(line, {"script": child, "died": os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])})


def _be_script(file: Path) -> NoReturn:
    os.chdir(file.parent)
    sys.path[:], sys.argv[:] = [str(file.parent), *_search_path], [str(file)]
    ours = [name for name in sys.modules if name.startswith(_OURS)]
    vars(sys)["modules"].update(dict.fromkeys([*_OURS, *ours]))  # so that importing one fails
    status = 0
    try:
        runpy.run_path(str(file), run_name="__main__")
    except SystemExit as end:
        status = end.code if isinstance(end.code, int) else int(end.code is not None)
        if isinstance(end.code, str):
            print(end.code, file=sys.stderr)
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
        status = 1
    os._exit(status)

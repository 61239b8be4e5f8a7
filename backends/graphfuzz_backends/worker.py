"""The loop inside a worker process. Requests come on standard input; all that is printed is the log."""

from __future__ import annotations

import ctypes
import faulthandler
import os
import resource
import signal
import sys
import threading
import time
import traceback
from typing import Any

from graphfuzz_backends import wire
from graphfuzz_backends.backend import Backend, find_backend

STAGE_MARK = "graphfuzz stage: "  # in the log, so that it outlives a crash
_PR_SET_PDEATHSIG = 1


def die_with_parent(parent: int) -> None:
    """Even if the parent is killed outright while this process hangs in native code."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    else:
        threading.Thread(target=_watch_parent, args=(parent,), daemon=True).start()
    if os.getppid() != parent:
        os._exit(1)


def _watch_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _enter(stage: str) -> None:
    os.write(2, f"{STAGE_MARK}{stage}\n".encode())


def _run(backend: Backend, request: dict[str, Any], arrays: list[Any]) -> tuple[dict[str, Any], list[Any]]:
    program, inputs = arrays[0], dict(zip(request["inputs"], arrays[1:]))
    _enter("import")
    model = backend.load(program)
    _enter("compile")
    compiled = backend.build(model, request["level"], request["disabled"])
    _enter("run")
    return {}, backend.execute(compiled, inputs)


def _failure(error: BaseException) -> dict[str, Any]:
    traceback.print_exc()
    return {"error": f"{type(error).__name__}: {error}"}


def serve(source: str, parent: int) -> None:
    die_with_parent(parent)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable()

    def read_exactly(count: int) -> bytes:
        data = requests.read(count)
        if len(data) < count:
            os._exit(0)
        return data

    def reply(header: dict[str, Any], arrays: Any = ()) -> None:
        replies.write(wire.encode(header, arrays))
        replies.flush()

    try:
        backend = find_backend(source)
        reply(backend.start()._asdict())
    except Exception as error:
        reply(_failure(error))
        return
    while True:
        request, arrays = wire.receive(read_exactly)
        try:
            answer = _run(backend, request, arrays)
        except Exception as error:
            answer = _failure(error), []
        backend.tidy()
        reply(*answer)

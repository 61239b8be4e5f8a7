"""Where Inductor keeps things: one-off costs for good, and a program's files only while it runs."""

from __future__ import annotations

import fcntl
import hashlib
import linecache
import os
import platform
import shutil
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
import torch._dynamo
from torch._inductor import codecache

from graphfuzz_backends.pytorch import hooks

VARIABLE = "TORCHINDUCTOR_CACHE_DIR"
_KERNELS = "torch._inductor.codecache:CppPythonBindingsCodeCache"
_PROBE_LOAD = "torch._inductor.cpu_vec_isa:VecISA._probe_load"
_MOST_FAKE_RESULTS = 20_000
# These grow with every compile, and torch._dynamo.reset leaves them.
_GROWING = (
    "torch.fx.graph_module:_loader.eval_cache",
    "torch._dynamo.utils:compilation_time_metrics",
    "torch._dynamo.utils:counters",
    "torch._dynamo.utils:_compilation_metrics",
    "torch._inductor.metrics:nodes_num_elem",
    "torch._inductor.metrics:node_runtimes",
    "torch._inductor.metrics:cpp_outer_loop_fused_inner_counts",
)
_programs = Path(tempfile.gettempdir())
_users = 0
_loaded_kernels: deque[str] = deque(maxlen=64)  # the latest, by their keys


def settle(scratch: Path) -> None:
    global _programs
    _programs = scratch / "programs"
    _programs.mkdir(parents=True, exist_ok=True)
    os.environ[VARIABLE] = str(scratch / "inductor")
    share_one_off_costs(scratch)


def share_one_off_costs(scratch: Path) -> None:
    """The precompiled header takes half a minute to build, and the probes of the processor some seconds."""
    lasting = lasting_folder(scratch)
    headers = lasting / "headers"
    vars(codecache).update(_HEADER_DIR=str(headers), _HEADER_LOCK_DIR=str(headers / "locks"))
    _drop_unfinished_headers(headers)

    def probe(original: Callable[..., bool], *arguments: Any) -> bool:
        with _cache_at(lasting / "probes"):
            return original(*arguments)

    hooks.wrap("torch._inductor.cpu_vec_isa:VecISA.check_build", probe)
    if hooks.find(_PROBE_LOAD):
        hooks.wrap(_PROBE_LOAD, _load_probe_once)


def _load_probe_once(original: Callable[..., bool], isa: Any, library: str) -> bool:
    """Inductor starts an interpreter to see that it loads."""
    loads = Path(f"{library}.loads")
    if not loads.exists() and original(isa, library):
        loads.touch()
    return loads.exists()


def keep_loaded_kernels() -> None:
    """Triage compiles one graph many times. A kernel's key covers its source and the flags of g++."""

    def note(original: Callable[..., Any], cache: Any, path: str, key: str) -> Any:
        library = original(cache, path, key)
        _loaded_kernels.append(key)
        return library

    hooks.wrap(f"{_KERNELS}._load_library", note)


def lasting_folder(scratch: Path) -> Path:
    place = hashlib.sha256(f"{torch.__file__} {platform.machine()}".encode()).hexdigest()[:12]
    try:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = home.absolute() / "graphfuzz" / f"torch-{torch.__version__}-{place}"
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError):
        return scratch / "lasting"
    return folder


def _drop_unfinished_headers(headers: Path) -> None:
    """g++ silently ignores a header whose build was killed, and Inductor would never build it again."""
    for header in headers.rglob("*.gch"):
        lock = headers / "locks" / f"{header.name.partition('.')[0]}.lock"
        with suppress(OSError), lock.open("a") as held, header.open("rb") as content:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if content.read(8) in (b"", b"gpcWrite"):
                header.unlink()


@contextmanager
def _cache_at(folder: Path) -> Iterator[None]:
    before = os.environ.get(VARIABLE, str(_programs))
    os.environ[VARIABLE] = str(folder)
    try:
        yield
    finally:
        os.environ[VARIABLE] = before


@contextmanager
def private() -> Iterator[Path]:
    """Empty caches, removed afterwards. Those in memory go when the last such block ends."""
    global _users
    if not _users:
        _sweep()
        torch._dynamo.reset()  # even eager code compiles, for torch.cond
    folder = Path(tempfile.mkdtemp(prefix=f"{os.getpid()}-", dir=_programs))
    _users += 1
    try:
        with _cache_at(folder):
            yield folder
    finally:
        _users -= 1
        if not _users:
            _forget()
        shutil.rmtree(folder, ignore_errors=True)


def _sweep() -> None:
    """Removes what crashed processes left."""
    for folder in _programs.glob("[0-9]*-*") if _programs.name == "programs" else ():
        try:
            os.kill(int(folder.name.partition("-")[0]), 0)
        except (ProcessLookupError, PermissionError):
            shutil.rmtree(folder, ignore_errors=True)


def clear_memory() -> None:
    """Inductor's caches in this process, but for `keep_loaded_kernels`."""
    kernels = hooks.find(f"{_KERNELS}.cache") or {}
    kept = {key: kernels[key] for key in _loaded_kernels if key in kernels}
    for name in ("clear_caches", "clear_inductor_caches"):  # the second before 2.8
        if clear := hooks.find(f"torch._inductor.utils:{name}"):
            clear()
            break
    kernels.update(kept)


def _forget() -> None:
    torch._dynamo.reset()
    clear_memory()
    for path in _GROWING:
        hooks.empty(path)
    for name in [name for name in sys.modules if name.startswith("torch._inductor.runtime.compile_tasks.")]:
        del sys.modules[name]
    for name in [name for name in linecache.cache if name.startswith(("<eval_with_key>", str(_programs)))]:
        del linecache.cache[name]
    fake_results = hooks.find("torch._subclasses.fake_tensor:FakeTensorMode.cache")
    if fake_results and len(fake_results) > _MOST_FAKE_RESULTS:
        fake_results.clear()

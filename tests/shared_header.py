"""Lets a plain script use the precompiled header and the probes of the processor that the workers share."""

import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def script_variables():
    """TMPDIR alone decides where Inductor keeps that header."""
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir

    from graphfuzz_backends.pytorch import caches

    lasting = caches.lasting_folder(Path(tempfile.gettempdir()))
    inductor = lasting / "scripts" / os.path.basename(default_cache_dir())
    inductor.mkdir(parents=True, exist_ok=True)
    (lasting / "headers").mkdir(exist_ok=True)
    with suppress(FileExistsError):
        (inductor / "precompiled_headers").symlink_to(lasting / "headers")
    return {"TMPDIR": str(inductor.parent), caches.VARIABLE: str(lasting / "probes")}

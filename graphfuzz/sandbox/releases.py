"""Published releases of a compiler, each installed once in an environment of its own."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from packaging.version import Version

from graphfuzz.errors import InputError, SetupError
from graphfuzz_backends import Backend

_READY = "graphfuzz-ready"  # written last, so an environment without it is a broken one
_NO_SUCH_RELEASE = re.compile(r"satisfies the requirement (\S+) \(from versions: (?!none)(.*)\)")


def published(backend: Backend) -> list[Version]:
    """Those that pip offers this Python, the oldest first."""
    listing = _pip("index", "versions", backend.package)
    found = re.search(r"^Available versions: (.*)", listing.stdout, re.MULTILINE)
    if not found:
        raise SetupError(f"pip cannot list the releases of {backend.package}: {_complaint(listing.stdout)}")
    return sorted(map(Version, found[1].split(", ")))


def environment(backend: Backend, release: str) -> Path:
    """The interpreter of the release's environment, which is built if need be."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "graphfuzz", "releases")
    folder = cache.absolute() / f"{backend.package}-{release}-{sys.implementation.cache_tag}"
    python = folder / "bin" / "python"
    if not _is_whole(folder):
        cache.mkdir(parents=True, exist_ok=True)
        with open(f"{folder}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not _is_whole(folder):
                _install(backend, release, folder, lock.fileno())
    return python


def _is_whole(folder: Path) -> bool:
    return (folder / _READY).exists() and (folder / "bin" / "python").exists()


def _install(backend: Backend, release: str, folder: Path, lock: int) -> None:
    wanted = f"{backend.package}=={release}"
    print(f"graphfuzz: installing {wanted} in {folder}", file=sys.stderr)
    shutil.rmtree(folder, ignore_errors=True)
    try:
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        options = ["--quiet", "--no-compile", "--only-binary", backend.package]
        requirements = [wanted, *backend.requirements(release)]
        # pip shares the lock, so one that outlives a killed graphfuzz cannot write into the next attempt.
        result = _pip(
            "--python", str(folder / "bin" / "python"), "install", *options, *requirements, lock=lock
        )
        if result.returncode:
            raise InputError(f"{wanted} cannot be installed: {_complaint(result.stdout)}")
        (folder / _READY).write_text("\n".join(requirements))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _pip(*arguments: str, lock: int | None = None) -> subprocess.CompletedProcess[str]:
    """It reads the user's configuration and PIP_* variables. PYTHONPATH could pass for an installation."""
    return subprocess.run(
        [sys.executable, "-P", "-m", "pip", "--disable-pip-version-check", "--no-input", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        pass_fds=() if lock is None else (lock,),
        env={name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
        check=False,
    )


def _complaint(output: str) -> str:
    if offered := _NO_SUCH_RELEASE.search(output):
        return f"the package index has no {offered[1]} for this Python; it has {offered[2]}"
    errors = [line.removeprefix("ERROR: ") for line in output.splitlines() if line.startswith("ERROR")]
    return " ".join(errors or output.splitlines()[-3:])[:600]

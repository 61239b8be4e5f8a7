"""Published releases of a compiler, each installed once in an environment of its own."""

import fcntl
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from graphfuzz.errors import InputError, SetupError
from graphfuzz.files import cache_folder
from graphfuzz.sandbox import pip
from graphfuzz_backends import Backend

_READY = "graphfuzz-ready"  # written last, so an environment without it is a broken one


def published(backend: Backend, pre_releases: bool = False) -> list[Version]:
    """Those that pip offers this Python, the oldest first."""
    listing = pip.run("index", "versions", "--pre", backend.package).stdout
    found = re.search(r"^Available versions: (.*)", listing, re.MULTILINE)
    if not found:
        raise SetupError(f"pip cannot list the releases of {backend.package}: {pip.complaint(listing)}")
    versions = sorted(map(Version, found[1].split(", ")))
    return [version for version in versions if pre_releases or not version.is_prerelease]


def installed_release(backend: Backend) -> Version | None:
    """The one beside graphfuzz, if it came from an index: a source build may have a release's number."""
    with suppress(metadata.PackageNotFoundError, InvalidVersion):
        installed, spec = metadata.distribution(backend.package), find_spec(backend.module)
        is_imported = spec and Path(spec.origin or "").is_relative_to(str(installed.locate_file("")))
        if is_imported and installed.read_text("INSTALLER") and not installed.read_text("direct_url.json"):
            return Version(Version(installed.version).public)
    return None


def environment(backend: Backend, release: str) -> Path:
    """The interpreter of the release's environment, which is built if need be."""
    cache = cache_folder("releases")
    words = backend.package, release, backend.release_variant, sys.implementation.cache_tag
    folder = cache / "-".join(filter(None, words))
    python = folder / "bin" / "python"
    if not _is_whole(folder, backend.package):
        cache.mkdir(parents=True, exist_ok=True)
        with open(f"{folder}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not _is_whole(folder, backend.package):
                _install(backend, release, folder, lock.fileno())
    return python


def _is_whole(folder: Path, package: str) -> bool:
    return (
        (folder / _READY).exists() and (folder / "bin" / "python").exists() and not _lacking(folder, package)
    )


def _lacking(folder: Path, package: str) -> set[str]:
    """Of the package, and of all that the installed ones require. pip can succeed and leave them out."""
    installed = list(metadata.distributions(path=list(map(str, folder.glob("lib*/*/site-packages")))))
    needed = {package}
    for text in (text for distribution in installed for text in distribution.requires or ()):
        with suppress(InvalidRequirement):  # old releases have some, and old pips take them
            requirement = Requirement(text)
            if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
                needed.add(requirement.name)
    present = {canonicalize_name(distribution.name or "") for distribution in installed}
    return {name for name in needed if canonicalize_name(name) not in present}


def _install(backend: Backend, release: str, folder: Path, lock: int) -> None:
    wanted = f"{backend.package}=={release}"
    print(f"graphfuzz: installing {wanted} in {folder}", file=sys.stderr)
    shutil.rmtree(folder, ignore_errors=True)
    try:
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        options = ["--quiet", "--no-compile", "--only-binary", backend.package]
        requirements = [wanted, *backend.requirements(release)]
        # pip shares the lock, so one that outlives a killed graphfuzz cannot write into the next attempt.
        result = pip.run(
            "--python", str(folder / "bin" / "python"), "install", *options, *requirements, lock=lock
        )
        if result.returncode:
            raise InputError(f"{wanted} cannot be installed: {pip.complaint(result.stdout)}")
        if lacking := _lacking(folder, backend.package):
            raise InputError(
                f"{wanted} cannot be installed: pip left out {min(lacking)}; see `pip config list`"
            )
        (folder / _READY).write_text("\n".join(requirements))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise

"""Writing files so that a reader, or a crash, never sees half of one."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

PARTIAL = ".partial"


def _beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")


def write_text(path: Path, text: str) -> None:
    partial = _beside(path)
    try:
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_folder(path: Path, files: Mapping[str, bytes]) -> None:
    """`files` maps relative paths to contents. The folder must be new or empty."""
    partial = _beside(path)
    try:
        for name, content in files.items():
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            (partial / name).write_bytes(content)
        partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)

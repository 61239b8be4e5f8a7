"""Any command that turns an ONNX file into another, such as `onnxsim {input} {output}`."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from collections.abc import Sequence

from graphfuzz_backends.backend import Release, source_of
from graphfuzz_backends.rewriter import Rewriter


def rewrite(words: Sequence[str], model: bytes) -> bytes:
    import pathlib
    import re
    import subprocess
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        files = {"input": pathlib.Path(folder, "input.onnx"), "output": pathlib.Path(folder, "output.onnx")}
        files["input"].write_bytes(model)
        command = [re.sub(r"\{(input|output)\}", lambda m: str(files[m[1]]), word) for word in words]
        ran = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
        print(log := ran.stdout.decode(errors="replace").strip())
        if ran.returncode < 0:
            raise RuntimeError(f"the command was killed by signal {-ran.returncode}")
        if ran.returncode or not files["output"].exists():
            raise RuntimeError(f"the command failed: {(log.splitlines() or ['it wrote nothing'])[-1]}")
        return files["output"].read_bytes()


class Command(Rewriter):
    name = "command"
    argument = "a command with {input} and {output}"
    timeout = 120.0
    checks_result = False  # the ids of its findings come from what the runtime says

    def __init__(self, command: str = "") -> None:
        try:
            self.words = shlex.split(command)
        except ValueError:
            self.words = []
        beside_python = os.pathsep.join([os.environ.get("PATH", ""), os.path.dirname(sys.executable)])
        self.program = shutil.which(self.words[0], path=beside_python) if self.words else None
        # A worker runs in another folder.
        self.words[1:] = [os.path.abspath(word) if os.path.isfile(word) else word for word in self.words[1:]]
        self.words[:1] = [os.path.abspath(self.program)] if self.program else self.words[:1]
        super().__init__(_tool(self.words))

    def lacks(self) -> str:
        if not all(mark in " ".join(self.words) for mark in ("{input}", "{output}")):
            return "give it as -b 'command@PROGRAM {input} {output}'"
        return "" if self.program else f"there is no program {self.words[0]!r}"

    def spelled_out(self) -> str:
        return shlex.join(self.words)

    def start(self) -> Release:
        return self.released_as(os.path.basename(self.words[0]))

    def imported(self) -> str:
        return self.words[0]

    def rewrite(self, model: bytes) -> bytes:
        return rewrite(self.words, model)

    def rewrite_source(self) -> tuple[str, str]:
        return source_of(rewrite), f"rewrite({self.words!r}, model)"


def _tool(words: Sequence[str]) -> str:
    """An interpreter is not the tool: its script or module is."""
    names = [os.path.basename(word) for word in words if not word.startswith("-") and "{" not in word]
    has_script = len(names) > 1 and "-c" not in words
    is_interpreted = has_script and names[0].rstrip("0123456789.") in ("python", "sh", "bash")
    return names[1] if is_interpreted else "".join(names[:1])

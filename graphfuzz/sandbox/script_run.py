"""How a script ended."""

import re
from dataclasses import dataclass

from graphfuzz.sandbox.outcome import Failure

_TRACEBACK = re.compile(r"(?m)^Traceback \(most recent call last\):\n((?: .*\n)+)(?=\S)")
_FRAME = re.compile(r'(?m)^  File "(.*)", line ')
_MODULE = re.compile(r"^(?:\w+\.)+(?=\w+(?::|$))")


@dataclass(frozen=True)
class ScriptRun:
    name: str  # of its file
    log: str  # all that it printed
    status: int | None = None  # as `subprocess` gives it; None if it did not end by itself
    limit: Failure | None = None  # the one at which it was stopped
    message: str = ""  # why there is no status

    @property
    def exception(self) -> tuple[str, str]:
        """The first line of the last one, and the file that raised it."""
        if not (found := list(_TRACEBACK.finditer(self.log))):
            return "", ""
        lines = filter(str.strip, self.log[found[-1].end() :].splitlines())
        said = _MODULE.sub("", next(lines)).strip()
        said += f" {next(lines, '').strip()}" if said.endswith(":") else ""
        return said, "".join(_FRAME.findall(found[-1][1])[-1:])

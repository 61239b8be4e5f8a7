"""What a finding says about how to run it. It may come from anyone, so nothing in it may name code."""

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from graphfuzz.errors import InputError
from graphfuzz.files import FINDING_FILE, read_text
from graphfuzz.sandbox.options import Value, options_beside, read_options, spelled
from graphfuzz.sandbox.target import RELEASE


@dataclass(frozen=True)
class Recorded:
    path: Path
    backend: str
    release: str
    options: Mapping[str, Value]  # the user's; those of the case stay with it, and can be reduced away
    argument: str = ""  # a command or a function

    def spec(self, trusted: bool) -> str:
        """As for -b, but never a path; and a command or a function only if it is `trusted`."""
        if self.argument and not trusted:
            flag = shlex.quote(f"{self.backend}@{self.argument}")
            raise InputError(
                f"{self.path} names code to run. If you trust it, give -b {flag}, or --trust-code"
            )
        if self.argument:
            return f"{self.backend}@{self.argument}"
        return f"{self.backend}@{self.release}" if RELEASE.fullmatch(self.release) else self.backend

    def options_under(self, given: Mapping[str, Value], trusted: bool) -> dict[str, Value]:
        """Text may name a function or a program, which the compiler would run."""
        texts = [spelled(k, v) for k, v in self.options.items() if isinstance(v, str) and k not in given]
        if texts and not trusted:
            flags = " ".join(f"--option {shlex.quote(text)}" for text in texts)
            raise InputError(
                f"{self.path} records options with text, which may name code to run. "
                f"If you trust them, give {flags}, or --trust-code"
            )
        return {**self.options, **given}


def recorded_beside(file: Path) -> Recorded | None:
    if not (path := file.with_name(FINDING_FILE)).is_file():
        return None
    carried = options_beside(file).items()
    try:
        record = json.loads(read_text(path))
        name, options = re.split("[@:]", record["backend"])[0], read_options(record.get("options", {}))
        given = {key: value for key, value in options.items() if (key, value) not in carried}
        return Recorded(path, name, str(record.get("release", "")), given, str(record.get("argument", "")))
    except (ValueError, KeyError, TypeError, InputError):
        raise InputError(f"{path} is damaged; name a backend with -b") from None

"""Backends that take a program through torch.export, and not through torch.compile."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable


@runtime_checkable
class Exporting(Protocol):
    """It sees only values, shapes and dtypes, and writes the lines of a script that call it."""

    def compiled_source(
        self, level: str, options: Mapping[str, Any], cure: Sequence[str], log: str, crashes: bool
    ) -> tuple[list[str], str]:
        """Imports, and the source of a function `compiled`. With a `cure`, it reads a list `disabled`."""

    def has_plain_switch(self, name: str) -> bool: ...

"""The short script that a report shows, in parts from which a test can be made too."""

import ast
import sys
from collections.abc import Sequence
from dataclasses import dataclass

DISABLED = "disabled = []"


@dataclass(frozen=True)
class Reproduction:
    """All of it is source text. It fails, by an exception or a crash, for as long as the bug is there."""

    imports: Sequence[str]  # whole statements
    definitions: str  # the program, and whatever else must stand at the top level of a file
    body: str  # compiles, runs and checks; it may be indented into a function
    cure: Sequence[str] = ()  # if there is one, the body reads a list `disabled`, and passes with these in it

    def script(self, disabled: Sequence[str] = ()) -> str:
        """A whole file. With `cure` as its argument, it passes."""
        switch = (
            f"disabled = {list(disabled)!r}" if disabled else f"{DISABLED}  # passes with {list(self.cure)!r}"
        )
        body = f"{switch}\n{self.body}" if self.cure else self.body
        parts = ("\n".join(self.imports), self.definitions, body)
        return "\n\n".join(part.strip("\n") for part in parts if part) + "\n"


def imported_packages(script: str) -> list[str]:
    """All that it imports anywhere, but for the standard library."""
    modules: list[str] = []
    try:
        tree = ast.parse(script)
    except (SyntaxError, ValueError):  # a stored finding may hold any text
        return []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            modules.append(node.module)
    return sorted({module.partition(".")[0] for module in modules} - sys.stdlib_module_names)

"""Adding the range of releases to a `report.md`, which its owner may have edited."""

import re
from pathlib import Path

from graphfuzz.files import read_text, write_text

_FENCED_OR_SECTION = re.compile(r"^(`{3,}).*?^\1$|^(## )", re.MULTILINE | re.DOTALL)


def add_to_report(report: Path, summary: str, earlier: str) -> None:
    """In place of the `earlier` summary, or else before the first section."""
    if not report.exists():
        return
    text = read_text(report)
    if stated := next((sentence for sentence in (earlier, summary) if sentence and sentence in text), ""):
        text = text.replace(stated, summary)
    else:
        place = next((found.start() for found in _FENCED_OR_SECTION.finditer(text) if found[2]), len(text))
        text = f"{text[:place].rstrip()}\n\n{summary}\n\n{text[place:]}"
    write_text(report, text)

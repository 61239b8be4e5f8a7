"""A finding's `report.md`, ready to file upstream, and its `finding.json`."""

import json
import re

from jinja2 import Environment, PackageLoader, StrictUndefined

from graphfuzz.campaign.known import label
from graphfuzz.campaign.modes import MODES
from graphfuzz.files import FINDING_FILE
from graphfuzz.oracle.reproduction import imported_packages
from graphfuzz.report.terminal import counted, headline, printable
from graphfuzz.sandbox.options import spelled
from graphfuzz.triage.finding import Finding


def finding_files(finding: Finding) -> dict[str, bytes]:
    """It also gives the finding the shipped list's note and link."""
    label(finding)
    environment = Environment(
        loader=PackageLoader("graphfuzz.report"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(code=_code, fenced=_fenced, headline=headline, counted=counted, prose=_prose)
    options = [spelled(*option) for option in finding.options.items()]
    template = environment.get_template("report.md.j2")
    packages = imported_packages(finding.script)
    report = template.render(finding=finding, mode=MODES[finding.mode], options=options, packages=packages)
    return {"report.md": report.encode(), FINDING_FILE: json.dumps(finding.to_record(), indent=1).encode()}


def _ticks(text: str, least: int) -> str:
    """More backticks than any run in the text, which therefore stays text."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _prose(text: str) -> str:
    """One line in which Markdown finds no markup. An underscore within a word is none."""
    return re.sub(r"[\\`*\[\]<>&|~$@#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", headline(text, 500))


def _code(text: str) -> str:
    text = headline(text, 300)
    ticks = _ticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def _fenced(text: str, language: str = "") -> str:
    return f"{_ticks(text, 3)}{language}\n{printable(text).strip()}\n{_ticks(text, 3)}"

"""`graphfuzz known`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from graphfuzz.campaign.known import add_known
from graphfuzz.campaign.summary import read_summary
from graphfuzz.cli import common
from graphfuzz.report.terminal import counted, say
from graphfuzz.triage.status import FIXED


def known(
    folder: Annotated[Path, Argument(metavar="DIR", help="A campaign.")],
    output: Annotated[Path, Option("-o", "--output", metavar="FILE", help="What it already holds is kept.")],
    json: common.Json = False,
) -> None:
    """Add a campaign's findings to a file for --known."""
    summary = read_summary(folder, known=[])
    # To know a fixed one would hide its return.
    added = add_known(output, [*summary.findings, *(f for f in summary.marked if f.status != FIXED)])
    if json:
        common.print_json({"path": str(output), "added": added})
    else:
        say(f"Added {counted(added, 'finding')} to {output}")
        if fixed := sum(finding.status == FIXED for finding in summary.marked):
            say(f"Left out {counted(fixed, 'finding')} marked fixed, whose return should fail a campaign.")

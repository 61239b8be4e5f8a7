"""`graphfuzz known`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from graphfuzz.campaign.known import add_known
from graphfuzz.campaign.summary import read_summary
from graphfuzz.cli import common
from graphfuzz.report.terminal import counted, say


def known(
    folder: Annotated[Path, Argument(metavar="DIR", help="A campaign.")],
    output: Annotated[Path, Option("-o", "--output", metavar="FILE", help="What it already holds is kept.")],
    json: common.Json = False,
) -> None:
    """Add a campaign's findings to a file for --known."""
    added = add_known(output, read_summary(folder, known=[]).findings)
    if json:
        common.print_json({"path": str(output), "added": added})
    else:
        say(f"Added {counted(added, 'finding')} to {output}")

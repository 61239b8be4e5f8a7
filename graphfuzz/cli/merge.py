"""`graphfuzz merge`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from graphfuzz.campaign import merge as merging
from graphfuzz.campaign.summary import read_summary
from graphfuzz.cli import common
from graphfuzz.report.terminal import print_summary


def merge(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Campaigns; they are not changed.")],
    output: Annotated[
        Path, Option("-o", "--output", metavar="DIR", help="A new folder, or a merged campaign to add to.")
    ],
    json: common.Json = False,
) -> None:
    """Join campaigns into one list of findings."""
    merging.merge(folders, output)
    summary = read_summary(output)
    if json:
        common.print_json(summary.to_json())
    else:
        print_summary(summary)

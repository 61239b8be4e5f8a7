"""`graphfuzz report`"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from graphfuzz.campaign.known import read_known
from graphfuzz.campaign.summary import read_summary
from graphfuzz.cli import common
from graphfuzz.files import write_text
from graphfuzz.report.junit import junit
from graphfuzz.report.terminal import print_summary


def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="A campaign, finished or running.")],
    html_file: common.Html = None,
    junit_file: common.Junit = None,
    known: common.KnownFile = None,
    json: common.Json = False,
) -> None:
    """Show what a campaign has found."""
    summary = read_summary(folder, read_known(known) if known else None)
    if html_file:
        from graphfuzz.report.html import html

        write_text(html_file, html(summary))
    if junit_file:
        write_text(junit_file, junit(summary))
    if json:
        common.print_json(summary.to_json())
    else:
        print_summary(summary)
    common.exit_for_campaign(summary)

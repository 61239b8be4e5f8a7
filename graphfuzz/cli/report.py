"""`graphfuzz report`"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from graphfuzz.campaign.known import Known, read_known
from graphfuzz.campaign.marks import write_earlier_marks
from graphfuzz.campaign.night import read_night
from graphfuzz.campaign.since import compare
from graphfuzz.campaign.summary import Summary, read_summary
from graphfuzz.cli import common
from graphfuzz.cli.recheck import Recheck
from graphfuzz.errors import InputError
from graphfuzz.files import write_text
from graphfuzz.report.junit import junit
from graphfuzz.report.since import print_since
from graphfuzz.report.terminal import print_summary, say


def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="A campaign, finished or running.")],
    since: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="An older campaign: show what is new, still there and gone, and take its marks.",
        ),
    ] = None,
    html_file: common.Html = None,
    junit_file: common.Junit = None,
    known: common.KnownFile = None,
    backends: Annotated[
        list[str] | None,
        Option(
            "-b",
            "--backend",
            metavar="BACKEND",
            help="With --since, replay on this, not on the campaign's own.",
        ),
    ] = None,
    options: common.CompilerOptions = None,
    plugins: common.Plugins = None,
    trust_code: common.TrustCode = False,
    timeout: common.Timeout = None,
    json: common.Json = False,
) -> None:
    """Show what a campaign has found."""
    entries = read_known(known) if known else None
    flags = {"backends": backends, "options": options, "plugins": plugins, "timeout": timeout}
    if since:
        summary = _compared(folder, since, entries, flags | {"trust_code": trust_code})
    elif any(flags.values()):
        raise InputError("-b, --option, --plugin and --timeout are for the replays of --since")
    else:
        summary = read_summary(folder, entries)
    if html_file:
        from graphfuzz.report.html import html

        write_text(html_file, html(summary))
    if junit_file:
        write_text(junit_file, junit(summary))
    if json:
        common.print_json(summary.to_json())
    else:
        print_summary(summary)
        if summary.since:
            print_since(summary.since)
    common.exit_for_campaign(summary)


def _compared(folder: Path, since: Path, known: Sequence[Known] | None, flags: Mapping[str, Any]) -> Summary:
    older = read_night(since)
    newer = read_night(folder, known, older.marks.all())
    if folder.samefile(since):
        raise InputError(f"--since needs another campaign than {folder} itself")
    with Recheck(newer, flags) as replay:
        changes = compare(newer, older, replay)
    if newer.marks.earlier != newer.marks.kept:
        try:
            write_earlier_marks(folder, newer.marks.earlier)
        except (InputError, OSError) as error:
            say(f"graphfuzz: the marks of {since} hold for this report only: {error}", stderr=True)
    return replace(newer.summary, since=changes, damaged_marks=[*newer.marks.damaged, *older.marks.damaged])

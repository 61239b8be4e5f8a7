"""`graphfuzz mark`"""

import os
from dataclasses import asdict
from difflib import get_close_matches
from typing import Annotated

from typer import Argument, Option

from graphfuzz.campaign.marking import find_named, mark_all
from graphfuzz.cli import common
from graphfuzz.errors import InputError
from graphfuzz.report.terminal import say
from graphfuzz.sandbox.target import choose
from graphfuzz.triage.status import DUPLICATE, MARKS


def mark(
    words: Annotated[
        list[str] | None,
        Argument(
            metavar="STATUS [DIR] [ID...]",
            help=f"One of {', '.join(MARKS)}. Then a campaign and ids or their first characters, "
            "or findings' folders, or nothing inside a finding's folder.",
        ),
    ] = None,
    of: Annotated[
        str | None, Option("--of", metavar="ID", help="What it is a duplicate of: an id or a folder.")
    ] = None,
    note: Annotated[str | None, Option(metavar="TEXT", help="Shown beside it; '' removes it.")] = None,
    link: Annotated[str | None, Option(metavar="URL", help="Its issue or its fix; '' removes it.")] = None,
    json: common.Json = False,
) -> None:
    """Mark a finding fixed, duplicate, wont-fix or open."""
    places = list(words or ())
    status = _take_status(places) or (DUPLICATE if of is not None else None)
    if status is None and note is None and link is None:
        raise InputError(f"give a status ({', '.join(MARKS)}), --note or --link")
    if status == DUPLICATE and not of:
        raise InputError("say what it is a duplicate of, with --of ID")
    if status != DUPLICATE and of is not None:
        raise InputError(f"--of goes with `duplicate`, not with `{status}`")
    for flag, text in (("--note", note), ("--link", link)):
        if text and text.encode(errors="replace").decode() != text:
            raise InputError(f"{flag}: the text is not UTF-8")
    findings = find_named(places)
    marks = mark_all(findings, status, of, note, link)
    if json:
        rows = [{"id": f.finding.id, "path": str(f.folder)} | asdict(m) for f, m in zip(findings, marks)]
        common.print_json({"marked": rows})
        return
    for named, now in zip(findings, marks):
        what = f"duplicate of {now.duplicate_of}" if now.status == DUPLICATE else now.status
        say(" ".join(filter(None, [f"{named.finding.id}: {what}.", now.note, now.link])))


def _take_status(words: list[str]) -> str | None:
    """It may come first or last."""
    ends = (0, -1) if words else ()
    for end in ends:
        if words[end] in MARKS:
            return words.pop(end)
    for end in ends:
        if not os.path.exists(words[end]) and get_close_matches(words[end].lower(), MARKS):
            choose("status", words[end], MARKS)
    return None

"""A campaign against an older one: what is new, still there, gone, and back again."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from graphfuzz.campaign.known import first_match, label
from graphfuzz.campaign.night import Night
from graphfuzz.campaign.summary import Replayed, Since
from graphfuzz.triage.finding import Finding, worst_first
from graphfuzz.triage.status import RETURNED


class Answer(NamedTuple):
    fails: bool | None  # None if it could not be replayed or judged
    outcome: str


def compare(newer: Night, older: Night, replay: Callable[[Finding], Answer]) -> Since:
    """`newer` has been read with the older one's marks."""
    since = Since(older.path)
    before, now = older.marks.names, newer.marks.names
    for finding in (*newer.summary.findings, *newer.summary.marked):
        names = now[finding.id]
        if finding.status == RETURNED:
            since.returned.append(Replayed(finding, ""))
        elif any(map(names.matches, (*before.values(), *(mark.names for mark in newer.marks.earlier)))):
            since.still_there.append(Replayed(finding, ""))
        else:
            since.new.append(finding)
    for finding in worst_first(older.findings):
        if any(map(before[finding.id].matches, now.values())):
            continue
        finding, status = replace(finding), newer.marks.of(before[finding.id])
        status.apply_to(finding)
        label(finding)
        is_fixed = newer.marks.fix_of(status) is not None
        if first_match(newer.known, finding) and not is_fixed:
            continue
        fails, outcome = replay(finding)
        if fails and is_fixed:
            finding.status = RETURNED
        failing = since.returned if is_fixed else since.still_there
        {True: failing, False: since.gone, None: since.not_replayed}[fails].append(Replayed(finding, outcome))
    return since

"""What has changed since an older campaign, for the terminal, the page and JUnit."""

from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement

from rich.text import Text

from graphfuzz.campaign.summary import Replayed, Since
from graphfuzz.report.labels import annotations
from graphfuzz.report.terminal import console, headline, printable, say, table


class Group(NamedTuple):
    name: str
    meaning: str
    style: str
    rows: list[Replayed]


def groups(since: Since) -> list[Group]:
    """The most urgent first."""
    return [
        Group("returned", "marked fixed, but it fails", "bold red reverse", since.returned),
        Group("new", "the older campaign did not have it", "bold red", [Replayed(f, "") for f in since.new]),
        Group("still there", "met again, or it fails when replayed", "yellow", since.still_there),
        Group("gone", "replayed, and it passes", "green", since.gone),
        Group("not replayed", "not met, and it could not be replayed or judged", "", since.not_replayed),
    ]


def print_since(since: Since) -> None:
    """What was only met again has its row in the list of findings."""
    grid = table("change", "severity", "finding")
    for column in grid.columns[:2]:
        column.no_wrap = True
    for group in groups(since):
        for finding, outcome in (row for row in group.rows if row.outcome or group.name != "still there"):
            lines = [Text(headline(finding.title, 300), "bold")]
            lines += [Text(headline(line, 600), "cyan") for line in annotations(finding)]
            lines.append(Text(printable(f"{finding.id}: {outcome}" if outcome else finding.id), "dim"))
            name = group.name.upper() if group.name == "returned" else group.name
            grid.add_row(Text(name, group.style), finding.severity, Text("\n").join(lines))
    if grid.rows:
        console().print("", grid)
    counts = [f"{len(g.rows)} {g.name}" for g in groups(since) if g.rows or g.name in ("new", "gone")]
    say(f"\nSince {since.path}: {', '.join(counts)}.")


def add_tests(root: Element, since: Since) -> None:
    """A test for each older finding that the campaign did not meet, under the name that it had before."""
    suite = SubElement(root, "testsuite", name=f"since {since.path}")
    failing = {row.finding.id for row in since.failing}
    for group in groups(since):
        for finding, outcome in (row for row in group.rows if row.outcome):
            test = SubElement(suite, "testcase", classname=f"graphfuzz.{finding.backend}", name=finding.id)
            text = "\n".join([outcome, *annotations(finding), f"Folder: {finding.path}"])
            if finding.id in failing:
                message = f"[{finding.severity}, {group.name}] {headline(finding.title, 300)}"
                SubElement(test, "failure", type=finding.verdict, message=message).text = text
            elif group.name == "gone":
                SubElement(test, "system-out").text = f"gone: {text}"
            else:
                SubElement(
                    test, "skipped", message=" ".join([f"{group.name}: {outcome}.", *annotations(finding)])
                )
    if not len(suite):
        root.remove(suite)

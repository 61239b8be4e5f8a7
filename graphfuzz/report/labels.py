"""The words about findings that the terminal, the page and JUnit share."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from graphfuzz.campaign.summary import Summary
from graphfuzz.triage.finding import Finding
from graphfuzz.triage.severity import SEVERITIES

RETURNED = "returned"
_STATUS_WORDS = {
    "open": "",
    "wont-fix": "Marked won't fix.",
    RETURNED: "Returned: it was marked fixed, and has been seen again.",
}


def status_words(finding: Finding) -> str:
    return _STATUS_WORDS.get(finding.status, f"Marked {finding.status}.")


def annotations(finding: Finding) -> list[str]:
    """What has been added to a finding since it was found, a line for each."""
    said = " ".join(filter(None, [status_words(finding), finding.note, finding.link]))
    releases = finding.releases.get("summary")
    return [line for line in (said, f"Releases: {releases}" if releases else "") if line]


def known_findings(summary: Summary) -> list[Finding]:
    """Each with the note and the link of the entry that it matches."""
    return [replace(f, note=entry.note or f.note, link=entry.link or f.link) for f, entry in summary.known]


def tally(findings: Sequence[Finding]) -> dict[str, int]:
    """By severity, the worst first."""
    counts = Counter(finding.severity for finding in findings)
    return {severity: counts[severity] for severity in SEVERITIES if counts[severity]}

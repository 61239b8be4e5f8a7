"""The words about findings that the terminal, the page and JUnit share."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from graphfuzz.campaign.summary import Summary
from graphfuzz.triage.finding import Finding, worst_first
from graphfuzz.triage.severity import SEVERITIES
from graphfuzz.triage.status import RETURNED

_PLACES = 4
_STATUS_WORDS = {
    "open": "",
    "wont-fix": "Marked won't fix.",
    RETURNED: "Returned: it was marked fixed, and has been seen again.",
}


def status_words(finding: Finding) -> str:
    if finding.status == "duplicate":
        return f"Marked a duplicate of {finding.duplicate_of}."
    if finding.status == RETURNED and finding.duplicate_of:
        return f"Returned: it is a duplicate of {finding.duplicate_of}, which was marked fixed."
    return _STATUS_WORDS.get(finding.status, f"Marked {finding.status}.")


def annotations(finding: Finding) -> list[str]:
    """What has been added to a finding since it was found, a line for each."""
    said = " ".join(filter(None, [status_words(finding), finding.note, finding.link]))
    releases = finding.releases.get("summary")
    return [line for line in (said, f"Releases: {releases}" if releases else "", seen_in(finding)) if line]


def seen_in(finding: Finding) -> str:
    """Of a merged campaign. Folders of one name are told apart by those above them."""
    paths = {Path(place["campaign"]) for place in finding.seen_in}
    names = Counter(path.name for path in paths)
    places = [
        f"{path.name if names[path.name] == 1 else path} (on {place['version']})"
        for place in finding.seen_in[-_PLACES:]
        for path in [Path(place["campaign"])]
    ]
    more = f" and {len(finding.seen_in) - _PLACES} more" * (len(finding.seen_in) > _PLACES)
    return f"Seen in {', '.join(places)}{more}." if places else ""


def origin(summary: Summary) -> str:
    count = len(summary.sources)
    return f"merged from {count} campaign{'s' * (count > 1)}" if count else f"seed {summary.seed}"


def known_findings(summary: Summary) -> list[Finding]:
    """Each with the note and the link of the entry that it matches."""
    return worst_first(replace(f, note=k.note or f.note, link=k.link or f.link) for f, k in summary.known)


def tally(findings: Sequence[Finding]) -> dict[str, int]:
    """By severity, the worst first."""
    counts = Counter(finding.severity for finding in findings)
    return {severity: counts[severity] for severity in SEVERITIES if counts[severity]}

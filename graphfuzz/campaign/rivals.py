"""Two tools of one backend share no finding, even where their signatures are the same."""

from collections import Counter
from dataclasses import replace

from graphfuzz.campaign.store import Store
from graphfuzz.campaign.tasks import Report


def keep_apart(report: Report, store: Store) -> None:
    """If another tool's finding has the id of the report's, that one is signed with its tool in full."""
    if not report.finding or not (finding := report.finding[0]).argument:
        return
    taken = finding.id
    if not any(f.id == taken and f.argument not in ("", finding.argument) for f, _ in store.findings()):
        return
    finding.signature += f" | {finding.argument}"
    finding.aliases, finding.former_signatures = [], []
    report.hits = Counter({finding.id if key == taken else key: n for key, n in report.hits.items()})
    report.fingerprints = [
        replace(mark, finding=finding.id, signature=finding.signature, former_signature="")
        for mark in report.fingerprints
    ]

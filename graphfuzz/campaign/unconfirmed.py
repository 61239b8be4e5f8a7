"""Failures that triage could not turn into a reduced finding. They are kept, and listed."""

import platform
from dataclasses import dataclass

from graphfuzz.campaign.tasks import FailingCase
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.triage.finding import LOG_FILE, Finding
from graphfuzz.triage.gist import gist
from graphfuzz.triage.signature import UNREDUCED, VERSION


@dataclass
class Unconfirmed:
    """All those of one symptom that never came back."""

    backend: str
    verdict: str
    symptom: str
    detail: str
    count: int
    folders: list[str]  # within the campaign

    @property
    def signature(self) -> str:
        return f"{self.backend.partition('@')[0]} | {self.symptom} | unconfirmed"

    @property
    def is_crash(self) -> bool:
        return self.verdict == Verdict.CRASH


def as_seen(failure: FailingCase, version: str, mode: str, seed: str) -> tuple[Finding, dict[str, bytes]]:
    """A finding that takes no job to write, for a failure on which jobs keep dying."""
    backend = failure.backend.partition("@")[0]
    finding = Finding(
        backend=backend,
        version=version,
        level=failure.level,
        verdict=failure.verdict,
        signature=f"{backend} | {failure.symptom} | {UNREDUCED.text}",
        title=f"{backend} fails on a case that is not reduced: {gist(failure.detail)}",
        culprit=[],
        stage="unknown",
        operators=[],
        nodes=0,
        original_nodes=0,
        detail=failure.detail,
        disputed=False,
        reproduced=0,
        attempts=0,
        seed=seed,
        results=[],
        opinions={},
        comparison=[],
        text="",
        drawing={},
        log=failure.files.get(LOG_FILE, b"").decode(errors="replace"),
        platform={"system": platform.platform()},
        mode=mode,
        reduced=False,
        signature_version=VERSION,
    )
    return finding, dict(failure.files)

"""A campaign's folder, held by one process at a time.

Files are written before the database mentions them and removed after it has forgotten them, so a
kill at any moment leaves at worst some files too many.
"""

import fcntl
import os
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from graphfuzz.campaign.known import Known, first_match
from graphfuzz.campaign.store import DATABASE, SOURCES, Store
from graphfuzz.campaign.tasks import FailingCase, OwnFault
from graphfuzz.errors import InputError
from graphfuzz.files import FINDING_FILE, PARTIAL, read_folder, require_writable, write_folder
from graphfuzz.triage.finding import LOG_FILE, Finding

FINDINGS, KNOWN, FAILURES, OWN_FAULTS = "findings", "known", "failures", "graphfuzz-faults"
UNCONFIRMED, VARIANTS, SAMPLES = "unconfirmed", "variants", "samples"
_KEPT_OWN_FAULTS, _KEPT_VARIANTS = 50, 9


def new_campaign_path() -> Path:
    return Path(time.strftime("graphfuzz-runs/%Y%m%d-%H%M%S"))


def finding_path(campaign: Path, finding_id: str) -> Path:
    known = campaign / KNOWN / finding_id
    return known if known.exists() else campaign / FINDINGS / finding_id


def is_deleted(campaign: Path, finding_id: str) -> bool:
    return not finding_path(campaign, finding_id).is_dir()


class Folder(ExitStack):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.scratch = path.resolve() / ".scratch"
        if not (path / DATABASE).exists() and any(path.glob(f"{FINDINGS}/*/{FINDING_FILE}")):
            raise InputError(
                f"{path} is damaged: it has {FINDINGS} but no {DATABASE}; give -o another folder"
            )
        if path.exists() and (not path.is_dir() or (any(path.iterdir()) and not (path / DATABASE).exists())):
            raise InputError(f"{path} exists and is not a campaign; give -o a new or empty folder")
        require_writable(path / DATABASE)
        with ExitStack() as opening:
            try:
                path.mkdir(parents=True, exist_ok=True)
                lock = os.open(path, os.O_RDONLY)
                opening.callback(os.close, lock)
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"{path} is in use by a running campaign") from None
            self.store = Store(path, writable=True)
            opening.callback(self.store.close)
            if self.store.get(SOURCES, []):
                raise InputError(f"{path} is a merged campaign, which cannot run; give -o another folder")
            self._sweep()
            opening.callback(shutil.rmtree, self.scratch, ignore_errors=True)
            self.scratch.mkdir(exist_ok=True)
            self.push(opening.pop_all())

    def _sweep(self) -> None:
        waiting = {self._failure_path(failure) for failure in self.store.failures()}
        leftovers = [self.scratch, *self.path.glob(f"*/.*{PARTIAL}")]
        leftovers += [path for path in self.path.glob(f"{FAILURES}/*-[0-9]*") if path not in waiting]
        for path in leftovers:
            shutil.rmtree(path, ignore_errors=True)
        for failure in self.store.failures():
            if not self._failure_path(failure).is_dir():  # a user has removed it
                self.store.remove_failure(failure.index)

    def forget_deleted(self) -> list[str]:
        """The findings whose folders are gone. If their faults show again, they are new."""
        gone = [finding.id for finding, _ in self.store.findings() if is_deleted(self.path, finding.id)]
        for finding_id in gone:
            self.store.forget_finding(finding_id)
        return gone

    def sort_findings(self, findings: Sequence[Finding], known: Sequence[Known]) -> None:
        """`findings` holds only what is not known."""
        for finding in findings:
            now, wanted = finding_path(self.path, finding.id), self._place(finding, known)
            if now != wanted and now.exists():
                wanted.parent.mkdir(exist_ok=True)
                now.rename(wanted)

    def write_finding(self, finding: Finding, files: Mapping[str, bytes], known: Sequence[Known]) -> None:
        shutil.rmtree(finding_path(self.path, finding.id), ignore_errors=True)  # from just before a kill
        write_folder(self._place(finding, known), files)

    def write_variant(self, finding_id: str, files: Mapping[str, bytes], group: str = VARIANTS) -> None:
        """So that nothing is lost if a signature or a likeness has joined two faults."""
        home = finding_path(self.path, finding_id)
        places = (home / group / str(number) for number in range(1, _KEPT_VARIANTS + 1))
        if home.is_dir() and (free := next((place for place in places if not place.exists()), None)):
            write_folder(free, files)

    def write_failure(self, failure: FailingCase) -> None:
        note = f"{failure.backend}:{failure.level}: {failure.verdict}: {failure.detail}\n"
        write_folder(self._failure_path(failure), {LOG_FILE: note.encode(), **failure.files})

    def read_failure(self, failure: FailingCase) -> dict[str, bytes]:
        return read_folder(self._failure_path(failure))

    def remove_failure(self, failure: FailingCase) -> None:
        shutil.rmtree(self._failure_path(failure), ignore_errors=True)

    def write_unconfirmed(self, failure: FailingCase) -> str:
        """Its place within the campaign."""
        place = f"{UNCONFIRMED}/{self._failure_path(failure).name}"
        if not (self.path / place).exists():  # from just before a kill
            write_folder(self.path / place, failure.files)
        return place

    def write_own_fault(self, fault: OwnFault) -> None:
        path = self.path / OWN_FAULTS / f"{fault.index:09}"
        if not path.exists() and len(list(path.parent.glob("*"))) < _KEPT_OWN_FAULTS:
            write_folder(path, {**fault.files, "traceback.txt": fault.trace.encode()})

    def _place(self, finding: Finding, known: Sequence[Known]) -> Path:
        return self.path / (KNOWN if first_match(known, finding) else FINDINGS) / finding.id

    def _failure_path(self, failure: FailingCase) -> Path:
        return self.path / FAILURES / f"{failure.backend.partition('@')[0]}-{failure.index:09}"

"""Booking the jobs' reports, and what the campaign has learned from them."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, replace
from math import inf

from graphfuzz.campaign import support_cache
from graphfuzz.campaign.feedback import Feedback
from graphfuzz.campaign.folder import SAMPLES, Folder
from graphfuzz.campaign.known import Known
from graphfuzz.campaign.modes import DEFAULT
from graphfuzz.campaign.rivals import keep_apart
from graphfuzz.campaign.settings import Settings
from graphfuzz.campaign.store import LAST_HITS, Store
from graphfuzz.campaign.summary import findings_in, summarize
from graphfuzz.campaign.tasks import FailingCase, FuzzTask, Knowledge, Report, Task, TriageTask
from graphfuzz.campaign.unconfirmed import Unconfirmed, as_seen
from graphfuzz.oracle.kind import Guidance
from graphfuzz.oracle.support import feature_weights
from graphfuzz.triage.finding import Finding

# Files for a finding's folder that only the report layer can write.
Render = Callable[[Finding], dict[str, bytes]]

_WAITING_PER_SYMPTOM = 100
_WAITING = 2000
_KEPT_UNCONFIRMED = 5  # of each symptom
_FULL_ATTEMPTS = 2  # at triage, before the case is reported as it is
_DOUBT = 0.2  # that a symptom which has given one finding stands for no other
_TIMELINE_SECONDS = 2
_LEARNING_SECONDS = 45  # of fuzzing, before what a backend declines is worth keeping


class _Learned:
    def __init__(self, store: Store, backend: str, focus: Sequence[str]) -> None:
        self.supported = store.counts("supported", backend)
        self.declined = store.counts("declined", backend)
        self.usage = self.supported + self.declined
        self.hits = store.counts("hits", backend)
        self.fingerprints = store.fingerprints(backend)
        self.feedback = Feedback(store, backend, focus)
        self.release = ""  # its name in the cache of what releases decline, if it may use that
        self.recalled: support_cache.Support = Counter(), Counter()
        self.triaged: Counter[str] = Counter()  # in this run, by symptom
        self.found: Counter[str] = Counter()  # the findings that came of those

    def promise(self, symptom: str) -> float:
        """About the chance that one more such failure is new. "Wrong value" stands for many faults."""
        if not (triaged := self.triaged[symptom]):
            return inf
        return (max(self.found[symptom] - 1, 0) + _DOUBT) / triaged

    def support(self) -> support_cache.Support:
        ran, declined = self.recalled
        return self.supported + ran, self.declined + declined


class Ledger:
    def __init__(
        self,
        folder: Folder,
        backends: Sequence[str],
        known: Sequence[Known],
        render: Render,
        settings: Settings | None = None,
    ) -> None:
        self.folder, self.store = folder, folder.store
        store = self.store
        self.known, self.render = known, render
        self.attempts = store.counts("verdicts").total() + store.counts("events")["lost cases"]
        self.next_index: int = store.get("next index", 0)
        self.waiting = store.failures()
        self.samples: list[FailingCase] = []  # they wait too, but nothing hangs on them
        self._attempts: Counter[int] = Counter()  # at triage that came to no end, by failure
        entries = (Unconfirmed(**entry) for entry in store.get("unconfirmed", []))
        self._unconfirmed = {(entry.backend, entry.symptom): entry for entry in entries}
        self.has_new_finding = self._sort_findings()
        self._versions: dict[str, str] = store.get("versions", {})
        self._born = time.monotonic() - store.get("seconds", 0.0)
        self._last_point = 0.0
        self._learned = {name: _Learned(store, name, settings.focus if settings else ()) for name in backends}
        self._is_general = bool(settings and settings.is_general)

    def knowledge(self, backend: str, guided: bool = False) -> Knowledge:
        learned = self._learned[backend]
        faults = [(mark, learned.hits[mark.finding]) for mark in learned.fingerprints]
        steering = feature_weights(*learned.support())
        rarity = (dict(learned.usage), learned.feedback.sample()) if guided else ()
        elusive = {symptom for name, symptom in self._unconfirmed if name == backend}
        return Knowledge(Guidance(steering, *rarity), faults, elusive)

    def seed_corpus(self, entries: Sequence[str]) -> None:
        for learned in self._learned.values():
            learned.feedback.seed(entries)

    def next_failure(self, backend: str, taken: Collection[int]) -> FailingCase | None:
        """One with the symptom that is the likeliest to be a new fault."""
        learned = self._learned[backend]
        free = (f for f in (*self.waiting, *self.samples) if f.backend == backend and f.index not in taken)
        return max(free, key=lambda f: (not f.taken_for, f.urgent, learned.promise(f.symptom)), default=None)

    def has_promising_failure(self, backend: str) -> bool:
        """One that waits, whose symptom is new or keeps turning out to be a new fault."""
        symptoms = {failure.symptom for failure in self.waiting if failure.backend == backend}
        return any(self._learned[backend].promise(symptom) > _DOUBT for symptom in symptoms)

    def triage_task(self, failure: FailingCase) -> TriageTask:
        self._learned[failure.backend].triaged[failure.symptom] += 1
        whole = replace(failure, files=failure.files or self.folder.read_failure(failure))
        reduce = self._attempts[failure.index] < _FULL_ATTEMPTS
        return TriageTask(failure.backend, self.knowledge(failure.backend), whole, reduce)

    def book(self, task: Task, report: Report, seconds: float) -> None:
        """All of a report is kept, or none of it."""
        store, backend, learned = self.store, task.backend, self._learned[task.backend]
        keep_apart(report, store)
        if report.version and self._versions.get(backend) != report.version:
            self._versions[backend] = report.version
            store.set("versions", self._versions)
        if report.imported:
            store.set(f"file of {backend}", report.imported)
        if self._is_general and not learned.release and "site-packages" in report.imported:
            learned.release = f"{backend.partition('@')[0]}-{report.version}"
            learned.recalled = support_cache.recalled(learned.release)
        for topic in ("supported", "declined", "hits"):
            self._count(backend, topic, getattr(report, topic))
        if report.hits:
            store.set(LAST_HITS, store.get(LAST_HITS, {}) | dict.fromkeys(report.hits, time.time()))
        learned.usage.update(report.supported + report.declined)
        for fault in (*report.own_faults, *report.notes):
            self.folder.write_own_fault(fault)
        store.count(backend, "events", {"own faults": len(report.own_faults) + len(report.notes)})
        if isinstance(task, FuzzTask):
            self._book_cases(backend, report)
        is_done = isinstance(task, TriageTask) and self._book_triage(task, report)
        store.count(backend, "seconds", {"fuzz" if isinstance(task, FuzzTask) else "triage": seconds})
        self.save()
        if isinstance(task, TriageTask) and is_done:
            self.folder.remove_failure(task.failure)

    def save(self, last: bool = False) -> None:
        age = time.monotonic() - self._born
        self.store.set("seconds", age)
        self.store.set("next index", self.next_index)
        if last or age > self._last_point + max(_TIMELINE_SECONDS, age / 500):
            self._last_point = age
            reached = {name: len(learned.feedback.functions) for name, learned in self._learned.items()}
            self.store.add_timeline(age, {"cases": self.attempts, "functions": reached})
        self.store.commit()

    def remember_support(self) -> None:
        for backend, learned in self._learned.items():
            if learned.release and self.store.counts("seconds", backend)["fuzz"] > _LEARNING_SECONDS:
                support_cache.remember(learned.release, *learned.support())

    def _book_cases(self, backend: str, report: Report) -> None:
        self.attempts += report.attempts
        self._learned[backend].feedback.book(report)
        self.store.count(backend, "verdicts", report.verdicts)
        self.store.count(backend, "excuses", report.excuses)
        self.store.count(backend, "events", {"lost cases": len(report.own_faults)})
        self.store.count(backend, "skipped", report.skipped)
        for sample in report.samples:
            self.folder.write_variant(sample.taken_for, sample.files, SAMPLES)
            if sum(other.taken_for == sample.taken_for for other in self.samples) < 2:
                self.samples.append(sample)
        for failure in report.failures:
            alike = sum((f.backend, f.symptom) == (backend, failure.symptom) for f in self.waiting)
            crowded = alike >= _WAITING_PER_SYMPTOM * (1 + failure.urgent)
            if crowded or (alike and len(self.waiting) >= _WAITING):
                self.store.count(backend, "events", {"dropped": 1})
                continue
            self.folder.write_failure(failure)
            self.store.add_failure(failure)
            self.waiting.append(replace(failure, files={}))

    def _book_triage(self, task: TriageTask, report: Report) -> bool:
        """Whether the failure is dealt with."""
        failure = task.failure
        if report.unfinished and not failure.taken_for:
            self._attempts[failure.index] += 1
            if task.reduce:
                return False
            settings, version = self.store.get("settings", {}), self._versions.get(failure.backend, "")
            seed = f"{settings.get('seed')}/{failure.index}"
            report.finding = as_seen(failure, version, settings.get("mode", DEFAULT.name), seed)
            self._count(failure.backend, "hits", Counter([report.finding[0].id]))
        if report.finding and not self.store.has_finding(report.finding[0].id):
            finding, files = report.finding
            self._learned[failure.backend].found[failure.symptom] += 1
            self.folder.write_finding(finding, files | self.render(finding), self.known)
            self.store.add_finding(finding, time.monotonic() - self._born)
        self._book_fingerprints(failure.backend, report)
        if report.finding or (self.known and report.fingerprints):  # a new alias may be a known one
            self.has_new_finding = self._sort_findings()
        if failure.taken_for:
            self._book_audit(failure, report)
            return False
        if not report.hits and not report.own_faults and not report.finding:
            self._book_unconfirmed(failure)
        self.store.remove_failure(failure.index)
        self.waiting = [other for other in self.waiting if other.index != failure.index]
        return True

    def _sort_findings(self) -> bool:
        """Whether any is neither known nor dealt with."""
        findings = [finding for finding, _ in findings_in(self.store)]
        self.folder.sort_findings(findings, self.known)
        return bool(findings and summarize(self.folder.path, self.store, self.known).findings)

    def _book_fingerprints(self, backend: str, report: Report) -> None:
        marks = self._learned[backend].fingerprints
        if report.variant and report.fingerprints[0] not in marks:
            self.folder.write_variant(report.fingerprints[0].finding, report.variant)
        for mark in report.fingerprints:
            if mark not in marks:
                marks.append(mark)
                self.store.add_fingerprint(backend, mark)

    def _book_audit(self, sample: FailingCase, report: Report) -> None:
        """The sample was counted as a hit before, and now again where it belongs."""
        self.samples = [other for other in self.samples if other.index != sample.index]
        if report.hits:
            self._count(sample.backend, "hits", Counter({sample.taken_for: -1}))
            mistaken = sample.taken_for not in report.hits
            self.store.count(sample.backend, "events", {"audited": 1, "mistaken": int(mistaken)})

    def _book_unconfirmed(self, failure: FailingCase) -> None:
        self.store.count(failure.backend, "events", {"unconfirmed": 1})
        key = failure.backend, failure.symptom
        new = Unconfirmed(failure.backend, failure.verdict, failure.symptom, failure.detail[:2000], 0, [])
        entry = self._unconfirmed.setdefault(key, new)
        entry.count += 1
        if len(entry.folders) < _KEPT_UNCONFIRMED:
            entry.folders.append(self.folder.write_unconfirmed(failure))
        self.store.set("unconfirmed", list(map(asdict, self._unconfirmed.values())))

    def _count(self, backend: str, topic: str, amounts: Counter[str]) -> None:
        getattr(self._learned[backend], topic).update(amounts)
        self.store.count(backend, topic, amounts)

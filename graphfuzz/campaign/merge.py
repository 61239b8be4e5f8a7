"""Several campaigns as one, with a row for each fault."""

import fcntl
import os
import shutil
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from graphfuzz.campaign.folder import FAILURES, FINDINGS, KNOWN, OWN_FAULTS, UNCONFIRMED, finding_path
from graphfuzz.campaign.known import Known, first_match
from graphfuzz.campaign.marks import EARLIER_MARKS, Names, combined, latest_marks, write_earlier_marks
from graphfuzz.campaign.modes import DEFAULT
from graphfuzz.campaign.night import Night, Source, read_night
from graphfuzz.campaign.store import DATABASE, LAST_HITS, SOURCES, Store
from graphfuzz.errors import InputError
from graphfuzz.files import PARTIAL, read_folder, require_unused, require_writable, write_folder
from graphfuzz.triage.finding import Finding, Fingerprint
from graphfuzz.triage.signature import VERSION
from graphfuzz.triage.status import OPEN, RETURNED, STATUS_FILE, Status, update_status

_ABSORBED = "merged"  # in a finding's folder: rows that turned out to be the same fault


class _Seen(NamedTuple):
    night: Night
    finding: Finding
    names: Names


_Fault = list[_Seen]  # the first stands for all


def merge(paths: Sequence[Path], output: Path) -> None:
    """`output` is new, or a merged campaign to add to."""
    exists = (output / DATABASE).exists()
    if exists and not read_night(output).is_merged:
        raise InputError(f"{output} is a campaign that was run, not merged; give -o a new folder")
    nights = [read_night(path) for path in paths if not exists or path.resolve() != output.resolve()]
    for night in nights:
        if night.path.resolve() in output.resolve().parents:
            raise InputError(f"{output} lies inside {night.path}, which is to stay as it is")
    with ExitStack() as stack:
        if exists:
            require_writable(output / DATABASE)
            lock = os.open(output, os.O_RDONLY)
            stack.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX)
            _write([read_night(output), *nights], output)
            return
        require_unused(output)
        output.absolute().parent.mkdir(parents=True, exist_ok=True)
        draft = Path(
            stack.enter_context(TemporaryDirectory(PARTIAL, ".", output.absolute().parent)), "merged"
        )
        draft.mkdir()
        _write(nights, draft)
        draft.rename(output.resolve())


def _write(nights: Sequence[Night], output: Path) -> None:
    """Files come before the database mentions them, and move only after it has forgotten them."""
    for night in nights:
        names = [*(finding.id for finding in night.findings), *(source.key for source in night.sources)]
        if any("/" in name or name.startswith(".") for name in names):
            raise InputError(f"{night.path / DATABASE} is damaged: it has a path for a name")
        if night.marks.damaged:
            raise InputError(night.marks.damaged[0])
    faults = _faults(nights, output)
    known = _known(nights, faults)
    sources = _sources(nights, faults, output)
    for fault in faults:
        _write_fault(fault, output)
    rows = [seen.names for fault in faults for seen in fault]
    earlier = latest_marks(mark for night in nights for mark in night.marks.earlier)
    unmet = [mark for mark in earlier if not any(map(mark.names.matches, rows))]
    if unmet or (output / EARLIER_MARKS).exists():
        write_earlier_marks(output, unmet)
    with TemporaryDirectory(PARTIAL, ".", output) as scratch:
        with closing(Store(Path(scratch), writable=True)) as store:
            _store_findings(store, faults, _store_sources(store, sources))
            store.set("known", list(map(asdict, known)))
            store.commit()
        Path(scratch, DATABASE).replace(output / DATABASE)
    for fault in faults:
        first, *others = fault
        if (folder := finding_path(output, first.finding.id)) != (place := _place(fault, output)):
            place.parent.mkdir(exist_ok=True)
            folder.rename(place)
        for seen in others:
            if seen.night.path == output and seen.finding.id != first.finding.id:
                (place / _ABSORBED).mkdir(exist_ok=True)
                Path(seen.finding.path).rename(place / _ABSORBED / seen.finding.id)


def _faults(nights: Sequence[Night], output: Path) -> list[_Fault]:
    def precedence(seen: _Seen) -> tuple[Any, ...]:
        finding = seen.finding
        return -seen.names.version, seen.night.path != output, not finding.reduced, finding.rank.place

    everything = [_Seen(night, f, night.marks.names[f.id]) for night in nights for f in night.findings]
    faults: list[_Fault] = []
    for seen in sorted(everything, key=precedence):
        same = [fault for fault in faults if any(seen.names.shares_an_id(other.names) for other in fault)]
        # An earlier version's signature may fit several faults, and does not make them one.
        if not same or same[0][0].names.version > seen.names.version:
            fitting = [fault for fault in faults if any(seen.names.matches(other.names) for other in fault)]
            namesakes = [fault for fault in same if fault[0].finding.id == seen.finding.id]
            same = (namesakes or same or fitting)[:1]
        if not same:
            faults.append([seen])
            continue
        first, *bridged = same
        first += [*(other for fault in bridged for other in fault), seen]
        faults = [fault for fault in faults if not any(fault is other for other in bridged)]
    return faults


def _status(fault: _Fault) -> Status:
    ids = {key for seen in fault for key in (*seen.names.ids, *seen.names.former)}
    statuses = (seen.night.marks.of(seen.names) for seen in fault)
    # A duplicate of what is now the same row says no more.
    return combined(
        [
            replace(s, status=OPEN, duplicate_of="", marked="") if s.duplicate_of in ids else s
            for s in statuses
        ]
    )


def _known_as(fault: _Fault) -> Known | None:
    """What one campaign reported is not hidden by another's list."""
    entries = [first_match(seen.night.known, seen.finding) for seen in fault]
    return entries[0] if all(entries) else None


def _known(nights: Sequence[Night], faults: Sequence[_Fault]) -> list[Known]:
    reported = [seen.finding for fault in faults if not _known_as(fault) for seen in fault]
    entries = dict.fromkeys(entry for night in nights for entry in night.known)
    kept = [entry for entry in entries if not any(map(entry.matches, reported))]
    return kept + [
        replace(entry, signature=fault[0].finding.signature, pattern="", version=VERSION)
        for fault in faults
        if (entry := _known_as(fault)) and entry not in kept
    ]


def _place(fault: _Fault, output: Path) -> Path:
    return output / (KNOWN if _known_as(fault) else FINDINGS) / fault[0].finding.id


def _write_fault(fault: _Fault, output: Path) -> None:
    finding, status = fault[0].finding, _status(fault)
    folder = finding_path(output, finding.id)
    if not folder.exists():
        folder = _place(fault, output)
        files = read_folder(Path(finding.path))
        write_folder(folder, {name: data for name, data in files.items() if name != STATUS_FILE})
    if status != Status():
        update_status(folder, **asdict(status))


def _sources(nights: Sequence[Night], faults: Sequence[_Fault], output: Path) -> list[Source]:
    """Each campaign that was run, once, as far as it has come, and with its hits under the merged ids."""
    rows = {(id(seen.night), seen.finding.id): fault[0].finding.id for fault in faults for seen in fault}
    hits: defaultdict[str, defaultdict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    latest: dict[str, tuple[Night, Source]] = {}
    for night in nights:
        for source in night.sources:
            for backend, counts in source.hits.items():
                renamed = Counter[str]()
                for key, count in counts.items():
                    if row := rows.get((id(night), key)):  # unless its folder was deleted
                        renamed[row] += count
                hits[source.key][backend] |= renamed
            if source.key not in latest or source.seconds > latest[source.key][1].seconds:
                latest[source.key] = night, source
    for night, source in latest.values():
        if night.path != output:
            _copy_cases(night, source, output)
    return [replace(source, hits=dict(hits[key])) for key, (_, source) in latest.items()]


def _copy_cases(night: Night, source: Source, output: Path) -> None:
    """Those that are not findings. They are numbered, so each campaign's have a folder of their own."""
    for group in (FAILURES, UNCONFIRMED, OWN_FAULTS):
        shutil.rmtree(output / group / source.key, ignore_errors=True)
        for case in (night.path / group / (source.key if night.is_merged else "")).glob("[!.]*"):
            try:
                if files := read_folder(case):
                    write_folder(output / group / source.key / case.name, files)
            except FileNotFoundError:  # a running campaign has just triaged it
                continue


def _store_sources(store: Store, sources: Sequence[Source]) -> dict[str, str]:
    """Returns the backends' versions. One that ran in several has a row for each."""
    releases = {pair for source in sources for pair in source.versions.items()}
    spread = Counter(label for label, _ in releases)
    versions: dict[str, str] = {}
    unconfirmed: dict[tuple[str, str], dict[str, Any]] = {}
    for source in sources:
        for label, version in source.versions.items():
            name = label if spread[label] == 1 else f"{label}@{version}"
            versions[name] = version
            for topic, amounts in (source.counts[label] | {"hits": source.hits.get(label, {})}).items():
                store.count(name, topic, amounts)
            for fact, value in source.facts[label].items():
                if value:  # what was reached cannot be added up
                    store.set(f"{fact} {name}", max(value, store.get(f"{fact} {name}", value)))
        for entry in source.unconfirmed:
            total = unconfirmed.setdefault(
                (entry["backend"], entry["symptom"]), entry | {"count": 0, "folders": []}
            )
            total["count"] += entry["count"]
            total["folders"] += [f"{UNCONFIRMED}/{source.key}/{Path(f).name}" for f in entry["folders"]]
    modes = {source.mode for source in sources}
    store.set("settings", {"mode": modes.pop() if len(modes) == 1 else DEFAULT.name})
    store.set("versions", versions)
    store.set("seconds", sum(source.seconds for source in sources))
    store.set("unconfirmed", list(unconfirmed.values()))
    store.set(SOURCES, [vars(source) for source in sources])
    return versions


def _store_findings(store: Store, faults: Sequence[_Fault], versions: dict[str, str]) -> None:
    last_hits = {}
    for fault in faults:
        finding, status = fault[0].finding, _status(fault)
        store.add_finding(finding, min(seen.night.summary.found_after[seen.finding.id] for seen in fault))
        backend = next((name for name in versions if name.partition("@")[0] == finding.backend), "")
        times = []
        for night, member, names in fault:
            for mark in (mark for mark in night.fingerprints if mark.finding == member.id):
                store.add_fingerprint(backend, _adopted(mark, finding))
            times.append(night.last_hits.get(member.id, 0.0))
            if member.status == RETURNED and night.marks.of(names).marked == status.marked:
                fix = night.marks.fix_of(night.marks.of(names)) or status
                times.append(max(status.time, fix.time) + 0.001)  # so it stays returned
        last_hits[finding.id] = max(times)
    store.set(LAST_HITS, last_hits)


def _adopted(mark: Fingerprint, finding: Finding) -> Fingerprint:
    if mark.version < finding.signature_version:
        mark = replace(mark, signature="", former_signature=mark.signature)
    return replace(mark, finding=finding.id)

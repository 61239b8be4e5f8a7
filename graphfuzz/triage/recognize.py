"""Knowing a fault again, at the cost of at most a few runs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from graphfuzz.oracle.check import Result, check
from graphfuzz.oracle.kind import C, Kind
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.sandbox.worker import Worker
from graphfuzz.triage.diagnose import Diagnosis
from graphfuzz.triage.finding import Fingerprint, finding_id
from graphfuzz.triage.signature import ANY_PROGRAM, VERSION, loose_signature
from graphfuzz.triage.symptom import symptom

_RERUNS = 3


def fingerprints(
    kind: Kind[C], diagnosis: Diagnosis[C], known: Sequence[Fingerprint] = ()
) -> list[Fingerprint]:
    """They name the finding that it belongs to, which is a new one unless it is akin to a known one."""
    name, result, outline = diagnosis.signature, diagnosis.result, diagnosis.outline
    plain = Fingerprint(
        finding=finding_id(result.backend, name),
        symptom=symptom(result),
        traits=frozenset(),
        culprit=tuple(diagnosis.culprit),
        level=result.level,
        variant=kind.variant(diagnosis.case),
        signature=name,
        loose_signature=loose_signature(result, diagnosis.engines, outline),
        version=VERSION,
        former_signature=diagnosis.former_signature,
        family=f"{symptom(result)} | {' + '.join(diagnosis.engines)}" if diagnosis.engines else "",
        parts=outline.parts,
        bystanders=outline.bystanders,
        is_steady=diagnosis.recurrence.is_steady,
    )
    marks = []
    for case, seen in ((diagnosis.case, result), *diagnosis.larger_cases):
        # "Wrong value" or a signal says little, so the case has to say more.
        vague = seen.mismatch.is_elementwise if seen.mismatch else seen.verdict != Verdict.ERROR
        traits = frozenset() if outline == ANY_PROGRAM else kind.required_traits(case, exact=vague)
        marks.append(replace(plain, symptom=symptom(seen), traits=traits, level=seen.level))
    relatives = [mark for are_akin in _KINDS_OF_KIN for mark in known if are_akin(marks[0], mark)]
    if diagnosis.alias not in ("", name):
        marks.append(replace(marks[0], signature=diagnosis.alias, former_signature=""))
        namesakes = [mark for mark in known if _share_a_signature(marks[-1], mark)]
        relatives = [mark for mark in known if _share_a_signature(marks[0], mark)] + namesakes + relatives
    return [replace(mark, finding=relatives[0].finding) for mark in marks] if relatives else marks


def _share_a_signature(new: Fingerprint, old: Fingerprint) -> bool:
    return old.signature == (
        new.signature if old.version == VERSION else new.former_signature or new.signature
    )


def _share_a_loose_signature(new: Fingerprint, old: Fingerprint) -> bool:
    return bool(new.loose_signature) and new.loose_signature == old.loose_signature


def _are_nested(new: Fingerprint, old: Fingerprint) -> bool:
    """Whether either would be recognized by the other. So it does not matter which turns up first."""
    alike = (new.symptom, new.culprit, new.level) == (old.symptom, old.culprit, old.level)
    if not (new.traits and old.traits) and new.is_steady != old.is_steady:
        return False  # a fault of the process is in every case, and is not for that every fault
    return alike and (new.traits <= old.traits or old.traits <= new.traits)


def _differ_by_a_bystander(new: Fingerprint, old: Fingerprint) -> bool:
    """By one elementwise operator on either side, which is not part of the pattern that they share."""
    shared = set(new.parts) & set(old.parts)
    extras = [set(mark.parts) - shared for mark in (new, old)]
    operators = [part.partition("(")[0] for part in (*shared, *extras[0], *extras[1])]
    are_bystanders = all(
        len(extra) <= 1 and extra <= set(m.bystanders) for extra, m in zip(extras, (new, old))
    )
    are_unique = all(operators.count(part.partition("(")[0]) == 1 for part in extras[0] | extras[1])
    is_pattern = len(shared) >= 2 and bool(new.family) and new.family == old.family
    return is_pattern and any(extras) and are_bystanders and are_unique


_KINDS_OF_KIN = (_share_a_signature, _share_a_loose_signature, _are_nested, _differ_by_a_bystander)


class Recognition(NamedTuple):
    finding: str
    is_cured: bool  # by the same passes, which is far better evidence than a likeness


def recognize(
    kind: Kind[C], case: C, result: Result, worker: Worker, known: Sequence[Fingerprint]
) -> Recognition | None:
    """The case must show the same symptom, contain the reduced case, and answer to the same cure."""
    seen = symptom(result)
    traits = kind.traits(case, result.mismatch.output if result.mismatch else "")
    alike = [mark for mark in known if mark.symptom == seen and mark.traits <= traits]
    for mark in sorted(alike, key=lambda mark: -len(mark.traits)):  # the closest first
        if not mark.is_steady:
            if any(check(case, worker, result.level).verdict == Verdict.PASS for _ in range(_RERUNS)):
                return Recognition(mark.finding, is_cured=False)
        elif mark.culprit and _has_a_cure(mark, result, worker):
            if not check(case, worker, result.level, mark.culprit).verdict.is_finding:
                return Recognition(mark.finding, is_cured=True)
        elif result.level == mark.level or symptom(check(case, worker, mark.level)) == seen:
            return Recognition(mark.finding, is_cured=False)
    return None


def _has_a_cure(fingerprint: Fingerprint, result: Result, worker: Worker) -> bool:
    if worker.backend.judges_itself:  # which blames an error by its stack, not by a cure
        return result.verdict != Verdict.ERROR and all(map(worker.backend.can_disable, fingerprint.culprit))
    return bool(worker.optional_passes(result.level))

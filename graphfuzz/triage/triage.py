"""The steps from a failing case to a finding."""

import platform
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import metadata
from math import inf
from typing import Any, Generic

import numpy as np

from graphfuzz.oracle.check import Result, check, with_second_opinion
from graphfuzz.oracle.judge import judge, wrong_elements
from graphfuzz.oracle.kind import C, Case, Kind
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.sandbox.target import RELEASE
from graphfuzz.sandbox.worker import Worker
from graphfuzz.triage.blame import blame
from graphfuzz.triage.finding import Finding, Fingerprint, finding_id
from graphfuzz.triage.reduce import reduce
from graphfuzz.triage.script import repro_script
from graphfuzz.triage.signature import signature
from graphfuzz.triage.symptom import symptom

_ATTEMPTS = 3
_SHOWN_ELEMENTS = 12


@dataclass(frozen=True)
class Diagnosis(Generic[C]):
    original: C
    case: C
    result: Result
    culprit: list[str]
    signature: str
    echoes: tuple[tuple[C, Result], ...] = ()  # larger cases in which the fault shows as something else

    @property
    def finding_id(self) -> str:
        return finding_id(self.result.backend, self.signature)


def triage(
    kind: Kind[C], case: C, worker: Worker, results: Sequence[Result], seconds: float = inf
) -> tuple[Finding, dict[str, bytes]] | None:
    """All the steps, for the first failure among `results`."""
    failure = next((result for result in results if result.verdict.is_finding), None)
    diagnosis = diagnose(kind, case, worker, failure.level, seconds) if failure else None
    return document(kind, diagnosis, worker, []) if diagnosis else None


def diagnose(kind: Kind[C], case: C, worker: Worker, level: str, seconds: float) -> Diagnosis[C] | None:
    """Reduce and blame a case that failed at `level`; None if it will not fail again."""
    deadline = time.monotonic() + seconds
    reduced = None
    echoes: list[tuple[C, Result]] = []
    failing = _first_failing([case] * _ATTEMPTS, worker, level)
    while failing:
        echoes += [reduced] if reduced else []
        reduced = _reduce(kind, *failing, worker, deadline)
        # If a part of it fails in some other way, that is the fault: a wrong shape makes the next node throw.
        parts = (part() for part in kind.parts(reduced[0]) if time.monotonic() < deadline)
        failing = _first_failing(filter(None, parts), worker, reduced[1].level)
    if reduced is None:
        return None
    smallest, result = reduced
    culprit = blame(smallest, worker, result.level)
    families = list(dict.fromkeys(map(worker.backend.pass_family, culprit)))
    name = signature(result, families, kind.outline(smallest))
    return Diagnosis(case, smallest, result, culprit, name, tuple(echoes))


def _first_failing(cases: Iterable[C], worker: Worker, level: str) -> tuple[C, Result] | None:
    results = ((case, check(case, worker, level)) for case in cases)
    return next((pair for pair in results if pair[1].verdict.is_finding), None)


def _reduce(kind: Kind[C], case: C, failure: Result, worker: Worker, deadline: float) -> tuple[C, Result]:
    result, below = _lowest_failing(case, worker, failure)
    seen = symptom(result)

    def still_fails(candidate: C) -> bool:
        nonlocal result
        latest = check(candidate, worker, result.level)
        if not latest.verdict.is_finding or symptom(latest) != seen:
            return False
        if below and symptom(check(candidate, worker, below)) == seen:
            return False  # it has slipped to a fault that needs less optimization
        result = latest
        return True

    return reduce(case, kind.shrinkers(), still_fails, lambda: time.monotonic() < deadline), result


def _lowest_failing(case: Case, worker: Worker, failure: Result) -> tuple[Result, str | None]:
    """The same failure at the lowest level that has it, and the level below that."""
    below = None
    for level in worker.release.levels:
        result = failure if level == failure.level else check(case, worker, level)
        if result.verdict.is_finding and symptom(result) == symptom(failure):
            return result, below
        below = level
    return failure, below


def fingerprints(kind: Kind[C], diagnosis: Diagnosis[C]) -> list[Fingerprint]:
    culprit, variant = tuple(diagnosis.culprit), kind.variant(diagnosis.case)
    marks = []
    for case, result in ((diagnosis.case, diagnosis.result), *diagnosis.echoes):
        # "Wrong value" or a signal says little, so the case has to say more.
        vague = result.mismatch.aspect == "value" if result.mismatch else result.verdict != Verdict.ERROR
        traits = kind.essence(case, exact=vague)
        marks.append(
            Fingerprint(diagnosis.finding_id, symptom(result), traits, culprit, result.level, variant)
        )
    return marks


def document(
    kind: Kind[C], diagnosis: Diagnosis[C], worker: Worker, others: Sequence[Worker], seed: str = ""
) -> tuple[Finding, dict[str, bytes]] | None:
    """The finding and its files; None if the reduced case never fails in a fresh worker."""
    case, result = diagnosis.case, diagnosis.result
    worker.stop()
    attempts = 1 if result.verdict == Verdict.TIMEOUT else _ATTEMPTS
    reproduced = sum(check(case, worker, result.level).verdict == result.verdict for _ in range(attempts))
    if not reproduced:
        return None
    results = [
        result if level == result.level else check(case, worker, level) for level in worker.release.levels
    ]
    # The others only witness what the right answer is, so their cheapest level will do.
    results += [check(case, other, other.release.levels[0]) for other in others]
    results = with_second_opinion(case, results)
    result = next(r for r in results if (r.backend, r.level) == (result.backend, result.level))
    description = kind.describe(case)
    finding = Finding(
        backend=result.backend,
        version=result.version,
        level=result.level,
        verdict=result.verdict.value,
        signature=diagnosis.signature,
        title=symptom(result)
        if result.verdict == Verdict.ERROR
        else f"{symptom(result)}: {kind.outline(case).text}",
        culprit=diagnosis.culprit,
        stage="" if diagnosis.culprit else _stage(result, worker),
        operators=description["operators"],
        nodes=case.size,
        original_nodes=diagnosis.original.size,
        detail=result.detail,
        disputed=result.disputed,
        reproduced=reproduced,
        attempts=attempts,
        seed=seed,
        results=[r.to_json() for r in results],
        opinions={name: judge(case.expected, o).verdict.value for name, o in case.second_opinion().items()},
        comparison=_comparison(case, result),
        text=description["text"],
        drawing=description["drawing"],
        log=result.outcome.log,
        platform=_platform(),
        mode=kind.name,
        oracle=description.get("oracle", "reference"),
        release=worker.target.at if RELEASE.fullmatch(worker.target.at) else "",
        variants=[kind.variant(case)],
    )
    files = case.files() | description["files"]
    files |= {f"original/{name}": content for name, content in diagnosis.original.files().items()}
    files["log.txt"] = f"{result.outcome.log}\n{result.detail}\n".lstrip().encode()
    files["repro.py"] = repro_script(case, result, worker).encode()
    return finding, files


def _stage(result: Result, worker: Worker) -> str:
    if result.level != worker.release.levels[0] and result.outcome.stage in ("", "run"):
        return f"code generation at {result.level}"
    return worker.backend.stages[result.outcome.stage or "run"]


def _comparison(case: Case, result: Result) -> list[dict[str, Any]]:
    """Some elements of the wrong output, the wrong ones first."""
    if result.mismatch is None or result.mismatch.aspect != "value":
        return []
    *_, envelope = case.expected.envelopes()
    allowed, actual = next(
        p for p in zip(envelope, result.outcome.outputs) if p[0].name == result.mismatch.output
    )
    allowed = allowed.given(result.outcome.outputs)
    assert allowed.value is not None
    wrong = wrong_elements(allowed, actual)
    judged = ~wrong if allowed.unjudged is None else ~wrong & ~allowed.unjudged
    return [
        {
            "index": list(index),
            "expected": str(allowed.value[index]),
            "actual": str(actual[index]),
            "allowed": 0.0 if allowed.error is None else float(allowed.error[index]),
            "wrong": bool(wrong[index]),
        }
        for index in [tuple(map(int, row)) for row in (*np.argwhere(wrong), *np.argwhere(judged))][
            :_SHOWN_ELEMENTS
        ]
    ]


def _platform() -> dict[str, str]:
    versions = {name: metadata.version(name) for name in ("onnx", "numpy", "graphfuzz")}
    return {"system": platform.platform(), "python": platform.python_version(), **versions}

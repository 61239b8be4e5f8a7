"""Writing a diagnosis up as a finding."""

import platform
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import replace
from importlib import metadata
from math import inf
from typing import Any

import numpy as np

from graphfuzz.oracle.check import Result, check, program_for, settings_for, with_second_opinion
from graphfuzz.oracle.judge import judge, other_zeros, wrong_elements
from graphfuzz.oracle.kind import C, Kind
from graphfuzz.oracle.phrases import listed
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.sandbox.history import PastRun
from graphfuzz.sandbox.outcome import ServiceFailed
from graphfuzz.sandbox.target import RELEASE
from graphfuzz.sandbox.worker import Worker
from graphfuzz.triage.diagnose import Diagnosis
from graphfuzz.triage.finding import LOG_FILE, REALISTIC, Finding
from graphfuzz.triage.frames import frames
from graphfuzz.triage.investigate import Rate, investigate
from graphfuzz.triage.pass_diff import pass_diff
from graphfuzz.triage.processor import processor
from graphfuzz.triage.realistic import realistic_form
from graphfuzz.triage.recurrence import Sighting
from graphfuzz.triage.scripts import scripts
from graphfuzz.triage.signature import ANY_PROGRAM, UNREDUCED, VERSION
from graphfuzz.triage.steps import announce
from graphfuzz.triage.symptom import symptom
from graphfuzz.triage.title import title

_SHOWN_ELEMENTS = 12
_USUAL_AGE = 200  # runs of a process, where it is not known after how many a case failed


def triage(
    kind: Kind[C],
    case: C,
    worker: Worker,
    results: Sequence[Result],
    seconds: float = inf,
    earlier: Sequence[PastRun] = (),
) -> tuple[Finding, dict[str, bytes]] | None:
    """All the steps, for the first failure among `results`."""
    failure = next((result for result in results if result.verdict.is_finding), None)
    found = failure and investigate(
        kind, case, worker, Sighting(failure.level, symptom(failure), earlier, _USUAL_AGE), seconds
    )
    return document(kind, found.diagnosis, worker, [], rate=found.rate) if found else None


def document(
    kind: Kind[C],
    diagnosis: Diagnosis[C],
    worker: Worker,
    others: Sequence[Worker],
    seed: str = "",
    rate: Rate | None = None,
) -> tuple[Finding, dict[str, bytes]]:
    """The finding and its files. Without a `rate`, it has failed only in its diagnosis."""
    announce("writing up")
    case, result, recurrence, rate = (
        diagnosis.case,
        diagnosis.result,
        diagnosis.recurrence,
        rate or Rate(1, 1),
    )
    dear = worker.backend.rare_levels if worker.backend.level_shares else ()
    levels = [level for level in worker.release.levels if level == result.level or level not in dear]
    results = [result if level == result.level else recurrence.check(case, worker, level) for level in levels]
    if worker.backend.tool:
        untouched, runtime = check(case, worker, worker.backend.control), worker.backend.module
        results.append(replace(untouched, backend=f"{runtime} without the tool", version=""))
    # The others only witness what the right answer is, so their cheapest level will do.
    results += [check(case, other, other.release.levels[0]) for other in others]
    results = with_second_opinion(case, results)
    result = next(r for r in results if (r.backend, r.level) == (result.backend, result.level))
    description = kind.describe(case)
    lead = realistic_form(kind, replace(diagnosis, result=result), worker)
    shown = replace(diagnosis, case=lead.case, result=lead.result)
    written = scripts(kind, lead.case, lead.result, diagnosis.culprit, recurrence, worker)
    blamed = [worker.backend.tool] if worker.backend.tool else diagnosis.culprit
    diff = pass_diff(lead.case, worker, lead.result, blamed)
    finding = Finding(
        backend=result.backend,
        version=result.version,
        level=result.level,
        verdict=result.verdict.value,
        signature=diagnosis.signature,
        title=title(kind, shown, rate),
        caveats=lead.caveats,
        culprit=diagnosis.culprit,
        stage="" if diagnosis.culprit else stage_of(diagnosis, worker),
        operators=description["operators"],
        nodes=case.size,
        original_nodes=diagnosis.original.size,
        detail=result.detail,
        disputed=result.disputed,
        reproduced=rate.failed,
        attempts=rate.runs,
        first_failure=rate.first,
        earlier=len(recurrence.earlier),
        reduced=diagnosis.outline != UNREDUCED,
        stack=frames(result.outcome),
        pass_diff=diff.shown,
        diff_caption=diff.caption,
        definitions=description.get("definitions", {}),
        signature_version=VERSION,
        aliases=sorted({diagnosis.alias} - {"", diagnosis.signature}),
        former_signatures=list(filter(None, [diagnosis.former_signature])),
        imported=worker.imported,
        seed=seed,
        results=[r.to_json() for r in results],
        opinions={name: judge(case.expected, o).verdict.value for name, o in case.second_opinion().items()},
        comparison=_comparison(result),
        text=description["text"],
        drawing=description["drawing"],
        log=result.outcome.log,
        platform=_platform(),
        mode=kind.name,
        oracle=description.get("oracle", "reference"),
        release=worker.target.at if RELEASE.fullmatch(worker.target.at) else "",
        argument="".join(worker.target.arguments),
        variants=[kind.variant(case)],
        options={**case.program(worker.backend.language).settings, **dict(worker.target.options)},
        script=written.script,
        script_runs=written.runs,
        cure=_cure(diagnosis, worker),
    )
    files = case.files() | description["files"] | recurrence.files() | diff.files()
    files |= {f"original/{name}": content for name, content in diagnosis.original.files().items()}
    if lead.case is not case:
        told = kind.describe(lead.case)
        finding.realistic = {"text": told["text"], "detail": lead.result.detail, "drawing": told["drawing"]}
        finding.realistic["comparison"] = _comparison(lead.result)
        beside = lead.case.files() | told["files"] | recurrence.files()
        files |= {f"{REALISTIC}/{name}": content for name, content in beside.items()}
    return finding, files | written.files | {LOG_FILE: full_log(result)}


def full_log(result: Result) -> bytes:
    stack = "".join(f"  #{depth} {frame}\n" for depth, frame in enumerate(result.outcome.stack))
    return f"{result.outcome.log}\n{stack}{result.detail}\n".lstrip().encode()


def _cure(diagnosis: Diagnosis[C], worker: Worker) -> str:
    """Only what was tried."""
    case, level, recurrence = diagnosis.case, diagnosis.result.level, diagnosis.recurrence
    if culprit := diagnosis.culprit:
        can_try = not worker.backend.judges_itself and set(culprit) <= set(worker.optional_passes(level))
        if can_try and not (verdict := check(case, worker, level, culprit).verdict).is_judged:
            names = listed(f"`{name}`" for name in culprit)
            return f"With {names} disabled the failure goes away, but the verdict is then `{verdict}`."
        return worker.backend.cure(culprit)
    if worker.backend.tool:
        runtime = f"{worker.backend.module}, with optimization off,"
        return f"{runtime} runs the original model right. The fault comes with `{worker.backend.tool}`."
    if diagnosis.outline == UNREDUCED or diagnosis.result.verdict == Verdict.TIMEOUT:
        return "No pass is blamed."
    if worker.backend.judges_itself or not (passes := worker.optional_passes(level)):
        is_lowest = level == worker.release.levels[0]
        return "No pass is blamed." + (f" It fails even at `{level}`, the lowest level." if is_lowest else "")
    disabled = f"with all {len(passes)} optional passes of level `{level}` disabled"
    if recurrence.check(case, worker, level, passes).verdict.is_finding:
        return f"It still fails {disabled}."
    return f"It passes {disabled}, but no few of them could be singled out."


def stage_of(diagnosis: Diagnosis[C], worker: Worker) -> str:
    result = diagnosis.result
    if diagnosis.engines or diagnosis.outline == ANY_PROGRAM:
        return "".join(diagnosis.engines) or "the state of the process"
    if result.level != worker.release.levels[0] and result.outcome.stage in ("", "run"):
        return f"code generation at {result.level}"
    return _failing_step(diagnosis, worker) or worker.backend.stages[result.outcome.stage or "run"]


def _failing_step(diagnosis: Diagnosis[C], worker: Worker) -> str:
    result, case = diagnosis.result, diagnosis.case
    stops = result.verdict in (Verdict.ERROR, Verdict.CRASH) and result.outcome.stage != "run"
    if not stops or not worker.backend.names_failing_step:
        return ""
    program, settings = b64encode(program_for(case, worker).code).decode(), settings_for(case, worker)
    try:
        return worker.service("failing step", program=program, level=result.level, settings=settings)["step"]
    except ServiceFailed:
        return ""


def _comparison(result: Result) -> list[dict[str, Any]]:
    """Some elements of the wrong output, the wrong ones first."""
    if result.outcome.judged:
        return result.outcome.judged.get("difference", {}).get("elements", [])
    if result.mismatch is None or not result.mismatch.is_elementwise:
        return []
    allowed, actual = next(
        p for p in zip(result.envelope, result.outcome.outputs) if p[0].name == result.mismatch.output
    )
    allowed = allowed.given(result.outcome.outputs)
    assert allowed.value is not None
    wrong = wrong_elements(allowed, actual) | other_zeros(allowed, actual)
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
    return {
        "system": platform.platform(),
        "cpu": processor(),
        "python": platform.python_version(),
        **versions,
    }

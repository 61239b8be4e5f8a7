"""What graphfuzz's triage says of a case of the corpus."""

import json
import re
from pathlib import Path
from typing import Any

from fault_records import Measured, Signature

from graphfuzz.cli.replay import Replay
from graphfuzz.errors import InputError
from graphfuzz.files import FINDING_FILE, read_text
from graphfuzz.graph.case import in_turn
from graphfuzz.oracle.check import check, with_second_opinion
from graphfuzz.oracle.kind import C, Case, Kind
from graphfuzz.oracle.mode import Loading
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.sandbox.worker import Worker
from graphfuzz.triage.diagnose import Diagnosis, diagnose
from graphfuzz.triage.document import stage_of
from graphfuzz.triage.realistic import realistic_form
from graphfuzz_backends.backend import listed_name

_LONGEST_DETAIL = 200
_CASE_FILES = """
    model.onnxtxt program.py inputs.npz compiler-options.json oracle.json
    test_data_set_*/input_*.pb rewritten/**/*.*
"""


def identify(folder: Path) -> tuple[str, Signature]:
    """A finding's backend, without any release, path or command, and its signature."""
    try:
        record = json.loads(read_text(folder / FINDING_FILE))
        signature = Signature(record["signature"], record.get("signature_version", 1))
        return re.split("[@:]", record["backend"])[0], signature
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{folder / FINDING_FILE} is damaged") from None


def home_of(folder: Path, backend: str, root: Path) -> str:
    """The corpus's folder for a finding: the name that its backend is listed as, such as `tvm-tir`.

    The plain name serves if that folder has cases of this kind already.
    """
    with replaying(backend) as replay:
        stored = replay.find_one(folder)
        (target,) = replay.targets_for(stored)
    return backend if any(root.glob(f"{backend}/*/{stored.file.name}")) else listed_name(type(target.backend))


def case_files(folder: Path) -> list[Path]:
    """Those of a finding that make up its case. The expected outputs are computed again."""
    return [file for pattern in _CASE_FILES.split() for file in folder.glob(pattern)]


def replaying(backend: str) -> Replay:
    return Replay({"backends": [backend], "trust_code": True})


def load(folder: Path, replay: Replay) -> tuple[Kind[Any], Case]:
    stored = replay.find_one(folder)
    case, *others = replay.load(stored, Loading()).values()
    return replay.kind(stored), in_turn(case, *others) if others else case


def measure(folder: Path, replay: Replay, level: str = "") -> Measured:
    (worker,) = replay.workers_for(replay.find_one(folder))
    return measure_case(*load(folder, replay), worker, level)


def measure_case(kind: Kind[C], case: C, worker: Worker, level: str = "") -> Measured:
    """It is not reduced any further. `level` is tried first, since a lower one may fail in another way."""
    levels = sorted(worker.release.levels, key=lambda name: name != level)
    diagnosis = next(filter(None, (diagnose(kind, case, worker, name, seconds=0) for name in levels)), None)
    if not diagnosis:
        raise InputError(f"the case does not fail on {worker.target.name} {worker.release.version}")
    result = diagnosis.result
    culprit, backend, stage = diagnosis.culprit, worker.backend, ""
    if not culprit:
        place = stage_of(diagnosis, worker), ", ".join(kind.describe(case)["operators"])
        stage = ": ".join(filter(None, place))
    elif backend.judges_itself and not all(map(backend.can_disable, culprit)):  # it has named a stage
        culprit, stage = [], " + ".join(culprit)
    lowest = check(case, worker, worker.release.levels[0])  # a witness, if it passes
    is_crash = result.verdict == Verdict.CRASH  # the rule reads its whole message
    return Measured(
        release=result.version,
        level=result.level,
        size=case.size,
        verdict=result.verdict.value,
        detail=result.detail if is_crash else result.detail.split("\n")[0][:_LONGEST_DETAIL],
        disputed=with_second_opinion(case, [lowest, result])[-1].disputed,
        culprit=culprit,
        other_cures=_other_cures(diagnosis, worker),
        stage=stage,
        caveats=dict(realistic_form(kind, diagnosis, worker).caveats),
    )


def _other_cures(diagnosis: Diagnosis[Any], worker: Worker) -> list[str]:
    """Blame names the first cure that it finds, which may only prepare what another pass gets wrong."""
    level, backend = diagnosis.result.level, worker.backend
    if not diagnosis.culprit or backend.judges_itself:
        return []
    others = (name for name in worker.optional_passes(level) if name not in diagnosis.culprit)
    return [
        name
        for name in others
        if not backend.clears_the_way(name)
        and not check(diagnosis.case, worker, level, [name]).verdict.is_finding
    ]

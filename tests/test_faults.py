"""The corpus of real faults. Each one's fault.toml names the release on which it fails."""

import json
import shutil
import sys

import pytest

from graphfuzz.campaign.known import read_known
from graphfuzz.cli.replay import Replay
from graphfuzz.errors import InputError
from graphfuzz.pytorch.case import ProgramCase
from graphfuzz.triage.diagnose import diagnose
from graphfuzz.triage.signature import VERSION
from graphfuzz.triage.symptom import symptom
from support import TESTS, check_programs

sys.path.append(str(TESTS.parent / "scripts"))
import faults_page
from fault_records import FAULTS, read_faults
from fault_triage import load, measure_case

CORPUS = {fault.name: fault for fault in read_faults()}
PROGRAMS = [name for name in CORPUS if name.startswith("torch/") and (FAULTS / name / "program.py").exists()]
EXPORTED = [name for name in CORPUS if name.startswith("tvm-program/")]


def test_the_page_and_the_known_file_are_up_to_date():
    stale = [str(path) for path, text in faults_page.generated().items() if path.read_text("utf-8") != text]
    assert not stale, "run scripts/faults_page.py"
    known = read_known(FAULTS / "known.toml")
    assert len({entry.signature for entry in known}) == len(known)
    assert {entry.note for entry in known} == {f"{name}: {fault.sentence}" for name, fault in CORPUS.items()}


def test_silent_faults_of_ordinary_models_rank_above_checks_and_oddities(worker):
    """On ONNX Runtime 1.32."""

    def places(*names):
        cases = (load(FAULTS / "onnxruntime" / name, Replay({})) for name in names)
        return [measure_case(*case, worker("onnxruntime")).rank.place for case in cases]

    grave = places("matmul-transpose-vector", "transpose-quantizes-output", "qdq-pool-ceil-mode")
    assert max(grave) < min(places("lrn-even-size", "clip-bfloat16", "pad-wrap-empty"))


def test_a_finding_is_added_with_its_sentence_as_text(tmp_path):
    """On ONNX Runtime 1.32."""
    root, folder, sentence = tmp_path / "faults", tmp_path / "finding", 'Wrong for "1 | a".'
    (tmp_path / "docs").mkdir()
    shutil.copytree(FAULTS / "onnxruntime/div-mul-integer", folder)
    record = {"backend": "onnxruntime", "signature": "a | b", "signature_version": VERSION}
    (folder / "finding.json").write_text(json.dumps(record))
    faults_page.add(folder, "integers", sentence, root)
    faults_page.write(root)
    assert read_faults(root)[0].measured.culprit == ["DivMulFusion"]
    assert [entry.note for entry in read_known(root / "known.toml")] == [f"onnxruntime/integers: {sentence}"]
    assert r'Wrong for "1 \| a".' in (tmp_path / "docs/faults.md").read_text()
    with pytest.raises(InputError, match="already, in onnxruntime/integers"):
        faults_page.add(folder, "again", sentence, root)
    with pytest.raises(InputError, match="not a name"):
        faults_page.add(folder, "../up", sentence, root)


@pytest.mark.parametrize(
    ("standing", "problem"),
    [
        ('"minor"', "must be one of"),
        ('"limitation"', "say in `why`"),
        ('"same-cause"\nwhy = "x"\nsame_as = "absent"', "must name a case"),
        ('"fault"\nseverity = "high"', "severity"),
    ],
)
def test_a_bad_record_is_refused(standing, problem, tmp_path):
    (tmp_path / "tvm/case").mkdir(parents=True)
    text = CORPUS["tvm/equal-bool"].text().replace('standing = "fault"', f"standing = {standing}")
    (tmp_path / "tvm/case/fault.toml").write_text(text)
    with pytest.raises(InputError, match=f"tvm/case/fault.toml: .*{problem}"):
        read_faults(tmp_path)


@pytest.fixture(scope="module")
def failing_programs(worker):
    """Those that fail with a symptom that is known of them. Blaming them all would take minutes."""
    failing = {}
    for level in ("aot_eager", "inductor"):
        cases = {name: program(name) for name in PROGRAMS if name not in failing}
        for name, result in zip(cases, check_programs(list(cases.values()), worker("torch-program"), level)):
            signatures = [signature.text for signature in CORPUS[name].signatures]
            if result.verdict.is_finding and any(f"| {symptom(result)} |" in text for text in signatures):
                failing[name] = result
    return failing


def program(name):
    return ProgramCase((FAULTS / name / "program.py").read_text())


@pytest.mark.xdist_group("programs")
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_still_fails_in_the_way_that_is_known(name, failing_programs):
    assert program(name).size == CORPUS[name].measured.size
    assert failing_programs[name].version.split("+")[0] == CORPUS[name].measured.release.split("+")[0]


@pytest.mark.xdist_group("tvm-program")
@pytest.mark.parametrize("name", EXPORTED)
def test_an_exported_program_still_fails_in_the_way_that_is_known(name, worker):
    measured = CORPUS[name].measured
    (result,) = check_programs([program(name)], worker("tvm-program"), measured.level)
    assert (result.version, result.verdict) == (measured.release, measured.verdict)
    # Some read past their operand, so a wrong value may be any.
    assert result.detail.partition(" at index ")[0].startswith(measured.detail.partition(" at index ")[0])


def with_its_worker(name):
    """So that each compiler starts in one process only."""
    return pytest.param(name, marks=pytest.mark.xdist_group(CORPUS[name].backend.replace("tvm-tir", "tir")))


@pytest.mark.parametrize(
    "name", [with_its_worker(name) for name in CORPUS if name not in PROGRAMS + EXPORTED]
)
def test_a_fault_still_fails_and_is_known_by_its_signature(name, worker):
    compiler, measured = worker(CORPUS[name].backend), CORPUS[name].measured
    assert compiler.release.version.split("+")[0] == measured.release.split("+")[0]
    kind, case = load(FAULTS / name, Replay({}))
    assert case.size == measured.size
    diagnosis = diagnose(kind, case, compiler, measured.level, seconds=0)
    by_version = {1: diagnosis.former_signature or diagnosis.signature, VERSION: diagnosis.signature}
    assert diagnosis.result.verdict == measured.verdict
    assert any(known.text == by_version[known.version] for known in CORPUS[name].signatures)

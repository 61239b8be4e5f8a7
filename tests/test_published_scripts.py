"""A finding's scripts are run before they are published, and `export` makes a test of one."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from graphfuzz.graph.kind import GraphKind
from graphfuzz.oracle.check import check
from graphfuzz.oracle.reproduction import Reproduction
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.sandbox.outcome import Failure, failed
from graphfuzz.sandbox.script_run import ScriptRun
from graphfuzz.triage.recurrence import STEADY
from graphfuzz.triage.script_check import run_for, why_not
from graphfuzz.triage.scripts import Failing, scripts
from graphfuzz.triage.upstream_test import upstream_test
from support import PLANTED, TESTS, case_from

WRONG = "g (float[2] x, float[2] z) => (float[2] y) { d = Sub(x, z)  y = Abs(d) }"
WITHOUT_GRAPHFUZZ = """
import runpy, sys
sys.modules.update(graphfuzz=None, graphfuzz_backends=None, graphfuzz_operators=None)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
SEGFAULT = "import ctypes\nctypes.string_at(0)"


def in_new_interpreter(path):
    command = [sys.executable, "-c", WITHOUT_GRAPHFUZZ, path]
    variables = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    ran = subprocess.run(command, capture_output=True, text=True, cwd=path.parent, env=variables)
    return ScriptRun(path.name, ran.stdout + ran.stderr, ran.returncode)


@pytest.fixture
def wrong(worker):
    case = case_from(WRONG, x=[1, 2], z=[5, 7])
    result = check(case, worker("planted"), "optimized")
    return Failing(GraphKind(), case, result, ["DropAbsOfSub"], STEADY, worker("planted"))


def stated(wrong, verdict, message):
    outcome = failed(wrong.worker.backend, Failure(verdict), message, "") if message else wrong.result.outcome
    return replace(wrong.result, verdict=Verdict(verdict), outcome=outcome, mismatch=None)


@pytest.mark.parametrize(
    ("verdict", "message", "script", "doubt"),
    [
        ("wrong-result", "", "assert 1 == 2", ""),
        ("wrong-result", "", "assert np.pi == 3", "it raised NameError: name 'np' is not defined"),
        ("wrong-result", "", "import graphfuzz", "it raised ModuleNotFoundError"),
        ("wrong-result", "", "import heapq\nheapq.nlargest(1, [1])", "it passed"),
        ("wrong-result", "", "exec(compile('assert 0', 'compiler.py', 'exec'))", "it raised AssertionError"),
        ("wrong-result", "", SEGFAULT, "it was killed by SIGSEGV"),
        ("error", "ValueError: bad 'a' of 3", "raise ValueError(\"bad 'b' of 4\")", ""),
        ("error", "ValueError: bad axis", "raise ValueError('bad rank')", "it raised ValueError: bad rank"),
        ("error", "ValueError: bad", "try: raise ValueError('bad')\nfinally: oops", "it raised NameError"),
        ("crash", "killed by SIGSEGV", SEGFAULT, ""),
        ("crash", "killed by SIGFPE", SEGFAULT, "it was killed by SIGSEGV"),
        ("crash", "exited with status 1", "oops", "it raised NameError"),
    ],
)
def test_only_the_stated_failure_counts_in_a_fork_as_in_a_new_interpreter(
    wrong, tmp_path, verdict, message, script, doubt
):
    result = stated(wrong, verdict, message)
    (tmp_path / "repro.py").write_text(script)
    forked = why_not(run_for(result, wrong.worker, "repro.py", script, {}), result, wrong.worker)
    assert forked.startswith(doubt) and bool(forked) == bool(doubt)
    assert why_not(in_new_interpreter(tmp_path / "repro.py"), result, wrong.worker) == forked


def test_a_script_is_held_to_the_limits_and_the_worker_goes_on(wrong, monkeypatch):
    compiler, hang = wrong.worker, stated(wrong, "timeout", "no answer")
    with compiler.hurried(0.1):
        run = run_for(hang, compiler, "repro.py", "import time\ntime.sleep(3600)", {})
        assert run.limit == Failure.TIMEOUT and not why_not(run, hang, compiler)
    assert "not given the full 60 s" in why_not(run, hang, compiler)
    with monkeypatch.context() as patch:
        patch.setattr(compiler, "_restart_if_stale", lambda: None)
        patch.setattr(compiler, "limits", replace(compiler.limits, memory=1))
        run = run_for(None, compiler, "repro.py", "import time\ntime.sleep(3600)", {})
    assert not why_not(run, stated(wrong, "out-of-memory", "used too much"), compiler)
    assert why_not(run, wrong.result, compiler).startswith("it was stopped: used more than")
    assert check(wrong.case, compiler, "plain").verdict == Verdict.PASS


@pytest.mark.xdist_group("programs")
def test_a_script_sees_none_of_the_workers_hooks(worker):
    script = (
        "from torch._inductor.graph import GraphLowering\n"
        "assert 'graphfuzz' not in GraphLowering.call_function.__code__.co_filename.rpartition('site-')[2]"
    )
    assert run_for(None, worker("torch-program"), "repro.py", script, {}).status == 0


@pytest.mark.parametrize(
    ("body", "files"),
    [
        ("assert disabled", ["minimal.py", "repro.py"]),
        ("assert disabled or oops", ["repro.py"]),
        ("assert False", ["repro.py"]),  # which the culprit has nothing to do with
    ],
)
def test_a_short_script_that_fails_otherwise_gives_way(wrong, monkeypatch, body, files):
    monkeypatch.setattr(wrong.kind, "reproduction", lambda *given: Reproduction([], "", body, given[-1]))
    written = scripts(wrong.kind, wrong.case, wrong.result, wrong.culprit, STEADY, wrong.worker)
    assert list(written.files) == files and written.runs == dict.fromkeys(files, "")
    assert written.script.encode() == written.files[files[0]]


def test_a_fault_that_no_script_shows_is_said_to_be_so(wrong):
    result = stated(wrong, "crash", "killed by SIGSEGV")
    written = scripts(wrong.kind, wrong.case, result, [], STEADY, wrong.worker)
    assert list(written.runs) == ["repro.py"] and written.runs["repro.py"].startswith("it ")


def test_an_exported_test_fails_today_and_passes_when_cured(cli, tmp_path):
    (tmp_path / "model.onnxtxt").write_text(f'<ir_version: 10, opset_import: ["" : 21]>{WRONG}')
    command = "export", tmp_path / "model.onnxtxt", "--plugin", PLANTED
    ran = cli(*command, "-b", "planted", "-o", tmp_path / "test_it.py", "--json")
    assert (ran.status, ran.json["fails"], ran.json["passes_when_cured"]) == (0, True, True)
    assert ran.json["name"].startswith("test_drop_abs_of_sub") and "graphfuzz" not in ran.json["test"]
    assert "1 failed" in in_new_interpreter(tmp_path / "test_it.py").log
    assert "exists already" in cli(*command, "-b", "planted", "-o", tmp_path / "test_it.py").err
    assert "disabled = ['DropAbsOfSub']" in cli(*command, "-b", "planted", "--cured").out
    sound = cli(*command, "-b", "planted:plain")
    assert sound.status == 125 and "does not fail" in sound.err and not sound.out


def test_a_title_stays_text_in_an_exported_test(wrong):
    test = upstream_test(wrong, 'a """; import os; os._exit(0) \\ \0 \n"')
    assert (test.today, test.cured) == ("", "")


@pytest.mark.xdist_group("programs")
def test_a_pytorch_program_becomes_a_short_script_and_a_test_case(worker):
    """On torch 2.13."""
    from graphfuzz.pytorch.case import ProgramCase
    from graphfuzz.pytorch.kind import ProgramKind

    case = ProgramCase(Path(TESTS.parent, "faults/torch/unfold-write/program.py").read_text())
    compiler = worker("torch-program")
    failing = Failing(
        ProgramKind(), case, check(case, compiler, "aot_eager"), ["AOTAutograd"], STEADY, compiler
    )
    test = upstream_test(failing, "A write through unfold is wrong")
    assert (test.today, test.cured) == ("", "") and "(TestCase):" in test.text and "run_tests()" in test.text
    assert len(failing.short().script().splitlines()) <= 20

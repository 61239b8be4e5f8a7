"""IREE 3.14. The faults that it is known to have are in faults/iree."""

import json

import numpy as np
import pytest

from graphfuzz.oracle.check import check, expected_on
from graphfuzz.oracle.judge import judge
from graphfuzz.sandbox.crash import top_functions
from graphfuzz.sandbox.outcome import Outcome
from graphfuzz.sandbox.refusals import classify
from graphfuzz.sandbox.stack import Frame
from graphfuzz_backends.iree import Iree
from support import TESTS, case_from


def test_results_keep_their_types(worker):
    text = """g (uint8[2] a, float[2] x) => (uint8[2] b, bool[2] c, float[2] y) {
        b = Add(a, a)  y = Neg(x)  c = Less(x, y)
    }"""
    result = check(case_from(text, a=[100, 3], x=[-1, 2]), worker("iree"), "O3")
    assert (result.verdict, result.judged) == ("pass", 1)


def test_an_operator_that_it_lacks_is_declined_by_name(worker):
    result = check(
        case_from("g (float[1] x) => (float[1] y) { y = Softsign(x) }", x=[2]), worker("iree"), "O0"
    )
    assert (result.verdict, result.outcome.place) == ("unsupported", "Softsign")


@pytest.mark.parametrize(
    ("message", "failure"),
    [
        (
            "failed to legalize operation 'torch.aten.matmul' that was explicitly marked illegal",
            "unsupported",
        ),
        ("failed to legalize operation 'torch.constant.int'", "unsupported"),
        (
            "failed to legalize operation 'arith.truncf' : (f64) -> f32\nconversion to vm.module failed",
            "unsupported",
        ),
        ("failed to legalize operation 'arith.addi' : i64\nconversion to vm.module failed", "error"),
        ("failed to legalize unresolved target materialization from ('tensor<4xi64>')", "error"),
        ("'math.fpowi' op operand #0 must be floating-point-like, but got 'i32'", "error"),
    ],
)
def test_only_a_missing_lowering_is_a_refusal(message, failure):
    assert classify(Iree(), f"RuntimeError: error: {message}").name.lower() == failure


def test_its_polynomials_are_excused_only_within_their_bound(worker):
    case = case_from("g (float[2] x) => (float[2] y) { y = Sin(x) }", x=[2481.126, 0.5])
    assert not check(case, worker("iree"), "O0").verdict.is_finding
    exact, allowed = np.sin(case.inputs["x"]), expected_on(case, worker("iree"))
    for error, is_wrong in ([5e-5, 0], False), ([0, 5e-5], True), ([5e-3, 0], True):
        assert judge(allowed, Outcome([exact + np.float32(error)])).verdict.is_finding == is_wrong


def test_a_crash_is_signed_by_the_pass_and_not_by_the_ir():
    names = "SignalHandler(int)", "mlir::Operation::create(int)", "mlir::linalg::YieldOp::create(int)"
    stack = [Frame(function=name, library="libIREECompiler.so") for name in (*names, "mlir::torch::lower()")]
    assert top_functions(stack, "", Iree.shared_functions) == ["mlir::torch::lower"]


@pytest.mark.parametrize(
    ("key", "value", "problem"),
    [
        ("iree-opt-data-tilng", True, "did you mean 'iree-opt-data-tiling'"),
        ("iree-opt-data-tiling", "maybe", "iree-opt-data-tiling=maybe"),
        ("iree-opt-level", "O2", "-b iree:O2"),
    ],
)
def test_a_bad_option_is_refused(key, value, problem, cli):
    ran = cli("repro", TESTS.parent / "faults/iree/pow-integer", "-b", "iree", "--option", f"{key}={value}")
    assert ran.status == 2 and problem in " ".join(ran.err.split())


def test_a_verifier_error_names_its_phase_and_pass_and_has_a_short_script(cli, tmp_path):
    ran = cli("reduce", TESTS.parent / "faults/iree/pow-integer", "-b", "iree:O0", "-o", tmp_path / "out")
    finding = json.loads((tmp_path / "out/finding.json").read_text())
    assert (ran.status, finding["stage"]) == (1, "phase input, ConvertTorchToLinalg")
    assert finding["script_runs"] == {"minimal.py": "", "repro.py": ""}
    assert len((tmp_path / "out/minimal.py").read_text().splitlines()) <= 30

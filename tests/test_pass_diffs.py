"""A finding's evidence: the diff around its pass, its stack, the CPU, and links to its operators."""

import json

import pytest

from graphfuzz.cli.replay import Replay
from graphfuzz.oracle.check import check
from graphfuzz.oracle.mode import Loading
from graphfuzz.pytorch.case import ProgramCase
from graphfuzz.pytorch.definitions import definitions
from graphfuzz.sandbox.outcome import Program
from graphfuzz.sandbox.target import select_targets
from graphfuzz.sandbox.worker import Worker
from graphfuzz.triage.finding import Finding
from graphfuzz.triage.frames import frames
from graphfuzz.triage.pass_diff import PassDiff, pass_diff
from support import TESTS

HEADER = '<ir_version: 8, opset_import: ["" : 17]> g '
PLUGIN = """
import ctypes
from graphfuzz_backends.onnxruntime import OnnxRuntime

class Quitter(OnnxRuntime):
    name = "quitter"

    def load(self, program):
        ctypes.CDLL(None).exit(3)
"""


def loaded(path):
    replay = Replay({"trust_code": True})
    return next(iter(replay.load(replay.find_one(path), Loading()).values()))


def model(folder, text):
    (folder / "model.onnxtxt").write_text(HEADER + text)
    return folder / "model.onnxtxt"


def diff_of(case, compiler, level, *culprit):
    return pass_diff(case, compiler, check(case, compiler, level), culprit)


def changes(diff, sign):
    return "\n".join(x for x in diff.splitlines() if x.startswith(sign) and not x.startswith(sign * 3))


def test_a_finding_has_its_diff_its_cpu_and_its_links(cli, tmp_path):
    """ONNX Runtime 1.32 turns (1 / x) * y of integers into y / x."""

    cli(
        "reduce",
        TESTS.parent / "faults/onnxruntime/div-mul-integer",
        "-b",
        "onnxruntime",
        "-o",
        tmp_path / "f",
    )
    finding = Finding.from_record(json.loads((tmp_path / "f/finding.json").read_text()))
    assert "Mul" in changes(finding.pass_diff, "-") and "Mul" not in changes(finding.pass_diff, "+")
    assert "without and with `DivMulFusion`; every other optional pass is off" in finding.diff_caption
    assert (tmp_path / "f/pass.diff").read_text().strip() == finding.pass_diff
    assert finding.definitions["Div"].startswith("https://onnx.ai/onnx/operators/onnx__Div.html#div-")
    assert finding.platform["cpu"]


def test_a_pass_that_throws_shows_what_it_was_given(worker):
    """ONNX Runtime 1.32 fails a check in FuseReluClip."""
    case, compiler = loaded(TESTS.parent / "faults/onnxruntime/relu-clip-float64"), worker("onnxruntime")
    diff = diff_of(case, compiler, "basic", "FuseReluClip")
    assert "Relu" in changes(diff.whole, "-") and "relu_clip_fusion.cc" in changes(diff.whole, "+")
    assert "against the failure" in diff.caption
    assert "relu_clip_fusion.cc:" in frames(check(case, compiler, "basic").outcome)[0]


def test_long_constants_are_elided(worker, tmp_path):
    values = ",".join(map(str, range(2000)))
    text = f"(float[2000] x) => (float[2000] y) <float[2000] c = {{{values}}}> {{ n = Neg(c) y = Add(x, n) }}"
    diff = diff_of(loaded(model(tmp_path, text)), worker("onnxruntime"), "basic", "ConstantFolding")
    assert "checksum" in changes(diff.whole, "+") and len(diff.whole) < 1000


def test_tvm_shows_each_of_several_passes(worker, tmp_path):
    text = "(float[2] x) => (float[2] y) { a = Exp(x) b = Exp(x) y = Add(a, b) }"
    diff = diff_of(loaded(model(tmp_path, text)), worker("tvm"), "extra", "EliminateCommonSubexpr", "FuseOps")
    assert "--- before EliminateCommonSubexpr" in diff.whole and "+++ after FuseOps" in diff.whole
    assert "R.exp" in changes(diff.whole, "-") and "fused_" in changes(diff.whole, "+")


def test_a_schedule_step_is_shown_in_tvmscript(worker):
    case = loaded(TESTS.parent / "faults/tvm-tir/reverse-inline-remainder")
    diff = diff_of(case, worker("tvm-tir"), "mutated", "reverse_compute_inline")
    assert diff.caption == "The function just before and just after `reverse_compute_inline`."
    assert "T.sblock" in changes(diff.whole, "-")


def test_a_plugin_that_shows_no_program_gets_its_results(worker, tmp_path):
    text = "(float[1] x) => (float[1] y) { a = Exp(x) n = Neg(a) d = Sub(n, a) y = Abs(d) }"
    diff = diff_of(loaded(model(tmp_path, text)), worker("planted"), "optimized", "DropAbsOfSub")
    assert diff.caption.startswith("The results without and with `DropAbsOfSub`")
    assert "wrong-result" in changes(diff.whole, "+")


def test_a_failure_in_making_a_diff_is_not_raised(worker):
    assert pass_diff(None, worker("planted"), None, ["Harmless"]) == PassDiff()


def test_a_long_diff_is_capped():
    assert PassDiff("+x\n" * 100).shown.endswith("[20 more lines are in pass.diff]")


@pytest.mark.xdist_group("programs")
@pytest.mark.parametrize(
    ("part", "added"), [("decomposition aten.silu", "aten.exp"), ("lowering aten.exp", "cpp_fused")]
)
def test_torch_is_shown_without_and_with_a_part(worker, part, added):
    text = "import torch\ndef model(x):\n    return torch.nn.functional.silu(x).exp()\n"
    program = ProgramCase(text + "def inputs():\n    return [(torch.ones(2),)]\n").program("program")
    (sides,), outcome = worker("torch-program").sides(program, "inductor", [part], [])
    assert not outcome.failure and sides.old_label == f"without {part}"
    assert added in sides.after and sides.before != sides.after


@pytest.mark.xdist_group("programs")
def test_a_stage_that_changes_nothing_is_shown_against_an_earlier_form(worker):
    text = "import torch\ndef model(x):\n    return x.sin()\ndef inputs():\n    return [(torch.ones(2),)]\n"
    program = ProgramCase(text).program("program")
    (sides,), _ = worker("torch-program").sides(program, "inductor-passes", ["Inductor's graph passes"], [])
    assert sides.old_label == "Dynamo's FX graph" and "aten.sin" in sides.after


def test_only_documented_torch_operators_are_linked():
    body = "F.relu(x.unfold(0, 1, 1)) + torch.special.entr(torch.ops.aten.sin(x))"
    docs = "https://docs.pytorch.org/docs/stable"
    assert definitions(ProgramCase(f"def model(x):\n    return {body}\n")) == {
        "add": f"{docs}/generated/torch.add.html",
        "entr": f"{docs}/special.html#torch.special.entr",
        "relu": f"{docs}/generated/torch.nn.functional.relu.html",
        "unfold": f"{docs}/generated/torch.Tensor.unfold.html",
    }


def test_an_exit_has_a_stack_that_is_no_part_of_its_signature(tmp_path):
    (tmp_path / "quitter.py").write_text(PLUGIN)
    with Worker(select_targets(["quitter"], [tmp_path / "quitter.py"])[0]) as quitter:
        outcome = quitter.run(Program(b"", {}), "none")
    assert outcome.message == "exited with status 3" and not outcome.functions
    assert any(frame.startswith("exit ") for frame in frames(outcome))

"""PyTorch programs through torch.export and TVM's importer. The faults are those of TVM 0.27.0."""

import pytest

from graphfuzz.oracle.check import check
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.pytorch.case import ProgramCase
from graphfuzz.pytorch.kind import ProgramKind
from graphfuzz.sandbox.target import select_targets
from graphfuzz.triage.diagnose import diagnose
from graphfuzz.triage.pass_diff import pass_diff
from graphfuzz.triage.recurrence import STEADY
from graphfuzz.triage.scripts import scripts

pytestmark = pytest.mark.xdist_group("tvm-program")
WHOLE = "torch.arange(6.0).view(2, 3)"


@pytest.fixture
def tvm(worker):
    return worker("tvm-program")


def program(body, arguments=WHOLE):
    model = "def model(x):\n    " + body.replace("; ", "\n    ")
    return ProgramCase(f"import torch\n\n\n{model}\n\n\ndef inputs():\n    return [({arguments},)]\n")


def test_it_is_what_tvm_means_for_programs_and_is_no_default():
    (named,) = select_targets(["tvm"], languages=["program"])
    assert named.listed_name == "tvm-program"
    assert named.listed_name not in [each.listed_name for each in select_targets([], languages=["program"])]


@pytest.mark.parametrize(
    ("body", "arguments", "verdict"),
    [
        ("x.mul_(2); return x.t(), x.sum()", WHOLE + ".t()", Verdict.PASS),  # writes, aliasing and strides
        ("return x.cumsum(0)", "torch.full((64,), 1.1).bfloat16()", Verdict.PASS),  # it rounds at every step
        ("return -x * 0", WHOLE, Verdict.PASS),  # the sign of a zero
        ("return x.lgamma()", WHOLE, Verdict.UNSUPPORTED),
        ("return x + 1 if x.sum() > 0 else x", WHOLE, Verdict.UNSUPPORTED),
        ("return x.unsqueeze_(-3)", "torch.ones(2, 1, 2)", Verdict.UNSUPPORTED),  # export raises IndexError
    ],
)
def test_only_what_tvm_promises_is_compared(tvm, body, arguments, verdict):
    result = check(program(body, arguments), tvm, "fused")
    assert result.verdict == verdict, result.detail


def test_a_fault_of_export_does_not_accuse_tvm(tvm):
    result = check(program("return x + torch.compiler.is_exporting() * 1.0"), tvm, "unfused")
    assert result.verdict == Verdict.INCONCLUSIVE and "in torch itself" in result.detail


def test_the_generator_is_told_what_the_importer_declines(tvm):
    tvm.service("open bench", calls=1, training=False)

    def refusal(statement):
        setup = [f"import torch\nx = {WHOLE}"]
        return tvm.service("step", setup=setup, statement=statement, names=[]).get("refused", "")

    assert "no converter for lgamma" in refusal("x.lgamma_()")
    assert "float dtype" in refusal("x.long().sin()")
    assert not refusal("x.t().mul_(2).repeat_interleave(2)")


def test_a_wrong_value_is_blamed_on_its_operator_and_has_a_script_and_a_diff(tvm):
    kind, case = ProgramKind(), program("t0 = x + 1; t1 = torch.selu(t0); return t1 * 2")
    found = diagnose(kind, case, tvm, "unfused", seconds=0)
    assert found.culprit == ["operator aten.elu"]
    written = scripts(kind, found.case, found.result, found.culprit, STEADY, tvm)
    assert written.runs == {"repro.py": ""} and "from_exported_program" in written.script
    diff = pass_diff(found.case, tvm, found.result, found.culprit).whole
    assert "aten.elu" in diff and "R.exp" in diff


def test_a_wrong_dtype_is_one_fault_with_the_error_that_it_causes(tvm):
    cases = (program(f"return {y}", WHOLE + ".half()") for y in ("x @ x.t()", "torch.cat([x @ x.t(), x], 1)"))
    wrong, error = (diagnose(ProgramKind(), case, tvm, "unfused", seconds=0) for case in cases)
    assert (wrong.result.verdict, error.result.verdict) == (Verdict.WRONG_RESULT, Verdict.ERROR)
    assert wrong.culprit == error.culprit == ["converter aten.mm"] and wrong.signature == error.signature


@pytest.mark.parametrize(
    ("bodies", "arguments"),
    [
        (("x.sum(0)", "x.topk(1)"), "torch.tensor(2.0)"),
        (("x.add(x, alpha=2)", "x.sub(x, alpha=2)"), WHOLE),
        (("x.prod()", "x.cumprod(0)"), WHOLE + ".int()"),
        (("x.sign()", "x.neg()"), WHOLE + ".byte()"),
    ],
)
def test_one_oversight_in_related_converters_is_one_fault(tvm, bodies, arguments):
    cases = (program(f"return {y}", arguments) for y in bodies)
    first, second = (diagnose(ProgramKind(), case, tvm, "unfused", seconds=0) for case in cases)
    assert first.culprit != second.culprit and first.signature == second.signature


@pytest.mark.parametrize(
    ("crashing", "other"),
    [
        (("x.cumsum(0)", "torch.zeros(0)"), ("x.cumsum(1)", "torch.zeros(1, 0, 2)")),
        (("x / x.int()", "torch.arange(2)"), ("x / x", "torch.arange(1, 3)")),
    ],
)
def test_a_crash_joins_the_other_faces_of_its_fault(tvm, crashing, other):
    cases = (program(f"return {body}", arguments) for body, arguments in (crashing, other))
    first, second = (diagnose(ProgramKind(), case, tvm, "unfused", seconds=0) for case in cases)
    assert first.signature == second.signature

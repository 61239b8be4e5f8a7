"""What eager allows a compiled program, tried with planted compilers in this process."""

import textwrap

import pytest
import torch

from graphfuzz_backends.pytorch.compare import first_difference
from graphfuzz_backends.pytorch.observe import observe
from graphfuzz_backends.pytorch.program import Code, Invalid, loaded
from graphfuzz_backends.pytorch.reference import Reference

HEADER = "from math import inf, nan\nimport torch\nimport torch.nn.functional as F\n"
RAMP = "torch.linspace(-2, 3, 12).view(3, 4)"
WHOLE = "torch.arange(12.0).view(3, 4)"


def code(body, arguments):
    lines = textwrap.indent(body.replace("; ", "\n"), "    ")
    return Code(f"{HEADER}def model(x, y=None):\n{lines}\ndef inputs():\n    return [({arguments},)]\n")


def aspect(body, compiled_as, arguments):
    """In what the second body is wrong, as a compiled form of the first; None if it is allowed."""
    reference = Reference(code(body, arguments))
    with loaded(code(compiled_as, arguments)) as program:
        (call,) = observe(program, program.model)
    assert call.error is None and not reference.shadowed[0].lost
    difference = first_difference(reference.calls[0], call, reference.shadowed[0])
    return difference and difference.aspect


@pytest.fixture(autouse=True)
def _own_random_numbers():
    with torch.random.fork_rng():
        yield


@pytest.mark.parametrize(
    ("body", "compiled_as", "arguments"),
    [
        ("return x / 49 * 49", "return x * (1 / 49) * 49", WHOLE),
        ("return (x * 1e6).sum() - x.sum() * 1e6", "return torch.zeros(())", RAMP),
        ("return F.gelu(x * 3)", "return 1.5 * x * (1 + torch.erf(x * 3 * 0.5**0.5))", RAMP),
        ("return x.softmax(1).sum(1).floor()", "return torch.zeros(3)", RAMP),
        ("return x.softmax(1).sum(1).argmax()", "return torch.tensor(2)", RAMP),
        ("return x.var(1)", "return ((x - x.mean(1, True)) ** 2).sum(1) / 3", RAMP + " + 1000"),
        ("return x.std()", "return torch.tensor(inf)", "torch.tensor([0, 1e20])"),
        ("return x.norm(0.1)", "return x.norm(0.1) * (1 + 5e-14)", "torch.arange(1000.0).double() % 50"),
        ("return x.half().float() + 1", "return x + 1", RAMP),
        ("return x * x / x", "return x.clone()", WHOLE + ".half() * 100 + 100"),
        ("return (x * 100).to(torch.uint8)[0]", "return torch.full((4,), 7, dtype=torch.uint8)", RAMP),
        ("return x * 2**30", "return (x * 2**30).where(x < 2, 0)", WHOLE + ".int()"),
        ("return x.sort()[1]", "return torch.tensor([1, 0, 2])", "torch.tensor([1, 1, 2])"),
        ("return torch.maximum(x, -x)", "return -x", "torch.zeros(2)"),
        ("return x.sub(y, alpha=0)", "return x - 0 * y", "torch.tensor([-0.0]), torch.tensor([-4.0])"),
        (
            "return F.adaptive_max_pool2d(x, 1, True)[1]",
            "return torch.zeros(1, 1, 1).long()",
            "torch.full((1, 2, 2), nan)",
        ),
        ("return torch.empty_like(x) > 5", "return x > 0", RAMP),
        ("return torch.rand_like(x) < 1e-9", "return x > 0", RAMP),
        ("x.unfold(0, 2, 1).mul_(2); return x + 0", "x.mul_(2); return x + 0", "torch.arange(5.0)"),
        ("return x.index_put((y,), x[:2])", "return x + 0", "torch.arange(3.0), torch.tensor([0, 0])"),
        ("return x.view(torch.uint8).add_(1)", "return x.view(torch.uint8).fill_(1)", RAMP + " > 0"),
        (
            "return F.upsample_bilinear(x, 3)",
            "return F.upsample_bilinear(x, 3) + 1",
            "torch.ones(1, 1, 2, 2).byte()",
        ),
        ("return F.multilabel_margin_loss(x, x.long())", "return x.mean()", "torch.ones(0, 2)"),
        ("return x.sin().exp()", "return x.double().sin().exp().float()", RAMP + ".requires_grad_()"),
    ],
)
def test_a_legitimate_difference_raises_no_alarm(body, compiled_as, arguments):
    assert aspect(body, compiled_as, arguments) is None


@pytest.mark.parametrize(
    ("body", "compiled_as", "arguments", "wrong"),
    [
        ("return x @ x.t()", "return x @ x.t() + 1e-4", WHOLE, "value"),
        ("return x.softmax(1)", "return x.softmax(1) * 1.001", RAMP, "value"),
        ("return F.layer_norm(x, (4,))", "return F.layer_norm(x, (4,), eps=1e-3)", RAMP, "value"),
        ("return x.expm1()", "return x.exp() - 1", RAMP + " * 1e-6", "value"),
        ("return x * 0.1", "return x * torch.tensor(0.1).item()", RAMP + ".double()", "value"),
        ("return x * 0", "return torch.zeros(2)", "torch.tensor([nan, inf])", "value"),
        ("return x + 0", "return x.clone()", "torch.tensor([-0.0])", "sign of zero"),
        ("return x * 100", "return (x.int() * 100).clamp(max=127).char()", WHOLE + ".char()", "value"),
        ("return x.argmax()", "return torch.tensor(1)", "torch.ones(2)", "value"),
        ("t = torch.empty_like(x); t[0] = 1; return t", "return x * 0", WHOLE, "value"),
        ("return torch.cat([x, torch.rand_like(x)])", "return torch.cat([-x, x])", WHOLE + " + 1", "value"),
        ("x[0] += 1; return x * 1", "t = x * 1; t[0] += 1; return t", WHOLE, "value"),
        ("return x + 1", "return (x + 1).double()", WHOLE, "dtype"),
        ("return x.sum(1)", "return x.sum(1, True)", WHOLE, "shape"),
        ("return x + 1, x + 2", "return x + 1", WHOLE, "count"),
        ("return x.clone()", "return x", WHOLE, "aliasing"),
        ("t = x + 1; return t, t[0]", "return x + 1, x[0] + 1", WHOLE, "aliasing"),
        ("return x * x", "return x * x.detach()", RAMP + ".requires_grad_()", "gradient"),
    ],
)
def test_a_planted_fault_is_seen(body, compiled_as, arguments, wrong):
    assert aspect(body, compiled_as, arguments) == wrong


def test_outputs_may_lie_side_by_side_in_one_buffer():
    assert aspect("return x[0] + 1, x[1] + 1", "t = x + 1; return t[0], t[1]", WHOLE) is None


def test_a_dtype_that_eager_takes_only_when_empty_is_not_judged():
    reference = Reference(code("return x.softmax(-1)", "torch.zeros(2, 0, dtype=torch.int32)"))
    assert "only because a tensor is empty" in reference.shadowed[0].lost
    made = Reference(code("return torch.randn((0,), dtype=torch.int32)", WHOLE))
    assert "only because a tensor is empty" in made.shadowed[0].lost
    assert not Reference(code("return x.softmax(-1)", "torch.zeros(2, 0)")).shadowed[0].lost


def test_samples_that_are_no_fractions_are_not_judged():
    body = "return F.fractional_max_pool2d(x, 1, 2, _random_samples=y)"
    for sample, is_judged in ((0.5, True), (3.0, False)):
        reference = Reference(code(body, f"torch.ones(1, 1, 4, 4), torch.full((1, 1, 2), {sample})"))
        assert bool(reference.shadowed[0].lost) != is_judged


def test_a_pool_over_empty_windows_is_not_judged():
    body = "return F.fractional_max_pool3d(x, 0, 2, _random_samples=torch.full((1, 1, 3), 0.5))"
    assert "empty window" in Reference(code(body, "torch.ones(1, 1, 4, 4, 4)")).shadowed[0].lost


def test_a_negative_count_of_repeats_is_not_judged():
    assert "negative count" in Reference(code("return x.repeat(-1)", "torch.zeros(0)")).shadowed[0].lost


def test_an_expanded_argument_of_a_call_that_fails_is_forgotten():
    calls = (
        "torch.ones(1).expand(3), torch.tensor([1])), (torch.ones(1).expand(3), torch.ones(2, 2, 2).long()"
    )
    assert Reference(code("return x.view(y.numel(), 3)", calls)).shadowed[1].error


def test_a_write_to_an_expanded_argument_may_be_refused():
    assert Reference(code("x[0] = 1; return x", "torch.ones(1).expand(3)")).shadowed[0].may_stop


def test_a_branch_on_a_rounded_value_ends_the_judging():
    reference = Reference(code("return x + 1 if x.softmax(0).sum() >= 1 else x", "torch.arange(5.0)"))
    assert "hangs on rounding" in reference.shadowed[0].lost


@pytest.mark.parametrize(
    ("body", "must_stop"),
    [("return x[y]", True), ("x[y]; return x + 1", False), ("x.view(y.numel(), 3, 2); return x + 1", True)],
)
def test_only_an_error_that_cannot_be_optimized_away_must_be_kept(body, must_stop):
    calls = "torch.ones(6), torch.tensor([1])), (torch.ones(6), torch.tensor([1, 9])"
    reference = Reference(code(body, calls))
    assert reference.calls[1].error and reference.shadowed[1].must_stop == must_stop


def test_the_branch_that_is_not_taken_must_suit_the_shapes_but_not_the_values():
    body = "return torch.cond(x.sum() < 0, lambda a, b: a + b // b, lambda a, b: a * 2, (x, y))"
    (call,) = Reference(code(body, "torch.ones(2).int(), torch.zeros(2).int()")).calls
    assert call.values["output 0"].tolist() == [2, 2]
    with pytest.raises(Invalid, match="other branch"):
        Reference(code(body, "torch.ones(2), torch.ones(3)"))

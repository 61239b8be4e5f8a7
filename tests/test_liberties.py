"""Documented departures from exact arithmetic: each is excused as far as it can go, and no further."""

from contextlib import ExitStack
from functools import cache
from itertools import product

import numpy as np
import pytest

from graphfuzz.graph.oracles.equivalent import Equivalent
from graphfuzz.graph.oracles.repeat import Repeat
from graphfuzz.oracle.check import assess, check, check_everywhere
from graphfuzz.oracle.judge import judge
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.sandbox.options import CaseOptions
from graphfuzz.sandbox.outcome import Outcome
from graphfuzz.sandbox.target import known_targets
from graphfuzz.sandbox.worker import Worker
from graphfuzz.triage.script import repro_script
from graphfuzz_backends.cuda import WINOGRAD
from graphfuzz_backends.onnxruntime import ROUNDED_ACTIVATIONS, SATURATION, OnnxRuntime
from support import TESTS, case_from, run_script

PASS, WRONG, INCONCLUSIVE = Verdict.PASS, Verdict.WRONG_RESULT, Verdict.INCONCLUSIVE
SATURATES_HERE = SATURATION in OnnxRuntime().liberties({})


@pytest.fixture(scope="module")
def planted():
    targets = known_targets([TESTS / "inexact.py"])
    with ExitStack() as stack:
        yield cache(lambda name: stack.enter_context(Worker(targets[name])))


def by_design(result, liberty):
    return (result.verdict, result.detail) == (INCONCLUSIVE, f"it differs only through {liberty}, by design")


CONV = "<pads = [1, 0, 1, 1], strides = [1, 2], dilations = [2, 1], group = 2>"
MATRICES, IMAGES = ([3, 7], [7, 4], [3, 4]), ([2, 6, 5, 5], [4, 3, 2, 3], [2, 4, 5, 2])
DEQUANTIZE = "a = DequantizeLinear(x, s, z) b = DequantizeLinear(w, s, o)"
REQUANTIZE = "y = QuantizeLinear(p, t, z)"
# The dtypes of x and y, the shapes of x, w and y, and the nodes.
PRODUCTS = {
    "MatMulInteger": ("uint8", "int32", MATRICES, "y = MatMulInteger(x, w, z, o)"),
    "of a vector": ("uint8", "int32", ([31], [2, 31, 4], [2, 4]), "y = MatMulInteger(x, w)"),
    "QLinearMatMul": ("uint8", "uint8", MATRICES, "y = QLinearMatMul(x, s, z, w, s, o, t, z)"),
    "QLinearConv": ("uint8", "uint8", IMAGES, f"y = QLinearConv{CONV}(x, s, z, w, s, o, t, z)"),
    "fused MatMul": ("uint8", "uint8", MATRICES, f"{DEQUANTIZE} p = MatMul(a, b) {REQUANTIZE}"),
    "fused to float": ("uint8", "float", MATRICES, f"{DEQUANTIZE} y = MatMul(a, b)"),
    "fused Conv": ("uint8", "uint8", IMAGES, f"{DEQUANTIZE} p = Conv{CONV}(a, b) {REQUANTIZE}"),
    "fused Gemm": (
        "uint8",
        "float",
        ([7, 3], [4, 7], [3, 4]),
        f"{DEQUANTIZE} y = Gemm<transA = 1, transB = 1, alpha = 0.5>(a, b)",
    ),
    "through a Transpose": (
        "uint8",
        "uint8",
        ([2, 7, 3], [7, 4], [2, 3, 4]),
        f"{DEQUANTIZE} m = Transpose<perm = [0, 2, 1]>(a) p = MatMul(m, b) {REQUANTIZE}",
    ),
    "made unsigned": (
        "float",
        "float",
        MATRICES,
        """q = QuantizeLinear(x, s, o) a = DequantizeLinear(q, s, o) b = DequantizeLinear(w, s, o)
        p = MatMul(a, b) r = QuantizeLinear(p, t, o) y = DequantizeLinear(r, t, o)""",
    ),
    "dynamic": (
        "float",
        "float",
        MATRICES,
        """q, qs, qz = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, qz, o)
        f = Cast<to = 1>(p) both = Mul(qs, s) y = Mul(f, both)""",
    ),
}


def quantized(name, largest=127):
    x_type, y_type, (x_shape, w_shape, y_shape), nodes = PRODUCTS[name]
    random = np.random.default_rng(0)
    w = random.choice([-1, 1], w_shape) * random.integers(largest // 2, largest + 1, w_shape)
    if "Conv" not in name:  # one column that cannot saturate
        w[0 if "Gemm" in name else (..., 0)] //= 2
    x = random.integers(100, 256, x_shape) if x_type == "uint8" else random.uniform(-2, 13, x_shape)
    text = f"""g ({x_type}{x_shape} x) => ({y_type}{y_shape} y)
        <int8{w_shape} w = {{{str(w.ravel().tolist())[1:-1]}}}, float s = {{0.11}}, float t = {{13.7}},
        uint8 z = {{120}}, int8 o = {{0}}> {{ {nodes} }}"""
    return case_from(text, x=x)


def miscounted(case, saturates, error, place=0):
    options = {"saturates": saturates, "error": error, "place": place}
    return case.with_options(CaseOptions("miscounting", options))


@pytest.mark.parametrize("name", PRODUCTS)
def test_saturation_is_counted_and_is_no_finding(name, worker):
    """On onnxruntime 1.32.0, which fuses them all."""
    results = check_everywhere(quantized(name), [worker("onnxruntime")])
    assert all(result.verdict == PASS or by_design(result, SATURATION) for result in results), results
    assert (results[-1].verdict == INCONCLUSIVE) == SATURATES_HERE


@pytest.mark.parametrize("saturates", [True, False])
@pytest.mark.parametrize("name", PRODUCTS)
def test_one_wrong_step_shows_where_nothing_can_saturate(name, saturates, planted):
    case, compiler = quantized(name, largest=64), planted("miscounting")
    assert check(miscounted(case, saturates, 0), compiler, "all").verdict == PASS
    assert check(miscounted(case, saturates, 1), compiler, "all").verdict == WRONG


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_wrong_element_is_named_among_saturated_ones(name, planted):
    case = quantized(name)
    (exact,), (lenient,) = case.outputs.widest, case.allowing([SATURATION]).outputs.widest
    unmoved = np.flatnonzero(exact.value == lenient.value)
    assert 0 < len(unmoved) < exact.value.size
    place = int(unmoved[np.argmin(lenient.error.flat[unmoved])])
    result = check(miscounted(case, True, 1, place), planted("miscounting"), "all")
    assert result.verdict == WRONG and result.mismatch.wrong == 1
    assert result.mismatch.index == np.unravel_index(place, exact.value.shape)


def pairs():
    """The first sum is 64770, and 32767 if it saturates. The second has those products in different pairs."""
    text = """g (uint8[2,4] x) => (int32[2,1] y) <int8[4,1] w = {127, 127, 127, 127}>
        { y = MatMulInteger(x, w) }"""
    return case_from(text, x=[255, 255, 0, 0, 0, 255, 255, 0])


@pytest.mark.parametrize(
    ("sums", "verdict"),
    [
        ([64770, 64770], PASS),
        ([32767, 64770], INCONCLUSIVE),
        ([32765, 64770], WRONG),
        ([64772, 64770], WRONG),
        ([64770 - 2**16, 64770], WRONG),
        ([32767, 64769], WRONG),
    ],
)
def test_a_sum_may_move_only_as_saturation_moves_it(sums, verdict, planted):
    def verdict_if(saturates):
        outcome = Outcome([np.int32(sums)[:, None]])
        return assess(miscounted(pairs(), saturates, 0), planted("miscounting"), "none", outcome).verdict

    assert (verdict_if(True), verdict_if(False)) == (verdict, PASS if verdict == PASS else WRONG)


def test_each_product_may_saturate_or_not():
    text = """g (uint8[1,2] x, int8[2,1] w) => (int32[1,1] y)
        { p = MatMulInteger(x, w) q = MatMulInteger(x, w) y = Sub(p, q) }"""
    expected = case_from(text, x=[255, 255], w=[127, 127]).allowing([SATURATION]).expected
    verdicts = [judge(expected, Outcome([np.int32([[y]])])).verdict for y in (-32003, 0, 32003, 32004)]
    assert verdicts == [PASS, PASS, PASS, WRONG]


def test_saturation_is_followed_into_a_branch_and_under_other_oracles(worker):
    text = """g (uint8[1,2] x, int8[2,1] w, bool c) => (int32[1,1] y) { y = If(c) <
        then_branch = t () => (int32[1,1] p) { p = MatMulInteger(x, w) },
        else_branch = e () => (int32[1,1] q) { q = MatMulInteger(x, w) }> }"""
    branching = case_from(text, x=[255, 255], w=[127, 127], c=True)
    for case in (branching, Repeat(quantized("fused MatMul"))):
        result = check(case, worker("onnxruntime"), "all")
        assert by_design(result, SATURATION) if SATURATES_HERE else result.verdict == PASS


def test_of_two_equivalent_graphs_one_may_saturate(planted):
    probe = Equivalent(miscounted(pairs(), True, 0), [["no op", "y", 0]])
    exact, saturated, wrong = (np.int32([[y], [64770]]) for y in (64770, 32767, 0))
    for second, verdict in ((saturated, INCONCLUSIVE), (wrong, WRONG)):
        assert assess(probe, planted("miscounting"), "none", Outcome([exact, second])).verdict == verdict


def test_a_script_does_not_fail_on_saturation_alone(worker, tmp_path):
    case, compiler = pairs(), worker("onnxruntime")
    (tmp_path / "repro.py").write_text(repro_script(case, check(case, compiler, "all"), compiler))
    assert run_script(tmp_path / "repro.py").stdout == "ok\n"


def test_quantized_weights_let_the_other_factor_be_rounded(worker, planted):
    """On onnxruntime 1.32.0, which makes a MatMulNBits of this."""
    random = np.random.default_rng(0)
    weights = str(random.integers(-127, 128, 32 * 4).tolist())[1:-1]
    text = f"""g (float[2,32] x) => (float[2,4] y) <int8[32,4] w = {{{weights}}}, float s = {{0.01}}>
        {{ b = DequantizeLinear(w, s) y = MatMul(x, b) }}"""
    case, compiler = case_from(text, x=random.uniform(-1, 1, 64)), worker("onnxruntime")
    assert by_design(check(case, compiler, "all"), ROUNDED_ACTIVATIONS[32])
    smaller = CaseOptions("onnxruntime", {"session.qdq_matmulnbits_block_size": 16})
    assert by_design(check(case.with_options(smaller), compiler, "all"), ROUNDED_ACTIVATIONS[16])
    assert check(miscounted(case, False, 0.03), planted("miscounting"), "all").verdict == WRONG

    exact = {"session.qdq_matmulnbits_accuracy_level": 1}
    assert check(case.with_options(CaseOptions("onnxruntime", exact)), compiler, "all").verdict == PASS
    slightly = CaseOptions("miscounting", miscounted(case, False, 0.001).options | exact)
    assert check(case.with_options(slightly), planted("miscounting"), "all").verdict == WRONG


def test_quantized_weights_are_seen_in_a_branch_that_is_inlined(worker):
    """On onnxruntime 1.32.0."""
    text = """g (float[2] x) => (float[1] y) <int8[2,1] w = {3, 5}, float s = {0.1}, bool c = {1}> {
        b = If(c) <
            then_branch = a () => (float[2,1] t) { t = DequantizeLinear(w, s) },
            else_branch = b () => (float[2,1] e) { e = Cast<to = 1>(w) }
        >
        y = MatMul(x, b)
    }"""
    result = check(case_from(text, x=[0.1234, 1]), worker("onnxruntime"), "all")
    assert by_design(result, ROUNDED_ACTIVATIONS[32])


def convolution(seed, operator="Conv", taps=3, stride=1):
    """On ordinary numbers, on what a Relu leaves of them, and on numbers of very different sizes."""
    random = np.random.default_rng(seed)
    channels, size, pad = int(random.choice([1, 2, 3, 16, 64])), int(random.integers(5, 13)), seed // 3 % 2
    x = random.standard_normal((1, channels, size, size))
    x = [x, x.clip(0), x * np.exp(2 * random.standard_normal(x.shape))][seed % 3]
    w = random.standard_normal((channels, 2, taps, taps))
    w = w.swapaxes(0, 1) if operator == "Conv" else w
    text = f"""g (float{list(x.shape)} x, float{list(w.shape)} w) => (float[1,2,H,W] y)
        {{ y = {operator}<pads = {[pad] * 4}, strides = {[stride] * 2}>(x, w) }}"""
    return case_from(text, x=x, w=w)


def in_tiles(case, tile, factor=1):
    return case.with_options(CaseOptions("winograd", {"tile": tile, "factor": factor}))


def test_winograd_is_no_finding_but_a_hundredth_more_is(planted, worker):
    compiler, excused = planted("winograd"), []
    for case, tile in product(map(convolution, range(120)), (2, 4)):
        result = check(in_tiles(case, tile), compiler, "plain")
        assert result.verdict == PASS or by_design(result, WINOGRAD), result.detail
        excused += [(case, result.outcome)] if result.verdict == INCONCLUSIVE else []
        assert check(in_tiles(case, tile, 1.01), compiler, "plain").verdict == WRONG
    assert len(excused) >= 9
    assert {assess(case, worker("onnxruntime"), "none", y).verdict for case, y in excused} == {WRONG}


@pytest.mark.parametrize(
    ("form", "tile", "worst"),
    [
        ({"operator": "ConvTranspose"}, 4, INCONCLUSIVE),
        ({"taps": 5}, 2, INCONCLUSIVE),
        ({"stride": 2}, 4, WRONG),
    ],
)
def test_only_what_winograd_can_take_is_widened(form, tile, worst, planted):
    cases = (in_tiles(convolution(seed, **form), tile) for seed in range(30))
    assert {check(case, planted("winograd"), "plain").verdict for case in cases} - {PASS} == {worst}


def test_only_backends_on_a_gpu_may_use_winograd():
    targets = known_targets()
    allowed = {name for name, target in targets.items() if WINOGRAD in target.backend.liberties({})}
    assert allowed >= {"onnxruntime-cuda", "tvm-cuda", "tensorrt"}
    assert allowed.isdisjoint({"onnxruntime", "tvm", "openvino", "command"})


def test_a_shape_that_hangs_on_a_rounded_weight_is_not_judged(worker):
    """The product lies just below a tie, and ONNX Runtime's rounding of the weights carries it over."""
    text = """g (uint8[1,2,1,1] x) => (int64[4,?] y)
        <float s = {0.023}, float t = {0.05}, float[1] b = {-0.35369134},
         float[1,2,2,2] k = {-0.09,0.77,1.19,-0.86,1.14,-1.45,-0.31,0.94}>
        { d = DequantizeLinear(x, s) c = Conv<pads = [1,1,0,0]>(d, k, b)
          q = QuantizeLinear(c, t) y = NonZero(q) }"""
    case = case_from(text, x=np.uint8([76, 87]).reshape(1, 2, 1, 1))
    assert check(case, worker("onnxruntime"), "none").verdict == PASS
    assert not check(case, worker("onnxruntime"), "basic").verdict.is_finding

"""What is no fault of OpenVINO's, and what is only one."""

import numpy as np
import pytest

from graphfuzz.graph.case import GraphCase
from graphfuzz.graph.kind import GraphKind
from graphfuzz.oracle.check import assess, check
from graphfuzz.sandbox.outcome import Outcome
from graphfuzz.triage.diagnose import diagnose
from support import case_from


@pytest.mark.parametrize(
    ("node", "place"), [("Det(x)", "Det"), ('Pad<mode = "wrap">(x, pads)', "Pad")], ids=["missing", "limited"]
)
def test_what_fails_behind_a_declined_node_is_declined(worker, node, place):
    text = f"""g (float[1,1] x) => (float y) <int64[4] pads = {{0, 1, 0, 1}}> {{
        t = {node}  y = ReduceSum<keepdims = 0>(t)
    }}"""
    result = check(case_from(text, x=[2]), worker("openvino"), "plain")
    assert (result.verdict, result.outcome.place) == ("unsupported", place)


def test_a_fake_quantizer_may_miss_zero_by_a_rounding_but_not_by_a_step(worker):
    text = """g (float x) => (float y) <float s = {0.03}, int8 z = {0}> {
        q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z)
    }"""
    near, far = (
        assess(case_from(text, x=0), worker("openvino"), "plain", Outcome([np.array(y, np.float32)]))
        for y in (2.4e-7, 1e-3)
    )
    assert near.by_design and far.verdict == "wrong-result"


def test_two_readers_of_a_fake_quantizer_need_not_round_alike(worker):
    text = """g (float[20] x) => (float[20] y) <float s = {0.03}, uint8 z = {250}> {
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  a = Abs(d)  y = Add(a, d)
    }"""
    case, openvino = case_from(text, x=np.arange(-20, 0) * 0.0303), worker("openvino")
    assert not check(case, openvino, "plain").verdict.is_finding
    assert assess(case, openvino, "plain", Outcome([np.full(20, 1e-3, np.float32)])).verdict == "wrong-result"


def test_a_factor_that_is_left_unquantized_excuses_only_its_rounding(worker):
    text = """<ir_version: 8, opset_import: ["" : 14, "com.microsoft" : 1]>
    g (float[2] x) => (float[1] y) <uint8[2,1] w = {1, 0}, float s = {0.1}> {
        y = com.microsoft.DynamicQuantizeMatMul(x, w, s)
    }"""
    case, openvino = case_from(text, x=[-0.0916, -0.5116]), worker("openvino")
    assert not check(case, openvino, "plain").verdict.is_finding
    assert assess(case, openvino, "plain", Outcome([np.float32([-0.02])])).verdict == "wrong-result"


def test_the_scale_of_all_zeros_may_be_zero(worker):
    case = case_from("g (float[2] x) => (float s) { q, s, z = DynamicQuantizeLinear(x) }", x=[0, 0])
    assert check(case, worker("openvino"), "plain").verdict == "pass"


def test_integers_that_are_computed_as_floats_are_one_fault(worker):
    """On OpenVINO 2026.5.1."""
    cases = (
        case_from(f"g (int32[1] x) => (int32[1] y) {{ y = {name}(x) }}", x=[2**24 + 1])
        for name in ("Relu", "ReduceMax")
    )
    signatures = {diagnose(GraphKind(), case, worker("openvino"), "plain", 0).signature for case in cases}
    assert signatures == {"openvino | mishandled | large integers"}


def test_an_empty_constant_is_one_fault_however_it_shows(worker):
    """On OpenVINO 2026.5.1."""
    text = "g () => (float[0,1] y) <float[0,1] c = {{}}> {{ y = {}(c) }}"
    # Written anew, so that the constant has raw data, as it has in an exported model.
    cases = (GraphCase(case_from(text.format(name)).run) for name in ("Relu", "Flatten"))
    wrong, error = (diagnose(GraphKind(), case, worker("openvino"), "plain", 0) for case in cases)
    assert (wrong.result.verdict, error.result.verdict) == ("wrong-result", "error")
    assert wrong.signature == error.signature


@pytest.mark.parametrize(
    "text",
    [
        "g (int8[1] x) => (int8[1] y) { y = ReduceMax(x) }",
        """g (float[1,1,1] x) => (float[1,1,1,1] y)
        { y = RNN<hidden_size = 1, activations = ["Elu"]>(x, x, x) }""",
    ],
)
def test_a_limit_that_it_states_through_a_check_is_a_refusal(worker, text):
    case = case_from('<ir_version: 8, opset_import: ["" : 12]>' + text, x=[1])
    assert check(case, worker("openvino"), "plain").verdict == "unsupported"

"""Large tensors, threads, special values, and several shapes in one session."""

from dataclasses import replace
from itertools import islice
from random import Random

import numpy as np
import onnx
import pytest

from graphfuzz.graph.case import GraphCase
from graphfuzz.graph.edit.editing import edit, passes_behind_vendors
from graphfuzz.graph.edit.rewrites import rewrite
from graphfuzz.graph.edit.special_values import with_special_values
from graphfuzz.graph.edit.symbolic import with_symbolic_dims
from graphfuzz.graph.evaluate.expected import InTurn
from graphfuzz.graph.generate.options import Generation, Menu
from graphfuzz.graph.generator import generate, tiled
from graphfuzz.graph.kind import GraphKind
from graphfuzz.graph.oracles.kind import ProbingKind
from graphfuzz.oracle.check import check
from graphfuzz.oracle.kind import Guidance
from graphfuzz.sandbox.options import CaseOptions
from graphfuzz.triage.investigate import investigate
from graphfuzz.triage.recurrence import Sighting
from graphfuzz.triage.symptom import symptom
from support import case_from


@pytest.fixture(scope="module")
def blind(worker):
    """The reduced case of each fault of `Narrow`, by its operator. Fixed seeds leave nothing to luck."""
    compiler, found = worker("narrow"), {}
    kind = ProbingKind(Generation(2, Menu.parse(["Abs", "Max", "Neg", "Floor"], [], ["float32"]), wide=True))
    for index in range(3000):
        case = kind.generate(f"1/{index}", compiler, Guidance())
        result = check(case, compiler, "none")
        wrong = result.mismatch and case.graph.producers[InTurn.output_name(result.mismatch.output)]
        if wrong and wrong.op_type not in found:
            reduced = investigate(kind, case, compiler, Sighting("none", symptom(result)), 60).diagnosis.case
            found[reduced.graph.nodes[0].op_type] = reduced
        if len(found) == 4:
            break
    return found


@pytest.mark.xdist_group("blind")
def test_a_fault_that_needs_16385_elements_is_found_and_reduced_to_about_as_many(blind):
    (x,) = blind["Abs"].inputs.values()
    assert all(x.size // dim * (dim - 1) <= 16384 < x.size for dim in x.shape)


@pytest.mark.xdist_group("blind")
def test_a_fault_that_needs_minus_infinity_is_found(blind):
    assert [x.ravel().tolist() for x in blind["Max"].inputs.values()] == [[-np.inf]]


@pytest.mark.xdist_group("blind")
def test_a_fault_that_needs_a_second_shape_is_found_and_reduced_through_both(blind):
    case = blind["Neg"]
    assert case.size == 1
    assert sorted(x.size for one in (case, *case.later) for x in one.inputs.values()) == [1, 2]


@pytest.mark.xdist_group("blind")
def test_a_race_is_found_and_keeps_its_threads(blind):
    assert (blind["Floor"].size, list(blind["Floor"].options)) == (1, ["intra_op_num_threads"])


def test_tiled_cases_are_large_valid_and_run_several_times():
    cases = [tiled(str(seed), Generation()) for seed in range(25)]
    for case in cases:
        assert case.passes_checker() and case.later
        assert 4096 <= case.largest <= 2**20
    assert max(case.largest for case in cases) > 2**17


def test_special_values_are_in_some_cases_and_never_in_their_parents():
    def is_special(case):
        return any(not np.isfinite(x).all() for x in case.inputs.values() if x.dtype == np.float32)

    cases = [generate(str(seed), Generation(nodes=3, wide=True)) for seed in range(200)]
    special = list(filter(is_special, cases))
    assert 0 < len(special) < 30
    assert not any(is_special(case.stem) for case in special)


@pytest.mark.parametrize("operator", ["Log", "Tanh"])
def test_no_approximation_is_given_a_subnormal(operator):
    case = case_from(f"g (float[4] x) => (float[4] y) {{ a = Abs(x) y = {operator}(a) }}", x=[1, 2, 3, 4])
    varied = (with_special_values(case, Random(seed), np.random.default_rng(seed)) for seed in range(40))
    values = np.abs([one.inputs["x"] for one in varied if one])
    assert values.size and not ((values > 0) & (values < 1e-38)).any()


def test_a_case_with_several_shapes_survives_its_files():
    case = case_from("g (float[2,3] x) => (float[3,2] y) { y = Transpose(x) }", x=range(6))
    varied = (with_symbolic_dims(case, Random(seed), np.random.default_rng(0)) for seed in range(20))
    for one in islice(filter(None, varied), 8):
        assert one.graph.is_symbolic and one.later[0].inputs["x"].shape != (2, 3)
        assert GraphKind().load(one.files()).files() == one.files()


def test_plain_keeps_to_small_standard_graphs(cli, tmp_path):
    assert cli("gen", "--plain", "--cases", 60, "--nodes", 3, "-o", tmp_path).status == 0
    for model in map(onnx.load, tmp_path.glob("*/model.onnx")):
        assert [entry.domain for entry in model.opset_import] == [""] and not model.functions
    assert max(file.stat().st_size for file in tmp_path.rglob("*.pb")) < 2**19


def test_an_infinity_leaves_a_whole_interpolation_open():
    text = """g (float[1,1,2,2] x) => (float[1,1,4,2] y) <int64[4] sizes = {1, 1, 4, 2}> {
        y = Resize<mode = "cubic">(x, "", "", sizes)
    }"""
    assert not case_from(text, x=[1, -np.inf, 2, 3]).outputs.widest[0].is_judged


@pytest.mark.parametrize(
    "text",
    [
        "g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Mul(x, w) }",
        "g (float[2] x) => (uint8[2] y) <float w = {0.5}> { y = QuantizeLinear(x, w) }",
    ],
)
def test_no_constant_factor_is_infinite_and_no_scale_vanishes(text):
    case = case_from(text, x=[1, 2])
    varied = (with_special_values(case, Random(seed), np.random.default_rng(seed)) for seed in range(40))
    factors = np.array([one.graph.constants["w"] for one in varied if one])
    assert factors.size and not np.isinf(factors).any()
    assert "Mul" in text or (factors > 1e-38).all()


@pytest.mark.parametrize(("reader", "is_valid"), [("Neg", True), ("Sin", False)])
def test_types_are_checked_behind_a_vendors_node(reader, is_valid):
    header = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>'
    text = "g (int64[2,2] x) => (int64[2,2] y) { t = com.microsoft.Trilu(x) y = Neg(t) }"
    case = case_from(header + text, x=range(4))
    first, last = case.graph.nodes
    other = GraphCase(case.run.on(replace(case.graph, nodes=(first, replace(last, op_type=reader)))))
    assert passes_behind_vendors(other) == is_valid


def test_types_are_checked_in_a_branch_behind_a_vendors_node():
    header = '<ir_version: 8, opset_import: ["" : 13, "com.microsoft" : 1]>'
    text = """g (float[2] x) => (uint8[2] y) <float s = {0.5}, uint8 z = {0}> {
        t = com.microsoft.QuantizeLinear(x, s, z)  y = Identity(t)
    }"""
    case = case_from(header + text, x=[1, 2])
    assert edit(case, rewrite, "reshape and back", "t", 0)()
    assert not edit(case, rewrite, "branch never taken", "t", 0)()  # Sub takes no bytes in this opset


def test_a_dropped_quantizer_may_move_a_later_one_by_several_steps(worker):
    text = """g (float[1,2,1,1] x) => (uint8[1,1,1,1] y)
        <float s = {0.023}, int8 z = {-128}, float[1,2,1,1] w = {0.047, 0.047}, float t = {0.047}> {
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) c = Conv(d, w) y = QuantizeLinear(c, t)
    }"""
    options = {"session.enable_quant_qdq_cleanup": 1, "session.disable_quant_qdq": 1}
    for large in np.linspace(6, 9, 13):
        case = case_from(text, x=[large, 0.5]).with_options(CaseOptions("onnxruntime", options))
        assert not check(case, worker("onnxruntime"), "all").verdict.is_finding

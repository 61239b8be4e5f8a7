import os
import subprocess
from collections import Counter
from random import Random

import networkx as nx
import numpy as np
import onnx
import pytest
import z3

from graphfuzz.errors import CaseError
from graphfuzz.files import read_folder
from graphfuzz.graph.edit.control_flow import with_control_flow
from graphfuzz.graph.edit.symbolic import with_symbolic_dims
from graphfuzz.graph.evaluate.values import draw_values
from graphfuzz.graph.formats.protobuf import passes_checker
from graphfuzz.graph.generate.options import Generation, Menu, feature
from graphfuzz.graph.generator import generate
from graphfuzz.graph.kind import GraphKind
from graphfuzz_operators import OPERATORS, TensorType
from graphfuzz_operators.dtypes import FLOAT, INT64
from support import COMMAND, case_from


@pytest.fixture(scope="module")
def cases():
    return [generate(f"7/{index}", Generation(nodes=10)) for index in range(300)]


def test_graphs_are_valid_connected_and_of_the_size_asked_for(cases):
    for case in cases:
        onnx.checker.check_model(case.onnx_bytes, full_check=True)
        steps = case.graph.nodes
        links = nx.Graph((step, value) for step in steps for value in (*step.reads, *step.outputs))
        assert nx.is_connected(links)
        assert case.size == 10


def test_every_value_is_finite_and_inside_its_domain(cases):
    for case in cases:
        assert not case.run.breaches
        assert all(cell.data.isfinite().all() for cell in case.run.cells.values())


def test_the_stored_model_is_the_one_that_the_search_ran(cases):
    for case in cases[:100]:
        reloaded = GraphKind().load(case.files())
        assert not reloaded.run.breaches
        assert reloaded.files() == case.files()


def test_inputs_hold_negatives_zeros_and_edge_values(cases):
    arrays = [array for case in cases for array in case.inputs.values()]
    floats = np.concatenate([a.ravel() for a in arrays if a.dtype == np.float32])
    random = np.random.default_rng(0)
    integers = np.concatenate([draw_values(random, TensorType(INT64, (20,))) for _ in range(200)])
    assert 0.3 < (floats < 0).mean() < 0.55
    assert (floats == 0).any() and (np.abs(floats) > 1e6).any()
    assert {-(2**63), 2**31, 2**53 + 1, 0, -1} <= set(integers.tolist())


def test_graphs_grow_backward_as_well_as_forward():
    graphs = [generate(str(seed), Generation(patterns=False)).graph for seed in range(40)]
    # A backward node's result has the name of the leaf that it replaces.
    backward = [any(name[0] in "xc" for name in graph.producers) for graph in graphs]
    assert sum(backward) > 10


@pytest.mark.parametrize("solver", ["auto", "z3"])
def test_a_seed_gives_the_same_bytes_in_any_process(cli, tmp_path, solver):
    arguments = ["gen", "--cases", "6", "--seed", "5", "--solver", solver, "-o"]
    generate("something else first", Generation(always_solve=True))
    assert cli(*arguments, tmp_path / "here").status == 0
    subprocess.run(
        [*COMMAND, *arguments, tmp_path / "there"], check=True, env=os.environ | {"PYTHONHASHSEED": "123"}
    )
    assert read_folder(tmp_path / "here") == read_folder(tmp_path / "there")
    assert len({path.read_bytes() for path in tmp_path.glob("here/*/model.onnx")}) == 6


def test_filters_hold():
    options = Generation(8, Menu.parse(["Add", "Cast", "MatMul", "Relu"], ["Relu"], ["int32", "float64"]))
    cases = [generate(str(seed), options) for seed in range(30)]
    steps = [(case, step) for case in cases for step in case.graph.nodes]
    assert {step.op_type for _, step in steps} == {"Add", "Cast", "MatMul"}
    assert {case.run.cells[step.outputs[0]].to_numpy().dtype.name for case, step in steps} == {
        "int32",
        "float64",
    }


def test_steering_keeps_a_feature_out():
    steering = {feature(OPERATORS["Add"], opset, FLOAT): 0.0 for opset in (7, 13, 14)}
    options = Generation(5, Menu.parse(["Add", "Mul"], [], ["float32"]), steering=steering)
    used = Counter(step.op_type for seed in range(20) for step in generate(str(seed), options).graph.nodes)
    assert used == {"Mul": 100}


def test_gen_for_a_backend_writes_only_what_it_supports(cli, tmp_path):
    assert cli("gen", "--cases", 25, "-b", "onnxruntime", "-o", tmp_path / "cases").status == 0
    results = cli("repro", tmp_path / "cases", "-b", "onnxruntime:none", "--json").json["results"]
    assert len({result["case"] for result in results}) == 25
    assert "unsupported" not in {result["verdict"] for result in results}


def test_a_loop_that_would_change_a_computed_shape_is_not_made():
    text = """g (float[4] x) => (float[2,2] y) <int64[2] a = {1, 1}, int64[2] b = {2, 2}> {
        [mul] s = Mul(a, b) [reshape] y = Reshape(x, s) }"""
    wrapped = [with_control_flow(case_from(text, x=[1, 2, 3, 4]), "Loop", Random(seed)) for seed in range(12)]
    assert {one.run.cells["y"].data.shape for one in wrapped if one} == {(2, 2)}


def test_a_loop_never_changes_a_shape_that_the_model_declares():
    text = """g (float[6] x, int64[1] rows) => (float[2,3] y) <int64[1] one = {1}, int64[1] rest = {-1}>
        { [a] more = Add(rows, one) [b] to = Concat<axis = 0>(more, rest) [c] y = Reshape(x, to) }"""
    case = case_from(text, x=range(6), rows=[1])
    wrapped = [with_control_flow(case, "Loop", Random(seed)) for seed in range(12)]
    assert {one.run.cells[one.graph.outputs[0]].data.shape for one in wrapped if one} == {(2, 3)}


def test_dims_stay_fixed_where_the_checker_cannot_take_them_symbolic():
    """onnx infers a width of 0 for an Attention whose values have a symbolic one."""
    text = """g (float[1,1,1] q, float[1,1,3] v) => (float[1,1,3] y)
        <float[1,1,1] k = {1}, float[3] w = {1,2,3}>
        { a = Attention<q_num_heads = 1, kv_num_heads = 1>(q, k, v) y = Sub(a, w) }"""
    case = case_from(text, 23, q=[1], v=[1, 2, 3])
    for seed in range(5):  # the solver can change the width only to 1, which some seed asks for
        assert with_symbolic_dims(case, Random(seed), np.random.default_rng(0), z3.Context()) is None
        assert not case.graph.is_symbolic


def test_an_operand_keeps_to_the_dtypes_that_its_opset_gives_it():
    """Pow takes a bfloat16 base from opset 13, but such an exponent only from 15."""
    options = Generation(1, Menu.parse(["Pow"], [], ["bfloat16", "float32"]), max_opset=13)
    assert all(passes_checker(generate(str(seed), options).onnx_bytes) for seed in range(30))


def test_an_invalid_graph_is_not_held_against_a_compiler():
    case = case_from("g (bfloat16 x) => (bfloat16 y) { y = Pow(x, x) }", opset=13, x=2)
    with pytest.raises(AssertionError, match="invalid graph"):
        GraphKind().load(case.files())


def test_other_sizes_do_not_change_a_rank():
    text = """g (float[2] x) => (float[2] y) <int64[2] to = {2,-1}> { r = Reshape(x, to) y = Squeeze(r) }"""
    for seed in range(8):
        case = case_from(text, x=[1, 2])
        assert with_symbolic_dims(case, Random(seed), np.random.default_rng(0), z3.Context()) is None


def test_a_range_to_a_vector_is_invalid_and_no_fault_of_ours():
    text = "g (int64[%d] n) => (int64[?] y) <int64 a = {0}, int64 step = {1}> { y = Range(a, n, step) }"
    with pytest.raises(CaseError, match="Range"):
        case_from(text % 2, n=[3, 3])
    assert case_from(text % 1, n=[3]).run.borrowed  # ONNX's own functions do that

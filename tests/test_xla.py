"""Graphs as JAX functions, on XLA."""

import subprocess
import sys
from random import Random

import numpy as np
import pytest

from graphfuzz.errors import InputError
from graphfuzz.graph.edit.control_flow import with_control_flow
from graphfuzz.graph.formats.jax_rules import RULES
from graphfuzz.graph.formats.jax_source import WRITTEN_OPERATORS
from graphfuzz.graph.generate.options import Generation, Menu
from graphfuzz.graph.generator import generate
from graphfuzz.graph.kind import GraphKind
from graphfuzz.graph.xla_cases import aimed
from graphfuzz.oracle.check import assess, check
from graphfuzz.oracle.kind import Guidance
from graphfuzz.sandbox.outcome import Outcome, Watch
from graphfuzz.sandbox.target import select_targets
from graphfuzz.sandbox.worker import Worker
from graphfuzz.triage.blame import blame
from graphfuzz.triage.diagnose import diagnose
from graphfuzz.triage.pass_diff import pass_diff
from graphfuzz.triage.recurrence import STEADY
from graphfuzz.triage.short_script import written_from_calls
from graphfuzz_operators.dtypes import ALL, DOUBLE
from support import case_from

_STARTLESS = {"Constant", "ConstantOfShape", "Range"}
_MASKED = "g (float[2] x, bool[2] m) => (float[2] y) { f = Cast<to = 1>(m)  y = Mul(x, f) }"


def _options(*operators, nodes=1):
    """Without float64, in which XLA's log1p is less exact than the reference allows."""
    return Generation(
        nodes, Menu(frozenset(operators), ALL - {DOUBLE}), static=True, max_opset=1000, patterns=False
    )


def test_every_operator_agrees_with_the_reference(worker):
    assert len(RULES) >= 90
    wrong = {}
    for name in sorted(RULES.keys() - _STARTLESS):
        cases = (generate(f"{name} {n}", _options(name)) for n in range(20))
        judged = (case for case in cases if case.outputs.tight[0].is_judged)
        case = next(x for x in judged if name != "MaxPool" or len(x.graph.nodes[0].outputs) == 1)
        if (result := check(case, worker("xla"), "O0")).verdict != "pass":
            wrong[name] = result.detail
    assert not wrong


def test_shapes_are_numbers_and_constants_stay_constants(worker):
    text = """g (int64[3] x) => (int64[3] y) <int64 zero = {0}, int64 one = {1}, int64[3] w = {5, 6, 7}> {
        s = Shape(x)  n = Size(x)  r = Range(zero, n, one)  f = ConstantOfShape<value = int64[1] {2}>(s)
        a = Add(x, r)  b = Mul(a, f)  y = Sub(b, w)
    }"""
    case = case_from(text, x=[1, 2, 3])
    program = case.program("jax")
    assert list(program.inputs) == ["x0"] and b"jnp.array([5, 6, 7], jnp.int64)" in program.code
    assert check(case, worker("xla"), "O3").verdict == "pass"


@pytest.mark.parametrize("name", ["If", "Loop", "Scan"])
def test_control_flow_agrees_with_the_reference(worker, name):
    options = _options("Add", "Neg", "Mul", name, nodes=3)
    cases = (with_control_flow(generate(str(n), options), name, Random(n), options) for n in range(4))
    results = [check(case, worker("xla"), "O0") for case in cases if case]
    assert "pass" in {result.verdict for result in results}
    assert all(result.verdict == "pass" or "has no JAX form" in result.detail for result in results)


def test_a_campaign_draws_only_what_can_be_written(worker):
    kind = GraphKind(Generation(4, wide=True))
    for seed in range(12):
        graph = kind.generate(str(seed), worker("xla"), Guidance()).graph
        assert {node.operator for node in graph.all_nodes()} <= WRITTEN_OPERATORS and not graph.is_symbolic


def test_a_large_chain_reaches_the_library_of_kernels(worker):
    options = Generation(wide=True, static=True, max_opset=1000)
    cases = (aimed(options, Random(seed)) for seed in range(40))
    large = next(c for c in cases if c and c.largest > 20_000 and c.graph.nodes[-1].op_type == "ReduceSum")
    assert check(large, worker("xla"), "O3", watch=(watch := Watch(trace=True))).verdict == "pass"
    assert watch.fired["dot-library-rewriter"] or watch.fired["tree_reduction_rewriter"]


def test_no_name_reaches_the_source():
    case = case_from(
        'g (float[1] "x; import os") => (float[1] y) { y = Neg("x; import os") }', **{"x; import os": [1]}
    )
    assert b"import os" not in case.program("jax").code


def test_a_flushed_subnormal_excuses_only_its_own_element(worker):
    case = case_from("g (float[2] x) => (float[2] y) { y = Sign(x) }", x=[1e-40, 2])
    flushed, wrong = (assess(case, worker("xla"), "O3", Outcome([np.float32(y)])) for y in ([0, 1], [0, 0]))
    assert flushed.by_design and wrong.verdict == "wrong-result"


def test_merged_exponents_excuse_only_their_rounding(worker):
    text = "g (double a, double b) => (double y) { p = Exp(a)  q = Exp(b)  y = Div(p, q) }"
    case, merged = case_from(text, a=156, b=3.4), np.exp(156 - 3.4)
    near, far = (assess(case, worker("xla"), "O3", Outcome([np.array(merged * x)])) for x in (1, 1 + 1e-11))
    assert near.by_design and far.verdict == "wrong-result"


def test_a_fault_is_blamed_shown_and_scripted(worker):
    """On jax 0.10.2, whose simplifier turns this product into a selection."""
    case, xla = case_from(_MASKED, x=[np.inf, 1], m=[0, 1]), worker("xla")
    result = check(case, xla, "O3")
    assert result.verdict == "wrong-result" and result.is_controlled
    assert blame(case, xla, "O3") == ["algsimp"]
    diff = pass_diff(case, xla, result, ["algsimp"]).whole
    assert "--- before algsimp" in diff and any(x[0] == "+" and " select(" in x for x in diff.splitlines())
    script = written_from_calls(GraphKind(), case, result, ["algsimp"], STEADY, xla)
    assert len(script.script().splitlines()) <= 30
    both = f"{script.script(['algsimp'])}print('cured', flush=True)\n{script.script()}"
    ran = subprocess.run([sys.executable, "-c", both], capture_output=True, text=True)
    assert ran.stdout == "cured\n" and "AssertionError" in ran.stderr


def test_the_graphs_that_one_rewrite_spoils_are_one_fault(worker):
    """On jax 0.10.2, whose simplifier takes NaN for a number that is not negative."""
    bodies = ("a = Exp(x)  y = LessOrEqual(zero, a)", "a = Mul(x, x)  y = GreaterOrEqual(a, zero)")
    cases = [case_from(f"g (float x) => (bool y) <float zero = {{0}}> {{ {b} }}", x=np.nan) for b in bodies]
    cases.append(case_from(_MASKED, x=[np.inf, 1], m=[0, 1]))
    found = [diagnose(GraphKind(), case, worker("xla"), "O0", seconds=0).signature for case in cases]
    rewrites = ["compare to nothing", "compare to nothing", "multiply to select"]
    assert found == [f"xla | wrong value | algsimp | {rewrite}" for rewrite in rewrites]


def test_an_unknown_option_is_refused():
    with (
        pytest.raises(InputError, match="xla_nonsense"),
        Worker(select_targets(["xla"], [], options={"xla_nonsense": 1})[0]) as xla,
    ):
        xla.optional_passes("O3")

"""Short scripts. A wrong result is forged, so each must pass on the real compiler and fail on the forgery."""

import re
from dataclasses import replace

import numpy as np
import onnx
import pytest

from graphfuzz.einsum.case import make_case as make_einsum
from graphfuzz.graph.case import in_turn
from graphfuzz.graph.formats.model_source import model_source
from graphfuzz.graph.loading import ModelLoading, make_case
from graphfuzz.graph.oracles.equivalent import Equivalent
from graphfuzz.graph.oracles.kind import ProbingKind
from graphfuzz.graph.oracles.repeat import Repeat
from graphfuzz.graph.seeded import with_seeded_numbers
from graphfuzz.oracle.check import check, expected_on
from graphfuzz.oracle.judge import Allowed, compare, judge
from graphfuzz.oracle.literals import array_source
from graphfuzz.oracle.reproduction import imported_packages
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.sandbox.history import PastRun
from graphfuzz.sandbox.options import CaseOptions
from graphfuzz.tir.case import read_sources, with_inputs
from graphfuzz.tir.lowering import stock_passes
from graphfuzz.triage.assertion import assertion
from graphfuzz.triage.recurrence import STEADY, Recurrence
from graphfuzz.triage.script import repro_script
from graphfuzz.triage.short_script import written_from_calls
from graphfuzz_backends.tir_steps import STOCK
from support import case_from, parse, run_script

EXP = "g (float[3] x) => (float[3] y) { a = Neg(x)  y = Exp(a) }"
FORGERY = """
def forged(y):
    y = y.copy()
    y.flat[-1] = "other" if y.dtype == object else not y.flat[-1] if y.dtype == bool else 77
    return y
"""
NEST = """
# schedule: {"do": "split", "block": "Y", "nth": 0, "loop": 3, "number": 2}
# schedule: {"do": "reorder", "block": "Y", "nth": 0, "loop": 0, "number": 1}
@T.prim_func(s_tir=True)
def main(X: T.Buffer((2, 4), "int32"), Y: T.Buffer((2, 4), "int32")):
    for i in range(2):
        for j in range(4):
            with T.sblock("Y"):
                vi = T.axis.spatial(2, i)
                vj = T.axis.spatial(4, j)
                Y[vi, vj] = X[vi, vj] * 3 + vj
"""


def exp(*xs):
    return case_from(EXP, x=xs or [0.1, -2, 3])


def forged_script(case, worker, level, cure=(), kind=None, recurrence=STEADY):
    """For a run whose last output is wrong in its last element."""
    result, names = check(case, worker, level), {}
    assert result.verdict == Verdict.PASS, result.detail
    exec(FORGERY, names)
    *others, last = result.outcome.outputs
    outcome = replace(result.outcome, outputs=[*others, names["forged"](last)])
    found = judge(expected_on(case, worker), outcome)
    result = replace(
        result, verdict=found.verdict, mismatch=found.mismatch, envelope=found.envelope, outcome=outcome
    )
    return written_from_calls(kind, case, result, cure, recurrence, worker)


def assert_tells(script, worker):
    """The real result passes, and the forged one does not."""
    assert not re.search("graphfuzz|base64|argv", script)
    forged = re.sub(r"(?m)^( *)actual = (.*)", r"\1actual = forged(\2)", script)
    for text, status in ((script, 0), (forged.replace("\n\n", FORGERY, 1), 1)):
        ran = worker.run_script("script.py", {"script.py": text.encode()}, 120, {})
        assert ran.status == status and (not status or ran.exception[0].startswith("AssertionError")), ran.log


def sizes(*counts):
    model = parse("g (float[N] x) => (float[N] y) { y = Sqrt(x) }")
    return in_turn(*(make_case(model, {"x": np.arange(n, dtype=np.float32)}, ModelLoading()) for n in counts))


CASES = {
    "rounding": exp,
    "special values": lambda: case_from(
        "g (float[4] x) => (float[4] y) { y = Neg(x) }", x=[np.nan, np.inf, -0.0, 1e-40]
    ),
    "several sizes": lambda: sizes(2, 5),
    "float16": lambda: case_from(EXP.replace("float", "float16"), x=[0.1, -2, 3]),
    "bfloat16": lambda: case_from("g (bfloat16[2] x) => (bfloat16[2] y) { y = Identity(x) }", x=[0.1, 3]),
    "int4": lambda: case_from(
        "g (float x) => (float[2] y) <int4[2] q = {113}> { y = DequantizeLinear(q, x) }", x=0.5
    ),
    "strings": lambda: case_from("g (string[2] x) => (string[2] y) { y = Identity(x) }", x=['"""', "é\\\n"]),
    "options": lambda: exp().with_options(
        CaseOptions("onnxruntime", {"execution_order": 1, "session.disable_prepacking": 1})
    ),
    "equivalent": lambda: Equivalent(exp(), [["no op", "a", 0]]),
    **{
        trial: lambda trial=trial: Repeat(exp(), [trial])
        for trial in ("inputs", "again", "between", "rebuilt", "threads", "reloaded")
    },
}


@pytest.mark.parametrize("name", CASES)
def test_a_script_for_onnx_runtime_tells_right_from_wrong(name, worker):
    script = forged_script(CASES[name](), worker("onnxruntime"), "basic").script()
    assert_tells(script, worker("onnxruntime"))
    assert "disabled" not in script and len(script.splitlines()) <= (40 if name == "equivalent" else 30)


@pytest.mark.parametrize(
    ("backend", "level"),
    [
        ("tvm", "fused"),
        ("openvino", "plain"),
        ("command@cp {input} {output}", "rewritten"),
        ("planted", "plain"),
    ],
)
def test_so_does_one_for_another_compiler(backend, level, worker):
    script = forged_script(sizes(2, 5), worker(backend), level, ["FuseOps"]).script()
    assert_tells(script, worker(backend))
    assert ("def build(" in script) == (backend == "planted")


def test_and_one_for_an_einsum(worker):
    case = make_einsum("ij,j->i", [], [np.ones((2, 3)), np.arange(3.0)])
    assert_tells(forged_script(case, worker("opt_einsum"), "greedy").script(), worker("opt_einsum"))


@pytest.mark.parametrize("passes", ["those of tvm.compile", "its own"])
def test_a_schedule_is_written_as_plain_calls(passes, worker):
    assert STOCK.split() == [name for name, _ in stock_passes()]
    source = read_sources(NEST)["main"]
    if passes == "its own":
        source = replace(source, passes=[one for one in source.passes if one.name != "tirx.RemoveNoOp"])
    script = forged_script(with_inputs(source, 0), worker("tvm-tir"), "mutated").script()
    assert_tells(script, worker("tvm-tir"))
    assert 'schedule.split(schedule.get_loops("Y")[1], [None, 2])' in script and "T.grid(2, 4)" in script
    assert ("tvm.compile(" in script) == (passes != "its own")


def test_it_passes_once_the_culprit_is_disabled(worker):
    case = case_from(
        "g (float[2] x, float[2] z) => (float[2] y) { d = Sub(x, z)  y = Abs(d) }", x=[1, 2], z=[3, 1]
    )
    result = check(case, worker("planted"), "optimized")
    found = written_from_calls(ProbingKind(), case, result, ["DropAbsOfSub"], STEADY, worker("planted"))
    exec(found.script(found.cure), {})
    with pytest.raises(AssertionError):
        exec(found.script(), {})
    assert imported_packages(found.script()) == ["numpy", "onnx", "onnxruntime"]


def test_it_stops_at_the_stage_that_fails(worker):
    result = check(exp(), worker("self-defeating"), "optimized")
    script = written_from_calls(None, exp(), result, [], STEADY, worker("self-defeating")).script()
    assert "inputs = " not in script
    with pytest.raises(NotImplementedError, match="FusedThing"):
        exec(script, {})


def test_repeats_and_earlier_programs_are_run(worker):
    recurrence = Recurrence(3, (PastRun(sizes(2).program("onnx"), "all"),))
    script = forged_script(exp(), worker("onnxruntime"), "none", recurrence=recurrence).script()
    assert_tells(script, worker("onnxruntime"))
    assert script.index("earlier_1.Serialize") < script.index("range(3)") < script.index("model.Serialize")


def test_large_tensors_become_seeded_numbers(worker):
    random = np.random.default_rng(0)
    model = parse("g (float[200,200] x) => (float[200,200] y) { y = Mul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(random.random((200, 200), np.float32), "w"))
    case = make_case(model, {"x": random.random((200, 200), np.float32)}, ModelLoading())
    assert forged_script(case, worker("onnxruntime"), "all") is None
    script = forged_script(with_seeded_numbers(case), worker("onnxruntime"), "all").script()
    assert_tells(script, worker("onnxruntime"))
    assert len(script) < 1500


@pytest.mark.parametrize(
    ("value", "error", "unjudged", "right", "wrong"),
    [
        ([1, 1000], [1e-3, 10], None, [1.0009, 1009], [1.1, 1000]),
        ([1, 2, 3], [0, 0, 0], [False, True, False], [1, np.nan, 3], [1, 2, 4]),
        ([1, 2], [np.inf, 0.1], None, [1e30, 2.09], [1, 2.5]),
        ([0, 1], [0, 0], None, [0, 1], [-0.0, 1]),
        ([0, 1], [0.1, 0], None, [-0.01, 1], [-0.0, 1]),
    ],
)
def test_a_check_is_never_tighter_than_the_envelope(value, error, unjudged, right, wrong):
    allowed = Allowed(
        "y", np.float32(value), np.array(error, float), unjudged and np.array(unjudged), signed=True
    )
    assert compare(allowed, np.float32(right)) is None
    source = "\n".join(assertion(allowed, np.float32(wrong), compare(allowed, np.float32(wrong)), "", True))
    exec(source, {"np": np, "actual": np.float32(right)})
    with pytest.raises(AssertionError):
        exec(source, {"np": np, "actual": np.float32(wrong)})


@pytest.mark.parametrize("name", ['"""\nraise SystemExit\n"""', "a\\", "x: int = 1", "é\u202e"])
def test_a_model_comes_back_whatever_it_holds(name):
    model, weights = (
        parse("g (float[3] x) => (float[3] y) { y = Add(x, w) }"),
        np.float32([np.nan, 1e-44, -0.0]),
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    model.graph.node[0].name = name
    names = {"np": np, "onnx": onnx}
    exec(model_source(model.SerializeToString(), "model"), names)
    assert names["model"].graph.node[0].name == name
    assert onnx.numpy_helper.to_array(names["model"].graph.initializer[0]).tobytes() == weights.tobytes()


@pytest.mark.parametrize(
    "array", [np.zeros((0, 3)), np.uint64([2**64 - 1]), np.float32(0.1), np.full(20, -0.0)]
)
def test_an_array_comes_back_bit_for_bit(array):
    again = eval(array_source(np.asarray(array)), {"np": np})
    assert (again.shape, again.dtype, again.tobytes()) == (array.shape, array.dtype, array.tobytes())


def test_the_general_script_tells_its_own_failure_from_the_bug(worker, tmp_path):
    script = repro_script(exp(), check(exp(), worker("refuser"), "plain"), worker("refuser"))
    raising = 'raise NotImplementedError("declined, as everything is")'
    for statement, status in ((raising, 1), ("import no_such_compiler", 125), ("undefined_helper()", 125)):
        (tmp_path / "repro.py").write_text(script.replace(raising, statement))
        ran = run_script(tmp_path / "repro.py")
        assert (ran.returncode, "says nothing about the bug" in ran.stderr) == (status, status == 125)

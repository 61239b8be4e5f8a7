"""The low-level mode: its IR, interpreter, mutators and triage."""

from itertools import product
from random import Random

import numpy as np
import pytest

from graphfuzz.errors import InputError, SetupError
from graphfuzz.oracle.check import check
from graphfuzz.oracle.kind import Guidance
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.sandbox.outcome import Watch
from graphfuzz.sandbox.target import select_targets
from graphfuzz.sandbox.worker import Worker
from graphfuzz.tir import ir, lowering
from graphfuzz.tir.arithmetic import Undefined
from graphfuzz.tir.case import Source, read_sources, with_inputs
from graphfuzz.tir.expressions import Expressions
from graphfuzz.tir.interpreter import interpret
from graphfuzz.tir.kind import TirKind
from graphfuzz.tir.lowering import PHASES, Pass
from graphfuzz.tir.parser import parse
from graphfuzz.tir.sites import Scope
from graphfuzz.triage.diagnose import diagnose
from graphfuzz.triage.symptom import symptom
from support import PLANTED, TESTS, run_script
from support import parse as parse_model

pytestmark = pytest.mark.xdist_group("tir")


STAGES = """
@T.prim_func
def f(A: T.Buffer((4, 6)), Y: T.Buffer((4,))):
    P = T.sblock_alloc_buffer((4, 6))
    Q = T.sblock_alloc_buffer((4, 6))
    for i, j in T.grid(4, 6):
        with T.sblock("P"):
            a, b = T.axis.remap("SS", [i, j])
            P[a, b] = A[a, b] * 2
    for i, j in T.grid(4, 6):
        with T.sblock("Q"):
            a, b = T.axis.remap("SS", [i, j])
            Q[a, b] = P[a, b] + 1
    for i, j in T.grid(4, 6):
        with T.sblock("Y"):
            a, b = T.axis.remap("SR", [i, j])
            with T.init():
                Y[a] = 0.0
            Y[a] += Q[a, b]
"""


def text_of(body, dtype="int32"):
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    return f"@T.prim_func\ndef f(A: T.Buffer((4,), '{dtype}'), Y: T.Buffer((4,), '{dtype}')):\n{lines}"


def run(body, a=(-7, -1, 2, 9), dtype="int32"):
    inputs = {"A": np.array(a, dtype), "Y": np.zeros(4, dtype)}
    return interpret(parse(text_of(body, dtype))["f"], inputs)[1]


@pytest.fixture(scope="module")
def mutants():
    return [TirKind().generate(f"3/{index}", None, Guidance()) for index in range(150)]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("A[i] // 2", [-4, -1, 1, 4]),
        ("A[i] % -4", [-3, -1, -2, -3]),
        ("T.truncdiv(A[i], 2)", [-3, 0, 1, 4]),
        ("T.truncmod(A[i], 4)", [-3, -1, 2, 1]),
        ("T.if_then_else(i > 0, A[i - 1], 5)", [5, -7, -1, 2]),
        ("T.Cast('int32', T.Cast('float32', A[i]) * 0.75)", [-5, 0, 1, 6]),
    ],
)
def test_the_interpreter_computes(value, expected):
    assert run(f"for i in range(4):\n    Y[i] = {value}").value.tolist() == expected


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("Y[0] = A[4]", "out of bounds"),
        ("for i in range(4):\n    Y[i] = T.Select(i > 0, A[i - 1], 0)", "out of bounds"),
        ("t = T.alloc_buffer((2,), 'int32')\nt[0] = 1\nY[0] = t[1]", "before writing"),
        ("Y[0] = A[3] * 2147483647", "overflows"),
        ("Y[0] = A[0] // (A[1] + 1)", "by zero"),
        ("Y[0] = T.Cast('int32', T.Cast('uint8', A[0]))", "out of range"),
        ("for i in T.parallel(3):\n    Y[i + 1] = Y[i]", "depend on each other"),
        ("for i in T.vectorized(4):\n    Y[0] = A[i]", "depend on each other"),
        (
            "for i in T.parallel(2):\n    for j in T.parallel(2):\n        Y[2 * i + j] = 0",
            "cannot be parallel",
        ),
        ("Y[0] = T.Cast('int32', T.Cast('float32', A[3]) / 3.0)", "hangs on rounding"),
        (
            "for i in range(4):\n  with T.sblock('b'):\n    v = T.axis.spatial(4, i)\n    Y[0] = Y[0] + A[v]",
            "depend on each other",
        ),
    ],
)
def test_the_interpreter_detects_undefined_behaviour(body, reason):
    with pytest.raises(Undefined, match=reason):
        run(body)


def test_floats_are_exact_where_any_order_would_be_and_tightly_bounded_elsewhere():
    assert run("Y[0] = A[0] * A[1] + A[2]", (0.5, 1.25, -3, 0), "float32").error is None
    allowed = run("Y[0] = T.exp(A[0]) * 0.1", (0.5, 0, 0, 0), "float32")
    assert 0 < allowed.error[0] < 1e-5 * allowed.value[0]


def test_intervals_hold_every_value():
    i, j = ir.Var("i", "int32"), ir.Var("j", "int32")
    scope, output, judged = Scope({i: (0, 3), j: (-2, 2)}, ()), ir.Buffer("Y", (4, 5), "int32"), 0
    for seed in range(300):
        make = Expressions(Random(seed), scope)
        expr = make.any("int32", 3, loads=False)
        for candidate, (low, high) in ((expr, scope.bounds(expr)), (make.confined(expr, 1, 6), (1, 6))):
            store = ir.Store(output, (i, ir.op("+", j, ir.const(2, "int32"))), candidate)
            nest = ir.loop(i, 4, ir.For(j, ir.const(-2, "int32"), ir.const(3, "int32"), (store,)))
            try:
                (result,) = interpret(ir.Func((output,), (nest,)), {"Y": np.zeros((4, 5), "int32")})
            except Undefined:
                continue
            judged += 1
            assert low <= result.value.min() and result.value.max() <= high
    assert judged > 450


def test_a_mutant_survives_its_files_and_its_passes_are_legal(mutants):
    for case in mutants:
        assert TirKind().load(case.files()).files() == case.files()
        assert not lowering.illegality(case.source.passes)


def test_mutants_use_every_construct(mutants):
    words = {word.partition(":")[0] for case in mutants for word in TirKind().traits(case)}
    assert words >= {
        "//",
        "%",
        "min",
        "Select",
        "Cast",
        "If",
        "Let",
        "Alloc",
        "vectorized",
        "parallel",
        "unroll",
    }
    steps = {step["do"] for case in mutants for step in case.source.steps}
    assert steps >= {"split", "fuse", "reorder", "cache_read", "compute_inline", "compute_at", "rfactor"}


def test_graphs_give_seeds_unfused_and_fused(worker):
    model = parse_model("g (float[4,6] x, float[6,4] w) => (float[4,4] y) { m = MatMul(x, w) y = Relu(m) }")
    funcs = [parse(text)["main"] for text in worker("tvm-tir").derive(model.SerializeToString())]
    assert sorted(len(func.blocks) for func in funcs) == [1, 1, 2]
    assert all(with_inputs(Source(func), 0).size for func in funcs)


def test_nine_in_ten_mutants_agree_with_tvm(mutants, worker):
    verdicts = [check(case, worker("tvm-tir"), "mutated").verdict for case in mutants[:60]]
    assert verdicts.count(Verdict.PASS) >= 54


@pytest.mark.parametrize("primitive", list(lowering._PRIMITIVES))
def test_each_schedule_primitive_applies_and_keeps_the_meaning(primitive, worker):
    tvm, func = worker("tvm-tir"), parse(STAGES)["f"]
    for block, loop in product(func.blocks, (0, -1)):
        step = {"do": primitive, "block": block.name, "loop": loop, "number": 2}
        case = with_inputs(Source(func, [step]), 0)
        result = check(case, tvm, "mutated")
        assert result.verdict == Verdict.PASS, result.detail
        if f"sch.{primitive}(" in tvm._log.read():
            return
    pytest.fail("TVM refused it everywhere")


def test_a_refused_step_is_counted_and_any_other_exception_is_a_failure():
    def run_step(do, block):
        case = with_inputs(Source(parse(STAGES)["f"], [{"do": do, "block": block, "number": 2}]), 0)
        watch = Watch()
        return check(case, tvm, "mutated", watch=watch).verdict, watch.excused

    (target,) = select_targets(["brittle-tir"], [TESTS / "other_builds.py"], languages=["tir"])
    with Worker(target) as tvm:
        assert run_step("split", "P") == ("error", [])
        assert run_step("fuse", "Z") == ("pass", ["fuse is left out: there is no such block"])
        assert run_step("fuse", "P") == ("pass", [])
        verdict, (reason,) = run_step("compute_inline", "Y")
    assert verdict == "pass" and reason.startswith("compute_inline is left out: ")


SIGNS = {
    "s_tir.RenormalizeSplitPattern": "% of +",
    "s_tir.HoistIfThenElse": "!=:integer",
    "tirx.UnrollLoop": "unroll",
}


@pytest.fixture(scope="module")
def miscompiled(worker):
    """For each planted pass, the first generated case that it gets wrong."""
    kind, tvm, found = TirKind(), worker("planted-tir"), {}
    for index in range(2000):
        case = kind.generate(f"1/{index}", tvm, Guidance())
        traits = kind.traits(case)
        suspects = [name for name, sign in SIGNS.items() if name not in found and {name, sign} <= traits]
        if suspects and check(case, tvm, "mutated").verdict == Verdict.WRONG_RESULT:
            found |= {
                name: case for name in suspects if check(case, tvm, "mutated", [name]).verdict == "pass"
            }
        if len(found) == len(SIGNS):
            break
    return found


@pytest.mark.parametrize("culprit", SIGNS)
def test_a_planted_wrong_pass_is_found_reduced_and_blamed(culprit, miscompiled, worker):
    diagnosis = diagnose(TirKind(), miscompiled[culprit], worker("planted-tir"), "mutated", 600)
    assert diagnosis.culprit == [culprit] and diagnosis.case.size <= 4


def test_a_finding_has_a_script_a_report_and_repeats(cli, tmp_path):
    (tmp_path / "mine.py").write_text(text_of("for i in T.unroll(4):\n    Y[i] = A[i] + 100\nY[0] = A[1]"))
    assert cli("repro", tmp_path / "mine.py", "-b", "tvm").status == 0
    planted = "--plugin", PLANTED
    found = cli(
        "reduce", tmp_path / "mine.py", "-b", "planted-tir", *planted, "-o", tmp_path / "f", "--json"
    ).json
    assert (found["culprit"], found["nodes"]) == (["tirx.UnrollLoop"], 2)
    assert cli("repro", tmp_path / "f", *planted).status == 1
    assert run_script(tmp_path / "f/repro.py").stdout == "ok\n"  # the real TVM has no such fault
    assert "interpreter" in (tmp_path / "f/report.md").read_text()


def test_a_campaign_runs_with_a_users_seed(cli, tmp_path):
    (tmp_path / "seed.py").write_text(text_of("for i in range(4):\n    Y[i] = A[3 - i]"))
    options = "--cases", 15, "--seed", 1, "--jobs", 1, "--no-triage", "-o", tmp_path / "run", "--json"
    (backend,) = cli("fuzz", "--mode", "tir", "--corpus", tmp_path / "seed.py", *options).json["backends"]
    assert (backend["name"], backend["cases"]) == ("tvm-tir", 15) and backend["functions_reached"] > 5000
    assert "tir mode" in cli("fuzz", "--mode", "graph", "-o", tmp_path / "run").err
    assert "cannot run" in cli("fuzz", "--mode", "tir", "-b", "onnxruntime", "-o", tmp_path / "other").err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("def f(:", "not valid TVMScript"),
        ("x = 1", "no function"),
        (text_of("with T.sblock('b'):\n    v = T.axis.remap(S, i)"), "line 3"),
        (text_of("while True:\n    Y[0] = 1"), "line 3: `while True:`"),
        (text_of("Y[0] = __import__('os').getpid()"), "beyond the TVMScript"),
        ('# pass: ["tirx.StorageRewrite", {}]\n' + text_of("Y[0] = 1"), "a lowering must run"),
        ('# schedule: {"do": "show", "block": "b"}\n' + text_of("Y[0] = 1"), "not a step"),
    ],
)
def test_bad_programs_are_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        read_sources(text)


def test_an_illegal_order_is_no_lowering():
    passes = lowering.stock_passes()
    passes.insert(1, lowering.Pass("tirx.NarrowDataType", {}))
    assert "not legal after" in lowering.illegality(passes)


def test_an_unsupported_release_says_so():
    (target,) = select_targets(["tvm@0.25.0"], languages=["tir"])
    with Worker(target) as old, pytest.raises(SetupError, match=r"needs TVM 0\.27.*this is 0\.25"):
        assert old.release


LET_IN_A_VECTOR_LOOP = """
@T.prim_func(s_tir=True)
def main(Y: T.Buffer((2,), "float32"), P: T.Buffer((2,), "float32")):
    for i in T.vectorized(2):
        x: T.let[T.int32] = i
        Y[{}] = P[T.if_then_else(i != 0, T.int32(0), T.int32(0))]
"""


def test_where_in_the_function_tvm_0_27_loses_a_variable_is_no_part_of_the_symptom(worker):
    functions = [parse(LET_IN_A_VECTOR_LOOP.format(index))["main"] for index in ("x", "1 - x")]
    needed = [lowering.Pass(name, {}) for name in lowering.PHASES]  # a simplifier would hide the fault
    cases = [with_inputs(Source(func, (), needed), 0) for func in functions]
    results = [check(case, worker("tvm-tir"), "mutated") for case in cases]
    assert results[0].detail != results[1].detail
    (shared,) = set(map(symptom, results))
    assert "VectorizeLoop leaves ill-formed IR" in shared and shared.endswith("undefined variable _")


HOISTED = """
@T.prim_func(s_tir=True)
def main(A: T.Buffer((1,), "uint8"), Y: T.Buffer((3, 2), "uint8")):
    for i in range(2):
        for j in T.vectorized(2):
            t = T.alloc_buffer((1,), "uint8")
            t[0] = T.if_then_else(i * 5 >= 0, A[T.if_then_else(0 < j, 0, 0)], T.uint8(0))
            Y[i * 5 // 2, j] = T.uint8(0)
"""


def test_the_pass_that_leaves_ill_formed_ir_is_blamed_not_one_that_led_up_to_it(worker):
    """On TVM 0.27.0.post1, where disabling VectorizeLoop cures it too."""
    names = [*list(PHASES)[:6], "tirx.CommonSubexprElim", "s_tir.HoistExpression", *list(PHASES)[6:]]
    case = with_inputs(Source(parse(HOISTED)["main"], (), [Pass(name, {}) for name in names]), 0)
    assert diagnose(TirKind(), case, worker("tvm-tir"), "mutated", 0).culprit == ["s_tir.HoistExpression"]

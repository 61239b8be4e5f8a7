"""Equivalent graphs, repeatability, gradients and resources."""

from collections import Counter
from contextlib import suppress

import numpy as np
import pytest

from graphfuzz.files import write_folder
from graphfuzz.graph.edit.rewrites import _DECOMPOSITIONS, REWRITES
from graphfuzz.graph.generate.options import Generation, Menu
from graphfuzz.graph.generator import generate
from graphfuzz.graph.loading import ModelLoading, make_case
from graphfuzz.graph.oracles.equivalent import Equivalent, _rewritable
from graphfuzz.graph.oracles.gradient import Gradient
from graphfuzz.graph.oracles.kind import ProbingKind
from graphfuzz.graph.oracles.probe import NotApplicable
from graphfuzz.graph.oracles.repeat import Repeat
from graphfuzz.graph.oracles.resources import Resources
from graphfuzz.oracle.check import check
from graphfuzz.oracle.judge import judge
from graphfuzz.oracle.kind import Guidance
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.sandbox.outcome import Outcome
from graphfuzz.triage.document import triage
from graphfuzz.triage.script import repro_script
from graphfuzz_backends.routines import excess
from support import PLANTED, case_from, parse, run_script

X = [0.5, -1.5, 2.25, -0.75]


def around(operator):
    return case_from(
        f"g (float[2,2] x) => (float[2,2] y) {{ a = Neg(x) b = {operator}(a) y = Add(b, x) }}", x=X
    )


def keeps_the_result(pair):
    values = [allowed.value for case in (pair.base, pair.rewritten) for allowed in case.outputs.widest]
    return not judge(pair.expected, Outcome(values)).verdict.is_finding and all(
        first.is_judged <= (first.value.shape == second.value.shape)
        and np.allclose(
            *(np.where(unjudged(first, second), 0, side.value).astype(float) for side in (first, second)),
            rtol=0,
            atol=sum(
                0 if side.error is None else np.nan_to_num(side.error).max(initial=0)
                for side in (first, second)
            ),
        )
        for first, second in zip(pair.base.outputs.widest, pair.rewritten.outputs.widest)
    )


def unjudged(*sides):
    return sum(False if side.unjudged is None else side.unjudged for side in sides) > 0


@pytest.mark.parametrize("name", REWRITES)
def test_every_rewrite_keeps_the_references_result(name):
    narrow = {"decompose": sorted(_DECOMPOSITIONS), "reassociate": ["Add", "Mul", "Max", "And"]}
    applied = Counter()
    for seed in range(90 if name == "decompose" else 16):
        operators = (
            [narrow[name][seed % len(narrow[name])]]
            if name in narrow
            else ["Add", "Max", "Conv"] * (seed % 2)
        )
        base = generate(
            f"{name}/{seed}",
            Generation(
                1 if name == "decompose" else 3, Menu.parse(operators, [], []), static=True, patterns=False
            ),
        )
        for place in _rewritable(base):
            with suppress(NotApplicable):
                pair = Equivalent(base, [[name, place, seed]])
                assert pair.rewritten.onnx_bytes != base.onnx_bytes and keeps_the_result(pair)
                applied.update(operators or ["any"])
                break
    assert applied.total() >= 4 and set(applied) >= set(narrow.get(name, ()))


def test_a_fault_beside_a_vendor_operator_needs_the_rewritten_graph(worker, without_spec):
    without_spec("com.microsoft.Gelu")
    model = parse(
        """<ir_version: 8, opset_import: ["" : 17, "com.microsoft" : 1]>
        g (float[2,2] x) => (float[2,2] y) { a = Abs(x) b = Neg(a) y = com.microsoft.Gelu(b) }"""
    )
    base, subtle = make_case(model, {"x": np.float32(X).reshape(2, 2)}, ModelLoading()), worker("subtle")
    assert check(base, subtle, "all").verdict == Verdict.INCONCLUSIVE
    assert check(Equivalent(base, [["no op", "a", 0]]), subtle, "all").verdict == Verdict.PASS
    pair = Equivalent(base, [["no op", "a", 0], ["transpose and back", "b", 0], ["dead code", "a", 0]])
    finding, files = triage(ProbingKind(), pair, subtle, [check(pair, subtle, "all")])
    assert (finding.oracle, finding.nodes) == ("equivalent", 2) and finding.title.endswith(
        "(tried: transpose and back)"
    )
    assert {"model.onnx", "rewritten/model.onnx"} <= files.keys()


@pytest.mark.parametrize(
    ("operator", "trial"),
    [
        ("Floor", "inputs"),
        ("Sign", "between"),
        ("Sinh", "threads"),
        ("Atan", "reloaded"),
        ("Erf", "fixed point"),
    ],
)
def test_a_fault_that_only_repeating_shows(operator, trial, worker):
    base, subtle = around(operator), worker("subtle")
    assert check(base, subtle, "all").verdict == Verdict.PASS
    probe = Repeat(
        case_from(f"g (float[4] x) => (float[4] y) {{ a = Neg(x) y = {operator}(a) }}", x=[1, 2, -3, 4])
    )
    diagnosis = triage(ProbingKind(), probe, subtle, [check(probe, subtle, "all")])
    finding, files = diagnosis
    assert finding.operators == [operator] and f'"plan": ["{trial}"]'.encode() in files["oracle.json"]


def test_a_wrong_backward_pass_is_found_and_reduced(worker):
    base, wrong = around("Tanh"), worker("wrong-backward")
    assert check(base, wrong, "eager").verdict == Verdict.PASS
    assert check(Gradient(around("Sigmoid")), wrong, "eager").verdict == Verdict.PASS
    finding, _ = triage(ProbingKind(), Gradient(base), wrong, [check(Gradient(base), wrong, "eager")])
    assert (finding.oracle, finding.operators) == ("gradient", ["Tanh"])


def test_gradients_are_right_and_not_judged_at_a_kink():
    text = "g (float[2] x, float[2] z) => (float[2] y) { a = Relu(x) y = Mul(a, z) }"
    (by_x, by_z), *_ = Gradient(probe := case_from(text, x=[0, 2], z=[3, 5])).envelopes()
    (weights,) = Gradient(probe).program("torch").later_inputs[0].values()
    assert not by_x.is_judged and by_z.value.tolist() == (weights * [0, 2]).tolist()


def test_a_slow_level_is_found_and_reduced(worker):
    base, subtle = around("Ceil"), worker("subtle")
    assert check(base, subtle, "all").verdict == Verdict.PASS
    finding, _ = triage(ProbingKind(), Resources(base), subtle, [check(Resources(base), subtle, "all")])
    assert (finding.verdict, finding.operators, finding.level) == ("slow", ["Ceil"], "all")


def test_a_slower_release_is_a_regression(cli, tmp_path):
    write_folder(tmp_path / "case", around("Ceil").files())
    options = "--plugin", PLANTED, tmp_path / "case", "--oracle", "resources", "--json"
    ran = cli("regress", "--old", "onnxruntime:all", "--new", "subtle:all", *options)
    assert [(row["old"], row["new"]) for row in ran.json["regressed"]] == [("pass", "slow")]


def test_one_ordinary_round_clears_a_suspect():
    def rounds(*costs):
        return iter([[seconds, 1, 0] for seconds in costs]).__next__

    assert "running takes" in excess(rounds(*[0.01] * 5), rounds(*[0.05] * 5), 2)
    assert not excess(rounds(*[0.01] * 5), rounds(0.9, 0.9, 0.9, 0.9, 0.02), 2)
    assert not excess(rounds(*[1e-5] * 5), rounds(*[2e-4] * 5), 2)  # too short to time
    assert "compiling" in excess(lambda: [1, 0.1, 0], lambda: [1, 9, 0], 2)
    assert "memory" in excess(lambda: [1, 1, 2**20], lambda: [1, 1, 2**30], 2)


@pytest.mark.xdist_group("torch")
@pytest.mark.parametrize("oracle", ["equivalent", "repeat", "resources", "gradient"])
def test_a_sound_graph_passes_and_so_does_its_script(oracle, worker, tmp_path):
    tested, level = (worker("torch"), "aot_eager") if oracle == "gradient" else (worker("onnxruntime"), "all")
    kind = ProbingKind(None, [oracle])
    _, probe = next(kind.probes(around("Tanh"), tested.backend, 0))
    result = check(kind.load(probe.files()), tested, level)
    (tmp_path / "repro.py").write_text(repro_script(probe, result, tested))
    ran = run_script(tmp_path / "repro.py")
    assert (result.verdict, ran.stdout) == (Verdict.PASS, "ok\n"), ran.stderr


def test_cases_for_timing_are_large(worker):
    for seed in range(5):
        case = ProbingKind(None, ["resources"]).generate(str(seed), worker("onnxruntime"), Guidance())
        assert max(cell.data.numel() for cell in case.base.run.cells.values()) >= 8192


def test_the_command_line_selects_oracles(cli, tmp_path):
    write_folder(tmp_path / "case", around("Floor").files())
    where = tmp_path / "case", "-b", "subtle", "--plugin", PLANTED
    assert cli("repro", *where).status == 0
    assert (
        cli("reduce", *where, "--oracle", "reference,repeat", "-o", tmp_path / "f", "--json").json["oracle"]
        == "repeat"
    )
    assert cli("repro", tmp_path / "f", "--plugin", PLANTED).status == 1
    assert cli("repro", *where, "--oracle", "gradient").status == 125
    assert "did you mean 'repeat'" in cli("repro", *where, "--oracle", "repeet").err

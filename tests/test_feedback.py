from collections import Counter

import pytest

from graphfuzz.campaign import support_cache
from graphfuzz.files import write_folder
from graphfuzz.graph.loading import ModelLoading, load_cases
from graphfuzz.oracle.check import check
from graphfuzz.oracle.support import feature_weights
from graphfuzz.sandbox import blocks
from graphfuzz.sandbox.outcome import Watch
from graphfuzz.sandbox.target import known_targets
from graphfuzz.sandbox.worker import Worker
from graphfuzz_backends import coverage
from support import TESTS, case_from, known_case

CRASH = TESTS.parent / "faults/onnxruntime/transpose-cast-matmul-crash/model.onnxtxt"
ORT = ["fuzz", "-b", "onnxruntime:all", "--no-triage", "--jobs", 1, "--seed", 1, "--json"]


def unary(operator):
    return case_from(f"g (float[2] x) => (float[2] y) {{ y = {operator}(x) }}", x=[0.5, 1])


@pytest.mark.parametrize("name", ["onnxruntime", "tvm"])
def test_native_coverage_reports_each_function_once_and_changes_no_result(name):
    def reached(operator):
        watch = Watch(cover=True)
        assert check(unary(operator), compiler, compiler.levels[0], watch=watch).verdict == "pass"
        assert watch.functions > 10_000, watch.no_coverage
        return watch.reached

    with Worker(known_targets()[name]) as compiler:
        first, again, other = reached("Neg"), reached("Neg"), reached("Softmax")
    assert len(first) > 500 and len(again) < len(first) / 10
    assert other and not other & first


def test_tvm_says_which_passes_changed_the_graph(worker):
    watch = Watch(trace=True)
    check(known_case("layernorm-pattern-pow4"), worker("tvm"), "extra", watch=watch)
    assert (watch.fired["FuseOps"], watch.fired["CombineParallelMatmul"]) == (True, False)


def test_off_linux_it_says_so(monkeypatch):
    monkeypatch.setattr(coverage.platform, "machine", lambda: "aarch64")
    with pytest.raises(coverage.Unavailable, match="x86-64"):
        coverage.Coverage("onnxruntime")


def test_without_a_c_compiler_the_campaign_goes_on_with_a_notice(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    ran = cli(*ORT, "--cases", 10, "-o", tmp_path)
    assert ran.err.count("it needs a C compiler") == 1
    assert (ran.json["cases"], ran.json["backends"][0]["functions"]) == (10, 0)


def test_coverage_and_corpus_survive_a_resume_and_reach_the_report(cli, tmp_path):
    (first,) = cli(*ORT, "--cases", 100, "-o", tmp_path / "run").json["backends"]
    (second,) = cli(*ORT, "--cases", 102, "-o", tmp_path / "run").json["backends"]
    assert 3000 < first["functions_reached"] <= second["functions_reached"] < first["functions_reached"] + 300
    assert 20 < first["corpus"] <= second["corpus"]
    assert "MemcpyTransformer" in second["passes_never_fired"] and second["passes_fired"]
    cli("report", tmp_path / "run", "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "Native functions of onnxruntime reached" in page and "MemcpyTransformer" in page


def test_a_users_model_seeds_the_corpus(cli, tmp_path):
    write_folder(tmp_path / "mine", known_case("gemm-empty-k").files())
    options = "--corpus", tmp_path / "mine", "--no-guided", "--no-coverage", "--cases", 1
    assert cli(*ORT, *options, "-o", tmp_path / "run").json["backends"][0]["corpus"] == 1
    ran = cli(*ORT, "--corpus", tmp_path / "nowhere", "-o", tmp_path / "other")
    assert ran.status == 2 and "no such file" in ran.err


def test_a_block_starts_at_a_jumps_target_and_behind_a_branch():
    # test eax, eax; je +2; inc eax; ret
    assert blocks._blocks_in(bytes.fromhex("85c07402ffc0c3"), 100) == {104, 106}
    assert blocks._blocks_in(bytes.fromhex("85c0740206"), 100) == set()  # that is no instruction


def test_blocks_tell_apart_what_functions_cannot():
    def reached(exponent):
        case = case_from(
            f"g (float[9] x) => (float[9] y) <float e = {{{exponent}}}> {{ y = Pow(x, e) }}", x=range(9)
        )
        watch = Watch(cover=True)
        assert check(case, compiler, "none", watch=watch).verdict == "pass"
        return watch

    with Worker(known_targets()["onnxruntime"]) as compiler:
        reached(2)
        compiler.cover_blocks(patient=True)
        first, _, cube = reached(2), reached(2), reached(3)
    assert first.blocks > 10 * first.functions and len(cube.reached_blocks) > len(cube.reached)


def test_a_corpus_is_minimized_and_carried_to_another_night(cli, tmp_path):
    cli(*ORT, "--cases", 80, "--operators", "Add,Neg,Abs", "--dtypes", "float32", "-o", tmp_path / "first")
    written = cli("corpus", tmp_path / "first", "-o", tmp_path / "kept", "--json").json
    assert 0 < len(written["paths"]) < written["entries"]
    options = "--corpus", tmp_path / "kept", "--no-guided", "--cases", 1
    assert cli(*ORT, *options, "-o", tmp_path / "second").json["backends"][0]["corpus"] == len(
        written["paths"]
    )


def test_what_a_release_declines_is_remembered_but_not_for_ever(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert support_cache.recalled("some-1.0") == ({}, {})
    support_cache.remember("some-1.0", Counter({"Add-14:float32": 9}), Counter({"Conv-22:float64": 500}))
    weights = feature_weights(*support_cache.recalled("some-1.0"))
    assert weights.keys() == {"Conv", "Conv-22:float64"} and 0 < weights["Conv-22:float64"] < 0.2
    assert support_cache.recalled("some-1.1") == ({}, {})


def test_each_program_of_a_queue_gets_its_own_outcome_and_log():
    """On onnxruntime 1.32.0, which crashes on the third."""
    crash = next(iter(load_cases(CRASH, ModelLoading()).values()))
    declined = case_from("g (double[2] x) => (double[2] y) { y = Acosh(x) }", x=[1, 2])
    cases = [unary("Neg"), declined, crash, unary("Abs"), unary("Relu")]
    queue = [(case.program("onnx"), Watch()) for case in cases]
    with Worker(known_targets()["onnxruntime"]) as compiler:
        outcomes = compiler.run_all(queue, "all")
    assert [outcome.failure for outcome in outcomes] == [None, "unsupported", "crash", None, None]
    assert "Acosh" in outcomes[1].log and "Acosh" not in outcomes[2].log and outcomes[2].stack
    assert (outcomes[0].outputs[0].tolist(), outcomes[4].outputs[0].tolist()) == ([-0.5, -1], [0.5, 1])
    assert [len(watch.pasts["all"].runs) for _, watch in queue] == [0, 1, 2, 0, 1]

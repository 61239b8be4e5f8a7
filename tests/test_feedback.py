import pytest

from graphfuzz.files import write_folder
from graphfuzz.oracle.check import check
from graphfuzz.sandbox.outcome import Watch
from graphfuzz.sandbox.target import known_targets
from graphfuzz.sandbox.worker import Worker
from graphfuzz_backends import coverage
from support import case_from, known_case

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

import json
import sys

import numpy as np
import psutil
import pytest

from graphfuzz.graph.generate.options import Generation, Menu
from graphfuzz.graph.generator import generate
from graphfuzz.oracle.check import check, check_everywhere
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.sandbox.refusals import classify
from graphfuzz.sandbox.target import known_targets, select_targets
from graphfuzz.sandbox.worker import Limits, Worker
from graphfuzz_backends import wire
from support import PLANTED, TESTS, case_from

PLAIN = Generation(
    6, Menu.parse(["Add", "Mul", "MatMul", "Relu", "Softmax"], [], ["float32"]), patterns=False, static=True
)
MESSAGES = json.loads((TESTS / "messages.json").read_text())


def unary(operator):
    return case_from(f"g (float[2] x) => (float[2] y) {{ y = {operator}(x) }}", x=[0.5, 1])


@pytest.mark.parametrize(
    ("name", "levels"),
    [
        ("onnxruntime", ["none", "basic", "extended", "layout", "all"]),
        ("tvm", ["unfused", "fused", "fused-O3", "extra"]),
        pytest.param("torch", ["eager", "aot_eager", "inductor"], marks=pytest.mark.xdist_group("torch")),
    ],
)
def test_a_plain_graph_passes_at_every_level(name, levels, worker):
    case = generate("plain", PLAIN)
    results = [check(case, worker(name), level) for level in levels]
    assert [(r.level, r.verdict, r.detail) for r in results] == [(level, "pass", "") for level in levels]
    assert list(worker(name).levels)[: len(levels)] == levels


@pytest.mark.gpu
def test_inductor_on_cuda(worker):
    assert check(generate("plain", PLAIN), worker("torch"), "inductor-cuda").verdict == Verdict.PASS


def test_inductor_leaves_no_compiled_graph_on_disk(tmp_path):
    with Worker(known_targets()["torch"], scratch=tmp_path) as compiler:
        assert check(unary("Exp"), compiler, "inductor").verdict == Verdict.PASS
        assert not [path for path in tmp_path.rglob("*") if path.suffix in (".so", ".cpp")]
    assert not list(tmp_path.iterdir())


def test_names_from_a_model_never_reach_the_torch_source():
    name = "__import__('os').abort()"
    case = case_from(f'g (float[2] "{name}") => (float[2] y) {{ y = Neg("{name}") }}', **{name: [1, 2]})
    assert b"abort" not in case.program("torch").code


@pytest.mark.parametrize(
    ("operator", "verdict", "detail"),
    [("Sin", "crash", "SIGSEGV"), ("Cos", "timeout", "after 5 s"), ("Tanh", "out-of-memory", "400 MiB")],
)
def test_a_crash_hang_or_hog_costs_one_case(operator, verdict, detail):
    before = psutil.Process().children()
    with Worker(select_targets(["planted"], [PLANTED])[0], Limits(5, 400 * 2**20)) as compiler:
        result = check(unary(operator), compiler, "plain")
        assert (result.verdict, result.outcome.stage) == (verdict, "compile")
        assert detail in result.detail
        assert check(unary("Neg"), compiler, "plain").verdict == Verdict.PASS
    assert psutil.Process().children() == before


@pytest.mark.parametrize("entry", MESSAGES, ids=lambda entry: entry["about"])
def test_only_a_refusal_in_so_many_words_is_unsupported(entry):
    assert classify(known_targets()[entry["backend"]].backend, entry["message"]) == entry["verdict"]


@pytest.mark.parametrize(
    ("backend", "operator", "dtype"), [("onnxruntime", "Atan", "double"), ("tvm", "Celu", "float")]
)
def test_a_refusal_names_the_feature(backend, operator, dtype, worker):
    """On onnxruntime 1.32.0 and TVM 0.27.0.post1."""
    case = case_from(f"g ({dtype}[1] x) => ({dtype}[1] y) {{ [a] n = Neg(x) [b] y = {operator}(n) }}", x=[1])
    result = check_everywhere(case, [worker(backend)])[0]
    assert result.verdict == Verdict.UNSUPPORTED
    assert {feature.split("-")[0] for feature in case.features(result.outcome.place)} == {operator}


def test_arrays_survive_the_wire():
    arrays = [np.float16([[1.5]]), np.array(True), np.zeros((0, 3), "u8"), np.arange(6).reshape(2, 3).T]
    arrays.append(np.array(["a", "é"], object))
    message = bytearray(wire.encode({"key": 1}, [b"code", *arrays, [1, 2]]))

    def read(count):
        chunk = bytes(message[:count])
        del message[:count]
        return chunk

    header, (code, *received, sequence) = wire.receive(read)
    assert (header, code, sequence) == ({"key": 1}, b"code", None)
    for sent, got in zip(arrays, received, strict=True):
        np.testing.assert_array_equal(got, sent, strict=True)


def test_backends_says_what_is_usable_and_why_not(cli, monkeypatch):
    def few_targets(plugins):  # each takes seconds to start, and has tests of its own
        return {name: known_targets(plugins)[name] for name in ("onnxruntime", "absent", "broken")}

    monkeypatch.setattr(sys.modules["graphfuzz.cli.backends"], "known_targets", few_targets)
    ran = cli("backends", "--plugin", TESTS / "unusable.py", "--json")
    rows = {row["name"]: row for row in ran.json["backends"]}
    assert rows["onnxruntime"]["usable"]
    assert (rows["absent"]["usable"], rows["absent"]["reason"]) == (False, "not installed; buy one")
    assert "libmissing.so" in rows["broken"]["reason"]


def test_operators_lists_opsets_and_dtypes(cli):
    rows = {row["name"]: row for row in cli("operators", "--json").json["operators"]}
    assert len(rows) >= 90
    assert rows["Gelu"] == {
        "name": "Gelu",
        "opsets": [20, 29],
        "dtypes": ["bfloat16", "float16", "float32", "float64"],
    }


def test_a_worker_runs_onnx_runtime_without_its_telemetry_thread(monkeypatch):
    """onnxruntime 1.32.0 starts one on import."""
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    with Worker(select_targets(["onnxruntime"])[0]) as fresh:
        assert fresh.release and psutil.Process(fresh._process.pid).num_threads() == 1


def test_a_refreshed_worker_is_a_new_process_that_has_not_imported_again(worker):
    compiler, case = worker("onnxruntime"), case_from("g (float[1] x) => (float[1] y) { y = Neg(x) }", x=[1])
    check_everywhere(case, [compiler])
    importer, server = compiler._process.pid, compiler._server
    compiler.refresh()
    assert {result.verdict for result in check_everywhere(case, [compiler])} == {"pass"}
    assert compiler._process.pid == importer and compiler._server != server

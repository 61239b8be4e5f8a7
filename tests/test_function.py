"""A Python function from model to model, as a backend."""

import json
import re
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from graphfuzz.campaign.rivals import keep_apart
from graphfuzz.campaign.settings import Settings
from graphfuzz.campaign.store import Store
from graphfuzz.campaign.tasks import FailingCase, Report
from graphfuzz.campaign.unconfirmed import as_seen
from graphfuzz.files import write_folder
from graphfuzz.oracle.check import check, check_everywhere
from graphfuzz.sandbox.target import select_targets
from graphfuzz.sandbox.worker import Worker
from support import case_from, known_case

ABS = "g (float[3] x, float[3] spare) => (float[3] y) { a = Identity(x) b = Abs(a) y = Neg(b) }"
TOOLS = """
import onnx
import onnx.parser
from neighbour import WRONG

def wrong(model, to=WRONG):
    for node in model.graph.node:
        node.op_type = node.op_type.replace("Abs", to)

def nothing(model):
    return "done"

def by_name(model):
    '''Does what the model's graph is called.'''
    graph, what = model.graph, model.graph.name
    if what == "in_a_tuple":
        changed = onnx.load_from_string(model.SerializeToString())
        wrong(changed)
        return changed, True
    if what == "as_ir":
        import onnx_ir
        wrong(model)
        return onnx_ir.from_proto(model)
    if what == "invalid":
        del graph.node[0]
    if what == "drops":
        del graph.input[1]
    if what == "renames":
        graph.output[0].name = graph.node[-1].output[0] = "z"
    if what == "resizes":
        graph.input[1].type.tensor_type.shape.dim[0].dim_value = 4
    if what == "declines":
        raise NotImplementedError("later")
    if what == "raises":
        raise KeyError("x")
    if what == "replaces":
        return onnx.parser.parse_model(model.doc_string)
    return model
"""


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my tools")
    (folder / "mine.py").write_text(TOOLS)
    (folder / "neighbour.py").write_text("WRONG = 'Relu'")
    (folder / "broken.py").write_text("import nowhere")
    write_folder(folder / "case", absolute().files())
    return folder


@pytest.fixture(scope="module")
def by_name(tools):
    with Worker(select_targets([f"function@{tools}/mine.py:by_name"])[0]) as worker:
        yield worker


def absolute(name="g"):
    return case_from(name + ABS[1:], x=[-1, 2, -3], spare=[0, 0, 0])


def replaced(original, result, **inputs):
    header = '<ir_version: 10, opset_import: ["" : 21]'
    text = (f"{header}> g {result}").replace('"', '\\"')
    return case_from(f'{header}, doc_string: "{text}"> replaces {original}', **inputs)


@pytest.mark.parametrize(
    ("name", "verdict", "words"),
    [
        ("keeps", "pass", ""),
        ("in_a_tuple", "wrong-result", "expected -"),
        ("as_ir", "wrong-result", "expected -"),
        ("invalid", "error", "the result is invalid"),
        ("drops", "error", "lacks the input 'spare'"),
        ("renames", "error", "lacks the output 'y'"),
        ("resizes", "error", "invalid dimensions"),
        ("declines", "unsupported", "later"),
        ("raises", "error", "KeyError"),
    ],
)
def test_what_a_function_does_is_judged(by_name, name, verdict, words):
    (result,) = check_everywhere(absolute(name), [by_name])
    assert result.verdict == verdict and words in result.detail and not result.disputed


def test_the_runtime_never_accuses_the_function(by_name):
    """On onnxruntime 1.32.0, which has no Relu of int16, and sums int64 through floats."""
    before = check(known_case("maxpool-same-dilation"), by_name, "rewritten")
    assert before.verdict == "inconclusive" and "original model" in before.detail
    ends = "(int16[1] x) => (int16[1] y)"
    gap = replaced(ends + "{ y = Identity(x) }", ends + "{ y = Relu(x) }", x=[1])
    assert check(gap, by_name, "rewritten").verdict == "unsupported"
    ends = "(int64[2] x) => (int64[1] y)"
    added = ends + "{ a, b = Split<num_outputs = 2>(x) y = Add(a, b) }"
    after = check(replaced(added, ends + "{ y = ReduceSum(x) }", x=[2**60 + 1, 2]), by_name, "rewritten")
    assert after.verdict == "inconclusive" and "another runtime" in after.detail


def test_a_finding_names_its_tool_and_is_replayed(cli, tools, tmp_path, monkeypatch):
    monkeypatch.chdir(tools)
    flags = "-b", "function@mine:wrong", "--option", "to=Sign", "-o", tmp_path / "f", "--json"
    found = cli("reduce", "case", *flags).json
    assert found["operators"] == ["Abs"] and found["title"].startswith("mine.py:wrong gives wrong values")
    assert "mine.py:wrong" in found["stage"] and "mine.py:wrong" in found["signature"]
    assert not found["aliases"]
    monkeypatch.chdir(tmp_path)
    assert json.loads(Path("f/finding.json").read_text())["script_runs"] == {"minimal.py": "", "repro.py": ""}
    assert "mine.wrong(result, to=" in Path("f/report.md").read_text()
    assert re.search(r"(?m)^-.*Abs.*\n\+.*Sign", Path("f/pass.diff").read_text())
    refused = cli("repro", "f")
    assert refused.status == 2 and f"function@{tools}/mine.py:wrong" in refused.err
    assert cli("repro", "f", "--trust-code").status == 1


def test_a_campaign_stores_a_file_by_its_whole_path(tools, monkeypatch):
    monkeypatch.chdir(tools)
    stored = Settings().updated({"backends": ["function@mine.py:wrong", "function@onnxslim:slim"]}).backends
    assert stored == (f"function@{tools}/mine.py:wrong", "function@onnxslim:slim")


def test_two_tools_with_one_signature_share_no_finding(tmp_path):
    failure = FailingCase(0, "command", "rewritten", "error", "it failed", "", {})

    def reported(argument):
        finding = replace(as_seen(failure, "1", "graph", "")[0], argument=argument)
        report = Report(finding=(finding, {}), hits=Counter([finding.id]))
        keep_apart(report, store)
        assert list(report.hits) == [finding.id]
        return finding

    with closing(Store(tmp_path, writable=True)) as store:
        store.add_finding(first := reported("one"), 0)
        assert first.id == reported("one").id != reported("two").id == reported("two").id


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["function"], "give it as"),
        (["function@onnxslim"], "give it as"),
        (["function@nowhere.sub:f"], "no module 'nowhere'"),
        (["function@nowhere.py:f"], "no file"),
        (["function@broken.py:f"], "No module named 'nowhere'"),
        (["function@mine.py:wron"], "did you mean 'wrong'"),
        (["function@mine.py:nothing"], "returns no model"),
        (["function@mine.py:wrong", "--option", "too=1"], "'too'"),
    ],
)
def test_a_bad_function_is_refused_and_leaves_no_campaign(cli, tools, monkeypatch, flags, cause):
    monkeypatch.chdir(tools)
    ran = cli("fuzz", "-o", "run", "--cases", 1, "-b", *flags)
    assert ran.status == 2 and cause in ran.err and not Path("run").exists()


def test_options_that_no_compiler_claims_are_the_function_s():
    options = {"enable_mem_reuse": False, "no_shape_infer": True}
    runtime, function = select_targets(["onnxruntime", "function@onnxslim:slim"], options=options)
    assert [dict(runtime.options), dict(function.options)] == [dict([item]) for item in options.items()]


@pytest.mark.parametrize("name", ["onnxslim:slim", "onnxscript.optimizer:optimize"])
def test_real_optimizers_pass(name):
    case = case_from("g (float[3] x) => (float[3] y) { a = Identity(x) y = Neg(a) }", x=[-1, 2, -3])
    backend = select_targets([f"function@{name}"])[0]
    with Worker(backend) as worker:
        assert check(case, worker, "rewritten").verdict == "pass"
        assert name.split(":")[0].split(".")[0] in worker.imported

"""Severity, the realistic form, and titles. The faults are those of onnxruntime 1.32.0."""

import json
import re

import pytest

from graphfuzz.cli.replay import Replay
from graphfuzz.oracle.caveats import EMPTY, SCALAR, Caveat, in_text
from graphfuzz.oracle.check import check
from graphfuzz.oracle.mode import Loading
from graphfuzz.report.bug_report import finding_files
from graphfuzz.triage.document import triage
from graphfuzz.triage.finding import Finding, worst_first
from graphfuzz.triage.gist import gist
from graphfuzz.triage.severity import rank
from support import TESTS

FAULTS = TESTS.parent / "faults/onnxruntime"


@pytest.fixture
def triaged(worker):
    def of(name):
        replay, compiler = Replay({}), worker("onnxruntime")
        model = replay.find_one(FAULTS / name)
        (case,) = replay.load(model, Loading()).values()
        return triage(replay.kind(model), case, compiler, [check(case, compiler, "all")], seconds=0)

    return of


@pytest.mark.parametrize(
    ("verdict", "detail", "caveats", "severity"),
    [
        ("wrong-result", "", {}, "high"),
        ("crash", "killed by SIGSEGV", {}, "high"),
        ("crash", "killed by SIGFPE", {}, "medium"),
        ("wrong-result", "", {EMPTY: Caveat.UNUSUAL}, "medium"),
        ("error", "SIGSEGV", {}, "medium"),
        ("error", "", {EMPTY: Caveat.UNUSUAL}, "low"),
        ("wrong-result", "", {"uint16": Caveat.EXOTIC}, "low"),
        ("wrong-result", "", {"the option x": Caveat.OPT_IN}, "low"),
        ("slow", "", {}, "low"),
    ],
)
def test_the_rule(verdict, detail, caveats, severity):
    found = rank(verdict, detail, caveats)
    assert found.severity == severity and all(words in found.reason for words in caveats)
    assert ("default options" in found.reason) == (Caveat.OPT_IN not in caveats.values())


def test_a_disputed_result_ranks_low():
    assert rank("wrong-result", "", {}, disputed=True).severity == "low"


def test_a_fault_of_scalars_is_reported_in_a_realistic_form(triaged):
    finding, files = triaged("transpose-quantizes-output")
    assert (finding.severity, finding.caveats) == ("high", {})
    assert "float x0" in finding.text and re.search(r"float\[\d+,\d+\] x0", finding.realistic["text"])
    assert {"model.onnx", "realistic/model.onnx", "realistic/test_data_set_0/input_0.pb"} <= files.keys()
    assert finding.realistic["detail"] in finding_files(finding)["report.md"].decode()


@pytest.mark.parametrize(
    ("name", "caveats"),
    [
        ("fastgelu-scalar", {SCALAR: "unusual"}),
        ("pad-wrap-empty", {EMPTY: "unusual"}),
        ("relu-quantize-float8", {"float8_e5m2": "exotic"}),
        ("qlinearconv-int8-weights", {"the option session.x64quantprecision": "opt-in"}),
    ],
)
def test_what_a_fault_cannot_do_without_is_named(triaged, name, caveats):
    assert triaged(name)[0].caveats == caveats


def test_titles_and_order(triaged):
    found = [triaged(name)[0] for name in ("lrn-even-size", "div-mul-lost-input", "matmul-transpose-vector")]
    assert [(finding.severity, finding.title) for finding in worst_first(found)] == [
        ("high", "MatmulTransposeFusion gives wrong values for Transpose followed by MatMul with a vector"),
        (
            "medium",
            "DivMulFusion fails on Div followed by Mul: Invalid model. Node input 't0' is not a graph input, "
            "initializer, or output of a previous node.",
        ),
        ("low", "onnxruntime fails on LRN: size_ % 2 == 1 was false."),
    ]
    assert found[0].cure == "No pass is blamed. It fails even at `none`, the lowest level."


def test_a_stored_finding_without_caveats_is_ranked_by_its_text(triaged):
    for name in ("lrn-even-size", "clip-bfloat16", "pad-wrap-empty", "qdq-pool-ceil-mode"):
        finding = triaged(name)[0]
        record = json.loads(json.dumps(finding.to_record()))
        del record["caveats"]
        assert Finding.from_record(record).severity == finding.severity


def test_a_text_tells_types_and_empty_tensors():
    assert in_text("graph (float[2,10] x, int64[1] n) => (uint8[20] y)") == {}
    assert in_text("(double[3,0] x, uint16 y)") == {
        "float64": "unusual",
        "uint16": "exotic",
        EMPTY: "unusual",
    }


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ("KeyError: 'num_heads'", "KeyError: 'num_heads'"),
        (
            "InternalError: Check failed: (x >= 0) is false: cannot make uint from -1",
            "cannot make uint from -1",
        ),
        ("/src/lrn.cc:59 rank == 4 was false.\nmore", "rank == 4 was false."),
        ("x" * 500, "x" * 96 + " ..."),
    ],
)
def test_a_title_keeps_the_values_of_a_message(message, words):
    assert gist(message) == words

"""One fault is one row, however it shows. On onnxruntime 1.32.0 and TVM 0.27.0.post1."""

import pytest

from graphfuzz.campaign.folder import Folder
from graphfuzz.campaign.job import Job
from graphfuzz.campaign.known import add_known, read_known
from graphfuzz.campaign.ledger import Ledger
from graphfuzz.campaign.settings import Settings
from graphfuzz.campaign.summary import read_summary
from graphfuzz.campaign.tasks import FailingCase, TriageTask
from graphfuzz.graph.edit.shrink_nodes import basic_operators
from graphfuzz.graph.kind import GraphKind
from graphfuzz.report.bug_report import finding_files
from graphfuzz.sandbox import outcome
from graphfuzz.tir.case import read_sources, with_inputs
from graphfuzz.tir.kind import TirKind
from graphfuzz.triage.diagnose import diagnose
from graphfuzz.triage.recognize import fingerprints
from graphfuzz_backends.torch import TorchCompile
from support import case_from


def signatures(cases, compiler, level):
    return {diagnose(GraphKind(), case, compiler, level, 300).signature for case in cases}


def rows(kind, cases, compiler, level, seconds=300):
    """The findings that a campaign makes of cases whose signatures differ."""
    marks = []
    for case in cases:
        marks += fingerprints(kind, diagnose(kind, case, compiler, level, seconds), marks)
    assert len({mark.signature for mark in marks}) == len(cases)
    return {mark.finding for mark in marks}


def test_a_fault_that_shows_differently_in_newer_opsets(worker):
    text = "g (int32[1] x) => (float[1] y) <float s = {0.5}> { d = DequantizeLinear(x, s) y = Transpose(d) }"
    cases = [case_from(text, opset, x=[-1]) for opset in (17, 26)]
    assert len(signatures(cases, worker("onnxruntime"), "basic")) == 1


def test_an_overlooked_attribute_whatever_reads_the_result(worker):
    text = """g (float[1,1] x) => (float[1,1] y) <int64 size = {{3}}, int64 first = {{0}}>
        {{ pieces = SplitToSequence<keepdims = 0>(x, size)  y = {} }}"""
    readers = ("SequenceAt(pieces, first)", "ConcatFromSequence<axis = 0>(pieces)")
    cases = [case_from(text.format(reader), x=[1]) for reader in readers]
    assert len(rows(GraphKind(), cases, worker("onnxruntime"), "none")) == 1


def test_a_crash_in_one_pass_whatever_surrounds_it(worker):
    template = """g (bool go, int64 n, uint8[1] x, float s, uint8 z) => (float y)
        <float a = {{0.1}}, uint8 b = {{0}}, float c = {{0.1}}, uint8 d = {{0}}>
        {{ f = DequantizeLinear(x, a, b) q = QuantizeLinear(f, c, d) y = {} }}"""
    inner = "{ u = DequantizeLinear(q, s, z) r = ReduceSum<keepdims = 0>(u)"
    otherwise = "else_branch = e () => (float v) { v = Neg(s) }"
    holders = (
        f"If(go) <then_branch = t () => (float r) {inner} }}, {otherwise}>",
        f"Loop(n, go, s) <body = l (int64 i, bool g, float v) => (bool h, float r) {inner} h = Not(g) }}>",
    )
    cases = [case_from(template.format(holder), go=True, n=1, x=[3], s=1, z=0) for holder in holders]
    (signature,) = signatures(cases, worker("onnxruntime"), "extended")
    assert signature.startswith("onnxruntime | crash, stl_vector.h: Assertion")
    assert signature.endswith(" | QDQFinalCleanupTransformer")


def test_messages_that_differ_in_min_and_max(worker):
    cases = [
        case_from(f"g (bool[0] x) => (bool[1] y) {{ y = Reduce{end}(x) }}", x=[]) for end in ("Min", "Max")
    ]
    assert len(signatures(cases, worker("onnxruntime"), "none")) == 1


def test_a_message_that_names_the_operator_at_hand(worker):
    text = """g (float[1,1] x) => (int64[1,2] y) <int64[1] axes = {{0}}>
        {{ s = Shape(x) u = Unsqueeze(s, axes) y = {}(u, s) }}"""
    cases = [case_from(text.format(name), 26, x=[1]) for name in ("Mul", "Sub")]
    assert len(signatures(cases, worker("onnxruntime"), "none")) == 1


def test_a_stand_in_does_not_tie_a_case_to_its_dtype(worker):
    text = """g ({0}[2] x) => ({0}[1] y)
        <int64[1] first = {{0}}, int64[1] last = {{9223372036854775807}}, int64[1] step = {{2}}>
        {{ n = {1}(x) s = Slice(n, first, last, "", step) y = Identity(s) }}"""
    cases = [case_from(text.format(*words), x=[0, 1]) for words in (("bool", "Not"), ("float", "Neg"))]
    assert len(signatures(cases, worker("onnxruntime"), "basic")) == 1


def test_indices_do_not_tie_a_case_to_their_dtype(worker):
    text = """g ({0}[1,2,2] x, int32[1,2,1] at, {0}[1,2,1] new) => ({0}[1,2,2] y)
        {{ y = ScatterElements(x, at, new) }}"""
    inputs = {"x": [1, 2, 3, 4], "at": [0, 0], "new": [5, 6]}
    cases = [case_from(text.format(dtype), **inputs) for dtype in ("int32", "float")]
    assert signatures(cases, worker("tvm"), "unfused") == {"tvm | wrong value | ScatterElements"}


def test_a_rewrite_that_fails_one_check_or_another(worker):
    text = "g (float[1] a, float[1,2] b, float{} c) => (float[2] y) {{ s = Add(b, c) y = MatMul(a, s) }}"
    cases = (
        case_from(text.format("[2]"), a=[1], b=[1, 2], c=[3, 4]),
        case_from(text.format(""), a=[1], b=[1, 2], c=3),
    )
    assert len(rows(GraphKind(), cases, worker("tvm"), "extra")) == 1


def test_both_floats_of_16_bits(worker):
    text = "g ({0}[1,1,1,1] x, {0}[1,1,1,2] grid) => ({0}[1,1,1,1] y) {{ y = GridSample(x, grid) }}"
    cases = [case_from(text.format(dtype), 22, x=[1], grid=[0, 0]) for dtype in ("float16", "bfloat16")]
    assert len(signatures(cases, worker("tvm"), "unfused")) == 1


def test_a_node_made_for_the_wrong_type_whether_or_not_it_has_a_kernel(worker):
    text = "g (int32 x) => (float y) <float s = {0.5}> { d = DequantizeLinear(x, s) y = Transpose(d) }"
    cases = case_from(text, 21, x=2), case_from(text, 13, x=-50)
    assert len(rows(GraphKind(), cases, worker("onnxruntime"), "basic")) == 1


def test_an_importer_that_fails_alike_whatever_feeds_it(worker):
    ranged = """g (int64 n) => (int64[2,2] y) <int64 a = {0}, int64 b = {1}, int64[2] to = {2,2}>
        { r = Range(a, n, b) y = Expand(r, to) }"""
    empty = "g (float[0] x) => (float[0] y) <int64[1] to = {0}> { y = Expand(x, to) }"
    cases = case_from(ranged, n=2), case_from(empty, x=[])
    assert len(rows(GraphKind(), cases, worker("tvm"), "unfused")) == 1


@pytest.mark.parametrize("order", [1, -1])
def test_a_case_that_holds_another_in_either_order(order, worker):
    template = """
@T.prim_func(s_tir=True)
def main(A: T.Buffer((2,), "int32"), Y: T.Buffer((2,), "int32")):
    for j in T.vectorized(2):
        t = T.alloc_buffer((1,), "int32")
        t[0] = {}
        Y[j] = t[0]
"""
    texts = [template.format(value) for value in ("j", "T.max(j, T.int32(0))")][::order]
    cases = [with_inputs(read_sources(text)["main"], 0) for text in texts]
    assert len(rows(TirKind(), cases, worker("tvm-tir"), "mutated", seconds=0)) == 1


def test_a_misplaced_value_however_it_is_computed(worker):
    template = """
# schedule: {{"do": "vectorize", "block": "P", "loop": -1}}
# schedule: {{"do": "reverse_compute_at", "block": "Y", "loop": 1, "number": 1}}
@T.prim_func(s_tir=True)
def main(A: T.Buffer((3,), "int32"), Y: T.Buffer((3, 3), "int32")):
    P = T.sblock_alloc_buffer((3,), "int32")
    for i in range(3):
        with T.sblock("P"):
            vi = T.axis.spatial(3, i)
            P[vi] = {}
    for i in range(3):
        for j in range(3):
            with T.sblock("Y"):
                vi = T.axis.spatial(3, i)
                vj = T.axis.spatial(3, j)
                Y[vi, vj] = P[vi]
"""
    texts = [template.format(value) for value in ("T.max(vi, T.int32(1))", "vi // 2")]
    cases = [with_inputs(read_sources(text)["main"], 0) for text in texts]
    first, second = (diagnose(TirKind(), case, worker("tvm-tir"), "mutated", 0) for case in cases)
    assert first.signature == second.signature


def test_the_name_of_a_file_that_inductor_generated_is_no_origin():
    log = f'File "/cache/kh/c{"k7" * 25}u.py", line 80, in call'
    assert (
        outcome.failed(TorchCompile(), outcome.Failure.ERROR, "RuntimeError: ZeroDivisionError", log).origin
        == ""
    )


def test_a_tensor_that_is_empty_by_chance(worker):
    text = "g (float[{0}] x) => (bool[{0}] mask) {{ y, mask = Dropout(x) }}"
    cases = [case_from(text.format(size), x=range(size)) for size in (0, 2)]
    assert signatures(cases, worker("tvm"), "unfused") == {"tvm | wrong dtype | Dropout"}


def test_a_dtype_attribute_that_differs_from_the_operands(worker):
    text = "g ({}[1,1] x) => ({}[1,1] y) {{ y = EyeLike<dtype = {}>(x) }}"
    cases = [case_from(text.format(*types), x=[1]) for types in (("bool", "float", 1), ("float", "bool", 9))]
    assert signatures(cases, worker("tvm"), "unfused") == {"tvm | mishandled | EyeLike(dtype)"}


def test_an_importer_with_several_checks_for_one_broadcast(worker):
    text = "g (float[2] x, float{} scale) => (float[2] y) {{ y = LayerNormalization(x, scale) }}"
    cases = [case_from(text.format(shape), x=[1, 2], scale=[3]) for shape in ("", "[1]")]
    assert signatures(cases, worker("tvm"), "unfused") == {"tvm | cannot be imported | LayerNormalization"}


def test_a_value_that_many_importers_choke_on(worker):
    texts = (
        'g (float[3] x) => (int64[1] y) <int64[1] n = {1}> { s = Shape(x) y = Resize(s, "", "", n) }',
        "g (float[3] x) => (int64 y) <int64 i = {0}> { s = Shape(x) n = Gather(s, i) y = Transpose(n) }",
        """g (float[3] x) => (int64[1] y) <bool c = {1}> { s = If(c) <
            then_branch = t () => (int64[1] a) { a = Constant<value = int64[1] {0}>() },
            else_branch = e () => (int64[1] b) { b = Shape(x) }> y = Neg(s) }""",
    )
    cases = [case_from(text, x=range(3)) for text in texts]
    assert signatures(cases, worker("tvm"), "unfused") == {"tvm | cannot be imported | after Shape"}


def test_a_check_in_shared_code_whichever_pass_leads_there(worker):
    template = """
@T.prim_func(s_tir=True)
def main(Y: T.Buffer((3,), "int32")):
    for i in T.{}(3):
        Y[i] = T.Select(T.Cast("bool", {}), T.int32(1), T.int32(0))
"""
    texts = template.format("unroll", "i"), template.format("serial", "T.int32(-1)")
    cases = [with_inputs(read_sources(text)["main"], 0) for text in texts]
    first, second = (diagnose(TirKind(), case, worker("tvm-tir"), "mutated", 0) for case in cases)
    assert first.culprit != second.culprit and first.signature == second.signature


@pytest.fixture(scope="module")
def padded_between_transposes(tmp_path_factory):
    """A campaign that has triaged an error and a wrong shape, both from permuting pads that have axes."""
    template = """g (float[1,1,1,2] x) => (float{} y) <int64[{}] pads = {}, int64[{}] axes = {}>
        {{ a = Transpose<perm = {}>(x) b = Pad(a, pads, "", axes) y = Transpose(b) }}"""
    texts = (
        template.format("[1,1,1,2]", 2, "{0,0}", 1, "{1}", "[3,0,2,1]"),
        template.format("[1,1,2,4]", 8, "{0,0,0,0,0,0,0,3}", 4, "{2,1,3,0}", "[0,3,2,1]"),
    )
    path = tmp_path_factory.mktemp("campaign")
    with Folder(path) as folder, Job(Settings(("onnxruntime",)), GraphKind(), None) as job:
        ledger = Ledger(folder, ["onnxruntime"], [], finding_files)
        for index, text in enumerate(texts):
            failure = FailingCase(
                index, "onnxruntime", "basic", "", "", "", case_from(text, x=[1, 2]).files()
            )
            task = TriageTask("onnxruntime", ledger.knowledge("onnxruntime"), failure)
            ledger.book(task, job.perform(task), 1)
    return path


def test_a_wrong_shape_and_the_error_that_it_causes_are_one_finding(padded_between_transposes):
    (finding,) = read_summary(padded_between_transposes).findings
    assert (finding.verdict, finding.hits) == ("error", 2)
    assert finding.aliases == ["onnxruntime | wrong shape | TransposeOptimizer | Pad, Transpose"]


def test_what_was_merged_can_still_be_replayed(cli, padded_between_transposes):
    (variant,) = padded_between_transposes.glob("findings/*/variants/*")
    (result,) = cli("repro", variant, "-b", "onnxruntime:basic", "--json").json["results"]
    assert result["verdict"] == "wrong-result"


def test_it_is_known_under_both_signatures(padded_between_transposes, tmp_path):
    (finding,) = read_summary(padded_between_transposes).findings
    add_known(tmp_path / "known.toml", [finding])
    known = read_known(tmp_path / "known.toml")
    assert [entry.signature for entry in known] == [finding.signature, *finding.aliases]


def test_an_operator_and_the_basic_one_that_it_is_built_on(worker):
    text = "g (int64[2,1] x) => (int64{} y) {{ y = {}(x) }}"
    forms = ("", 'Einsum<equation = "ab->">'), ("[1,1]", "ReduceSum")
    cases = [case_from(text.format(*form), x=[2**53, 1]) for form in forms]
    assert len(signatures(cases, worker("onnxruntime"), "none")) == 1


def test_the_core_of_an_operator_computes_what_it_does():
    text = (
        "g (float[2,5] x) => (float[5,2] y) <int64[2] to = {2,5}> { y = CenterCropPad<axes = [-1,0]>(x, to) }"
    )
    case = case_from(text, x=range(10))
    (core,) = (make() for make in basic_operators(case))
    assert [node.op_type for node in core.graph.nodes] == ["Pad"]
    assert core.outputs.widest[0].value.tolist() == case.outputs.widest[0].value.tolist()


def test_a_rewrite_that_overlooks_an_attribute_whether_shape_or_values_suffer(worker):
    text = """g (float[2,{0}] x, float[1] w) => (float[2,2] y) <float two = {{2}}, float tiny = {{1e-5}}>
        {{ p = Pow(x, two) m = ReduceMean<axes = [1], keepdims = 0>(p) a = Add(m, tiny) s = Sqrt(a)
           d = Div(x, s) y = Mul(d, w) }}"""
    cases = [case_from(text.format(n), 13, x=range(1, 2 * n + 1), w=[1]) for n in (1, 2)]
    assert len(rows(GraphKind(), cases, worker("onnxruntime"), "extended")) == 1


def test_a_rewrite_that_also_ignores_the_order_of_operands_has_two_faults(worker):
    text = """g (float[1,2] x, float e, float[2] w, float[2] b) => (float[1,2] y) <float tiny = {{0.5}}>
        {{ m = ReduceMean<axes = [1]>(x) c = Sub(x, m) p = Pow(c, e) v = ReduceMean<axes = [1]>(p)
           a = Add(v, tiny) s = Sqrt(a) d = Div({}) t = Mul(d, w) y = Add(t, b) }}"""
    forms = ("c, s", 4), ("s, c", 2)
    cases = [case_from(text.format(order), 17, x=[1, 5], e=e, w=[1, 1], b=[0, 0]) for order, e in forms]
    assert len(rows(GraphKind(), cases, worker("onnxruntime"), "basic", seconds=0)) == 2


def test_a_fault_whose_reduced_cases_keep_different_bystanders(worker):
    text = """g (float[1,2,2] a, float[2] b) => (float[1,2] y)
        {{ t = Transpose<perm = [0,2,1]>(a) m = MatMul(t, b) y = {}(m) }}"""
    cases = [case_from(text.format(name), a=[1.5, 2, 3, 5.25], b=[1, 7]) for name in ("Abs", "Floor")]
    assert len(rows(GraphKind(), cases, worker("onnxruntime"), "extended", seconds=0)) == 1


def test_a_pass_that_runs_the_code_of_another_is_signed_as_that_one(worker):
    text = """g (float[1,1,1,2] x) => (float[1,1,1,2] y) <int64[2] pads = {0,0}, int64[1] axes = {1}>
        { a = Transpose<perm = [3,0,2,1]>(x) b = Pad(a, pads, "", axes) y = Transpose(b) }"""
    through_nhwc = """g (uint8[1,1,1,2] x) => (uint8[1,1,2,1] y)
        <int64[2] pads = {0,0}, int64[1] axes = {1}, float s = {1}, uint8 z = {0}, uint8[1,1,1,1] w = {1}>
        { a = QLinearConv(x, s, z, w, s, z, s, z) b = Pad(a, pads, "", axes)
          y = Transpose<perm = [0,2,3,1]>(b) }"""
    cases = case_from(text, x=[1, 2]), case_from(through_nhwc, x=[1, 2])
    first, second = (diagnose(GraphKind(), case, worker("onnxruntime"), "all", 0) for case in cases)
    assert (first.culprit, second.culprit) == (["TransposeOptimizer"], ["NhwcTransformer"])
    assert first.signature == second.signature
    assert second.former_signature.endswith("| NhwcTransformer")


def test_a_wrong_answer_of_the_analyzer_whichever_expression_asks(worker):
    template = """
@T.prim_func(s_tir=True)
def main(Q: T.Buffer((3,), "int32")):
    for i in range(3):
        Q[{}] = i
"""
    texts = [template.format(index) for index in ("T.min(T.int32(1), 1 - i) % 2", "(5 - i) % 2")]
    cases = [with_inputs(read_sources(text)["main"], 0) for text in texts]
    first, second = (diagnose(TirKind(), case, worker("tvm-tir"), "mutated", 0) for case in cases)
    assert first.signature == second.signature and "the analyzer's" in first.signature
    assert first.former_signature != second.former_signature

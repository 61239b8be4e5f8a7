"""One low-level fault is one row. The real faults here are those of TVM 0.27.0.post1."""

import pytest

from graphfuzz.oracle.check import check
from graphfuzz.tir import normal
from graphfuzz.tir.case import INPUTS, PROGRAM, Source, with_inputs
from graphfuzz.tir.kind import TirKind
from graphfuzz.tir.parser import parse
from graphfuzz.triage.diagnose import diagnose
from graphfuzz.triage.recognize import fingerprints
from support import TESTS

pytestmark = pytest.mark.xdist_group("tir")
KIND = TirKind()


def kept(name):
    folder = TESTS.parent / "faults/tvm-tir" / name
    return KIND.load({file: (folder / file).read_bytes() for file in (PROGRAM, INPUTS)})


def written(body):
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    (func,) = parse(f"@T.prim_func\ndef f(Y: T.Buffer((4,), 'int32')):\n{lines}").values()
    return with_inputs(Source(func), 0)


def test_a_fault_that_a_schedule_leads_up_to_joins_its_plain_form_and_no_other(worker):
    known, rows = [], []
    for name in ("vectorize-local-buffer", "compact-under-vectorize", "reverse-inline-remainder"):
        diagnosis = diagnose(KIND, kept(name), worker("tvm-tir"), "mutated", 600)
        marks = fingerprints(KIND, diagnosis, known)
        known += marks
        rows.append((diagnosis.signature, marks[0].finding))
    signatures, findings = zip(*rows)
    assert signatures[0] == "tvm-tir | wrong value | tirx.VectorizeLoop | Alloc, Cast, vectorized"
    assert len(set(signatures)) == 3 and findings[0] == findings[1] != findings[2]


def test_a_step_that_is_itself_wrong_is_not_applied_beforehand(worker):
    edits = normal.advance(worker("tvm-tir"), kept("reverse-inline-remainder"))
    assert edits and not any(edit() for edit in edits)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("analyzer-sigfpe", "the analyzer's IterMapSimplify | FloorMod"),
        ("reversed-iterator", "the analyzer's IterMapSimplify | a falling dividend"),
        ("negative-divisor-rebinds", "tirx.LowerIntrin binds a variable twice"),
        ("moved-loop-int32", "a moved block's loops have another integer type"),
        (
            "inline-without-inverse",
            "reverse_compute_inline trips the analyzer's InverseAffineIterMapTransformer",
        ),
        ("cancelled-condition", ""),
    ],
)
def test_a_root_cause_is_found_however_it_shows(name, cause, worker):
    case, tvm = kept(name), worker("tvm-tir")
    assert KIND.root_cause(case, check(case, tvm, "mutated"), tvm) == cause


@pytest.mark.parametrize(
    ("normalizer", "before", "after"),
    [
        (normal.forward_stores, "t = T.alloc_buffer((1,), 'int32')\nt[0] = 5\nY[1] = t[0]", "Y[1] = 5"),
        (normal.use_plain_types, "Y[0] = T.Cast('int32', T.Cast('int8', Y[1]))", "Y[0] = Y[1]"),
        (normal.use_plain_words, "Y[0] = T.truncmod(Y[1], 3)", "Y[0] = Y[1] % 3"),
        (
            normal.fix_bounds,
            "for i in range(3):\n for j in range(i + 1):\n  Y[j] = i",
            "for i in range(3):\n for j in range(3):\n  Y[j] = i",
        ),
    ],
)
def test_an_edit_towards_the_normal_form(normalizer, before, after):
    (edit,) = normalizer(written(before))
    assert edit().func == written(after).func and not normalizer(edit())


def test_a_value_is_not_forwarded_out_of_its_scope():
    case = written("t = T.alloc_buffer((1,), 'int32')\nfor i in range(2):\n t[0] = i\nY[1] = t[0]")
    assert [edit() for edit in normal.forward_stores(case)] == [None]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("analyzer-sigfpe", "fused loops and the index vi * (vj % 2) % 2"),
        ("cast-negative-to-bool", "the condition bool(-1.0)"),
        ("vectorize-local-buffer", "a vectorized loop and a local buffer"),
    ],
)
def test_a_title_names_the_structure_and_the_expression(name, words):
    assert KIND.subject(kept(name)) == f"a function with {words}"


def test_a_fault_of_a_long_constant_is_not_taken_to_be_in_every_function():
    needed = KIND.required_traits(written("Y[0] = 11863283"), exact=True)
    assert not needed <= KIND.traits(written("Y[0] = T.max(Y[0], 1)"))

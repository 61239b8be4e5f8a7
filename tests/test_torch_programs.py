"""PyTorch programs on the real compiler: known answers, generation and triage. On torch 2.13.0."""

import ast
import json
import re
from collections import Counter
from random import Random

import pytest

from graphfuzz.campaign.levels import LevelShares
from graphfuzz.oracle.check import check
from graphfuzz.oracle.kind import Guidance
from graphfuzz.oracle.mode import CaseSettings
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.pytorch.case import ProgramCase
from graphfuzz.pytorch.generate import catalog
from graphfuzz.pytorch.generate.draft import Draft, Refused
from graphfuzz.pytorch.generate.profile import Profile
from graphfuzz.pytorch.kind import ProgramKind
from graphfuzz.pytorch.trust import beyond_the_language
from graphfuzz.triage.diagnose import diagnose
from graphfuzz.triage.document import document
from graphfuzz.triage.finding import Fingerprint
from graphfuzz.triage.script_check import run_for
from support import TESTS, check_programs, run_script

pytestmark = pytest.mark.xdist_group("programs")

ANSWERS = json.loads((TESTS / "programs/answers.json").read_text())
ASPECTS = {"input mutation": "value", "error": None}


def known(name):
    return ProgramCase((TESTS / f"programs/{name}.py").read_text())


@pytest.fixture(scope="module")
def compiler(worker):
    return worker("torch-program")


@pytest.fixture(scope="module")
def on_inductor(compiler):
    return dict(zip(ANSWERS, check_programs(list(map(known, ANSWERS)), compiler, "inductor")))


@pytest.mark.parametrize("name", ANSWERS)
def test_a_known_program_gets_its_known_answer(name, compiler, on_inductor):
    answer, result = ANSWERS[name], on_inductor[name]
    assert result.verdict.is_finding == (answer["kind"] == "bug"), result.detail
    if answer["kind"] == "bug":
        aspect = result.mismatch and result.mismatch.aspect
        assert aspect == ASPECTS.get(answer["what_differs"], answer["what_differs"])
    failing = [
        level for level in ("eager", "aot_eager") if check(known(name), compiler, level).verdict.is_finding
    ]
    first = answer["first_failing_level"] if answer["kind"] == "bug" else "inductor"
    assert [*failing, "inductor"][0] == first


@pytest.fixture(scope="module")
def generated(compiler):
    kind = ProgramKind()
    return [kind.generate(f"test/{index}", compiler, Guidance()) for index in range(250)]


def test_generated_programs_run_and_need_no_trust(generated, compiler):
    assert [case.text for case in generated if beyond_the_language(case.text)] == []
    invalid = [
        case for case in generated if "invalid" in compiler.service("validate", text=case.text, path="")
    ]
    assert len(invalid) <= len(generated) // 50


def test_a_seed_gives_one_program_which_reads_back_as_itself(generated, compiler):
    kind = ProgramKind()
    assert [kind.generate(f"test/{i}", compiler, Guidance()).text for i in range(20)] == [
        case.text for case in generated[:20]
    ]
    assert all(ast.dump(ast.parse(case.source.text)) == ast.dump(ast.parse(case.text)) for case in generated)


@pytest.mark.parametrize(
    "feature",
    [
        r"\.unfold\(",
        r"\.\w+_\(",
        r"\] \+?= ",
        r"out=",
        r"seed=\d+\).*\.t\(\)",
        r"base\d+\[1:\]",
        r"torch\.complex64",
        r"\bnan\b",
        r"set_num_threads",
        r'"dynamic": True',
        r"\.shape\[",
        r"requires_grad_",
        r"= nn\.",
        r'"freezing": True',
    ],
)
def test_programs_draw_on(feature, generated):
    assert any(re.search(feature, case.text) for case in generated)


def test_over_400_operators_can_be_called(compiler):
    called = set()
    for operator in catalog.operators(compiler.service("catalog", 600)["operators"]):
        for attempt in range(3):
            draft = Draft(compiler, Profile(Random(attempt), ["float32"], (2, 3, 4), 1500))
            try:
                catalog.call(draft, operator)
            except Refused:
                continue
            called.add(operator.name)
            break
    assert len(called) > 500


def test_a_huge_result_is_refused_before_it_is_computed(compiler):
    compiler.service("open bench", calls=1, training=False)
    setup = ["import torch\nx = torch.ones(2**20)"]
    reply = compiler.service("step", setup=setup, statement="y = x[:, None] + x", names=["y"])
    assert "too large" in reply["refused"]


def test_named_operators_are_the_only_ones(compiler):
    kind = ProgramKind(CaseSettings(operators=("cumsum", "logaddexp"), dtypes=("float64",), nodes=4))
    fine_features = {s for seed in "abcdef" for s in kind.generate(seed, compiler, Guidance()).fine_features}
    assert {signal.partition(":")[0] for signal in fine_features} == {"cumsum", "logaddexp"}


def test_a_users_program_in_the_corpus_has_children(compiler):
    parent, kind = known("float-argument-changes").text, ProgramKind()
    children = [kind.generate(str(seed), compiler, Guidance(corpus=[parent])).text for seed in range(60)]
    assert len({text for text in children if "limit" in text}) >= 3


BURIED = """import torch
def model(signal, other):
    a = other.cos() + 1
    out = signal + 1
    b = a.flip(0) * out[:3]
    a[1:].add_(2)
    out.unfold(0, 2, 4).mul_(10)
    c = torch.cat([b, out]).cumsum(0)
    return a, c.abs(), b
def inputs():
    return [(torch.arange(14.0), torch.ones(3)) for _ in range(2)]
"""


def test_a_buried_fault_is_reduced_blamed_and_written_as_plain_pytorch(compiler, tmp_path):
    diagnosis = diagnose(ProgramKind(), ProgramCase(BURIED), compiler, "aot_eager", 300)
    assert diagnosis.signature == "torch | wrong value | AOTAutograd | unfold, write"
    assert diagnosis.case.size <= 3 and len(diagnosis.case.source.calls) == 1
    finding, files = document(ProgramKind(), diagnosis, compiler, [])
    (tmp_path / "repro.py").write_bytes(files["repro.py"])
    assert len(finding.script.splitlines()) <= 25 and "graphfuzz" not in finding.script
    assert "Tensor-likes are not equal" in run_script(tmp_path / "repro.py").stderr
    assert (
        run_for(None, compiler, "repro.py", finding.script.replace('"aot_eager"', '"eager"'), {}).status == 0
    )


@pytest.mark.parametrize(
    ("name", "level", "culprit"),
    [
        ("unsqueeze-through-contiguous", "eager", "Dynamo"),
        ("times-ones-returns-input", "inductor-passes", "pass remove_no_ops"),
        ("frozen-conv-add-alpha", "inductor-passes", "pattern folded_op"),
        ("flat-argmax-of-permuted", "inductor", "lowering aten.argmax"),
        ("bool-min-index", "inductor", "code generation: vectorization"),
    ],
)
def test_the_guilty_part_is_named(name, level, culprit, compiler):
    diagnosis = diagnose(ProgramKind(), known(name), compiler, "inductor", 0)
    assert (diagnosis.result.level, diagnosis.culprit) == (level, [culprit])


def test_a_program_that_kills_eager_costs_its_batch_nothing(compiler):
    fine = known("nab-cancelling-sum")
    fatal = ProgramCase("import os\ndef model(x):\n    os.abort()\ndef inputs():\n    return [(1,)]\n")
    results = check_programs([fine, fatal, known("overlap-on-second-call")], compiler, "aot_eager")
    assert [result.verdict for result in results] == [
        Verdict.PASS,
        Verdict.INCONCLUSIVE,
        Verdict.WRONG_RESULT,
    ]


def test_levels_that_find_more_get_more_time():
    def turns(known):
        shares, taken = LevelShares({"cheap": 1, "dear": 9}), Counter()
        for _ in range(1000):
            level = shares.next(["cheap", "dear"], known)
            shares.spent[level] += 1
            taken[level] += 1
        return taken["cheap"]

    found = [Fingerprint(str(number), "", frozenset(), (), "cheap", "") for number in range(100)]
    assert turns([]) == pytest.approx(100, abs=5) and turns(found) == pytest.approx(550, abs=5)


def test_aotinductor_runs_a_program(compiler):
    assert check(known("nab-cancelling-sum"), compiler, "aoti").verdict == Verdict.PASS


@pytest.mark.gpu
def test_a_program_runs_on_cuda(compiler):
    assert check(known("nab-cancelling-sum"), compiler, "inductor-cuda").verdict == Verdict.PASS

"""The einsum mode."""

from collections import Counter
from random import Random

import numpy as np
import pytest

from graphfuzz.einsum.case import levels, make_case
from graphfuzz.einsum.generate import Bounds, mutated, random_einsum, random_tensor
from graphfuzz.einsum.kind import EinsumKind
from graphfuzz.oracle.check import check
from graphfuzz.oracle.kind import Guidance
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.triage.script import repro_script
from support import PLANTED, run_script


def test_ten_thousand_einsums_are_valid_and_within_their_bounds():
    bounds = Bounds(operands=3, rank=3, dim=4)
    for seed in range(10_000):
        plain = random_einsum(Random(seed), bounds, {})
        case = mutated(plain, Random(seed))
        make_case(case.equation, case.formats, case.arrays)
        assert case.size <= 3 and all(x.ndim <= 3 and max(x.shape, default=0) <= 4 for x in case.arrays)
        assert np.array_equal(
            np.einsum(case.equation, *case.arrays), np.einsum(plain.equation, *plain.arrays)
        )


def test_density_and_pattern():
    def tensor(pattern, density):
        return random_tensor(Random(0), (40, 40), "float64", Bounds(density=density, patterns=[pattern])) != 0

    assert 0.17 < tensor("random", 0.2).mean() < 0.23
    assert np.array_equal(tensor("diagonal", 1), np.eye(40)) and tensor("banded", 1).sum() == 40 + 2 * 39
    assert set(tensor("rows", 0.5).sum(1)) == {0, 40}
    assert set(tensor("block", 0.5).reshape(20, 2, 20, 2).sum((1, 3)).flat) == {0, 4}


def test_formats_are_levels():
    assert levels("csc", 2) == [("d", 1), ("s", 0)] == levels("d1s0", 2)
    assert levels("coo", 3) == [("s", 0), ("s", 1), ("s", 2)]


def test_most_runs_on_tensora_are_judged(worker):
    kind, guidance = EinsumKind(), Guidance(dict.fromkeys(("float32", "int32", "int64"), 0.01))
    cases = (kind.generate(f"1/{index}", None, guidance) for index in range(80))
    verdicts = Counter(check(case, worker("tensora"), "llvm").verdict for case in cases)
    assert verdicts[Verdict.PASS] >= 48 and verdicts[Verdict.UNSUPPORTED]


def test_one_expression_on_sparse_and_dense_compilers(cli):
    backends = [
        f"-b{name}" for name in ("tensora", "opt_einsum:greedy", "onnxruntime:all", "sparse", "finch")
    ]
    ran = cli(
        "einsum", "ij,j->i", "--formats", "csr,dense", "--dims", "i=3", "--density", 0.6, *backends, "--json"
    )
    assert [result["verdict"] for result in ran.json["results"]] == ["pass"] * 5


def test_a_fault_of_one_format_is_found_and_reduced(cli, tmp_path):
    options = "--plugin", PLANTED, "--cases", 60, "--seed", 1, "--jobs", 1, "-o", tmp_path / "run", "--json"
    findings = cli("fuzz", "--mode", "einsum", "-b", "wrong-sparse", *options).json["findings"]
    assert findings[0]["nodes"] == 1 and all("reordered axes" in finding["signature"] for finding in findings)
    assert cli("repro", findings[0]["path"], "--plugin", PLANTED).status == 1
    assert cli("repro", findings[0]["path"], "-b", "opt_einsum").status == 0
    assert cli("report", tmp_path / "run", "--html", tmp_path / "run.html").status == 1


def test_the_script_of_an_einsum_runs(worker, tmp_path):
    case = make_case("ij,j", ["csr"], [np.eye(2), np.float64([0.1, 3])])
    (tmp_path / "repro.py").write_text(
        repro_script(case, check(case, worker("tensora"), "llvm"), worker("tensora"))
    )
    assert run_script(tmp_path / "repro.py").stdout == "ok\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["ij;jk"], "not an einsum"),
        (["ij->ik"], "index k"),
        (["ijk->i", "--formats", "csr"], "no format for 3 axes"),
        (["ij->i", "--dims", "q=3"], "--dims"),
        (["ij->i", "--density", "2"], "density"),
    ],
)
def test_bad_einsums_are_refused(cli, arguments, cause):
    ran = cli("einsum", *arguments)
    assert ran.status == 2 and cause in ran.err


def test_a_backend_for_another_kind_of_case_is_not_at_fault(worker):
    case = random_einsum(Random(0), Bounds(), {})
    assert check(case, worker("tvm-tir"), "minimal").verdict == Verdict.UNSUPPORTED

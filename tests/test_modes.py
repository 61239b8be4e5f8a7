"""What the commands ask of each kind of case."""

import subprocess
import sys
from dataclasses import replace

import pytest

from graphfuzz.campaign.modes import DEFAULT, MODES, mode_of
from graphfuzz.cli.replay import Replay
from graphfuzz.files import write_folder
from graphfuzz.graph.formats.torch_script import torch_script
from graphfuzz.graph.oracles.gradient import Gradient
from graphfuzz.oracle.check import check
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.triage.script_check import run_for
from shared_header import script_variables
from support import TESTS, case_from, run_script


def test_the_commands_start_without_torch():
    code = (
        "import sys, graphfuzz.cli; graphfuzz.sandbox.target.known_targets(); print('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


@pytest.mark.parametrize(
    ("text", "is_tir"),
    [
        ("from tvm.script import tirx as T\ndef f(:", True),
        ("class M:\n    @T.prim_func(s_tir=True)\n    def f(): pass", True),
        ("import torch  # not for tvm, and no @T.prim_func", False),
    ],
)
def test_tvmscript_is_told_by_its_content(text, is_tir, tmp_path):
    (tmp_path / "program.py").write_text(text)
    assert (mode_of(tmp_path / "program.py") is MODES["tir"]) == is_tir
    assert mode_of(tmp_path / "model.bin") is DEFAULT


def test_a_case_ends_the_search_and_only_a_named_file_is_trusted(tmp_path):
    names = ["a/program.py", "a/original/program.py", "b/model.onnx", "b/model.onnxtxt", "b/repro.py"]
    write_folder(root := tmp_path / "all", dict.fromkeys([*names, "c.onnx", "d/einsum.json"], b"import tvm"))
    found = [(str(s.label.relative_to(root)), s.mode.name, s.trusted) for s in Replay({}).find([root])]
    assert found == [
        ("c.onnx", "graph", False),
        ("a", "tir", False),
        ("b", "graph", False),
        ("d", "einsum", False),
    ]
    assert Replay({}).find_one(root / "a/program.py").trusted
    assert Replay({"trust_code": True}).find_one(root / "a").trusted


@pytest.mark.parametrize(("mode", "flags"), [("tir", ()), ("einsum", ("-b", "opt_einsum"))])
def test_gen_writes_cases_that_repro_takes(cli, mode, flags, tmp_path):
    paths = cli("gen", "--mode", mode, *flags, "--cases", 2, "-o", tmp_path / "out", "--json").json["paths"]
    ran = cli("repro", tmp_path / "out", *(flags or ("-b", "tvm:minimal")), "--json")
    assert {row["case"] for row in ran.json["results"]} == set(paths) and not ran.json["errors"]


def test_a_graphs_finding_on_torch_is_plain_pytorch(cli, tmp_path, monkeypatch):
    """On torch 2.13."""
    fault, out = TESTS.parent / "faults/torch/cumsum-of-constant-dtype", tmp_path / "out"
    cli("reduce", fault, "-b", "torch", "--time", "0.001s", "-o", out)
    script = (out / "repro.py").read_text()
    assert len(script.splitlines()) < 30 and f"```python\n{script}```" in (out / "report.md").read_text()
    for name, value in script_variables().items():
        monkeypatch.setenv(name, value)
    assert run_script(out / "repro.py").returncode == 1
    (out / "fixed.py").write_text(script.replace("torch.compile(", "(lambda model, **_: model)("))
    assert run_script(out / "fixed.py").stdout == "ok\n"


@pytest.mark.xdist_group("torch")
def test_a_plain_script_compares_gradients(worker, tmp_path):
    probe = Gradient(case_from("g (float[2] x) => (float[2] y) { y = Tanh(x) }", x=[0.1, -0.7]))
    sound = check(probe, worker("torch"), "aot_eager")
    wrong = check(probe, worker("wrong-backward"), "eager")
    assert not torch_script(probe, wrong, worker("wrong-backward"))
    assert not torch_script(probe, replace(sound, verdict=Verdict.WRONG_RESULT), worker("torch"))

    script = torch_script(probe, replace(wrong, level="aot_eager"), worker("torch"))
    (tmp_path / "right.py").write_text(script)
    assert run_script(tmp_path / "right.py").stdout == "ok\n"
    spoiled = script.replace("= torch.compile(", "= lambda x: [1.01 * x.tanh()]  #")
    assert "not close" in run_for(None, worker("torch"), "wrong.py", spoiled, {}).log

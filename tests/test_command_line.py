"""Help, shell completion and progress."""

import os
import re
import shlex
import subprocess
from types import SimpleNamespace

import pytest
import typer

from graphfuzz.campaign.activity import Activity, Triaging
from graphfuzz.campaign.campaign import run_campaign
from graphfuzz.campaign.summary import read_summary
from graphfuzz.campaign.tasks import FailingCase
from graphfuzz.cli import app
from graphfuzz.cli.help import COMMAND_GROUPS, EXAMPLES, summary
from graphfuzz.files import write_folder
from graphfuzz.graph.names import DTYPE_NAMES, OPERATOR_NAMES
from graphfuzz.report import progress
from graphfuzz.report.bug_report import finding_files
from graphfuzz.triage.steps import Step
from graphfuzz_operators import OPERATORS
from graphfuzz_operators.dtypes import NAMES
from support import COMMAND, PLANTED, TESTS, case_from

COMMANDS = typer.main.get_command(app).commands


def test_help_has_every_summary_whole_and_in_a_group(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = cli("-h").out
    assert max(map(len, text.splitlines())) <= 80
    for name, command in COMMANDS.items():
        assert f"{name}{summary(command)}".replace(" ", "") in "".join(text.split())
        assert any(name in names for names in COMMAND_GROUPS.values())


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_explains_every_flag_and_its_examples_parse(cli, name, monkeypatch, tmp_path):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.chdir(tmp_path)
    text = cli(name, "-h").out
    assert max(map(len, text.partition("\nExample")[0].splitlines())) <= 80
    for param in (param for param in COMMANDS[name].params if not param.hidden):
        assert param.help, param.name
        assert param.param_type_name == "argument" or all(flag in text for flag in param.opts)
    for example in EXAMPLES[name]:
        assert f"  graphfuzz {example}\n" in text
        command, *arguments = shlex.split(example.partition(" > ")[0], comments=True)
        assert command == name and COMMANDS[name].make_context(name, arguments).params


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("red", ["reduce"]),
        ("fuzz --no-t", ["--no-triage"]),
        ("fuzz --mode t", ["tir", "torch"]),
        ("fuzz --mode=e", ["--mode=einsum"]),
        ("fuzz -b openv", ["openvino"]),
        ("regress --old onnxruntime@1.23.2:none,ex", ["onnxruntime@1.23.2:none,extended"]),
        ("gen --exclude-ops 'Add,Gel", ["Add,Gelu"]),
        ("gen --dtypes bf", ["bfloat16"]),
        ("gen --mode torch --operators Ad", []),
        ("fuzz --pattern ban", ["banded"]),
        ("repro model.onnx --oracle eq", ["equivalent"]),
        ("mark f", ["fixed"]),
        ("mark fixed ", None),
        ("completion z", ["zsh"]),
        ("fuzz --time ", []),
        ("nonsense ", []),
        ("reduce -b tvm ", None),
        ("report night --html=", None),
    ],
)
def test_completion_offers_words_or_leaves_files_to_the_shell(cli, typed, offered):
    ran = cli("completion", "fish", f"--line=graphfuzz {typed}")
    assert ran.status == (offered is None)
    assert [line.split("\t")[0] for line in ran.out.splitlines()] == (offered or [])


def test_zsh_gets_its_colons_escaped(cli):
    assert cli("completion", "zsh", "--line=graphfuzz fuzz -b onnxruntime:b").out == "onnxruntime\\:basic\n"


def test_bash_completes_a_level_and_no_compiler_is_imported(cli, tmp_path):
    script = f"""
        graphfuzz() {{ {shlex.join(COMMAND)} "$@" 2>{shlex.quote(str(tmp_path / "imports"))}; }}
        {cli("completion", "bash").out}
        COMP_LINE='graphfuzz fuzz -b onnxruntime:ba --json' COMP_POINT=32
        _graphfuzz graphfuzz ba :
        echo "${{COMPREPLY[@]}}"
    """
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    ran = subprocess.run(["bash", "-c", script], capture_output=True, text=True, env=environment)
    assert ran.stdout == "basic\n", ran.stderr
    imported = set(re.findall(r"\| +(\w+)$", (tmp_path / "imports").read_text(), re.MULTILINE))
    assert "typer" in imported and not imported & {"torch", "tvm", "onnxruntime", "openvino"}


def test_completion_knows_the_operators_and_dtypes():
    """A new one is to be added to graphfuzz/graph/names.py."""
    own = {name for name, op in OPERATORS.items() if type(op).__module__.startswith("graphfuzz_operators")}
    assert own <= set(OPERATOR_NAMES) <= set(OPERATORS)
    assert set(DTYPE_NAMES) == set(NAMES.values())


def test_reduce_tells_its_steps_and_then_the_severity(cli, tmp_path):
    text = "g (float[2] a, float[2] b) => (float[2] y) { s = Sub(a, b) t = Abs(s) y = Neg(t) }"
    write_folder(tmp_path / "case", case_from(text, a=[1, 2], b=[3, 5]).files())
    ran = cli("reduce", tmp_path / "case", "--plugin", PLANTED, "-b", "planted", "-o", tmp_path / "found")
    steps = re.findall(r"^\[\w+\] (.*?): ", ran.err, re.MULTILINE)
    places = [steps.index(step) for step in ("reducing, now 3 nodes", "blaming", "confirming", "writing up")]
    assert places == sorted(places) and "\x1b" not in ran.err
    title, severity, *_ = ran.out.splitlines()
    assert "DropAbsOfSub" in title and severity.startswith("Severity: high. A silent wrong result")


def test_a_campaign_hears_the_steps_of_its_jobs(tmp_path):
    options = {"plugins": PLANTED, "backends": "planted", "operators": "Sin", "dtypes": "float32", "nodes": 2}
    options |= {"cases": 1, "seed": 1, "jobs": 1, "plain": True, "coverage": False}
    heard = []
    run_campaign(tmp_path / "run", options, finding_files, progress.Silent(), heard.append)
    jobs = [job for activity in heard for job in activity.triaging if activity.is_finishing]
    assert {Step("reducing", 1), Step("blaming"), Step("writing up")} <= {job.step for job in jobs}
    assert {job.failure.backend for job in jobs} == {"planted"}


def test_piped_progress_speaks_up_when_only_triage_is_left(capsys, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(progress, "time", clock)
    stored = read_summary(TESTS / "released/e350bf0/graph")
    failure = FailingCase(7, "tvm", "opt", "error", "KeyError: '_'", "KeyError: 'axes'\x1b", {})
    jobs = [Triaging(failure, 75, Step("reducing", 4)), Triaging(failure, 2, None)]

    def printed_at(second, activity):
        clock.monotonic = lambda: second
        display.activity(activity)
        display.progress(lambda: stored)
        return capsys.readouterr().err

    with progress.Progress() as display:
        text = printed_at(8 * 3600, Activity(jobs))
        assert "[1m15s] reducing, now 4 nodes: tvm case 7, error: KeyError: 'axes'" in text
        assert "[2s] triaging: tvm case 7" in text and "\x1b" not in text
        assert not printed_at(8 * 3600 + 60, Activity(jobs))
        printed_at(8 * 3600 + 61, Activity(jobs, is_finishing=True))
        for second in (63, 74):
            assert "triage is finishing" in printed_at(8 * 3600 + second, Activity(jobs, is_finishing=True))

"""The manual's examples and links."""

import re
import shlex

import onnx
import pytest
import typer

from graphfuzz.campaign.known import read_known
from graphfuzz.campaign.settings import read_config
from graphfuzz.cli import app
from support import TESTS, parse, run_script

ROOT = TESTS.parent
PAGES = [
    ROOT / "README.md",
    *ROOT.glob("docs/*.md"),
    ROOT / "operators/README.md",
    ROOT / "backends/README.md",
]


def examples(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_python_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "example.py").write_text(examples("docs/interfaces.md", "python")[0])
    ran = run_script("example.py")
    assert ran.returncode == 0, ran.stderr
    assert "onnxruntime all pass" in ran.stdout and "20 Counter" in ran.stdout


def test_the_example_backend_runs(cli, tmp_path):
    (tmp_path / "mine.py").write_text(examples("backends/README.md", "python")[0])
    cli("gen", "--operators", "Add", "--dtypes", "float32", "-o", tmp_path / "cases")
    assert cli("repro", tmp_path / "cases", "--plugin", tmp_path / "mine.py", "-b", "reference").status == 0


def test_the_toml_examples_are_read(tmp_path):
    for name, text in zip(("config", "known"), examples("docs/campaigns.md", "toml"), strict=True):
        (tmp_path / name).write_text(text)
    assert read_config(tmp_path / "config")["time"] == 8 * 3600
    assert len(read_known(tmp_path / "known")) == 2


def test_the_validation_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse("g (float[1,3] x) => (float[1,3] y) { y = Softmax(x) }"), "model.onnx")
    (tmp_path / "example.py").write_text(examples("docs/validate.md", "python")[0])
    ran = run_script("example.py")
    assert "['pass', 'pass'" in ran.stdout and "by='model'" in ran.stdout, ran.stderr


def test_the_low_level_example_passes(cli, tmp_path):
    (tmp_path / "kernel.py").write_text(examples("docs/low-level.md", "python")[0])
    assert cli("repro", tmp_path / "kernel.py", "-b", "tvm:mutated").status == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_command_shown_is_understood(page):
    commands = typer.main.get_command(app).commands
    for block in examples(page, "sh"):
        for line in re.findall(r"^graphfuzz .*", block, re.MULTILINE):
            _, name, *arguments = shlex.split(line, comments=True)
            assert commands[name].make_context(name, arguments).params

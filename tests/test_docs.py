"""The manual's examples and links."""

import re
import shlex
import shutil

import onnx
import pytest
import typer
from PIL import Image

import graphfuzz
from graphfuzz.campaign.known import read_known
from graphfuzz.campaign.merge import merge
from graphfuzz.campaign.settings import read_config
from graphfuzz.cli import app
from graphfuzz.files import write_folder
from support import TESTS, known_case, parse, run_script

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
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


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


def test_the_example_operators_and_pattern_make_valid_graphs(tmp_path):
    imports = """
import onnx, torch, graphfuzz
from torch import Tensor
from graphfuzz_operators import *
from graphfuzz_operators.domains import POSITIVE
from graphfuzz_operators.elementwise import unary
from graphfuzz_operators.movement import Movement
from graphfuzz_operators.rounding import relative
from graphfuzz_operators.terms import Shape
from graphfuzz.graph.generate.patterns import PATTERNS
PATTERNS.clear()
"""
    use = """
cases = [graphfuzz.generate(seed, nodes=2, operators=["Log", "Tile"]) for seed in range(5)]
cases += [graphfuzz.generate(seed, nodes=6) for seed in range(60)]
for case in cases:
    onnx.checker.check_model(case.onnx_bytes, full_check=True)
    print(*(node.op_type for node in case.graph.nodes))
"""
    blocks = [*examples("operators/README.md", "python"), *examples("docs/extending.md", "python")]
    (tmp_path / "example.py").write_text("\n".join([imports, *blocks, use]))
    ran = run_script(tmp_path / "example.py")
    assert "Tile" in ran.stdout and "Pow ReduceMean Add Sqrt Div Mul" in ran.stdout, ran.stderr


COMMANDS = [
    shlex.join(shlex.split(line, comments=True)[1:])
    for page in sorted(PAGES)
    for block in examples(page, "sh")
    for line in re.findall(r"^graphfuzz .*", block, re.MULTILINE)
]
# These take a GPU, a cluster, many installs, the reader's own build or a minute, and have tests of their own.
_ELSEWHERE = "tensorrt|cuda|--ray|^bisect|^releases|@venv|^backends$|^fuzz --mode torch|faults/torch|onnxs"
RUNNABLE = [line for line in COMMANDS if not re.search(_ELSEWHERE, line)]


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_shown_is_understood(line):
    name, *arguments = shlex.split(line)
    assert typer.main.get_command(app).commands[name].make_context(name, arguments).params


@pytest.fixture(scope="module")
def belongings(tmp_path_factory):
    """The files that the manual speaks of as the reader's."""
    folder = tmp_path_factory.mktemp("reader")
    model = parse("g (float[1,3,8,8] x) => (float[1,192] y) { f = Flatten(x) y = Softmax(f) }")
    onnx.save(model, folder / "model.onnx")
    (folder / "photos").mkdir()
    Image.radial_gradient("L").save(folder / "photos/one.png")
    kernel = examples("docs/low-level.md", "python")[0]
    (folder / "kernel.py").write_text(kernel)
    write_folder(folder / "my_kernels", {"kernel.py": kernel.encode()})
    for name in ("cases", "kept"):
        write_folder(folder / name, known_case("gemm-empty-k").files())
    menu = {"operators": ["Shrink"], "dtypes": ["float64"], "nodes": 1, "seed": 1, "plain": True}
    assert graphfuzz.fuzz(folder / "night", backends=["onnxruntime"], cases=5, jobs=1, **menu).findings
    for name in ("monday", "tuesday"):
        shutil.copytree(ROOT / "tests/released/e350bf0/graph", folder / name)
    merge([folder / "monday"], folder / "week")
    (folder / "faults").symlink_to(ROOT / "faults")
    return folder


def after_its_one_off_costs(line):
    """In the group that installs other releases, or in the one that fills torch's caches."""
    return pytest.param(line, marks=pytest.mark.xdist_group("programs" if "torch" in line else "releases"))


@pytest.mark.parametrize("line", [after_its_one_off_costs(line) for line in RUNNABLE])
def test_a_command_shown_runs(line, cli, belongings, tmp_path, monkeypatch):
    """As it stands, but briefly, and on one backend where it names none. On onnxruntime 1.32.0."""
    monkeypatch.chdir(shutil.copytree(belongings, tmp_path / "reader", symlinks=True))
    name, *arguments = shlex.split(line)
    if "-o" in arguments:
        shutil.rmtree(arguments[arguments.index("-o") + 1], ignore_errors=True)
    if name == "fuzz":
        cases = 20 if "--focus" in line else 2
        arguments += ["--cases", cases, "--jobs", 1, "--no-triage", "--no-coverage", "--seed", 1]
    if name == "regress" and "--time" in arguments:
        arguments += ["--time", "1s", "--jobs", 1, "--operators", "Add"]
    if name in ("fuzz", "repro", "validate") and not re.search(r" -b |--mode|\.py", line):
        arguments += ["-b", "onnxruntime"]
    if name == "einsum" and " -b " not in line:
        arguments += ["-b", "tensora"]
    ran = cli(name, *arguments)
    may_find = name in ("fuzz", "report", "regress") or "faults/" in line
    assert ran.status in (0, int(may_find)) and ran.out, ran.err

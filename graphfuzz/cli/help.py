"""What `--help` shows: commands and flags in groups, and examples."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from typer.core import TyperCommand, TyperGroup

COMMAND_GROUPS = {
    "Find faults": ("fuzz", "validate", "regress", "einsum", "gen"),
    "Work on one case or finding": ("repro", "reduce", "bisect", "releases", "export"),
    "From night to night": ("report", "mark", "merge", "known", "corpus"),
    "Look up and set up": ("backends", "passes", "operators", "completion"),
}
# A flag that is not listed is one of its command's own, which come first.
FLAG_GROUPS = {
    "Compilers": ("--backend", "--old", "--new", "--option", "--plugin", "--trust-code"),
    "Cases": (
        *("--mode", "--nodes", "--operators", "--exclude-operators", "--dtypes", "--plain", "--focus"),
        *("--oracle", "--solver", "--corpus", "--guided"),
    ),
    "Einsums": ("--formats", "--dims", "--max-operands", "--max-rank", "--max-dim", "--density", "--pattern"),
    "Inputs": ("--inputs", "--data", "--imagenet", "--range", "--shape", "--samples"),
    "Choosing samples": ("--gini", "--candidates", "--steps", "--distance"),
    "Resources": ("--jobs", "--ray", "--timeout", "--memory", "--max-elements"),
    "Output": ("--output", "--html", "--junit", "--json"),
}
_OWN_FLAG_GROUPS = {"validate": {"Choosing samples": ("--coverage",)}, "fuzz": {"Cases": ("--coverage",)}}
EXAMPLES = {
    "fuzz": (
        "fuzz -b onnxruntime -b tvm --time 8h -o night",
        "fuzz -b onnxruntime --focus GeluFusion --time 10m",
        "fuzz -b function@onnxslim:slim --time 10m",
        "fuzz --mode torch --time 1h -o torch-night",
    ),
    "validate": ("validate model.onnx --data photos/ --imagenet --html model.html",),
    "regress": ("regress --old onnxruntime@1.23.2 --new onnxruntime night",),
    "einsum": ("einsum 'ij,jk->ik' --formats csr,csc,dense --dims i=30,j=20",),
    "gen": ("gen --cases 100 --operators MatMul,Transpose -o cases",),
    "repro": ("repro model.onnx", "repro night/findings -b onnxruntime:none,all"),
    "reduce": ("reduce model.onnx -b onnxruntime -o finding",),
    "export": ("export night/findings/onnxruntime-1a2b3c4d -o test_fusion.py",),
    "bisect": ("bisect finding --old onnxruntime@1.18.1 --new onnxruntime",),
    "releases": ("releases night/findings/onnxruntime-0123abcd", "releases night --oldest 1.20"),
    "report": ("report night --html night.html --junit night.xml", "report tuesday --since monday"),
    "mark": (
        "mark fixed night onnxruntime-a8d8 --link https://example.com/pull/7",
        "mark duplicate night a8d8 --of 7ed8",
        "mark wont-fix --note 'By design'  # in a finding's folder",
    ),
    "merge": ("merge monday tuesday -o week",),
    "known": ("known night -o known.toml",),
    "corpus": ("corpus night -o kept",),
    "backends": ("backends", "backends -b onnxruntime@build/venv"),
    "passes": ("passes -b onnxruntime",),
    "operators": ("operators --json",),
    "completion": (
        "completion bash > ~/.local/share/bash-completion/completions/graphfuzz",
        "completion zsh > ~/.zfunc/_graphfuzz  # a folder in $fpath",
        "completion fish > ~/.config/fish/completions/graphfuzz.fish",
    ),
}
_FIRST_STEPS = ("backends", "fuzz --time 10m -o night", "report night --html night.html", "fuzz --help")
_FEW_FLAGS = 7  # which are easier to read as one list
_TERM_WIDTH = 24

Rows = Sequence[tuple[str, str]]


class Command(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        shown = [(param, row) for param in self.get_params(ctx) if (row := param.get_help_record(ctx))]
        flags = [(param.opts, row) for param, row in shown if param.param_type_name == "option"]
        sections = {"Arguments": [row for param, row in shown if param.param_type_name == "argument"]}
        sections |= {heading: [] for heading in ("Options", *FLAG_GROUPS)}
        for names, row in flags:
            sections[self._heading(names) if len(flags) > _FEW_FLAGS else "Options"].append(row)
        _write_sections(formatter, sections)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        _write_examples(formatter, EXAMPLES.get(self.name or "", ()))

    def _heading(self, names: Collection[str]) -> str:
        groups = (*_OWN_FLAG_GROUPS.get(self.name or "", {}).items(), *FLAG_GROUPS.items())
        headings = (heading for heading, members in groups if any(name in members for name in names))
        return next(headings, "Output" if "--help" in names else "Options")


class Commands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        rows = {name: (name, summary(command)) for name, command in self.commands.items()}
        sections = {
            heading: [rows.pop(name) for name in names if name in rows]
            for heading, names in COMMAND_GROUPS.items()
        }
        _write_sections(formatter, sections | {"Other commands": list(rows.values())})

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        _write_examples(formatter, _FIRST_STEPS)


def summary(command: Any) -> str:
    """The first paragraph of its help."""
    return " ".join((command.help or "").partition("\n\n")[0].split())


def _write_sections(formatter: Any, sections: Mapping[str, Rows]) -> None:
    """With one column for the explanations of them all."""
    lengths = [len(term) for rows in sections.values() for term, _ in rows]
    width = max(length for length in lengths if length <= _TERM_WIDTH)
    for heading, rows in sections.items():
        if rows:
            with formatter.section(heading):
                formatter.write_dl([(term.ljust(width), text) for term, text in rows], col_max=width)


def _write_examples(formatter: Any, examples: Sequence[str]) -> None:
    """Never wrapped, so that they can be pasted."""
    if examples:
        with formatter.section("Examples" if examples[1:] else "Example"):
            formatter.write("".join(f"  graphfuzz {example}\n" for example in examples))

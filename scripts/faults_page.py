"""Keeps the corpus in `faults/`. Each command ends by writing docs/faults.md and faults/known.toml anew."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from fault_records import FAULTS, RECORD, Fault, read_faults, toml_table
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from graphfuzz.errors import InputError

_HEADINGS = {
    "onnxruntime": "ONNX Runtime",
    "tvm": "TVM",
    "tvm-tir": "TVM's low-level passes",
    "torch": "PyTorch programs",
}
_KNOWN_HEADER = (
    "# The cases of docs/faults.md. scripts/faults_page.py writes this from each one's fault.toml.\n"
)


def generated(root: Path = FAULTS) -> dict[Path, str]:
    """What each file should hold. That includes the records, whose severity follows from the rule."""
    faults = read_faults(root)
    records = {root / fault.name / RECORD: fault.text() for fault in faults}
    return records | {root / "known.toml": _known(faults), root.parent / "docs/faults.md": _page(faults)}


def write(root: Path = FAULTS) -> None:
    for path, text in generated(root).items():
        path.write_text(text, "utf-8")


def _known(faults: Sequence[Fault]) -> str:
    entries = (
        {"signature": s.text, "version": s.version, "link": f.link, "note": f"{f.name}: {f.sentence}"}
        for f in sorted(faults, key=lambda fault: fault.name)
        for s in f.signatures
    )
    return "\n".join([_KNOWN_HEADER, *(toml_table("[[known]]", entry) for entry in entries)])


def _page(faults: Sequence[Fault]) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["median"] = lambda sizes: f"{median(list(sizes) or [0]):g}"
    environment.filters["cell"] = lambda text: " ".join(text.split()).replace("|", r"\|")
    order = dict.fromkeys([*_HEADINGS, *sorted(fault.backend for fault in faults)])
    backends = {name: cases for name in order if (cases := [f for f in faults if f.backend == name])}
    return environment.get_template("faults.md.j2").render(backends=backends, headings=_HEADINGS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command")
    commands.add_parser("write", help="only write the files (the default)")
    parser.parse_args()
    write()


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"faults_page.py: {error}")

"""Keeps the corpus in `faults/`. Each command ends by writing docs/faults.md and faults/known.toml anew."""

import argparse
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from fault_records import FAULTS, RECORD, Fault, read_faults, toml_table
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from graphfuzz.errors import InputError

_HEADING_FILE = "heading.txt"
_KNOWN_HEADER = (
    "# The cases of docs/faults.md. scripts/faults_page.py writes this from each one's fault.toml.\n"
)


def generated(root: Path = FAULTS) -> dict[Path, str]:
    """What each file should hold. That includes the records, whose severity follows from the rule."""
    faults = read_faults(root)
    records = {root / fault.name / RECORD: fault.text() for fault in faults}
    page = root.parent / "docs/faults.md"
    return records | {root / "known.toml": _known(faults), page: _page(faults, root)}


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


def _page(faults: Sequence[Fault], root: Path) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["median"] = lambda sizes: f"{median(list(sizes) or [0]):g}"
    environment.filters["cell"] = lambda text: " ".join(text.split()).replace("|", r"\|")
    names = sorted({fault.backend for fault in faults})
    backends = {name: [fault for fault in faults if fault.backend == name] for name in names}
    headings = {file.parent.name: file.read_text("utf-8").strip() for file in root.glob(f"*/{_HEADING_FILE}")}
    return environment.get_template("faults.md.j2").render(backends=backends, headings=headings)


def add(folder: Path, case: str, sentence: str, root: Path = FAULTS) -> None:
    from fault_triage import case_files, home_of, identify, measure, replaying  # slow to import

    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", case):
        raise InputError(f"{case!r} is not a name for a case: use small letters, digits and hyphens")
    backend, signature = identify(folder)
    name = f"{home_of(folder, backend, root)}/{case}"
    for other in read_faults(root):
        if other.name == name or signature.text in (known.text for known in other.signatures):
            raise InputError(f"the corpus has this name or this signature already, in {other.name}")
    with replaying(backend) as replay, TemporaryDirectory() as scratch:
        draft = Path(scratch, case)
        for file in case_files(folder):
            (copy := draft / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        (draft / RECORD).write_text(
            Fault(name, measure(draft, replay), [signature], sentence).text(), "utf-8"
        )
        shutil.copytree(draft, root / name)


def refresh(names: Sequence[str], root: Path = FAULTS) -> list[str]:
    """A case that cannot be measured keeps its record, and the reason is returned."""
    from fault_triage import measure, replaying

    faults, problems = sorted(read_faults(root), key=lambda fault: fault.name), []
    if unknown := set(names).difference(*((fault.name, fault.backend) for fault in faults)):
        raise InputError(f"the corpus has no backend or case {', '.join(sorted(unknown))}")
    chosen = (fault for fault in faults if not names or fault.name in names or fault.backend in names)
    for backend, cases in groupby(chosen, key=lambda fault: fault.backend):
        with replaying(backend) as replay:
            for fault in cases:
                try:
                    measured = measure(root / fault.name, replay, fault.measured.level)
                except InputError as error:
                    problems.append(f"{fault.name}: {error}")
                    continue
                (root / fault.name / RECORD).write_text(replace(fault, measured=measured).text(), "utf-8")
                print(f"{fault.name}: {measured.rank.severity}", flush=True)
    return problems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command")
    commands.add_parser("write", help="only write the files (the default)")
    adding = commands.add_parser("add", help="copy a finding's case into the corpus, and run it")
    adding.add_argument("folder", type=Path, help="the finding's")
    adding.add_argument("name", help="for the case, such as div-mul-integer")
    adding.add_argument("sentence", help="what goes wrong")
    refreshing = commands.add_parser("refresh", help="run triage on cases, and record what it says")
    refreshing.add_argument("names", nargs="*", metavar="BACKEND[/CASE]", help="all, if none is named")
    arguments = parser.parse_args()
    if arguments.command == "add":
        add(arguments.folder, arguments.name, arguments.sentence)
    problems = refresh(arguments.names) if arguments.command == "refresh" else []
    write()
    if problems:
        raise InputError("\n".join(problems))


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"faults_page.py: {error}")

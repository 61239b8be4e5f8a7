"""How long `report` and a resume take on a campaign of a million cases.

It grows a copy of a real campaign: the ledger books batches in the proportions of what that has seen,
on a clock that advances at its rate. The findings, the corpus and the waiting failures stay its own.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from random import Random

from graphfuzz.campaign.folder import Folder
from graphfuzz.campaign.ledger import Ledger
from graphfuzz.campaign.store import DATABASE
from graphfuzz.campaign.summary import read_summary
from graphfuzz.campaign.tasks import FuzzTask, Report
from graphfuzz.report.bug_report import finding_files

_BATCH = 100


def grow(path: Path, cases: int) -> None:
    backend, random = read_summary(path).backends[0], Random(0)
    seconds = _BATCH * backend.fuzz_seconds / backend.cases
    with Folder(path) as folder:
        ledger = Ledger(folder, [backend.name], [], finding_files)
        topics = ("verdicts", "supported", "declined", "excuses", "hits")
        seen = {topic: counts for topic in topics if (counts := folder.store.counts(topic, backend.name))}

        def sample(counts: Counter[str]) -> Counter[str]:
            size = round(_BATCH * counts.total() / backend.cases)
            return Counter(random.choices(list(counts), list(counts.values()), k=size))

        task = FuzzTask(backend.name, ledger.knowledge(backend.name), range(_BATCH), seconds)
        while ledger.attempts < cases:
            ledger.next_index += _BATCH
            ledger._born -= seconds
            ledger.book(task, Report(backend.version, **{t: sample(c) for t, c in seen.items()}), seconds)


def seconds_for(*arguments: object) -> float:
    began = time.monotonic()
    ran = subprocess.run([sys.executable, "-m", "graphfuzz", *map(str, arguments)], capture_output=True)
    assert ran.returncode in (0, 1), ran.stderr
    return round(time.monotonic() - began, 2)


def measure(path: Path) -> dict[str, float]:
    cases = read_summary(path).cases
    figures = {
        "cases": cases,
        "database MB": round((path / DATABASE).stat().st_size / 2**20, 1),
        "report": seconds_for("report", path),
        "report --html": seconds_for("report", path, "--html", path.with_suffix(".html")),
        "resume for ten cases": seconds_for("fuzz", "-o", path, "--cases", cases + 10, "--no-triage"),
    }
    assert read_summary(path).cases > cases, "the resumed campaign ran no case"
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("campaign", type=Path)
    parser.add_argument("--cases", type=int, default=1_000_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copytree(arguments.campaign, Path(scratch, "campaign")))
        before = measure(copy)
        grow(copy, arguments.cases)
        print(json.dumps({"as it was": before, "grown": measure(copy)}, indent=1))

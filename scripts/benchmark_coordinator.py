"""What a case costs the coordinator on a Ray cluster, and so how many jobs it can feed.

The cluster may be small: batches are made as long as they would be with --jobs jobs, and only this
process's CPU time is counted, Ray's own threads included. The first half of the run is left out.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from graphfuzz.campaign import schedule
from graphfuzz.campaign.campaign import run_campaign
from graphfuzz.campaign.ledger import Ledger
from graphfuzz.report.bug_report import finding_files
from graphfuzz.report.progress import Silent


def measure(address: str, seconds: int, jobs: int) -> dict[str, float]:
    began, book = time.monotonic(), Ledger.book
    marks: list[tuple[float, int, float]] = []  # CPU time so far, cases so far, the task's seconds

    def timed(ledger, task, report, task_seconds):
        book(ledger, task, report, task_seconds)
        if time.monotonic() > began + seconds / 2:
            marks.append((time.process_time(), ledger.attempts, task_seconds))

    stretch = jobs / schedule._REPORTS_PER_SECOND
    options = {"ray": address, "backends": "onnxruntime", "time": seconds, "triage": False, "seed": 1}
    with (
        patch.object(Ledger, "book", timed),
        patch.multiple(schedule, _BATCH_SECONDS=stretch, _BATCH_CASES=stretch * schedule._BATCH_CASES),
        tempfile.TemporaryDirectory() as folder,
    ):
        run_campaign(Path(folder), options, finding_files, Silent())
    cpu, cases = marks[-1][0] - marks[0][0], marks[-1][1] - marks[0][1]
    job_seconds = sum(mark[2] for mark in marks[1:])
    return {
        "microseconds per case": round(1e6 * cpu / cases),
        "cases per second and job": round(cases / job_seconds, 1),
        "jobs that one core feeds": round(job_seconds / cpu),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address")
    parser.add_argument("--seconds", type=int, default=240)
    parser.add_argument("--jobs", type=int, default=500)
    arguments = parser.parse_args()
    print(json.dumps(measure(arguments.address, arguments.seconds, arguments.jobs), indent=1))

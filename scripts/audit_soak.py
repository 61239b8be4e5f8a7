"""Whether a running campaign's throughput, memory, open files and disk stay flat.

Start a campaign, then give this its process id and its folder. It prints one row for each period until
the campaign ends. Memory and open files are those of all its processes together, at their peak.
"""

import argparse
import time
from contextlib import suppress
from pathlib import Path

import psutil

from graphfuzz.campaign.summary import read_summary


def footprint(root: psutil.Process, cpu: dict[int, float]) -> tuple[int, int]:
    """Memory and open files. `cpu` keeps the seconds of each process, also after it has gone."""
    memory = files = 0
    with suppress(psutil.Error):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                memory += process.memory_info().rss
                files += process.num_fds()
                cpu[process.pid] = sum(process.cpu_times()[:2])
    return memory, files


def disk(folder: Path) -> int:
    size = 0
    for path in folder.rglob("*"):
        with suppress(OSError):
            size += path.stat().st_size * path.is_file()
    return size


def watch(root: psutil.Process, folder: Path, period: float) -> None:
    print("minute  cases  per CPU-second  memory MB  open files  disk MB  findings  waiting")
    cpu: dict[int, float] = {}
    while root.is_running():
        end, samples = time.monotonic() + period, [footprint(root, cpu)]
        cases, spent = read_summary(folder).cases, sum(cpu.values())
        while time.monotonic() < end and root.is_running():
            time.sleep(2)
            samples.append(footprint(root, cpu))
        memory, files = map(max, zip(*samples))
        summary = read_summary(folder)
        rate = (summary.cases - cases) / max(sum(cpu.values()) - spent, 1)
        print(
            f"{summary.seconds / 60:6.0f} {summary.cases:6} {rate:15.1f} {memory >> 20:10} {files:11}"
            f" {disk(folder) / 2**20:8.1f} {len(summary.findings):9} {summary.untriaged:8}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pid", type=int)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, default=5, help="in each period")
    arguments = parser.parse_args()
    watch(psutil.Process(arguments.pid), arguments.folder, 60 * arguments.minutes)

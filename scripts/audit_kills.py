"""Kills a campaign with SIGKILL at random moments, and checks after each that nothing is lost or corrupt."""

import argparse
import json
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil

from graphfuzz.campaign.summary import read_summary


def audit(folder: Path, kills: int) -> None:
    command = [
        sys.executable,
        "-m",
        "graphfuzz",
        "fuzz",
        "-b",
        "onnxruntime",
        "--jobs",
        "1",
        "-o",
        str(folder),
    ]
    subprocess.run([*command, "--cases", "1"], capture_output=True, check=False)
    moments = random.Random(0)
    for _ in range(kills):
        campaign = subprocess.Popen([*command, "--time", "1h"], stderr=subprocess.DEVNULL)
        time.sleep(moments.uniform(0.2, 12))
        before, children = read_summary(folder), psutil.Process(campaign.pid).children(recursive=True)
        campaign.kill()
        assert campaign.wait() == -9, "it had stopped by itself"
        left = [p for p in psutil.wait_procs(children, timeout=3)[1] if p.status() != psutil.STATUS_ZOMBIE]
        assert not left, f"processes were left behind: {left}"

        after = read_summary(folder)
        assert after.cases >= before.cases
        assert {finding.id for finding in before.findings} <= {finding.id for finding in after.findings}
        for finding in after.findings:
            assert json.loads(Path(finding.path, "finding.json").read_text())["id"] == finding.id
            assert Path(finding.path, "repro.py").is_file()
        with closing(sqlite3.connect(f"file:{folder}/campaign.db?mode=ro", uri=True)) as database:
            assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)
    print(f"{kills} kills: {after.cases} cases and {len(after.findings)} findings, none lost")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    with tempfile.TemporaryDirectory() as scratch:
        audit(Path(scratch, "campaign"), parser.parse_args().kills)

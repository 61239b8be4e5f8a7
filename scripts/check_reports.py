"""Holds a campaign's reports to what they promise: `python scripts/check_reports.py CAMPAIGN...`

Each report's first Python block runs in a new interpreter, in an empty folder, with graphfuzz unimportable.
"""

import json
import re
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

_BLOCK = re.compile(r"(?ms)^(`{3,})python\n(.*?)^\1$")
_PLACEHOLDER = re.compile(r"'_'|(?<![\w.'\[(,])[N_](?![\w.'\],)])|min/max|<>")
_WITHOUT_GRAPHFUZZ = """
import runpy, sys
sys.modules.update(dict.fromkeys(["graphfuzz", "graphfuzz_backends", "graphfuzz_operators"]))
runpy.run_path("block.py", run_name="__main__")
"""
_MOST_LINES, _SECONDS = 30, 300


def run(block: str) -> tuple[int | None, str]:
    """Its status, or None if it hangs; and what it printed."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "block.py").write_text(block)
        command = [sys.executable, "-I", "-c", _WITHOUT_GRAPHFUZZ]
        try:
            ran = subprocess.run(command, cwd=folder, capture_output=True, timeout=_SECONDS)
        except subprocess.TimeoutExpired:
            return None, ""
    return ran.returncode, (ran.stdout + ran.stderr).decode(errors="replace")


def fails_as_stated(finding: dict[str, Any], status: int | None, printed: str) -> bool:
    """Judged apart from graphfuzz's own check of its scripts."""
    detail = (finding["realistic"] or finding)["detail"]
    if finding["verdict"] == "timeout":
        return status is None or "Timeout" in printed
    if not status or re.search(r"(?m)^(NameError|ModuleNotFoundError|SyntaxError)", printed):
        return False
    if finding["verdict"] == "crash":
        return (signal.Signals(-status).name if status < 0 else f"status {status}") in detail
    if finding["verdict"] == "wrong-result":
        return "AssertionError" in printed
    words = re.findall(r"[A-Za-z]{4,}", detail.partition("\n")[0])
    return sum(word in printed for word in words) >= 0.9 * len(words)


def checks(folder: Path) -> dict[str, bool]:
    finding = json.loads((folder / "finding.json").read_text())
    found = _BLOCK.search(report := (folder / "report.md").read_text())
    real = set(_PLACEHOLDER.findall((finding["realistic"] or finding)["detail"]))  # a message may speak of N
    results = {
        "fails as stated": bool(found and fails_as_stated(finding, *run(found[2]))),
        f"has at most {_MOST_LINES} lines": bool(found and len(found[2].splitlines()) <= _MOST_LINES),
        "has no placeholder in its title": set(_PLACEHOLDER.findall(finding["title"])) <= real,
    }
    return results | ({"has a diff, if blamed": "`diff\n" in report} if finding["culprit"] else {})


def main() -> None:
    passed, tried = Counter[str](), Counter[str]()
    for folder in (folder for path in sys.argv[1:] for folder in sorted(Path(path).glob("findings/*/"))):
        for name, holds in checks(folder).items():
            passed[name] += holds
            tried[name] += 1
            if not holds:
                print(f"{folder}: not true that it {name}", flush=True)
    for name, count in tried.items():
        print(f"{passed[name]} of {count}: {name}")


if __name__ == "__main__":
    main()

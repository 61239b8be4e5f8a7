"""How many findings on an old release the current one has fixed: a confirmation that needs no labels.

The old release is fuzzed blind, with no corpus, focus or known findings. `graphfuzz regress` then replays
each finding on both releases. It is fixed only if it fails on the old one and passes on the current one.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from graphfuzz.campaign.folder import new_campaign_path

RELEASES = ["onnxruntime@1.23.2", "tvm@0.25.0"]
FIXED, STILL_FAILING, DECLINED, NOT_JUDGED = GROUPS = "fixed", "still failing", "now declined", "not judged"


def graphfuzz(*arguments: object) -> dict[str, Any]:
    """The JSON of a command. Its exit status is 1 for a finding, so only an `error` counts as failure."""
    command = [sys.executable, "-m", "graphfuzz", *map(str, arguments), "--json"]
    ran = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    answer: dict[str, Any] = json.loads(ran.stdout or "{}")
    if "error" in answer or not answer or ran.returncode == 130:
        sys.exit(f"graphfuzz {arguments[0]} ended with status {ran.returncode}")
    return answer


def grouped(compared: dict[str, Any]) -> dict[Path, tuple[str, str]]:
    """The group of each case that `regress` replayed, and why if it was not judged."""
    groups = {}
    for change in ("fixed", "still_failing", "regressed", "newly_supported", "still_passing", "not_judged"):
        for row in compared[change]:
            if change == "fixed":
                group = FIXED, ""
            elif row["old"] in ("pass", "unsupported", "inconclusive"):
                group = NOT_JUDGED, f"replayed on the old release, it is `{row['old']}`"
            elif row["new"] == "unsupported":
                group = DECLINED, ""
            elif row["new"] == "inconclusive":
                group = NOT_JUDGED, "on the current release it is `inconclusive`"
            else:
                group = STILL_FAILING, ""
            groups[Path(row["case"]).resolve()] = group
    return groups


def confirm(campaign: dict[str, Any], backend: dict[str, Any], flags: list[str]) -> None:
    name = backend["name"].partition("@")[0]
    listed = (*campaign["findings"], *campaign["known"], *campaign["marked"])
    findings = [finding for finding in listed if finding["id"] in backend["findings"]]
    print(
        f"{name} {backend['version']}, in {campaign['path']}: seed {campaign['seed']},",
        f"{campaign['seconds'] / 60:.0f} min, {backend['cases']} cases, {len(findings)} findings,",
        f"{campaign['untriaged']} failures not triaged",
        flush=True,
    )
    if not findings:
        return
    paths = [finding["path"] for finding in findings]
    compared = graphfuzz("regress", "--old", f"{name}@{backend['version']}", "--new", name, *flags, *paths)
    groups = grouped(compared)
    lines: dict[str, list[str]] = {group: [] for group in GROUPS}
    for finding in findings:
        group, why = groups.get(Path(finding["path"]).resolve(), (NOT_JUDGED, "it could not be replayed"))
        lines[group].append(f"  {finding['id']}  {finding['title']}" + (f" ({why})" if why else ""))
    counts = ", ".join(f"{len(rows)} {group}" for group, rows in lines.items())
    print(f"On {name} {compared['new']['version']}: {counts}")
    for group, rows in lines.items():
        if rows:
            print(f"{group.capitalize()}:", *rows, sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sources",
        nargs="*",
        default=RELEASES,
        metavar="NAME@RELEASE|CAMPAIGN",
        help=f"releases to fuzz, or the folders of finished campaigns (default: {' '.join(RELEASES)})",
    )
    parser.add_argument("--time", default="20m", help="for each release (default: 20m)")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--timeout", default="2m", help="for one compile and run of a replay (default: 2m)")
    parser.add_argument("--trust-code", action="store_true", help="trust what a finished campaign records")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="for a campaign of each release")
    arguments = parser.parse_args()
    output = arguments.output or new_campaign_path()
    releases = [source for source in arguments.sources if not Path(source).is_dir()]
    for release in releases:
        if "@" not in release:
            parser.error(f"{release} is neither NAME@RELEASE nor a campaign's folder")
        if (output / release).exists():  # resuming it would give it more than --time
            parser.error(f"{output / release} exists; name that folder to replay it, or give another -o")
    for source in arguments.sources:
        if source in releases:
            limits = "--time", arguments.time, "--seed", arguments.seed, "--jobs", arguments.jobs
            campaign = graphfuzz("fuzz", "-b", source, *limits, "-o", output / source)
        else:
            campaign = graphfuzz("report", source)
        trust = ["--trust-code"] if source in releases or arguments.trust_code else []
        for backend in campaign["backends"]:
            confirm(campaign, backend, ["--timeout", arguments.timeout, *trust])


if __name__ == "__main__":
    main()

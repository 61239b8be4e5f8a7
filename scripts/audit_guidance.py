"""The native functions that guided and unguided campaigns reach, run side by side with one job each."""

import argparse
import json
import subprocess
import sys
import tempfile


def compare(backend: str, seed: int, duration: str) -> None:
    command = [sys.executable, *f"-m graphfuzz fuzz -b {backend} --seed {seed} --time {duration}".split()]
    with tempfile.TemporaryDirectory() as scratch:
        campaigns = {
            flag: subprocess.Popen(
                [*command, f"--{flag}", "--no-triage", "--jobs", "1", "--json", "-o", f"{scratch}/{flag}"],
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
            for flag in ("guided", "no-guided")
        }
        for flag, campaign in campaigns.items():
            answer = json.loads(campaign.communicate()[0])
            if "error" in answer:
                print(f"{backend}, seed {seed}, {flag}: {answer['error']}")
                continue
            (result,) = answer["backends"]
            print(f"{backend}, seed {seed}, {flag}: {result['functions_reached']} in {result['cases']} cases")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", default=["onnxruntime", "tvm"])
    parser.add_argument("--time", default="10m")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.backends:
        for number in range(1, arguments.seeds + 1):
            compare(name, number, arguments.time)

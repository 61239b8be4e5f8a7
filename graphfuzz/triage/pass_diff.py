"""The program before and after the guilty pass, as a diff."""

import difflib
import re
import traceback
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphfuzz.oracle.check import Checkable, Result, check, program_for
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.sandbox.outcome import Outcome
from graphfuzz.sandbox.worker import Worker
from graphfuzz.triage.blame import smallest_cure
from graphfuzz.triage.symptom import symptom
from graphfuzz_backends.sides import Sides, listed, without_and_with

DIFF_FILE = "pass.diff"
_SHOWN_LINES, _SHOWN_COLUMNS = 80, 300
_WHOLE_LINES = 25  # a program this short is shown whole
_MESSAGE_LINES = 6
_NUMBER = r"-?(?:\d[\d.]*(?:e[-+]?\d+)?|nan|inf)"
_LONG_LIST = re.compile(rf"(?<=[{{\[])((?:{_NUMBER}, ?){{8}})(?:{_NUMBER}, ?){{8,}}{_NUMBER}(?=[}}\]])")


class PassDiff(NamedTuple):
    whole: str = ""
    caption: str = ""

    @property
    def shown(self) -> str:
        """As much as a report has room for."""
        lines = self.whole.splitlines()
        kept = [
            x if len(x) <= _SHOWN_COLUMNS else f"{x[:_SHOWN_COLUMNS]} [...]" for x in lines[:_SHOWN_LINES]
        ]
        if len(lines) > _SHOWN_LINES:
            kept.append(f"[{len(lines) - _SHOWN_LINES} more lines are in {DIFF_FILE}]")
        return "\n".join(kept)

    def files(self) -> dict[str, bytes]:
        return {DIFF_FILE: self.whole.encode(errors="replace")} if self.whole else {}


def pass_diff(case: Checkable, worker: Worker, result: Result, culprit: Sequence[str]) -> PassDiff:
    """`result` is the case's failure. It never raises: a finding is worth more than its diff."""
    for attempt in (_of_programs, _of_results) if culprit else ():
        try:
            if (found := attempt(case, worker, result, culprit)).whole:
                return found
        except Exception:
            traceback.print_exc(limit=0)
    return PassDiff()


def _of_programs(case: Checkable, worker: Worker, result: Result, culprit: Sequence[str]) -> PassDiff:
    others = needed = []
    if "save" in worker.backend.extras and result.verdict not in (Verdict.TIMEOUT, Verdict.OUT_OF_MEMORY):
        others = [name for name in worker.optional_passes(result.level) if name not in culprit]
        needed = _needed(case, worker, result, others)
    disabled = [name for name in others if name not in needed]
    shown, outcome = worker.sides(program_for(case, worker), result.level, culprit, disabled)
    latest = {sides.old_label: sides for sides in shown}.values()
    failed = [sides for sides in latest if sides.after is None and outcome.failure][-1:]
    changed = [sides for sides in latest if sides.after not in (None, sides.before)]
    found = _joined([*failed, *changed], outcome, worker.backend.language)
    if not disabled:
        return found
    but = f" but {listed(needed)}, which the fault needs" if needed else ""
    return found._replace(caption=f"{found.caption.rstrip('.')}; every other optional pass is off{but}.")


def _needed(case: Checkable, worker: Worker, result: Result, others: Sequence[str]) -> list[str]:
    """The fewest other passes with which it fails in the same way. The rest would only blur the diff."""

    def fails_with(kept: Sequence[str]) -> bool:
        again = check(case, worker, result.level, [name for name in others if name not in kept])
        return again.verdict.is_finding and symptom(again) == symptom(result)

    if fails_with([]):
        return []
    needed = smallest_cure(others, fails_with)
    return needed if fails_with(needed) else list(others)


def _of_results(case: Checkable, worker: Worker, result: Result, culprit: Sequence[str]) -> PassDiff:
    """For a compiler that shows no program, or the same one both ways."""
    cured = check(case, worker, result.level, culprit)
    if cured.verdict.is_finding:
        return PassDiff()
    sides = without_and_with("The results", culprit, _results(cured), _results(result))
    caption = f"{sides.caption.rstrip('.')}; no change in the program could be shown."
    return _joined([sides._replace(caption=caption)], result.outcome, "")


def _results(result: Result) -> str:
    arrays = (y for y in result.outcome.outputs if y is not None)
    lines = [f"{y.dtype}{list(y.shape)} {np.array2string(y, separator=', ', threshold=200)}" for y in arrays]
    return "\n".join([*lines, f"{result.verdict}: {result.detail}".removesuffix(": ")])


def _joined(shown: Sequence[Sides], outcome: Outcome, language: str) -> PassDiff:
    diffs: dict[str, Sides] = {}  # a case that is compiled twice shows the same twice
    for sides in shown:
        diffs.setdefault(_hunks(sides, outcome, language), sides)
    diffs.pop("", None)
    text = "".join(f"--- {sides.old_label}\n+++ {sides.new_label}\n{hunks}" for hunks, sides in diffs.items())
    return PassDiff(text, " ".join(dict.fromkeys(sides.caption for sides in diffs.values())))


def _hunks(sides: Sides, outcome: Outcome, language: str) -> str:
    before = _lines(sides.before, language)
    if sides.after is None:
        after = _lines(outcome.message.partition("\nframe #0: ")[0], language)[:_MESSAGE_LINES]
    else:
        after = _lines(sides.after, language)
    context = _WHOLE_LINES if len(before) <= _WHOLE_LINES else 3
    return "".join(f"{line}\n" for line in [*difflib.unified_diff(before, after, n=context, lineterm="")][2:])


def _lines(side: str | bytes, language: str) -> list[str]:
    from graphfuzz.graph.formats.diff_text import diff_text  # imports torch

    if isinstance(side, bytes):
        side = diff_text(side) if language == "onnx" else side.decode(errors="replace")
    lines = (line.rstrip() for line in _LONG_LIST.sub(_elided, side).splitlines())
    return [line for line in lines if line and not line.startswith(("# from tvm", "# Metadata omitted"))]


def _elided(found: re.Match[str]) -> str:
    """With a checksum, so that a change in what is left out still shows."""
    return f"{found[1]}... {found[0].count(',') + 1} values, checksum {zlib.crc32(found[0].encode()):08x}"

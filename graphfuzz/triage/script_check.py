"""Running a script, and telling whether it fails for the reason that its finding states."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePath

from graphfuzz.oracle.check import Result
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.sandbox.crash import sanitizer_report
from graphfuzz.sandbox.outcome import Failure, failed
from graphfuzz.sandbox.process import death
from graphfuzz.sandbox.refusals import classify
from graphfuzz.sandbox.script_run import ScriptRun
from graphfuzz.sandbox.worker import Worker
from graphfuzz.triage.symptom import symptom
from graphfuzz_backends import Backend

_LONGEST_HANG = 30.0  # seconds
_LEAST_PATIENCE = 120.0  # a script may compile more often than a case, and finds no caches
_SHORTEST_QUOTE, _LONGEST_QUOTE = 30, 200
_CHECKING = ("testing", "unittest")  # the packages of numpy's, torch's and TVM's comparisons
STILL_RUNNING = "it was still running"


def run_for(
    result: Result | None,
    worker: Worker,
    name: str,
    script: str,
    beside: Mapping[str, bytes],
    variables: Mapping[str, str] | None = None,
) -> ScriptRun:
    """`result` is how it should fail, or None if it should pass."""
    hangs = result is not None and result.verdict == Verdict.TIMEOUT
    seconds = min(worker.timeout, _LONGEST_HANG) if hangs else max(worker.timeout, _LEAST_PATIENCE)
    return worker.run_script(name, {**beside, name: script.encode()}, seconds, variables or {})


def why_not(run: ScriptRun, result: Result, worker: Worker) -> str:
    """Empty if it failed as `result` did."""
    if result.verdict == Verdict.TIMEOUT and run.limit == Failure.TIMEOUT and worker.timeout > _LONGEST_HANG:
        return f"{STILL_RUNNING} after {_LONGEST_HANG:g} s, and was not given the full {worker.timeout:g} s"
    return "" if _fails_alike(run, result, worker.backend) else ending(run)


def ending(run: ScriptRun) -> str:
    if run.status is None:
        return f"it was stopped: {run.message}" if run.limit else f"it could not be run: {run.message}"
    if run.status == 0:
        return "it passed"
    if run.status > 0 and (said := run.exception[0]):
        return f"it raised {said[:_LONGEST_QUOTE]}"
    return f"it {'was ' if run.status < 0 else ''}{death(run.status).message}"


def _fails_alike(run: ScriptRun, result: Result, backend: Backend) -> bool:
    said, file = run.exception
    match result.verdict:
        case Verdict.TIMEOUT:
            return run.limit == Failure.TIMEOUT or bool(run.status and re.search(r"(?m)^Timeout \(", run.log))
        case Verdict.OUT_OF_MEMORY:
            gave_up = "used more than" in run.log or classify(backend, said) == Failure.OUT_OF_MEMORY
            ended = death(run.status).failure if run.status else run.limit
            return ended == Failure.OUT_OF_MEMORY or bool(run.status and gave_up)
        case Verdict.CRASH:
            return _crashes_alike(run, result, backend)
    if (run.status or 0) <= 0:
        return False
    is_own = PurePath(file).name == run.name
    if result.verdict == Verdict.WRONG_RESULT:
        by_comparison = is_own or any(folder in _CHECKING for folder in PurePath(file).parts[-4:-1])
        return said.startswith("AssertionError") and by_comparison
    if result.verdict == Verdict.SLOW:
        return said.startswith("RuntimeError: too costly")
    kind = result.outcome.message.partition(":")[0]
    return not (is_own and not said.startswith(kind)) and _raises_alike(run.log, result, backend)


def _crashes_alike(run: ScriptRun, result: Result, backend: Backend) -> bool:
    """The stack is not compared, since a damaged heap gives way wherever it happens to."""
    stated = result.outcome
    is_reported = bool(sanitizer_report(run.log) and sanitizer_report(stated.log))
    how = death(run.status).message if run.status else ""
    if not is_reported and (
        how != stated.message.partition(": ")[0] or (run.status == 1 and run.exception[0])
    ):
        return False
    seen = failed(backend, Failure.CRASH, how, run.log)
    both = (replace(outcome, functions=(), bare_message="") for outcome in (seen, stated))
    return not stated.reason or len({symptom(replace(result, outcome=outcome)) for outcome in both}) == 1


def _raises_alike(log: str, result: Result, backend: Backend) -> bool:
    """A compiler may wrap the exception in others, so it is looked for wherever its type is named."""

    def scrubbed(message: str, log: str) -> str:
        return symptom(replace(result, outcome=failed(backend, Failure.ERROR, message, log)))

    kind, _, text = result.outcome.message.partition(": ")
    stated, first_line = scrubbed(result.outcome.message, result.outcome.log), text.strip().partition("\n")[0]
    if not first_line:
        return bool(re.search(rf"(?m)\b{re.escape(kind)}:? ?$", log))
    starts = [found.start() for found in re.finditer(rf"\b{re.escape(kind)}: ", log)]
    # A backend may put words of its own before the compiler's, and a short script has only those.
    quoted = first_line.partition(": ")[2]
    if kind in ("RuntimeError", "AssertionError") and len(quoted) >= _SHORTEST_QUOTE and quoted in log:
        return True
    return (kind in log and first_line in log) or any(scrubbed(log[at:], log) == stated for at in starts)

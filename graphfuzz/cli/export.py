"""`graphfuzz export`"""

from collections.abc import Sequence
from dataclasses import replace
from json import loads
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from graphfuzz.cli import common
from graphfuzz.cli.replay import Replay, Stored, loading_from
from graphfuzz.errors import InputError
from graphfuzz.files import FINDING_FILE, read_text, require_file, write_bytes
from graphfuzz.oracle.mode import Loading
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.report.terminal import say
from graphfuzz.triage.blame import blame
from graphfuzz.triage.diagnose import Diagnosis
from graphfuzz.triage.finding import REALISTIC
from graphfuzz.triage.investigate import Rate
from graphfuzz.triage.scripts import Failing
from graphfuzz.triage.title import title
from graphfuzz.triage.upstream_test import UpstreamTest, upstream_test


def export(
    path: Annotated[Path, Argument(metavar="FINDING", help="A finding's folder, or any case that fails.")],
    output: Annotated[
        Path | None,
        Option(
            "-o",
            "--output",
            metavar="FILE",
            callback=require_file,
            help="A new file for the test. [default: print it]",
        ),
    ] = None,
    cured: Annotated[
        bool, Option("--cured", help="Write it with the guilty pass off, so that it passes today.")
    ] = False,
    backends: common.Backends = None,
    inputs: common.Inputs = None,
    shapes: common.Shapes = None,
    seed: common.InputSeed = 0,
    timeout: common.Timeout = None,
    memory: common.Memory = None,
    options: common.CompilerOptions = None,
    trust_code: common.TrustCode = False,
    plugins: common.Plugins = None,
    json: common.Json = False,
) -> None:
    """Write a finding as a regression test in the compiler's own style.

    The test needs no graphfuzz. It is run as it is, and with the guilty pass off.
    """
    if output and output.exists():
        raise InputError(f"{output} exists already; name a new file")
    flags = {"backends": backends, "plugins": plugins, "timeout": timeout, "memory": memory}
    with Replay(flags | {"options": options, "trust_code": trust_code}) as replay:
        stored = replay.find_one(path)
        record = _record(stored)
        failing, seen = _first_failure(replay, stored, loading_from(inputs, shapes, seed, None), record)
        if not failing:
            reason = f"it does not fail ({', '.join(sorted(seen)) or 'no compiler takes it'})"
            say(f"Nothing to export from {path}: {reason}", stderr=True)
            if json:
                common.print_json({"test": None, "path": None, "detail": reason})
            raise Exit(common.Exit.NOTHING_JUDGED)
        test = upstream_test(failing, _title(failing, record))
    if cured and not test.cured_text:
        raise InputError(f"--cured: {_no_switch(failing.culprit)}")
    text, result = test.cured_text if cured else test.text, failing.result
    if output:
        write_bytes(output, text.encode())
    if json:
        about = {key: getattr(result, key) for key in ("backend", "version", "level", "verdict", "detail")}
        runs = {"fails": not test.today, "passes_when_cured": None if test.cured is None else not test.cured}
        written = {"test": text, "path": output and str(output), "name": test.name}
        said = {"culprit": list(failing.culprit), "seen": _seen(test, failing)}
        common.print_json(written | about | runs | said)
    else:
        if not output:
            print(text, end="")
        wrote = [f"Wrote {test.name} to {output}"] if output else []
        say("\n".join([*wrote, *_seen(test, failing)]), stderr=not output)
    raise Exit(common.Exit.NOTHING_JUDGED if test.today or test.cured else 0)


def _record(stored: Stored) -> dict[str, Any]:
    """The little that is taken from a finding. Whatever it lacks is worked out again."""
    try:
        record = loads(read_text(stored.file.with_name(FINDING_FILE)))
        texts = {key: str(record[key]) for key in ("backend", "level", "verdict", "title")}
        return texts | {"culprit": list(map(str, record["culprit"])), "is_titled": "severity" in record}
    except (InputError, OSError, ValueError, LookupError, TypeError):
        return {}


def _first_failure(
    replay: Replay, stored: Stored, loading: Loading, record: dict[str, Any]
) -> tuple[Failing | None, set[Verdict]]:
    """In the form that the finding's report shows, and at its level, if it still fails there."""
    realistic, seen = stored.file.with_name(REALISTIC), set[Verdict]()
    forms = [replay.find_one(realistic), stored] if record and realistic.is_dir() else [stored]
    recurrence, workers = replay.recurrence(stored), replay.workers_for(stored)
    cases = (case for form in forms for case in replay.load(form, loading).values())
    probes = ((p, w) for case in cases for _, p, able in replay.checks(stored, case, workers) for w in able)
    for case, worker in probes:
        for level in sorted(worker.levels, key=lambda level: level != record.get("level")):
            result = recurrence.check(case, worker, level)
            seen.add(result.verdict)
            if result.verdict.is_finding:
                is_same = all(record.get(k) == getattr(result, k) for k in ("backend", "level", "verdict"))
                crashed = result.verdict == Verdict.CRASH
                culprit = (
                    record["culprit"]
                    if is_same
                    else blame(case, worker, level, result.outcome.place, crashed, recurrence)
                )
                return Failing(replay.kind(stored), case, result, culprit, recurrence, worker), seen
    return None, seen


def _title(failing: Failing, record: dict[str, Any]) -> str:
    """An earlier release's titles are scrubbed messages."""
    result = failing.result
    if record.get("is_titled") and (record["backend"], record["verdict"]) == (result.backend, result.verdict):
        return str(record["title"])
    kind, case = failing.kind, failing.case
    diagnosis = Diagnosis(case, case, result, list(failing.culprit), "", kind.outline(case))
    return title(kind, replace(diagnosis, recurrence=failing.recurrence), Rate(1, 1))


def _seen(test: UpstreamTest, failing: Failing) -> list[str]:
    result, off = failing.result, f"With {' and '.join(failing.culprit)} off"
    today = f"does not fail as the case does: {test.today}" if test.today else f"fails ({result.verdict})"
    first = f"With {result.backend} {result.version}, the test {today}."
    if test.cured is None:
        return [first, f"It was not seen to pass, since {_no_switch(failing.culprit)}."]
    if test.cured:
        return [first, f"{off}, it does not pass: {test.cured}."]
    return [first, f"{off}, it passes. The line to edit is `disabled = [...]`."]


def _no_switch(culprit: Sequence[str]) -> str:
    return f"a test has no way to turn {' and '.join(culprit)} off" if culprit else "no pass is to blame"

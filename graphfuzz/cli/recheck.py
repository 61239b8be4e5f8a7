"""Replaying an older finding on the compilers that a newer campaign ran."""

import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphfuzz.campaign.folder import VARIANTS
from graphfuzz.campaign.modes import DEFAULT, MODES
from graphfuzz.campaign.night import Night, Source
from graphfuzz.campaign.settings import Settings
from graphfuzz.campaign.since import Answer
from graphfuzz.cli.replay import Replay, Stored
from graphfuzz.errors import InputError, SetupError
from graphfuzz.oracle.check import Result
from graphfuzz.oracle.mode import Loading
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.report.terminal import counted, headline, say
from graphfuzz.sandbox.options import spelled
from graphfuzz.sandbox.target import RELEASE, choose, known_targets, select_targets
from graphfuzz.sandbox.worker import Worker
from graphfuzz.triage.finding import REALISTIC, Finding


class Recheck(ExitStack):
    """`flags` replace the campaign's settings. What a campaign names may be code, and needs trust."""

    def __init__(self, night: Night, flags: Mapping[str, Any]) -> None:
        super().__init__()
        self._night, self._given = night, Settings().updated(flags)
        self._replays: dict[str, Replay] = {}
        self._broken: dict[str, str] = {}  # a compiler that will not start is tried once
        if not self._given.trust_code or self._given.plugins:  # or else the campaign's plug-ins add names
            names = list(known_targets(list(map(Path, self._given.plugins))))
            for spec in self._given.backends:
                choose("backend", _name(spec), names)

    def __call__(self, finding: Finding) -> Answer:
        ran = [
            (source, label)
            for source in self._night.sources
            for label in source.versions
            if _is_for(label, finding)
        ]
        ran = [pair for pair in ran if pair[0].mode == finding.mode] or ran
        if named := [spec for spec in self._given.backends if _is_for(spec, finding)]:
            ran = [
                (source, spec) for source in [s for s, _ in ran] or self._night.sources[:1] for spec in named
            ]
        if not ran:
            spec = "@".join(filter(None, [finding.backend, finding.argument]))
            return Answer(None, f"{self._night.path} did not run {spec}")
        say(f"Replaying {finding.id}", stderr=True)
        answers: dict[str, Answer] = {}
        for source, spec in ran:
            version = "" if named else source.versions[spec]
            if (key := repr((spec, version, source.settings))) not in answers:
                answers[key] = self._answer(finding, source, spec, version, key)
            if answers[key].fails:
                return answers[key]
        outcome = "; ".join(dict.fromkeys(answer.outcome for answer in answers.values()))
        return Answer(None if any(answer.fails is None for answer in answers.values()) else False, outcome)

    def _answer(self, finding: Finding, source: Source, spec: str, version: str, key: str) -> Answer:
        if key in self._broken:
            return Answer(None, self._broken[key])
        try:
            if key not in self._replays:
                self._replays[key] = self.enter_context(self._replay(source, spec, bool(version)))
            replay = self._replays[key]
            stored = replay.find_one(Path(finding.path))
            (worker,) = replay.workers_for(stored)
            if version and worker.release.version != version:
                raise InputError(
                    f"{self._night.path} ran {spec} {version}, but here it is {worker.release.version}; "
                    "name the one to replay on with -b"
                )
            return _judged(finding, replay, stored, worker)
        except SetupError as error:
            self._broken[key] = headline(str(error), 400)
            return Answer(None, self._broken[key])
        except (InputError, OSError) as error:
            return Answer(None, headline(str(error), 600))

    def _replay(self, source: Source, spec: str, is_stored: bool) -> Replay:
        given, stored = self._given, Settings().updated(source.settings)
        plugins = given.plugins or stored.plugins
        self._require_trust(["-b", spec] if is_stored and _names_code(spec) else [], stored)
        # An option goes to the backends that it went to in the campaign.
        specs = [spec, *(label for label in source.versions if _name(label) != _name(spec))]
        languages = MODES.get(source.mode, DEFAULT).languages
        options = {**stored.options, **given.options}
        target = select_targets(specs, list(map(Path, plugins)), False, languages, options)[0]
        flags = {"backends": [spec], "plugins": plugins, "options": dict(target.options)}
        replay = Replay(flags | {"trust_code": given.trust_code, "memory": stored.memory})
        # With more time than the campaign gave, a hang would seem gone.
        replay.settings = replace(replay.settings, timeout=given.timeout or stored.timeout)
        return replay

    def _require_trust(self, needed: list[str], stored: Settings) -> None:
        given = self._given
        for plugin in () if given.plugins else stored.plugins:
            needed += ["--plugin", plugin]
        for key, value in stored.options.items():
            if isinstance(value, str) and key not in given.options:
                needed += ["--option", spelled(key, value)]
        if needed and not given.trust_code:
            raise InputError(
                f"{self._night.path} names code to run. If you trust it, give --trust-code, "
                f"or {shlex.join(needed)}"
            )


def _name(spec: str) -> str:
    return re.split("[@:]", spec)[0]


def _is_for(spec: str, finding: Finding) -> bool:
    """One backend may test several tools. That another one passes says nothing."""
    if _name(spec) != finding.backend:
        return False
    if not finding.argument or not (target := known_targets().get(finding.backend)):
        return True
    return (
        len({replace(target, at=at).backend.tool for at in (finding.argument, spec.partition("@")[2])}) == 1
    )


def _names_code(label: str) -> bool:
    return "@" in label and not RELEASE.fullmatch(label.partition("@")[2])


def _judged(finding: Finding, replay: Replay, stored: Stored, worker: Worker) -> Answer:
    """It is gone if its case passes at its level, and none of its cases fails at any."""
    compiler = worker.backend.tool or f"{worker.target.name} {worker.release.version}"
    home = Path(finding.path)
    own: Sequence[Result] = []
    passed = 0
    for folder in (home, *home.glob(REALISTIC), *sorted(home.glob(f"{VARIANTS}/[0-9]*"))):
        results = _results(replay, stored if folder == home else replay.find_one(folder), stored, worker)
        own = results if folder == home else own
        passed += any(result.verdict == Verdict.PASS for result in results)
        if failures := [result for result in results if result.verdict.is_finding]:
            failure = min(failures, key=lambda result: result.level != finding.level)
            which = "" if folder == home else f"{folder.relative_to(home)} "
            what = f"{failure.verdict}: {headline(failure.detail)}"
            return Answer(True, f"{which}fails on {compiler} at {failure.level} with {what}")
    if not (there := [result for result in own if result.level == finding.level]):
        return Answer(None, f"it was not run at level {finding.level} of {compiler}")
    if unjudged := [result for result in there if result.verdict != Verdict.PASS]:
        return Answer(None, f"{unjudged[0].verdict} on {compiler}: {headline(unjudged[0].detail)}")
    runs = replay.recurrence(stored).runs
    how = [f"all {counted(passed, 'case')}"] * (passed > 1) + [counted(runs, "run")] * (runs > 1)
    return Answer(False, f"passes on {compiler}" + (f" ({', '.join(how)})" if how else ""))


def _results(replay: Replay, stored: Stored, finding: Stored, worker: Worker) -> Sequence[Result]:
    recurrence = replay.recurrence(stored)
    recurrence = replay.recurrence(finding) if recurrence.is_steady else recurrence
    return [
        result
        for case in replay.load(stored, Loading()).values()
        for _, probe, workers in stored.mode.checks(case, (), [worker], lambda _: None)
        for result in recurrence.check_everywhere(probe, workers)
    ]

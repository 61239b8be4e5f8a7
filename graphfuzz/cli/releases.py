"""`graphfuzz releases`"""

import json as json_format
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import typer
from packaging.version import InvalidVersion, Version
from typer import Argument, Option

from graphfuzz.campaign.store import DATABASE
from graphfuzz.cli import common
from graphfuzz.cli.replay import Replay
from graphfuzz.errors import InputError, SetupError
from graphfuzz.files import FINDING_FILE, read_text, require_writable
from graphfuzz.oracle.mode import Loading
from graphfuzz.report.releases import add_to_report
from graphfuzz.report.terminal import headline, say
from graphfuzz.sandbox.plugins import as_file
from graphfuzz.sandbox.releases import installed_release, published
from graphfuzz.sandbox.target import Target
from graphfuzz.sandbox.worker import Worker
from graphfuzz.triage.finding import Finding
from graphfuzz.triage.release_range import Answer, ReleaseRange, Trial
from graphfuzz.triage.release_trial import ReleaseTrials
from graphfuzz.triage.status import STATUS_FILE, read_status, update_status


def releases(
    paths: Annotated[
        list[Path], Argument(metavar="FINDING...", help="A finding's folder, or a campaign for all of its.")
    ],
    oldest: Annotated[str | None, Option(metavar="RELEASE", help="Try none that is older than this.")] = None,
    pre: Annotated[bool, Option("--pre", help="Try pre-releases too.")] = False,
    large: Annotated[
        bool, Option("--large", help="Also install releases that take gigabytes each, such as torch's.")
    ] = False,
    timeout: common.Timeout = None,
    memory: common.Memory = None,
    options: common.CompilerOptions = None,
    trust_code: common.TrustCode = False,
    plugins: common.Plugins = None,
    json: common.Json = False,
) -> None:
    """Find the published releases that have a finding's fault, and add them to its report."""
    if (bound := _number(oldest or "0")) is None:
        raise InputError(f"--oldest {oldest!r} is not the number of a release, such as 1.20")
    folders = list(dict.fromkeys(folder for path in paths for folder in _findings_in(path)))
    rows: list[dict[str, Any]] = []
    flags = {"plugins": plugins, "timeout": timeout, "memory": memory, "options": options}
    with Replay(flags | {"trust_code": trust_code}) as replay:
        search = _Search(replay, bound, pre, large)
        for folder in folders:
            try:
                rows.append(search.add_range(folder))
            except InputError as error:
                if len(folders) == 1:
                    raise
                replay.errors.append(str(error))
                say(f"graphfuzz: {error}", stderr=True)
            else:
                say(f"{rows[-1]['id']}: {rows[-1]['releases']['summary']}", stderr=json)
    if not folders:
        say("There are no findings.", stderr=json)
    if json:
        common.print_json({"findings": rows, "errors": replay.errors})
    newest = {row["releases"]["newest_has_it"] for row in rows}
    if True in newest:
        raise typer.Exit(common.Exit.FINDING)
    if replay.errors:
        raise typer.Exit(common.Exit.BAD_INPUT)
    raise typer.Exit(common.Exit.NOTHING_JUDGED if newest == {None} else common.Exit.NOTHING_FOUND)


@dataclass
class _Search:
    replay: Replay
    oldest: Version
    pre: bool
    large: bool
    listings: dict[str, list[Version]] = field(default_factory=dict)  # by package
    unusable: dict[Target, Trial] = field(default_factory=dict)

    def add_range(self, folder: Path) -> dict[str, Any]:
        finding, earlier = _read_finding(folder), read_status(folder).releases
        require_writable(folder / STATUS_FILE)
        if finding.argument or not (target := self._target(folder)).backend.package:
            raise InputError(
                f"{folder}: {finding.backend} names no package whose releases could be installed"
            )
        package = target.backend.package
        if (target.backend.has_large_releases or target.backend.needs_gpu) and not self.large:
            raise InputError(
                f"{folder}: each release of {package} takes gigabytes to download and to keep, and about six "
                "are needed. To go ahead, give --large; --oldest makes them fewer"
            )
        own = _number(finding.version)
        listing = self._listing(target, own)
        if not (versions := [version for version in listing if version >= self.oldest]):
            raise InputError(f"{package} has no release from {self.oldest} on; the newest is {listing[-1]}")
        stored = self.replay.find_one(folder)
        cases = list(self.replay.load(stored, Loading()).values())
        trials = ReleaseTrials(finding, cases, self.replay.recurrence(stored))
        start = max((v for v in versions if not own or v <= own), default=versions[0])
        found = ReleaseRange(package, list(map(str, versions)), is_bounded=versions != listing)
        found.search(str(start), lambda version: self._attempt(trials, target, version))
        record = found.to_json()
        if found.having(Answer.HAS_IT) or found.having(Answer.PASSES):  # or it would lose what was known
            add_to_report(folder / "report.md", found.summary, str(earlier.get("summary", "")))
            update_status(folder, releases=record)
        return {"id": finding.id, "path": str(folder), "releases": record}

    def _target(self, folder: Path) -> Target:
        return self.replay.targets_for(self.replay.find_one(folder))[0]

    def _listing(self, target: Target, own: Version | None) -> list[Version]:
        package = target.backend.package
        if package not in self.listings:
            # Builds for several devices may share one number.
            numbers = {Version(version.public) for version in published(target.backend, pre_releases=True)}
            self.listings[package] = sorted(numbers)
        listing = self.listings[package]
        return [v for v in listing if self.pre or not v.is_prerelease or v == own] or listing

    def _attempt(self, trials: ReleaseTrials, target: Target, version: str) -> Trial:
        if installed_release(target.backend) == Version(version):
            trial = self._run(trials, replace(target, at=""))
        else:
            trial = self._run(trials, replace(target, source=as_file(target.source), at=version))
        trial = trial._replace(reason=headline(trial.reason, 300))
        why = f", {trial.reason}" if trial.reason else ""
        say(f"{trials.finding.id} on {target.backend.package} {version}: {trial.answer}{why}", stderr=True)
        return trial

    def _run(self, trials: ReleaseTrials, target: Target) -> Trial:
        if target in self.unusable:
            return self.unusable[target]
        problem = "cannot be installed"
        try:
            target.interpreter()
            problem = "does not start"
            with Worker(target, self.replay.settings.limits()) as worker:
                return trials.on(worker)
        except (InputError, SetupError) as error:
            reason = str(error).split(f" {problem}: ", 1)[-1]
            return self.unusable.setdefault(target, Trial(Answer.SKIPPED, f"{problem}: {reason}"))


def _findings_in(path: Path) -> Sequence[Path]:
    if (path / FINDING_FILE).is_file():
        return [path]
    if not path.exists():
        raise InputError(f"{path}: no such folder")
    is_campaign = (path / DATABASE).is_file()
    files = sorted(path.glob(f"{'findings/' if is_campaign else ''}[!.]*/{FINDING_FILE}"))
    if not files and not is_campaign:
        raise InputError(f"{path} is neither a finding nor a campaign; `graphfuzz reduce` makes a finding")
    return [file.parent for file in files]


def _read_finding(folder: Path) -> Finding:
    try:
        finding = Finding.from_record(json_format.loads(read_text(folder / FINDING_FILE)))
        if all(isinstance(text, str) for text in (finding.version, finding.signature, finding.level)):
            return finding
    except (ValueError, TypeError):
        pass
    raise InputError(f"{folder / FINDING_FILE} is damaged")


def _number(version: str) -> Version | None:
    try:
        return Version(Version(version.partition("-")[0]).public)  # OpenVINO adds its build
    except InvalidVersion:
        return None

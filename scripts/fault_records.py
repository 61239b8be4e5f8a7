"""The `fault.toml` in each folder of `faults/`: all that is recorded about one case."""

import json
import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from graphfuzz.errors import InputError
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.triage.severity import Rank, rank

FAULTS = Path(__file__).resolve().parent.parent / "faults"
RECORD = "fault.toml"
STANDINGS = FAULT, OPTION, LIMITATION, SAME_CAUSE = "fault", "option", "limitation", "same-cause"
_DERIVED = "silent", "severity", "severity_reason"  # written for the reader, and never read back


@dataclass(frozen=True)
class Signature:
    text: str
    version: int


@dataclass(frozen=True)
class Measured:
    """What graphfuzz's triage says of the case."""

    release: str
    size: int
    verdict: str
    detail: str
    level: str = ""  # the lowest at which it fails in this way
    disputed: bool = False
    culprit: list[str] = field(default_factory=list)
    other_cures: list[str] = field(default_factory=list)  # passes without any one of which it passes too
    stage: str = ""  # with the operators, where no pass is to blame
    caveats: dict[str, str] = field(default_factory=dict)

    @property
    def rank(self) -> Rank:
        return rank(self.verdict, self.detail, self.caveats, self.disputed)

    @property
    def is_silent(self) -> bool:
        return self.verdict == Verdict.WRONG_RESULT


@dataclass(frozen=True)
class Fault:
    name: str  # backend/case, which is its folder
    measured: Measured
    signatures: list[Signature]
    sentence: str
    standing: str = FAULT
    same_as: str = ""  # the case, of the same backend, that is counted in its place
    why: str = ""  # it has that standing
    link: str = ""  # an upstream report of the same symptom
    related: str = ""  # one that differs in some detail

    @property
    def backend(self) -> str:
        return self.name.split("/")[0]

    @property
    def case(self) -> str:
        return self.name.split("/")[1]

    def text(self) -> str:
        read = {
            key: getattr(self, key) for key in ("sentence", "standing", "same_as", "why", "link", "related")
        }
        measured, ranked = asdict(self.measured), self.measured.rank
        caveats = {toml_value(words): kind for words, kind in measured.pop("caveats").items()}
        measured |= zip(_DERIVED, (self.measured.is_silent, ranked.severity, ranked.reason))
        tables = [toml_table("", read), *(toml_table("[[signatures]]", asdict(s)) for s in self.signatures)]
        tables.append(toml_table("[measured]  # by scripts/faults_page.py", measured))
        return "\n".join([*tables, toml_table("[measured.caveats]", caveats)] if caveats else tables)


def read_faults(root: Path = FAULTS) -> list[Fault]:
    """The worst first."""
    faults = {f"{folder.parent.name}/{folder.name}": _read(folder) for folder in root.glob("*/*/")}
    for fault in faults.values():
        if problem := _problem(fault, faults):
            raise InputError(f"{root / fault.name / RECORD}: {problem}")
    return sorted(faults.values(), key=lambda fault: (fault.measured.rank.place, fault.name))


def _read(folder: Path) -> Fault:
    try:
        record = tomllib.loads((folder / RECORD).read_text("utf-8"))
        measured = {key: value for key, value in record.pop("measured", {}).items() if key not in _DERIVED}
        signatures = [Signature(**table) for table in record.pop("signatures", [])]
        return Fault(f"{folder.parent.name}/{folder.name}", Measured(**measured), signatures, **record)
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"{folder / RECORD}: {error}") from None


def _problem(fault: Fault, faults: Mapping[str, Fault]) -> str:
    if fault.standing not in STANDINGS:
        return f"its standing must be one of {', '.join(STANDINGS)}"
    if fault.standing != FAULT and not fault.why:
        return "say in `why` why it is not counted as a fault"
    if (fault.standing == SAME_CAUSE) != bool(fault.same_as):
        return f"`same_as` and the standing {SAME_CAUSE} go together"
    other = faults.get(f"{fault.backend}/{fault.same_as}")
    if fault.same_as and (other is None or other.same_as):
        return f"`same_as` must name a case of {fault.backend} that has a cause of its own"
    return "" if fault.signatures else "it has no signature"


def toml_table(header: str, values: Mapping[str, Any]) -> str:
    lines = [f"{key} = {toml_value(value)}" for key, value in values.items() if value not in ("", [])]
    return "".join(f"{line}\n" for line in (header, *lines) if line)


def toml_value(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")  # TOML escapes as JSON does

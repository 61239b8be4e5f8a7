"""The verdicts."""

from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    PASS = "pass"
    UNSUPPORTED = "unsupported"
    INCONCLUSIVE = "inconclusive"
    WRONG_RESULT = "wrong-result"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out-of-memory"
    SLOW = "slow"

    @property
    def is_finding(self) -> bool:
        return self not in (Verdict.PASS, Verdict.UNSUPPORTED, Verdict.INCONCLUSIVE)

    @property
    def is_judged(self) -> bool:
        return self not in (Verdict.UNSUPPORTED, Verdict.INCONCLUSIVE)


@dataclass(frozen=True)
class Mismatch:
    """How an output is wrong: in its "count", "dtype" or "shape", or at its worst "value"."""

    aspect: str
    output: str
    expected: str
    actual: str
    index: tuple[int, ...] = ()
    allowed: float = 0.0
    wrong: int = 0
    total: int = 0

    def __str__(self) -> str:
        if self.aspect == "count":
            return f"expected {self.expected} outputs, got {self.actual}"
        if self.aspect != "value":
            return f"output {self.output}: expected {self.aspect} {self.expected}, got {self.actual}"
        return (
            f"output {self.output} at index {list(self.index)}: expected {self.expected}, got {self.actual}, "
            f"allowed error {self.allowed:.3g} ({self.wrong} of {self.total} elements are wrong)"
        )


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    detail: str = ""
    mismatch: Mismatch | None = None

"""How much a fault matters: by the harm that it does, and by how many users can meet it."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from graphfuzz.oracle.caveats import OPTION, Caveat
from graphfuzz.oracle.phrases import listed
from graphfuzz.oracle.verdict import Verdict

SEVERITIES = HIGH, MEDIUM, LOW = "high", "medium", "low"
_SILENT, _MEMORY = "a silent wrong result", "a memory error"
_HARMS = {  # the worst first
    Verdict.WRONG_RESULT: _SILENT,
    None: _MEMORY,
    Verdict.CRASH: "a crash",
    Verdict.TIMEOUT: "a hang",
    Verdict.OUT_OF_MEMORY: "a lack of memory",
    Verdict.ERROR: "an error",
    Verdict.SLOW: "a slowdown",
}
_MEMORY_SIGNS = re.compile(
    r"SIGSEGV|SIGBUS|Sanitizer|free\(\)|malloc|munmap|double free|corrupt|stack smashing|< this->size\(\)"
)


class Rank(NamedTuple):
    severity: str
    reason: str
    place: tuple[int, ...]  # the lowest is the worst


def rank(verdict: str, detail: str, caveats: Mapping[str, str], disputed: bool = False) -> Rank:
    if disputed:
        caveats = {**caveats, "no other implementation agrees with the expected result": Caveat.DOUBTFUL}
    is_memory_error = verdict == Verdict.CRASH and _MEMORY_SIGNS.search(detail)
    harm = _MEMORY if is_memory_error else _HARMS[Verdict(verdict)]
    if set(caveats.values()) - {Caveat.UNUSUAL}:
        severity = LOW
    elif harm in (_SILENT, _MEMORY):
        severity = MEDIUM if caveats else HIGH
    else:
        severity = LOW if caveats or verdict == Verdict.SLOW else MEDIUM
    place = SEVERITIES.index(severity), list(_HARMS.values()).index(harm), len(caveats)
    return Rank(severity, _reason(harm, caveats), place)


def _reason(harm: str, caveats: Mapping[str, str]) -> str:
    remarks = [words for words, kind in caveats.items() if kind in (Caveat.DELIBERATE, Caveat.DOUBTFUL)]
    needs = [words for words in caveats if words not in remarks]
    is_optional = Caveat.OPT_IN in caveats.values() or any(words.startswith(OPTION) for words in caveats)
    by_default = "" if is_optional else " under default options"
    where = f", seen only with {listed(needs)}" if needs else ", with ordinary types, shapes and values"
    return "; ".join([f"{harm.capitalize()}{by_default}{where}", *remarks]) + "."

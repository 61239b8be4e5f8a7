"""Compiling a program, making its calls, and judging them against eager's."""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

from graphfuzz_backends.pytorch.blame import causes
from graphfuzz_backends.pytorch.compare import Difference, first_difference
from graphfuzz_backends.pytorch.kernels import together
from graphfuzz_backends.pytorch.levels import Declined, Setup, compiled
from graphfuzz_backends.pytorch.observe import Call, observe
from graphfuzz_backends.pytorch.program import Code, Invalid, loaded
from graphfuzz_backends.pytorch.reference import Reference
from graphfuzz_backends.worker import REFERENCE_STAGE, enter

# Eager lacks a kernel or spots undefined behaviour; it does not call the program wrong.
_NO_REJECTION = re.compile(
    r"not implemented for|not supported|unsupported operation|currently|only supports?", re.I
)


@dataclass
class Trial:
    error: BaseException | None = None
    difference: Difference | None = None
    call: int = 0  # which one failed, counted from 1; 0 if the program has only one
    unjudged: str = ""  # why a failure does not count
    invalid: str = ""
    declined: str = ""
    acted: Sequence[str] = field(default_factory=list)
    share: float = 1  # of the output elements that were judged, over all calls

    @property
    def fails(self) -> bool:
        return bool(self.error or self.difference)

    @property
    def passes(self) -> bool:
        return not (self.fails or self.invalid or self.declined or self.unjudged)

    def reply(self) -> dict[str, Any]:
        fired = {"fired": dict.fromkeys(self.acted, True)}
        if self.declined:
            return {"error": f"Declined: {self.declined}", "log": ""}
        if self.error:
            *_, cause = causes(self.error)
            log = "".join(traceback.format_exception(type(cause), cause, cause.__traceback__, chain=False))
            # A bare assertion is known by its condition.
            said = str(cause).strip() or "".join(
                f.line or "" for f in traceback.extract_tb(cause.__traceback__)[-1:]
            )
            return fired | {"error": f"{type(cause).__name__}: {said}", "log": log}
        if self.difference:
            detail = f"call {self.call}: {self.difference}" if self.call else str(self.difference)
            return fired | {
                "judged": {"detail": detail, "call": self.call, "difference": asdict(self.difference)}
            }
        return fired | {"judged": {"detail": self.invalid or self.unjudged, "share": self.share}}


def trials(
    runs: Sequence[tuple[Code, Setup]], quick: bool, on_turn: Callable[[int], None], confirmed: bool = True
) -> list[Trial]:
    """If `quick`, their kernels are built in one file; otherwise it is stock torch.compile."""
    tasks = [partial(_trial, code, setup) for code, setup in runs]
    found = together(tasks, on_turn) if quick else [task() for task in tasks]
    # ATen may refuse a graph that only Inductor's own code was meant to run, so that code has the last word.
    doubted = [i for i, (_, setup) in enumerate(runs) if setup.level == "inductor-passes" and found[i].fails]
    if doubted and confirmed:
        whole = [(runs[i][0], replace(runs[i][1], level="inductor")) for i in doubted]
        for i, again in zip(doubted, trials(whole, quick, lambda j: on_turn(doubted[j]))):
            excuse = Trial(unjudged="the graph fails when ATen runs it, but not in Inductor's own code")
            found[i] = replace(again if again.fails else excuse, acted=found[i].acted)
    return found


def _trial(code: Code, setup: Setup) -> Trial:
    try:
        enter(REFERENCE_STAGE)
        reference, calls = Reference(code), []
        enter("compile")
        with loaded(code, "cuda" if setup.level.endswith("cuda") else "cpu") as program:
            reference.align(program)
            with compiled(program.model, replace(setup, options=program.options)) as function:
                for eager, call in zip(reference.calls, observe(program, function.call)):
                    calls.append(call)
                    if call.error and not eager.error:
                        break
                acted = list(function.acted)
    except Invalid as reason:
        return Trial(invalid=str(reason))
    except Exception as error:
        return Trial(error)
    try:
        return replace(judge(reference, calls), acted=acted)
    except Exception as error:  # no compiler has a part in that
        return Trial(unjudged=f"the reference fails: {type(error).__name__}: {error}")


def judge(reference: Reference, calls: Sequence[Call]) -> Trial:
    excuse, judged, shares = "", False, list[float]()
    for index, (eager, call) in enumerate(zip(reference.calls, calls)):
        number = index + 1 if len(reference.calls) > 1 else 0
        if isinstance(call.error, Declined):
            return Trial() if judged else Trial(declined=str(call.error))
        if eager.in_backward and eager.error:
            excuse = f"eager cannot differentiate it: {eager.error}"
        elif eager.error:
            if not call.error and (difference := _unrefused(reference, index)):
                return Trial(difference=difference, call=number)
        elif call.error:
            shadowed = reference.shadowed[index]
            if reason := shadowed.may_stop or shadowed.lost:
                return Trial(unjudged=f"{reason}; {type(call.error).__name__}")
            return Trial(call.error, call=number)
        elif first_difference(eager, call):
            shadowed = reference.shadowed[index]
            if shadowed.lost or shadowed.error:
                return Trial(unjudged=shadowed.lost or f"the reference fails: {shadowed.error}")
            if difference := first_difference(eager, call, shadowed):
                return Trial(difference=difference, call=number)
            finite = [bound.isfinite() for name, bound in shadowed.bounds.items() if name[:6] == "output"]
            shares.append(sum(int(x.sum()) for x in finite) / (sum(x.numel() for x in finite) or 1))
            if shares[-1]:
                judged = True
            else:
                excuse = "every output element is undefined or hangs on rounding"
        else:
            judged = True
            shares.append(1)
    return Trial(unjudged="" if judged else excuse, share=sum(shares) / len(shares) if shares else 1)


def _unrefused(reference: Reference, index: int) -> Difference | None:
    error, shadowed = reference.calls[index].error, reference.shadowed[index]
    lacking = isinstance(error, NotImplementedError) or _NO_REJECTION.search(str(error))
    if lacking or shadowed.lost or shadowed.may_stop or not shadowed.must_stop:
        return None
    return Difference(
        "answer", "", f"{type(error).__name__}: {str(error).partition(chr(10))[0]}", "an answer"
    )

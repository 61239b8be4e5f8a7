"""What the jobs that triage are doing, for the display of progress."""

from collections.abc import Sequence
from typing import NamedTuple

from graphfuzz.campaign.tasks import FailingCase
from graphfuzz.triage.steps import Step


class Triaging(NamedTuple):
    failure: FailingCase
    seconds: float  # so far
    step: Step | None  # None before the first, and from a job on a cluster


class Activity(NamedTuple):
    triaging: Sequence[Triaging] = ()
    is_finishing: bool = False  # no more cases will be made

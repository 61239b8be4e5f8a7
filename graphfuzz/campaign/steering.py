"""Steering generation away from what a backend declines, and from faults that keep recurring."""

from collections import Counter
from collections.abc import Collection
from random import Random

from graphfuzz.campaign.tasks import Knowledge
from graphfuzz.oracle.kind import Case

_SECOND_CHANCE = 0.02  # a decline may have been about one attribute, not the whole feature
_HITS_BEFORE_AVOIDING = 3
_MOST_SUSPECTS = 2
_LEAST_SHARE = 0.05


def feature_weights(supported: Counter[str], declined: Counter[str]) -> dict[str, float]:
    return {
        feature: (supported[feature] + _SECOND_CHANCE) / (supported[feature] + count)
        for feature, count in declined.items()
    }


def suspects(case: Case, place: str, supported: Collection[str]) -> set[str]:
    """The features to hold a refusal against."""
    if place and (named := case.features(place)):
        return named
    # The compiler names no node, or one that it made itself in expanding an operator.
    unproven = {feature for feature in case.features() if feature not in supported}
    return unproven if len(unproven) <= _MOST_SUSPECTS else set()


def avoids(knowledge: Knowledge, traits: frozenset[str], random: Random) -> bool:
    """Whether to draw another case: a known fault in this one would hide any other."""
    hits = max((hits for fault, hits in knowledge.faults if fault.traits <= traits), default=0)
    return hits > _HITS_BEFORE_AVOIDING and random.random() > max(_HITS_BEFORE_AVOIDING / hits, _LEAST_SHARE)

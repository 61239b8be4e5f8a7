"""Steering generation away from what a backend declines, and from faults that keep recurring."""

from collections import Counter
from random import Random

from graphfuzz.campaign.tasks import Knowledge
from graphfuzz.oracle.kind import Case

_SECOND_CHANCE = 0.15  # a decline may have been about one attribute, not the whole feature
_HITS_BEFORE_AVOIDING = 3
_MOST_SUSPECTS = 3
_DEADLY_COST = 20
_LEAST_SHARE = 0.01


def feature_weights(supported: Counter[str], declined: Counter[str]) -> dict[str, float]:
    """Squared, since a feature that is never run may still be credited with cases in which it folds away."""
    return {
        feature: ((supported[feature] + _SECOND_CHANCE) / (supported[feature] + count)) ** 2
        for feature, count in declined.items()
    }


def suspects(case: Case, place: str, supported: Counter[str]) -> set[str]:
    """The features to hold a refusal against."""
    if place and (named := case.features(place)):
        return named
    # The compiler names no node, or one that it made itself in expanding an operator.
    features = sorted(case.features(), key=lambda feature: (supported[feature], feature))
    # One that has run only a few times may have been folded away each time.
    unproven = {feature for feature in features if not supported[feature]} or set(features[:1])
    return unproven if len(unproven) <= _MOST_SUSPECTS else set()


def avoids(knowledge: Knowledge, traits: frozenset[str], random: Random) -> bool:
    """Whether to draw another case: a known fault in this one would hide any other."""
    matching = ((fault, hits) for fault, hits in knowledge.faults if fault.traits <= traits)
    # A fault that kills the worker costs as much as many cases.
    cost = max((hits * (_DEADLY_COST if fault.is_deadly else 1) for fault, hits in matching), default=0)
    return cost > _HITS_BEFORE_AVOIDING and random.random() > max(_HITS_BEFORE_AVOIDING / cost, _LEAST_SHARE)

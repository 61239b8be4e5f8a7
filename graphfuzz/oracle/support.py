"""Learning what a backend supports from what it declines."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import count

from graphfuzz.errors import InputError
from graphfuzz.oracle.check import check
from graphfuzz.oracle.kind import C, Case, Guidance
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.sandbox.worker import Worker

_SECOND_CHANCE = 0.15  # a decline may have been about one attribute, not the whole feature
_SECOND_CHANCE_OF_AN_OPERATOR = 0.7
_MOST_SUSPECTS = 3
_REDRAWS = 200


def feature_weights(supported: Counter[str], declined: Counter[str]) -> dict[str, float]:
    """Squared, since a feature that is never run may still be credited with cases in which it folds away."""

    def weights(ran: Counter[str], refused: Counter[str], doubt: float) -> dict[str, float]:
        return {name: ((ran[name] + doubt) / (ran[name] + count)) ** 2 for name, count in refused.items()}

    # On a slow compiler, it would take hours to see each form of a missing operator declined.
    forms_run, forms_declined = (Counter(map(any_form, +features)) for features in (supported, declined))
    operators = weights(forms_run, forms_declined, _SECOND_CHANCE_OF_AN_OPERATOR)
    proven = {feature: 1.0 for feature in +supported if any_form(feature) in operators}
    return operators | proven | weights(supported, declined, _SECOND_CHANCE)


def any_form(feature: str) -> str:
    """Such as "Conv" for "Conv-22:float64", whose weight holds for forms that were never tried."""
    return feature if " " in feature else feature.partition("-")[0]


def suspects(case: Case, place: str, supported: Counter[str]) -> set[str]:
    """The features to hold a refusal against."""
    if place and (named := case.features(place)):
        return named
    # The compiler names no node, or one that it made itself in expanding an operator.
    features = sorted(case.features(), key=lambda feature: (supported[feature], feature))
    # One that has run only a few times may have been folded away each time.
    unproven = {feature for feature in features if not supported[feature]} or set(features[:1])
    return unproven if len(unproven) <= _MOST_SUSPECTS else set()


def supported(seed: int, draw: Callable[[str, Guidance], C], workers: Sequence[Worker]) -> Iterator[C]:
    """An endless stream of cases that none of the workers declines."""
    accepted: Counter[str] = Counter()
    declined: Counter[str] = Counter()
    for index in count():
        for redraw in range(_REDRAWS):
            case = draw(
                f"{seed}/{index}" + "+" * redraw, Guidance(feature_weights(accepted, declined), accepted)
            )
            results = (check(case, worker, worker.release.levels[0]) for worker in workers)
            refusal = next((result for result in results if result.verdict == Verdict.UNSUPPORTED), None)
            if refusal is None:
                accepted.update(case.features())
                yield case
                break
            declined.update(suspects(case, refusal.outcome.place, accepted))
        else:
            raise InputError(f"the backend supports none of these cases: {refusal and refusal.detail}")

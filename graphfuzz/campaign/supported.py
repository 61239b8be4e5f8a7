"""A stream of cases that given backends support, learned by trying them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

from graphfuzz.campaign.steering import feature_weights, suspects
from graphfuzz.errors import InputError
from graphfuzz.graph.case import GraphCase
from graphfuzz.graph.generate.generator import generate
from graphfuzz.graph.generate.options import Options
from graphfuzz.oracle.check import check
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.sandbox.worker import Worker

_REDRAWS = 200


def supported_cases(seed: int, options: Options, workers: Sequence[Worker]) -> Iterator[GraphCase]:
    if workers:
        static = any(worker.backend.language != "onnx" for worker in workers)
        options = replace(
            options, max_opset=min(worker.release.max_opset for worker in workers), static=static
        )
    supported: Counter[str] = Counter()
    declined: Counter[str] = Counter()
    for index in count():
        for redraw in range(_REDRAWS):
            steering = feature_weights(supported, declined)
            usage = supported if workers else {}
            case = generate(
                f"{seed}/{index}" + "+" * redraw, replace(options, steering=steering, usage=usage)
            )
            results = (check(case, worker, worker.release.levels[0]) for worker in workers)
            refusal = next((result for result in results if result.verdict == Verdict.UNSUPPORTED), None)
            if refusal is None:
                supported.update(case.features())
                yield case
                break
            declined.update(suspects(case, refusal.outcome.place, supported))
        else:
            raise InputError(f"the backend supports none of these graphs: {refusal and refusal.detail}")

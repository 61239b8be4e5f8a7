"""The first node at which a compiled model diverges, and a small piece of the model that shows it."""

from bisect import bisect_left
from collections.abc import Collection

from graphfuzz.graph.case import GraphCase
from graphfuzz.graph.reference.plan import Step
from graphfuzz.graph.shrink.editor import Editor, edit
from graphfuzz.graph.shrink.structure import constant_values, cut
from graphfuzz.oracle.check import Result, check
from graphfuzz.sandbox.worker import Worker
from graphfuzz.triage.symptom import symptom

_FIRST_WINDOW = 4


def locate(case: GraphCase, worker: Worker, failure: Result) -> tuple[Step, GraphCase]:
    """The graph is cut off after a node. Exposing the nodes before it instead would stop their fusion."""
    constant = constant_values(case)
    steps = [
        step for step in case.run.plan.steps if not constant.issuperset(step.node.outputs)
    ] or case.run.plan.steps

    def piece(source: GraphCase, kept: Collection[Step]) -> GraphCase | None:
        return edit(source, keep_only, kept)()

    def keep_only(editor: Editor, kept: Collection[Step]) -> None:
        cut(editor, set(steps) - set(kept), None)
        # Also what both sides of the cut read: a node's result may feed no more than a Shape on this side.
        needed = {value for step in steps if step not in kept for value in step.reads}
        made = (value for step in kept for value in step.node.outputs)
        editor.set_outputs(
            editor.value(value) for value in made if value in needed or value.is_graph_output()
        )

    def fails(candidate: GraphCase | None) -> bool:
        result = candidate and check(candidate, worker, failure.level)
        return bool(result and result.verdict.is_finding and symptom(result) == symptom(failure))

    last = bisect_left(range(len(steps) - 1), True, key=lambda end: fails(piece(case, steps[: end + 1])))
    length = _FIRST_WINDOW
    while True:
        window = steps[max(last + 1 - length, 0) : last + 1]
        small = piece(case.recording({value for step in window for value in step.reads}), window)
        if small and (fails(small) or length > last):
            return steps[last], small.recording(None)
        if length > last:
            return steps[last], case.recording(None)
        length *= 2

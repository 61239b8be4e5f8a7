"""A case with seeded numbers in place of its large tensors, which a script can then draw in one line."""

from typing import Any

import onnx
from onnx.numpy_helper import from_array, to_array

from graphfuzz.errors import InputError
from graphfuzz.graph.case import GraphCase, in_turn
from graphfuzz.graph.loading import ModelLoading, make_case
from graphfuzz.oracle.literals import HANDY, formula, seeded


def with_seeded_numbers(case: GraphCase) -> GraphCase | None:
    """None if it has no such tensor, or if the result would be undefined."""
    if case.beside:
        return None
    replaced: list[Any] = []

    def stand_in(array: Any) -> Any:
        if array.size <= HANDY or formula(array):
            return array
        drawn = next((x for seed, (_, x) in enumerate(seeded(array)) if seed == len(replaced)), array)
        replaced.extend([] if drawn is array else [drawn])
        return drawn

    model = onnx.load_from_string(case.onnx_bytes)
    for tensor in model.graph.initializer:
        if (drawn := stand_in(array := to_array(tensor))) is not array:
            tensor.CopyFrom(from_array(drawn, tensor.name))
    input_sets = [{name: stand_in(x) for name, x in one.inputs.items()} for one in (case, *case.later)]
    if not replaced:
        return None
    try:
        cases = [make_case(model, inputs, ModelLoading()) for inputs in input_sets]
    except InputError:
        return None
    return None if any(one.run.breaches for one in cases) else in_turn(*cases).with_options(case.options)

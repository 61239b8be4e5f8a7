"""How models use results whose shapes depend on values: masks, distinct values and detected boxes."""

from math import prod

from graphfuzz.graph.generate.draft import Draft
from graphfuzz.graph.generate.patterns.registry import pattern
from graphfuzz.graph.ir.builder import Value
from graphfuzz_operators import Invalid
from graphfuzz_operators.dtypes import BOOL, FLOAT


def _input(g: Draft, *ranks: int) -> Value:
    if g.options.static:
        raise Invalid
    return g.input(*ranks)


def _mask(g: Draft, x: Value) -> Value:
    if x.dtype == BOOL:
        return x
    return g.node(g.choice("Greater", "Less"), x, g.choice(0, 1)) if g.chance(0.7) else g.other(x.shape, BOOL)


def _summed_up(g: Draft, y: Value) -> None:
    """By what takes any size."""
    name = g.choice("", "", "Shape", "Size", "ReduceSum", "Abs") if g.room > 0 else ""
    if name:
        g.node(name, y)


@pattern(None, weight=0.8)
def masked_elements(g: Draft) -> None:
    """`x[mask]` and `x[mask] = ...`."""
    x = _input(g, 1, 2, 2, 3)
    places = g.Transpose(g.NonZero(_mask(g, x)), perm=[1, 0])
    picked = g.GatherND(x, places)
    _summed_up(g, g.ScatterND(g.other(x.shape), places, picked) if g.chance(0.4) else picked)


@pattern(None, weight=0.6)
def masked_slices(g: Draft) -> None:
    x = _input(g, 1, 2, 3)
    axis = g.random.randrange(len(x.shape))
    if g.chance(0.4):
        places = g.NonZero(_mask(g, g.other((x.shape[axis],))))
        _summed_up(g, g.Gather(x, g.Squeeze(places, axes=[0]), axis=axis))
        return
    is_flat = g.chance(0.3)
    size = prod(x.shape) if is_flat else x.shape[axis]
    mask = _mask(g, x if len(x.shape) == 1 else g.other((size,)))
    if mask.name in g.constants:
        raise Invalid  # its contents are drawn later, so the result would pass for one of a fixed shape
    spelled = None if is_flat else g.choice(axis, axis - len(x.shape))
    _summed_up(g, g.Compress(x, condition=g.known(mask, [True] * size), axis=spelled))


@pattern(None, weight=0.6)
def distinct_values(g: Draft) -> None:
    """Rounded, so that some repeat; and put back in their places."""
    x = _input(g, 1, 1, 2, 3)
    axis = g.choice(None, g.random.randrange(-len(x.shape), len(x.shape)))
    x = g.node(g.choice("Round", "Sign"), x) if x.dtype.is_floating_point() else x
    values, _, inverse, counts = g.Unique(x, axis=axis, sorted=g.choice(None, 0, 1), outputs=4)
    g.Gather(values, inverse, axis=axis) if g.chance(0.7) else g.Gather(counts, inverse)


@pattern(weight=0.6)
def detected_boxes(g: Draft) -> None:
    scores = _input(g, 3)
    batches, _, count = scores.shape
    boxes = g.other((batches, count, 4), FLOAT)
    selected = g.NonMaxSuppression(
        boxes,
        g.maybe(g.Sigmoid, scores),
        max_output_boxes_per_class=[g.choice(2, 5, 100)],
        iou_threshold=[g.choice(0.1, 0.3, 0.45)],
        score_threshold=g.choice(None, [0.3]),
    )
    if g.chance(0.5):
        _summed_up(g, g.GatherND(scores, selected))
    else:
        _summed_up(g, g.Gather(boxes, g.Gather(selected, g.constant(2), axis=1), axis=1))

"""Parts of transformers, in just the form that ONNX Runtime fuses."""

from math import sqrt

from graphfuzz.graph.generate.draft import Draft
from graphfuzz.graph.generate.patterns.layers import bias, dense, layer_norm_by_hand
from graphfuzz.graph.generate.patterns.layout import size_of
from graphfuzz.graph.generate.patterns.registry import pattern
from graphfuzz.graph.ir.builder import Value
from graphfuzz_operators import Invalid
from graphfuzz_operators.domains import Interval
from graphfuzz_operators.dtypes import BOOL, INT64

_AXES_AS_ATTRIBUTES = (11, 12)  # the only Unsqueeze that ONNX Runtime knows in a mask


def normalized(g: Draft, x: Value) -> Value:
    if g.opset < 17:
        return layer_norm_by_hand(g, x)
    return g.LayerNormalization(x, g.weight(x.shape[-1:]), g.weight(x.shape[-1:]), axis=-1)


def projection(g: Draft, width: int, columns: int) -> Value:
    """As small as trained weights. Larger ones give one key all the attention, which hides any error."""
    return g.weight((width, columns), within=Interval(-1 / width, 1 / width))


def self_attention(g: Draft, x: Value, heads: int) -> Value:
    """As BERT's exporters write it. Its mask holds only zeros and ones, as a fused kernel may assume."""
    batch, length, width = x.shape

    def projected(y: Value) -> Value:
        return bias(g, g.MatMul(y, projection(g, width, width)))

    def split(*perm: int) -> Value:
        return g.Transpose(g.Reshape(projected(x), shape=[0, 0, heads, width // heads]), perm=list(perm))

    scores = g.Div(g.MatMul(split(0, 2, 1, 3), split(0, 2, 3, 1)), sqrt(width // heads))
    mask = g.Cast(g.other((batch, length), BOOL, constant=0), to=int(INT64))
    mask = g.Cast(g.Unsqueeze(g.Unsqueeze(mask, axes=[1]), axes=[2]), to=int(x.dtype))
    weights = g.Softmax(g.Add(scores, g.Mul(g.Sub(1, mask), -10000)), axis=3)
    joined = g.Transpose(g.MatMul(weights, split(0, 2, 1, 3)), perm=[0, 2, 1, 3])
    return g.Add(projected(g.Reshape(joined, shape=[0, 0, width])), x)


def _sizes(g: Draft) -> tuple[int, int, int, int]:
    """The batch, the length, the heads, and the width of them all."""
    heads = g.choice(1, 2, 3)
    return g.choice(2, 3), g.choice(5, 7), heads, heads * g.choice(4, 8)


@pattern(weight=1.2, fires="AttentionFusion", opsets=_AXES_AS_ATTRIBUTES, whole=True)
def encoder_attention(g: Draft) -> None:
    batch, length, heads, width = _sizes(g)
    self_attention(g, normalized(g, g.input(shape=(batch, length, width))), heads)
    g.symbolic(batch, length)  # or each product with its bias becomes a Gemm first


@pattern(weight=0.7, fires="EmbedLayerNormFusion", opsets=_AXES_AS_ATTRIBUTES, whole=True)
def embeddings(g: Draft) -> None:
    batch, length, heads, width = _sizes(g)

    words, segments = (
        g.confined(g.other((batch, length), INT64, constant=0), Interval(0, n)) for n in (6, 1)
    )
    places = g.Unsqueeze(g.Range(start=0, limit=size_of(g, words, 1), delta=1), axes=[0])
    places = g.Expand(places, shape=g.known(g.Shape(words), [batch, length]))
    found = [g.Gather(g.weight((rows, width)), x) for rows, x in ((7, words), (16, places), (2, segments))]
    self_attention(g, normalized(g, g.Add(g.Add(found[0], found[1]), found[2])), heads)
    g.symbolic(batch, length)


@pattern(weight=1.5, fires="EmbedLayerNormFusion")
def embeddings_before_fused_attention(g: Draft) -> None:
    """With its positions folded into a constant. Gather also counts from the end."""
    if g.lead:
        raise Invalid
    batch, length, heads, width = _sizes(g)
    shape, least = (g.choice(1, batch), length), g.choice(0, 0, 0, -2)
    words, segments = (
        g.Gather(g.weight((rows, width)), g.confined(g.other(shape, INT64, 0), Interval(least, rows - 1)))
        for rows in (7, 2)
    )
    x = normalized(g, g.Add(g.Add(words, g.weight((1, length, width))), segments))
    weights = projection(g, width, 3 * width), g.weight((3 * width,))
    g.Add(g.node("com.microsoft.Attention", x, *weights, num_heads=heads), x)


@pattern(weight=2, fires="SkipLayerNormFusion")
def skip_layer_norm(g: Draft) -> None:
    x = g.input(3)
    x = g.choice(lambda: x, lambda: bias(g, x), lambda: bias(g, dense(g, x)))()
    normalized(g, g.Add(x, g.other(x.shape)))


@pattern(weight=2, fires="BiasSkipLayerNormFusion")
def bias_before_a_skip(g: Draft) -> None:
    """With the bias first, which the skip's own fusion leaves outside."""
    batch, length, _, width = _sizes(g)
    x = g.MatMul(g.input(shape=(batch, length, width)), g.weight((width, width)))
    normalized(g, g.Add(g.Add(g.weight((width,)), x), g.other(x.shape)))
    g.symbolic(batch, length)

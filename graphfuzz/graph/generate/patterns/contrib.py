"""ONNX Runtime's own operators, as an optimized model holds them, beside what it may fuse with them next."""

from graphfuzz.graph.generate.draft import Draft
from graphfuzz.graph.generate.patterns.layers import activation, bias, dense
from graphfuzz.graph.generate.patterns.layout import size_of
from graphfuzz.graph.generate.patterns.registry import pattern
from graphfuzz.graph.generate.patterns.transformers import normalized, projection
from graphfuzz.graph.ir.builder import Value
from graphfuzz_operators.dtypes import INT64
from graphfuzz_operators.vendor import MICROSOFT, qualified

_LAYER_NORM_OPSETS = (17, 18, 21)  # by hand, it would take more nodes than a graph has


def _own(name: str) -> str:
    return qualified(MICROSOFT, name)


@pattern(weight=0.4, fires="EmbedLayerNormFusion", opsets=_LAYER_NORM_OPSETS)
def embeddings_before_attention(g: Draft) -> None:
    """The positions are folded into a constant. The ids are any that Gather takes."""
    batch, length, heads = g.choice(1, 1, 2), g.choice(2, 3, 5), g.choice(1, 2)
    width = heads * g.choice(2, 4, 8)

    def embedded(rows: int) -> Value:
        return g.Gather(g.weight((rows, width)), g.other((batch, length), INT64, constant=0))

    x = g.Add(embedded(g.dim()), g.weight((g.choice(1, batch), length, width)))
    x = normalized(g, g.Add(x, embedded(2)) if g.chance(0.7) else x)
    weights = projection(g, width, 3 * width), g.weight((3 * width,))
    g.Add(g.node(_own("Attention"), x, *weights, num_heads=heads), x)


@pattern(weight=0.3, fires="BiasSkipLayerNormFusion")
def bias_before_a_fused_skip(g: Draft) -> None:
    x = dense(g, g.input(3))
    g.symbolic(*x.shape[:2])  # or the product with its bias becomes a Gemm first
    terms = g.random.sample([bias(g, x), g.other(x.shape)], 2)
    name, vectors = g.choice(
        *[("SkipLayerNormalization", n) for n in (1, 2, 2, 3)], ("SkipSimplifiedLayerNormalization", 1)
    )
    parameters = (g.weight(x.shape[-1:]) for _ in range(vectors))
    g.node(_own(name), *terms, *parameters, epsilon=1e-5, outputs=g.choice(1, 1, 4))


@pattern(weight=0.3, fires="BiasGeluFusion")
def bias_before_a_fused_gelu(g: Draft) -> None:
    g.any_of(bias(g, g.input(2, 3)), _own("Gelu"), _own("FastGelu"))


@pattern(weight=0.4, fires="MatmulTransposeFusion MatMulScaleFusion")
def around_a_fused_product(g: Draft) -> None:
    x = g.input(2, 3, 4)
    *batch, rows, columns = range(len(x.shape))
    first, *others = *batch, rows
    orders = [*batch, columns, rows], [*others, first, columns], [*others, columns, first]
    x = g.Transpose(x, perm=g.choice(*orders)) if g.chance(0.7) else g.Mul(x, 0.5)
    g.maybe(g.choice(g.Mul, g.Div), g.any_of(x, _own("FusedMatMul")), 4)


@pattern(weight=0.3, fires="NchwcTransformer")
def fused_residual_convolution(g: Draft) -> None:
    """With channels enough for the blocked layout, and a residual that is the node's own operand or not."""
    channels, kernel = g.choice(3, 8, 16), g.choice(1, 3)
    x = g.input(shape=(1, channels, g.choice(3, 4), g.choice(3, 5)))
    operands = [x, g.weight((channels, channels, kernel, kernel)), g.choice(g.weight((channels,)), None)]
    operands += [x] if g.chance(0.5) else []
    fused = g.choice("Relu", "Tanh", None)
    y = g.node(_own("FusedConv"), *operands, pads=[kernel // 2] * 4, activation=fused)
    g.maybe(lambda y: activation(g, y), g.maybe(g.Add, y, x))


@pattern(weight=0.3)
def grouped_heads(g: Draft) -> None:
    """Random dims are seldom wide enough for several heads in each of several groups."""
    width = g.choice(3, 4, 6, 8) * g.choice(8, 16)
    g.any_of(g.input(shape=(g.choice(1, 1, 2), g.choice(1, 1, 2, 5), width)), _own("GroupQueryAttention"))


@pattern(weight=0.05)
def fused_range_of_a_dim(g: Draft) -> None:
    x = g.input(1, 2, 3)
    g.Gather(x, g.node(_own("Range"), start=0, limit=size_of(g, x, 0), delta=g.choice(None, 1, 2)))

"""Products, convolutions, pools and normalizations."""

import re
from collections.abc import Sequence
from math import prod

from onnx_ir import DataType

from graphfuzz.graph.formats.jax_rules.site import Rule, Site, keywords, template
from graphfuzz.oracle.check import Untranslatable
from graphfuzz_operators.dtypes import LIMITS
from graphfuzz_operators.windows import Window, extent, steps, windows


def _gemm(s: Site, a: str, b: str, bias: str | None = None) -> str:
    def times(factor: float, x: str) -> str:
        return x if factor == 1 else f"{factor if s.is_float else int(factor)} * ({x})"

    product = times(s.alpha, f"{a}{'.T' * bool(s.transA)} @ {b}{'.T' * bool(s.transB)}")
    return f"{product} + {times(s.beta, bias)}" if bias else product


def _einsum(s: Site, *operands: str) -> str:
    equation = re.sub(r"[^A-Za-z.,>-]", "", s.equation)
    own_dtype = keywords(preferred_element_type=None if s.is_float else s.result_dtype)
    return f'jnp.einsum("{equation}", {", ".join(operands)}{own_dtype})'


def _unless_ones(numbers: Sequence[int]) -> tuple[int, ...] | None:
    return tuple(numbers) if set(numbers) != {1} else None


def _convolved(
    s: Site, x: str, w: str, strides: Sequence[int], pads: list[tuple[int, int]], **dilations: Sequence[int]
) -> str:
    more = keywords(
        **{name: _unless_ones(numbers) for name, numbers in dilations.items()},
        feature_group_count=s.group if s.group != 1 else None,
    )
    return f"lax.conv_general_dilated({x}, {w}, {tuple(strides)}, {pads}{more})"


def _convolve(s: Site, x: str, w: str, bias: str | None = None) -> str:
    axes = windows(s.call, s.shape_of()[2:], s.shape_of(1)[2:])
    pads, dilations = [(a.before, a.after) for a in axes], [a.dilation for a in axes]
    y = _convolved(s, x, w, [a.stride for a in axes], pads, rhs_dilation=dilations)
    return f"{s.let(y)} + {s.per_channel(bias, 2)}" if bias else y


def _convolve_transposed(s: Site, x: str, w: str, bias: str | None = None) -> str:
    channels, filters, *kernel = s.shape_of(1)
    strides, dilations, _ = steps(s.call, len(kernel))
    crops = s.op.crops(s.call, s.shape_of()[2:], kernel)
    margins = (extent(size, dilation) - 1 for size, dilation in zip(kernel, dilations))
    pads = [(margin - before, margin - after) for margin, (_, before, after) in zip(margins, crops)]
    w = f"jnp.flip({w}, {tuple(range(2, s.rank))})"
    if s.group == 1:
        w += ".swapaxes(0, 1)"
    else:
        w += f".reshape({(s.group, channels // s.group, filters, *kernel)}).swapaxes(1, 2)"
        w += f".reshape({(s.group * filters, channels // s.group, *kernel)})"
    y = _convolved(s, x, s.let(w), [1] * len(kernel), pads, lhs_dilation=strides, rhs_dilation=dilations)
    return f"{s.let(y)} + {s.per_channel(bias, 2)}" if bias else y


def _pooled(x: str, start: str, function: str, axes: Sequence[Window]) -> str:
    sizes, strides = (1, 1, *(a.kernel for a in axes)), (1, 1, *(a.stride for a in axes))
    pads = [(0, 0), (0, 0), *((a.before, max(a.overhang, 0)) for a in axes)]
    padding = pads if any(map(any, pads)) else '"VALID"'
    dilation = keywords(window_dilation=_unless_ones((1, 1, *(a.dilation for a in axes))))
    return f"lax.reduce_window({x}, {start}, {function}, {sizes}, {strides}, {padding}{dilation})"


def _max_pool(s: Site, x: str) -> str:
    if len(s.results) > 1:
        raise Untranslatable("graphfuzz has no JAX form of MaxPool's indices")
    lowest = "-jnp.inf" if s.is_float else s.scalar(LIMITS[s.call.dtype][0])
    return _pooled(x, lowest, "lax.max", s.op.axes(s.call))


def _average_pool(s: Site, x: str) -> str:
    axes = s.op.axes(s.call)
    total = s.let(_pooled(x, "0.0", "lax.add", axes))
    if s.count_include_pad:
        axes = [a._replace(size=a.size + a.before + a.after, before=0, after=0) for a in axes]
    if all(not a.before and a.overhang <= 0 for a in axes):
        return f"{total} / {prod(a.kernel for a in axes)}"
    ones = f"jnp.ones({(1, 1, *(a.size for a in axes))}, {s.result_dtype})"
    return f"{total} / {s.let(_pooled(ones, '0.0', 'lax.add', axes))}"


def _norm_pool(s: Site, x: str) -> str:
    return f"{_pooled(f'jnp.abs({x}) ** {s.p}', '0.0', 'lax.add', s.op.axes(s.call))} ** (1 / {s.p})"


def _globally(s: Site, function: str, x: str) -> str:
    return f"jnp.{function}({x}, {tuple(range(2, s.rank))}, keepdims=True)"


def _standardized(s: Site, x: str, axes: Sequence[int]) -> tuple[str, str, str]:
    """With the mean and the inverse of the deviation."""
    mean = s.let(f"jnp.mean({x}, {tuple(axes)}, keepdims=True)")
    inverse = s.let(
        f"lax.rsqrt(jnp.mean(({x} - {mean}) ** 2, {tuple(axes)}, keepdims=True) + {s['epsilon']})"
    )
    return f"({x} - {mean}) * {inverse}", mean, inverse


def _widened(s: Site, x: str) -> str:
    """Statistics of half precision are taken in float32, as layer libraries do."""
    return x if s.call.dtype.itemsize > 2 else s.let(f"{x}.astype(jnp.float32)")


def _narrowed(s: Site, y: str) -> str:
    return y if s.call.dtype.itemsize > 2 else f"({y}).astype({s.result_dtype})"


def _layer_norm(s: Site, x: str, scale: str, bias: str | None = None) -> list[str]:
    y, *statistics = _standardized(s, _widened(s, x), range(s.axis % s.rank, s.rank))
    if s.call.dtype == DataType.DOUBLE:
        statistics = [f"{one}.astype(jnp.float32)" for one in statistics]
    return [_narrowed(s, f"{y} * {scale}" + (f" + {bias}" if bias else "")), *statistics]


def _rms_norm(s: Site, x: str, scale: str) -> str:
    x, axes = _widened(s, x), tuple(range(s.axis % s.rank, s.rank))
    return _narrowed(
        s, f"{x} * lax.rsqrt(jnp.mean({x} * {x}, {axes}, keepdims=True) + {s['epsilon']}) * {scale}"
    )


def _group_norm(s: Site, x: str, scale: str, bias: str) -> str:
    shape, x = s.shape_of(), _widened(s, x)
    if (groups := s.call.attributes.get("num_groups")) is None:
        y = _standardized(s, x, range(2, s.rank))[0]
    else:
        grouped = s.let(f"{x}.reshape({(shape[0], groups, prod(shape[1:]) // groups)})")
        y = f"({_standardized(s, grouped, [2])[0]}).reshape({shape})"
    return _narrowed(s, f"{y} * {s.per_channel(scale, 1)} + {s.per_channel(bias, 2)}")


def _batch_norm(s: Site, x: str, *parameters: str) -> str:
    scale, bias, mean, variance = (s.per_channel(name, place) for place, name in enumerate(parameters, 1))
    normalized = s.let(f"({x} - {mean}) * lax.rsqrt({variance} + {s['epsilon']})")
    return f"{normalized} * {scale} + {bias}"


def _unit_norm(s: Site, x: str) -> str:
    norm = s.let(f"jnp.linalg.norm({x}, {s.p}, {s.axis}, keepdims=True)")
    return f"{x} / jnp.where({norm} == 0, 1, {norm})"


def _local_response(s: Site, x: str) -> str:
    sizes = (1, s.size, *[1] * (s.rank - 2))
    squares = s.let(f'lax.reduce_window({x} * {x}, 0.0, lax.add, {sizes}, {(1,) * s.rank}, "SAME")')
    return f"{x} / ({s['bias']} + {s['alpha']} / {s.size} * {squares}) ** {s['beta']}"


RULES: dict[str, Rule] = {
    "MatMul": template("{0} @ {1}"),
    "Gemm": _gemm,
    "Einsum": _einsum,
    "Conv": _convolve,
    "ConvTranspose": _convolve_transposed,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "LpPool": _norm_pool,
    "GlobalMaxPool": lambda s, x: _globally(s, "max", x),
    "GlobalAveragePool": lambda s, x: _globally(s, "mean", x),
    "GlobalLpPool": lambda s, x: f"{_globally(s, 'sum', f'jnp.abs({x}) ** {s.p}')} ** (1 / {s.p})",
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _rms_norm,
    "InstanceNormalization": _group_norm,
    "GroupNormalization": _group_norm,
    "BatchNormalization": _batch_norm,
    "LpNormalization": _unit_norm,
    "LRN": _local_response,
}

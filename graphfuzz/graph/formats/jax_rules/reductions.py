"""Reductions, cumulative sums, sorts, and what else works along an axis."""

from math import inf, prod

from graphfuzz.graph.formats.jax_rules.site import Rule, Site, dtype_source, keywords, numbers, subscript
from graphfuzz_operators.dtypes import LIMITS


def _over(s: Site) -> str:
    return f"{tuple(s.op.axes(s.call, s.rank))}{keywords(keepdims=bool(s.keepdims) or None)}"


def _own_dtype(s: Site) -> str:
    """jax.numpy would widen an integer."""
    return "" if s.is_float else keywords(dtype=s.result_dtype)


def _sum(s: Site, x: str) -> str:
    return f"jnp.sum({x}, {_over(s)}{_own_dtype(s)})"


def _mean(s: Site, x: str) -> str:
    if s.is_float:
        return f"jnp.mean({x}, {_over(s)})"
    count = prod(s.shape_of()[axis] for axis in s.op.axes(s.call, s.rank))
    return f"lax.div({_sum(s, x)}, jnp.array({max(count, 1)}).astype({s.result_dtype}))"


def _extremum(function: str) -> Rule:
    def rule(s: Site, x: str) -> str:
        initial = None
        if 0 in s.shape_of():
            initial = numbers(((-inf, inf) if s.is_float else LIMITS[s.call.dtype])[function == "min"])
        return f"jnp.{function}({x}, {_over(s)}{keywords(initial=initial)})"

    return rule


def _cumulative(function: str, neutral: int) -> Rule:
    def rule(s: Site, x: str) -> str:
        axis = s.op.axis(s.call, s.rank)
        if s.exclusive and s.shape_of()[axis]:
            shift = [
                ((-1, 1, 0) if s.reverse else (1, -1, 0)) if n == axis else (0, 0, 0) for n in range(s.rank)
            ]
            x = s.let(f"lax.pad({x}, {s.scalar(neutral)}, {shift})")
        return f"lax.{function}({x}, {axis}{keywords(reverse=bool(s.reverse) or None)})"

    return rule


def _place_of(function: str) -> Rule:
    def rule(s: Site, x: str) -> str:
        along = f"{s.axis}{keywords(keepdims=bool(s.keepdims) or None)}"
        if s.call.attributes.get("select_last_index"):
            return f"{s.shape_of()[s.axis] - 1} - jnp.{function}(jnp.flip({x}, {s.axis}), {along})"
        return f"jnp.{function}({x}, {along})"

    return rule


def _top(s: Site, x: str) -> list[str]:
    axis, count, largest = s.axis % s.rank, s.op.count(s.call), s.call.attributes.get("largest") != 0
    if largest and axis == s.rank - 1:
        top = s.let(f"lax.top_k({x}, {count})")
        return [f"{top}[0]", f"{top}[1].astype(jnp.int64)"]
    along = f"{x}, {axis}{keywords(descending=largest or None)}"
    return [subscript(f"jnp.{function}({along})", axis, f":{count}") for function in ("sort", "argsort")]


def _rows(text: str) -> Rule:
    """Before opset 13, a row is all the axes from the given one on."""

    def rule(s: Site, x: str) -> str:
        shape, axis, dtype = s.shape_of(), s.axis % s.rank, dtype_source(s.call.dtype)
        if s.opset >= 13 or axis == s.rank - 1:
            return text.format(x=x, axis=axis, size=shape[axis], dtype=dtype)
        flat = prod(shape[:axis]), prod(shape[axis:])
        return f"{text.format(x=f'{x}.reshape({flat})', axis=1, size=flat[1], dtype=dtype)}.reshape({shape})"

    return rule


RULES: dict[str, Rule] = {
    "ReduceSum": _sum,
    "ReduceMean": _mean,
    "ReduceMax": _extremum("max"),
    "ReduceMin": _extremum("min"),
    "ReduceProd": lambda s, x: f"jnp.prod({x}, {_over(s)}{_own_dtype(s)})",
    "ReduceL1": lambda s, x: _sum(s, f"jnp.abs({x})"),
    "ReduceSumSquare": lambda s, x: _sum(s, f"{x} * {x}"),
    "ReduceL2": lambda s, x: f"jnp.sqrt({_sum(s, f'{x} * {x}')})",
    "ReduceLogSum": lambda s, x: f"jnp.log({_sum(s, x)})",
    "ReduceLogSumExp": lambda s, x: f"jax.nn.logsumexp({x}, {_over(s)})",
    "CumSum": _cumulative("cumsum", 0),
    "CumProd": _cumulative("cumprod", 1),
    "LogCumSumExp": lambda s, x: f"lax.cumlogsumexp({x}, {s.axis % s.rank})",
    "ArgMax": _place_of("argmax"),
    "ArgMin": _place_of("argmin"),
    "TopK": _top,
    "Softmax": _rows("jax.nn.softmax({x}, {axis})"),
    "LogSoftmax": _rows("jax.nn.log_softmax({x}, {axis})"),
    "Hardmax": _rows("jax.nn.one_hot(jnp.argmax({x}, {axis}), {size}, dtype={dtype}, axis={axis})"),
}

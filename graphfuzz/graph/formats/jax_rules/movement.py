"""Operators that make, move, select or scatter elements."""

from graphfuzz.graph.formats.jax_rules.site import (
    Rule,
    Site,
    array_source,
    dtype_source,
    keywords,
    numbers,
    subscript,
)

_SCATTERS = {"add": "add", "mul": "multiply", "max": "max", "min": "min"}


def _reshape(s: Site, x: str) -> str:
    return f"{x}.reshape({s.result_shape})"


def _slice(s: Site, x: str) -> str:
    parts = [":"] * s.rank
    for axis, start, count, step in s.op.runs(s.call, s.shape_of()):
        step = step if count > 1 else 1
        end = start + (count - 1) * step + (1 if step > 0 else -1)
        text = f"{start}:{end if end >= 0 else ''}" + (f":{step}" if step != 1 else "")
        parts[axis] = text if count else ":0"
    return f"{x}[{', '.join(parts)}]" if parts else x


def _split(s: Site, x: str) -> list[str]:
    axis, start, parts = s.axis % s.rank, 0, []
    for result in s.results:
        parts.append(subscript(x, axis, f"{start}:{(start := start + result.shape[axis])}"))
    return parts


def _pad(s: Site, x: str, value: str | None = None) -> str:
    amounts = s.op.amounts(s.call, s.rank)
    if s.mode == "constant":
        fill = s.reshaped(value, 1, ()) if value else s.scalar(s.call.attributes.get("value") or 0)
        return f"lax.pad({x}, {fill}, {[(*pair, 0) for pair in amounts]})"
    if any(amount < 0 for pair in amounts for amount in pair):
        x += f"[{', '.join(f'{max(-a, 0)}:{n + min(b, 0)}' for n, (a, b) in zip(s.shape_of(), amounts))}]"
    mode = {"edge": "edge", "wrap": "wrap"}.get(s.mode, "reflect")
    return f'jnp.pad({x}, {[(max(a, 0), max(b, 0)) for a, b in amounts]}, "{mode}")' if amounts else x


def _trilu(s: Site, x: str) -> str:
    diagonal = s.k[0] if isinstance(s.k, list) else s.k or 0
    return f"jnp.{'triu' if s.upper else 'tril'}({x}, {diagonal})"


def _depth_to_space(s: Site, x: str) -> str:
    (n, channels, height, width), size = s.shape_of(), s.blocksize
    depth = channels // size**2
    if s.call.attributes.get("mode") == "CRD":
        blocks, order = (n, depth, size, size, height, width), (0, 1, 4, 2, 5, 3)
    else:
        blocks, order = (n, size, size, depth, height, width), (0, 3, 4, 1, 5, 2)
    return _reshape(s, f"{x}.reshape({blocks}).transpose({order})")


def _space_to_depth(s: Site, x: str) -> str:
    (n, channels, height, width), size = s.shape_of(), s.blocksize
    blocks = (n, channels, height // size, size, width // size, size)
    order = (0, 1, 3, 5, 2, 4) if s.call.attributes.get("mode") == "CRD" else (0, 3, 5, 1, 2, 4)
    return _reshape(s, f"{x}.reshape({blocks}).transpose({order})")


def _places(s: Site, indices: str) -> str:
    """Of the elements that `indices` picks along the axis."""
    grid = s.let(f"jnp.indices({s.shape_of(1)}, sparse=True)") if s.rank > 1 else ""
    return ", ".join(indices if axis == s.axis % s.rank else f"{grid}[{axis}]" for axis in range(s.rank))


def _tuples(s: Site, indices: str) -> str:
    return ", ".join(f"{indices}[..., {column}]" for column in range(s.shape_of(1)[-1])) or "..."


def _gather_elements(s: Site, x: str, indices: str) -> str:
    if all(a == b for axis, (a, b) in enumerate(zip(s.shape_of(), s.shape_of(1))) if axis != s.axis % s.rank):
        return f"jnp.take_along_axis({x}, {indices}, {s.axis})"
    return f"{x}[{_places(s, indices)}]"


def _gather_tuples(s: Site, x: str, indices: str) -> str:
    if not (batch_dims := s.call.attributes.get("batch_dims")):
        return f"{x}[{_tuples(s, indices)}]"
    function = f"lambda x, i: x[{_tuples(s, 'i')}]"
    return f"{'jax.vmap(' * batch_dims}{function}{')' * batch_dims}({x}, {indices})"


def _scatter(s: Site, x: str, places: str, updates: str) -> str:
    return f"{x}.at[{places}].{_SCATTERS.get(s.call.attributes.get('reduction', ''), 'set')}({updates})"


def _scatter_elements(s: Site, x: str, indices: str, updates: str) -> str:
    return _scatter(s, x, _places(s, indices), updates)


def _update_cache(s: Site, cache: str, update: str, starts: str | None = None) -> str:
    axis = s.axis % s.rank
    if starts is None:
        return f"lax.dynamic_update_slice_in_dim({cache}, {update}, 0, {axis})"
    write = f"lax.dynamic_update_slice_in_dim(row, new, start, {axis - 1})"
    if s.mode == "circular":
        places = f"(start + jnp.arange({s.shape_of(1)[axis]})) % {s.shape_of()[axis]}"
        write = f"{subscript('row.at', axis - 1, places)}.set(new)"
    return f"jax.vmap(lambda row, new, start: {write})({cache}, {update}, {starts})"


def _one_hot(s: Site, x: str, values: str) -> str:
    depth = s.op.depth(s.call)
    whole = s.let(f"{x}.astype(jnp.int64)")
    hot = f"jax.nn.one_hot(jnp.where({whole} < 0, {whole} + {depth}, {whole}), {depth}, dtype=bool"
    return f"jnp.where({hot}, axis={s.axis % (s.rank + 1)}), {values}[1], {values}[0])"


def _compress(s: Site, x: str) -> str:
    kept = [place for place, keep in enumerate(s.condition) if keep]
    return f"jnp.take({x}, jnp.array({kept}, int){keywords(axis=s.axis)})"


def _reverse_sequence(s: Site, x: str, lengths: str) -> str:
    times = s.let(f"jnp.arange({s.shape_of()[s.time_axis]})[:, None]")
    sources = f"jnp.where({times} < {lengths}, {lengths} - 1 - {times}, {times})"
    batches = f"jnp.arange({s.shape_of()[1 - s.time_axis]})"
    return f"{x}[{batches}[:, None], {sources}.T]" if s.time_axis else f"{x}[{sources}, {batches}]"


def _dropout(s: Site, x: str) -> list[str]:
    return [x, *(f"jnp.ones({s.result_shape}, {dtype_source(mask.dtype)})" for mask in s.results[1:])]


def _filled(s: Site) -> str:
    value = 0 if s.value is None else s.value.numpy().item()
    return f"jnp.full({s.result_shape}, {numbers(value)}, {s.result_dtype})"


def _shape(s: Site, x: str) -> str:
    start, end = map(s.call.attributes.get, ("start", "end"))
    return f"jnp.array({list(s.shape_of()[start:end])}, jnp.int64)"


RULES: dict[str, Rule] = {
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), _reshape),
    "Transpose": lambda s, x: f"{x}.transpose({tuple(s.op.order(s.call, s.rank))})",
    "Expand": lambda s, x: f"jnp.broadcast_to({x}, {s.result_shape})",
    "Tile": lambda s, x: f"jnp.tile({x}, {tuple(s.repeats)})",
    "Concat": lambda s, *parts: f"jnp.concatenate([{', '.join(parts)}], {s.axis})",
    "Slice": _slice,
    "Split": _split,
    "Pad": _pad,
    "Trilu": _trilu,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
    "Gather": lambda s, x, indices: subscript(x, s.axis % s.rank, indices),
    "GatherElements": _gather_elements,
    "GatherND": _gather_tuples,
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": lambda s, x, indices, updates: _scatter(s, x, _tuples(s, indices), updates),
    "TensorScatter": _update_cache,
    "OneHot": _one_hot,
    "Compress": _compress,
    "ReverseSequence": _reverse_sequence,
    "Dropout": _dropout,
    "Shape": _shape,
    "Size": lambda s, x: f"jnp.int64({x}.size)",
    "Constant": lambda s: array_source(s.op.array(s.call)),
    "ConstantOfShape": _filled,
    "Range": lambda s: f"jnp.arange({s.start}, {s.limit}, {s.delta}, jnp.int64)",
    "EyeLike": lambda s, x: "jnp.eye({}, {}, {}, {})".format(*s.result_shape, s.k, s.result_dtype),
}

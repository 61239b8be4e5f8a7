"""The compiler's parts by name: which of them acted on a program, and switching them off.

A name that ends in `*` switches off every part whose name starts that way.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch._inductor import lowering

from graphfuzz_backends.pytorch import hooks

Function = Callable[..., Any]
RAISED_IN = "_graphfuzz_part"  # on an exception: the innermost part that it passed through

# Passes that Inductor calls directly; it announces the others to GraphTransformObserver.
_PLAIN_PASSES = {
    "fx_passes.pre_grad": "numpy_compat_normalization sink_cat_after_pointwise remove_identity fuse_conv_bn",
    "fx_passes.joint_graph": "remove_no_ops remove_redundant_views replace_random_passes",
    "fx_passes.mkldnn_fusion": "_eliminate_duplicate_packed_nodes",
    "freezing": "constant_fold convert_conv_weights_to_channels_last enforce_output_layout",
}
_RETURN_THE_MODULE = ("sink_cat_after_pointwise", "remove_identity", "fuse_conv_bn")
_ANONYMOUS = ("fn", "inner", "wrapper", "pattern", "handler", "replacement", "<lambda>", "<locals>", "_")


class Record:
    """One program's parts."""

    def __init__(self, disabled: Sequence[str] = (), lowers: bool = True) -> None:
        self.acted: list[str] = []
        self.lowers = lowers  # False if ATen will run the graph
        self._names = frozenset(disabled)
        self._families = tuple(name[:-1] for name in disabled if name.endswith("*"))

    def is_off(self, part: str) -> bool:
        return part in self._names or part.startswith(self._families)

    def note(self, part: str, place: int | None = None) -> None:
        if part not in self.acted:
            self.acted.insert(len(self.acted) if place is None else place, part)


# Not thread-local: on a GPU, the backward graph is compiled in a thread of autograd's.
current = Record()


@contextmanager
def recording(record: Record) -> Iterator[None]:
    global current
    before, current = current, record
    try:
        yield
    finally:
        current = before


_watchers: list[Function] = []


@contextmanager
def watching(watcher: Function) -> Iterator[None]:
    """Meanwhile `watcher(part, graph, step)` runs each pass and pattern, by calling `step`."""
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.pop()


def run(part: str, function: Function, /, *arguments: Any, **keywords: Any) -> Any:
    try:
        return function(*arguments, **keywords)
    except Exception as error:
        vars(error).setdefault(RAISED_IN, part)
        raise


def _outline(graph: Any) -> list[Any]:
    """A node's arguments are immutable, so any change to a graph replaces one of these objects."""
    nodes = getattr(graph, "graph", graph).nodes
    return [piece for node in nodes for piece in (node, node.target, node.args, node.kwargs)]


def _rewrite(part: str, graph: Any, function: Function, /, *arguments: Any, **keywords: Any) -> Any:
    """Runs a part that has acted only if it changes the graph. It is listed before parts inside it."""
    before, place = _outline(graph), len(current.acted)
    step = functools.partial(run, part, function, *arguments, **keywords)
    result = _watchers[-1](part, graph, step) if _watchers else step()
    after = _outline(result if isinstance(result, torch.fx.GraphModule) else graph)
    if len(before) != len(after) or any(old is not new for old, new in zip(before, after)):
        current.note(part, place)
    return result


def _name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    names = getattr(function, "__qualname__", type(function).__name__).split(".")
    return next((name for name in reversed(names) if name not in _ANONYMOUS), "unnamed")


def _observed_pass(original: Function, observer: Any, function: Any) -> Any:
    name = _name_of(function)
    if name in ("apply", "stable_topological_sort"):  # patterns have their own names; sorting only repairs
        return original(observer, function)
    part = f"pass {observer.passname if getattr(function, '__name__', '') == '<lambda>' else name}"
    return None if current.is_off(part) else _rewrite(part, observer.gm, original, observer, function)


def _plain_pass(name: str, original: Function, graph: Any, *arguments: Any, **keywords: Any) -> Any:
    if current.is_off(f"pass {name}"):
        return graph if name in _RETURN_THE_MODULE else 0
    return _rewrite(f"pass {name}", graph, original, graph, *arguments, **keywords)


def _pattern_name(entry: Any) -> str:
    if hasattr(entry, "handler"):
        return _name_of(entry.handler)
    # The entry's own name goes on to tell dtypes and training apart.
    if numbered := re.match(r"\w+?_\d+(?=_|$)", getattr(entry, "pattern_name", None) or ""):
        return numbered[0]
    with suppress(AttributeError, ValueError):
        check = entry.extra_check
        return _name_of(check.__closure__[check.__code__.co_freevars.index("search_fn")].cell_contents)
    return getattr(entry, "pattern_name", None) or "unnamed"


def _pattern(original: Function, entry: Any, match: Any, graph: Any, node: Any) -> None:
    part = f"pattern {_pattern_name(entry)}"
    needs_lowering = type(entry).__name__ == "LoweringPatternEntry"
    if not current.is_off(part) and (current.lowers or not needs_lowering):
        _rewrite(part, graph, original, entry, match, graph, node)


@functools.cache
def operator_name(operator: Any) -> str:
    if isinstance(operator, torch._ops.HigherOrderOperator):
        return f"higher_order.{operator.name()}"
    return str(getattr(operator, "overloadpacket", operator))


def _decomposition(original: Function, mode: Any, operator: Any, *arguments: Any) -> Any:
    if operator not in getattr(mode, "decomposition_table", ()):
        return original(mode, operator, *arguments)
    part, place = f"decomposition {operator_name(operator)}", len(current.acted)
    if current.is_off(part):
        return NotImplemented
    result = run(part, original, mode, operator, *arguments)
    if result is not NotImplemented:
        current.note(part, place)
    return result


def _composite(operator: Any, original: Function, /, *arguments: Any, **keywords: Any) -> Any:
    part = f"decomposition {operator_name(operator)}"
    if current.is_off(part):
        return operator._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *arguments, **keywords)
    current.note(part)
    return run(part, original, *arguments, **keywords)


def _watch_composites() -> None:
    """While tracing, Python functions stand in for some of the composite operators that eager runs in C++."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    for packet in [getattr(torch.ops.aten, name) for name in list(torch.ops.aten)]:
        for operator in [getattr(packet, overload) for overload in list(packet)]:
            if key in operator.py_kernels and torch._C._dispatch_has_kernel_for_dispatch_key(
                operator.name(), key
            ):
                original = operator.py_kernels[key]
                watched = functools.wraps(original)(functools.partial(_composite, operator, original))
                for other in [other for other, kernel in operator.py_kernels.items() if kernel is original]:
                    operator.py_kernels[other] = watched
                operator._dispatch_cache.clear()


def _lowering(original: Function, graph: Any, target: Any, *arguments: Any) -> Any:
    if not isinstance(target, torch._ops.OperatorBase):
        if hasattr(target, "_inductor_lowering_function"):
            return run(f"pattern {_name_of(target)}", original, graph, target, *arguments)
        return original(graph, target, *arguments)
    name = operator_name(target)
    part, table = f"lowering {name}", lowering.lowerings
    usual = table.get(target)
    if not current.is_off(part if usual else f"decomposition {name}"):
        if usual and not getattr(usual, "_is_fallback_handler", False):
            current.note(part)
        return run(part, original, graph, target, *arguments)
    table[target] = lowering.fallback_handler(target, add_to_fallback_set=False)
    try:
        return original(graph, target, *arguments)
    finally:
        del table[target]
        if usual:
            table[target] = usual


def install() -> None:
    for method in ("apply_graph_pass", "apply_gm_pass"):
        hooks.wrap(
            f"torch.fx.passes.graph_transform_observer:GraphTransformObserver.{method}", _observed_pass
        )
    for module, names in _PLAIN_PASSES.items():
        for name in names.split():
            hooks.wrap(f"torch._inductor.{module}:{name}", functools.partial(_plain_pass, name))
    for kind in ("Lowering", "Graph", "Replacement"):
        hooks.wrap(f"torch._inductor.pattern_matcher:{kind}PatternEntry.apply", _pattern)
    hooks.wrap("torch.fx.experimental.proxy_tensor:maybe_handle_decomp", _decomposition)
    hooks.wrap("torch._inductor.graph:GraphLowering.call_function", _lowering)
    try:
        _watch_composites()
    except AttributeError:
        hooks.missing.append("composite operators")

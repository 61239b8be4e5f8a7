"""TVMScript around a pass of TVM's pipelines."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from graphfuzz_backends.sides import Blamed, Show, around, show_both_ways
from graphfuzz_backends.tvm_passes import added_passes

Build = Callable[[bytes, str, Sequence[str], Sequence[Any]], object]  # the last are instruments

_SCHEDULER = "ApplyDefaultSchedule"  # the one pass that applies all of dlight's rules


def script(program: Any) -> str:
    return re.sub(r"T\.target\(\{.*?\}\)", "T.target(...)", program.script())


def show_passes(build: Build, options: Mapping[str, Any], case: Blamed, show: Show) -> None:
    import tvm

    rules = [name for name in case.culprit if name.startswith("dlight.")]
    names = {name: name for name in case.culprit}
    if rules:
        names[_SCHEDULER] = f"{_SCHEDULER}({', '.join(rules)})"
    runs: Counter[str] = Counter()
    running: list[tuple[str, int]] = []  # passes nest
    changes = []

    @tvm.instrument.pass_instrument
    class Watch:
        def run_before_pass(self, module: Any, info: Any) -> None:
            if name := names.get(str(info.name)):
                runs[name] += 1
                running.append((script(module), runs[name]))
                show(around("The module", name, running[-1][0], None, runs[name]))

        def run_after_pass(self, module: Any, info: Any) -> None:
            if name := names.get(str(info.name)):
                (before, run), after = running.pop(), script(module)
                changes.append(before != after)
                show(around("The module", name, before, after, run))

    asked = {name for stage in ("pass.", "lowered.") for name in added_passes(options, stage, ())}
    with _under_their_own_names(asked & names.keys()):
        for program in case.programs:
            try:
                build(program, case.level, case.disabled, [Watch()])
            except Exception:
                if running:
                    raise
    if not any(changes):
        show_both_ways(
            "The module at the end of Relax's passes,", lambda *how: _last_module(build, *how), case, show
        )


@contextmanager
def _under_their_own_names(names: set[str]) -> Iterator[None]:
    """Some of Relax's passes tell an instrument another name than their function's, or are several."""
    from unittest.mock import patch

    import tvm

    def named(name: str, make: Callable[..., Any]) -> Callable[..., Any]:
        def made(*arguments: Any, **keywords: Any) -> Any:
            inner = make(*arguments, **keywords)
            if inner.info.name == name:
                return inner
            return tvm.transform.module_pass(lambda module, _: inner(module), opt_level=0, name=name)

        return made

    passes = tvm.relax.transform
    with ExitStack() as stack:
        for name in names:
            stack.enter_context(patch.object(passes, name, named(name, getattr(passes, name))))
        yield


def _last_module(build: Build, program: bytes, level: str, disabled: Sequence[str]) -> str:
    import tvm

    last = [""]

    @tvm.instrument.pass_instrument
    class Keep:
        def run_after_pass(self, module: Any, info: Any) -> None:
            # The later passes get only the kernels.
            if any(isinstance(function, tvm.relax.Function) for _, function in module.functions_items()):
                last[0] = script(module)

    build(program, level, disabled, [Keep()])
    return last[0]

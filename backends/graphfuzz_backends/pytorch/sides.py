"""FX graphs and generated code around a part of torch.compile. No C++ kernel is built for them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from graphfuzz_backends.pytorch import hooks
from graphfuzz_backends.sides import Show, Sides, around, without_and_with

Function = Callable[..., Any]
Compile = Callable[[Sequence[str]], object]  # compiles the case without these parts, and raises its error

# The forms that a program goes through.
SOURCE = "the source"
DYNAMO = "Dynamo's FX graph"
ATEN = "the ATen graph that AOTAutograd traces"
FINAL = "the FX graph after Inductor's passes"
CODE = "the generated code"
_FORMS = (SOURCE, DYNAMO, ATEN, FINAL, CODE)
# The form that a part has a hand in, by the start of its name. The rest generate code.
_MADE_BY = {
    DYNAMO: ("Dynamo",),
    ATEN: ("AOTAutograd", "decomposition", "export", "pre_grad"),
    FINAL: ("Inductor's graph passes", "pass ", "pattern ", "joint_graph", "post_grad", "cse"),
}
_BOILERPLATE = re.compile(
    r"(?m)^(\s*#( .*)?|(from|import) .*|\w+ = (torch\.[\w.]+|AsyncCompile\(\))|async_compile\.wait.*"
    r"|del async_compile|#include .*|\s*)\n"
)
_BENCHMARK = re.compile(r"(?ms)^(runner = Runner|def get_args|def benchmark_compiled_module).*")
_RUNNER = re.compile(r"(?ms)^class Runner:.*?(?=^    def call)")
_FREED = re.compile(r"(?m); +[\w =]+ = None$")


class _Enough(BaseException):
    """Ends a compile whose rest would only build C++."""


def graph_text(graph: Any) -> str:
    code = getattr(graph, "graph", graph).python_code("self", verbose=True, include_stride=True).src
    code = _FREED.sub("", _BOILERPLATE.sub("", code + "\n")).replace("torch.ops.", "")
    return re.sub(r"(?m)^torch\.fx\._symbolic_trace\.wrap.*\n| at 0x\w+", "", code)


def _code_text(code: str) -> str:
    return _BOILERPLATE.sub("", _RUNNER.sub("class Runner:\n", _BENCHMARK.sub("", code)))


@dataclass
class Passes:
    """Shows each run of some graph passes."""

    names: Sequence[str]
    show: Show
    has_shown: bool = False  # a change, or a failure
    _runs: Counter[str] = field(default_factory=Counter)

    def run(self, name: str, graph: Any, step: Callable[[], Any]) -> Any:
        if name not in self.names:
            return step()
        self._runs[name] += 1
        before, run, has_shown = graph_text(graph), self._runs[name], self.has_shown
        self.show(around("The FX graph", name, before, None, run))
        self.has_shown = True
        result = step()
        after = graph_text(result if isinstance(result, torch.fx.GraphModule) else graph)
        self.show(around("The FX graph", name, before, after, run))
        self.has_shown = has_shown or before != after
        return result


@dataclass
class _Forms:
    texts: dict[str, list[str]] = field(default_factory=lambda: {form: [] for form in _FORMS})
    error: Exception | None = None

    def __getitem__(self, form: str) -> str:
        return "\n".join(dict.fromkeys(self.texts[form]))


@contextmanager
def _collecting(forms: _Forms) -> Iterator[None]:
    texts = forms.texts

    def captured(original: Function, output: Any, graph: Any, *arguments: Any, **keywords: Any) -> Any:
        texts[DYNAMO].append(graph_text(graph))
        return original(output, graph, *arguments, **keywords)

    def traced(original: Function, *arguments: Any, **keywords: Any) -> Any:
        graph = original(*arguments, **keywords)
        if len(texts[ATEN]) < max(len(texts[DYNAMO]), 1):  # later ones are the pattern matcher's own
            texts[ATEN].append(graph_text(graph))
        return graph

    def rewritten(original: Function, graph: Any, *arguments: Any, **keywords: Any) -> Any:
        result = original(graph, *arguments, **keywords)
        texts[FINAL].append(graph_text(graph))
        return result

    def generated(original: Function, lowering: Any) -> Any:
        wrapper, kernels = result = original(lowering)
        pieces = (getattr(piece, "value", piece) for piece in (kernels, wrapper))
        texts[CODE].append(_code_text("".join(piece for piece in pieces if isinstance(piece, str))))
        if lowering.cpp_wrapper:
            raise _Enough
        return result

    arounds: dict[str, Function] = {
        "_dynamo.output_graph:OutputGraph.call_user_compiler": captured,
        "_functorch._aot_autograd.graph_capture:_create_graph": traced,
        "_functorch._aot_autograd.dispatch_and_compile_graph:_create_graph": traced,  # before 2.9
        "_inductor.compile_fx:_recursive_post_grad_passes": rewritten,
        "_inductor.graph:GraphLowering.codegen": generated,
        "_inductor.async_compile:AsyncCompile.cpp_pybinding": lambda *_: lambda *_: None,
    }
    with ExitStack() as stack:
        for path, function in arounds.items():
            stack.enter_context(hooks.wrapped(f"torch.{path}", function))
        yield


def _forms(compile_without: Compile, disabled: Sequence[str], source: str) -> _Forms:
    forms = _Forms()
    forms.texts[SOURCE].append(source)
    try:
        with _collecting(forms):
            compile_without(disabled)
    except _Enough:
        pass
    except Exception as error:
        forms.error = error
    return forms


def show_parts(
    compile_without: Compile,
    source: str,
    passes: Passes,
    watching: AbstractContextManager[Any],
    can_disable: Callable[[str], bool],
) -> None:
    """Around a pass; or else without and with the part; or else on both sides of the stage that holds it."""
    with watching:
        usual = _forms(compile_without, [], source)
    if not passes.has_shown:
        names = passes.names
        form = next((form for form, starts in _MADE_BY.items() if names[0].startswith(starts)), CODE)
        cured = _forms(compile_without, names, source) if all(map(can_disable, names)) else _Forms()
        passes.show(_both_ways(names, form, cured, usual) or _across(names[0], form, usual))
    if usual.error:
        raise usual.error


def _both_ways(names: Sequence[str], first: str, cured: _Forms, usual: _Forms) -> Sides | None:
    for form in _FORMS[_FORMS.index(first) :]:
        if cured[form] and usual[form] and cured[form] != usual[form]:
            return without_and_with(_capital(form), names, cured[form], usual[form])
    return None


def _across(name: str, form: str, usual: _Forms) -> Sides:
    forms = reversed(_FORMS[: _FORMS.index(form)])
    earlier = next(other for other in forms if usual[other] not in ("", usual[form]))
    if usual[form]:
        caption = f"{_capital(earlier)} against {form}: before and after the stage that `{name}` belongs to."
        return Sides(caption, earlier, form, usual[earlier], usual[form])
    caption = f"{_capital(earlier)}, which is as far as compiling got, against the failure."
    return Sides(caption, earlier, "what happened", usual[earlier], None)


def _capital(words: str) -> str:
    return words[0].upper() + words[1:]


def show_subsystems(run: Callable[[], object], source: str, names: Sequence[str], show: Show) -> None:
    """For the names that torch's `CompilerBisector` gives."""
    from torch._inductor import compiler_bisector as bisector
    from torch._inductor import config

    changes = {
        subsystem.name: subsystem
        for subsystem in bisector.BACKENDS["inductor"]
        if isinstance(subsystem, bisector.ConfigChange)
    }

    def compile_without(disabled: Sequence[str]) -> None:
        def is_off(original: Function, _: Any, backend: str, subsystem: str, *rest: Any) -> bool:
            return subsystem in disabled

        options = {changes[x].config_field: changes[x].config_value for x in disabled if x in changes}
        path = "torch._inductor.compiler_bisector:CompilerBisector.disable_subsystem"
        with hooks.wrapped(path, is_off), config.patch({**options, "force_disable_caches": True}):
            run()

    def watched(name: str, original: Function, graph: Any, *arguments: Any, **keywords: Any) -> Any:
        return passes.run(name, graph, partial(original, graph, *arguments, **keywords))

    @contextmanager
    def watching() -> Iterator[None]:
        with ExitStack() as stack:
            for name in names:
                path = f"torch._inductor.compile_fx:_recursive_{name}"
                stack.enter_context(hooks.wrapped(path, partial(watched, name)))
            yield

    passes = Passes(names, show)
    show_parts(compile_without, source, passes, watching(), lambda name: True)

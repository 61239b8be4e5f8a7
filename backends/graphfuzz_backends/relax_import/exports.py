"""A program's calls as exported graphs, and the verdict on what a compiler makes of them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from graphfuzz_backends.pytorch import hooks
from graphfuzz_backends.pytorch.aoti import Declined, as_module
from graphfuzz_backends.pytorch.observe import Call
from graphfuzz_backends.pytorch.program import Code, Program, is_plain, loaded
from graphfuzz_backends.pytorch.reference import Reference, plain_control_flow
from graphfuzz_backends.pytorch.rounding import computing_in, distance
from graphfuzz_backends.pytorch.shadow import Shadow
from graphfuzz_backends.pytorch.step import tensors_in
from graphfuzz_backends.pytorch.trial import Trial, judge

_NARROW = (torch.bfloat16, torch.float16)  # the coarser first


def dense(x: Tensor) -> Tensor:
    return x.detach().resolve_conj().clone(memory_format=torch.contiguous_format)


def save_time() -> None:
    """Every export lists all of torch's operators some sixty times, which is a third of its cost."""
    hooks.wrap("torch._export.utils:_materialize_cpp_cia_ops", cache(lambda original: original()))


class _NarrowSteps(Shadow):
    """PyTorch computes 16-bit floats in float32. TVM may round every step inside an operator."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        dtypes = {x.dtype for x in tensors_in([args, kwargs])} | {(kwargs or {}).get("dtype")}
        with computing_in(next((dtype for dtype in _NARROW if dtype in dtypes), None)):
            return super().__torch_dispatch__(func, types, args, kwargs)


@dataclass
class Export:
    """One call, in the core ATen operators that the importer is given."""

    program: Any
    arguments: list[Any]

    @property
    def nodes(self) -> list[Any]:
        return [node for node in self.program.graph.nodes if node.op == "call_function"]

    @cached_property
    def values(self) -> dict[Any, Any]:
        """What torch computes for each node."""
        interpreter = torch.fx.Interpreter(self.program.graph_module, garbage_collect_values=False)
        with torch.no_grad():
            interpreter.run(*self._operands(), enable_io_processing=False)
        return interpreter.env

    def control(self) -> list[Any]:
        with torch.no_grad():
            return tree_leaves(self.program.graph_module(*self._operands()))

    def named(self, results: Sequence[Any]) -> tuple[int, dict[str, Any]]:
        """How many outputs there are; and those, with any changed arguments, under eager's names."""
        specs = self.program.graph_signature.output_specs
        if len(results) != len(specs):  # it returns only the program's own outputs
            return len(results), {f"output {index}": y for index, y in enumerate(results)}
        given = [spec.arg.name for spec in self._input_specs if spec.kind == InputKind.USER_INPUT]
        outputs = [y for spec, y in zip(specs, results) if spec.kind == OutputKind.USER_OUTPUT]
        named = {f"output {index}": y for index, y in enumerate(outputs)}
        for spec, y in zip(specs, results):
            if spec.kind == OutputKind.USER_INPUT_MUTATION:
                named[f"argument {given.index(spec.target)} afterwards"] = y
        return len(outputs), named

    def widened(self, shadowed: Call) -> Call:
        """A decomposition may round more than eager's kernel, and the compiler is given only that."""
        bounds, operands = dict(shadowed.bounds), self._operands()
        with torch.no_grad(), (shadow := _NarrowSteps(forgiving=True)):
            results = tree_leaves(self.program.graph_module(*operands))
        for name, y in self.named(results)[1].items():
            if is_plain(y) and name in bounds and bounds[name].shape == y.shape:
                own = shadow.bound(y) + distance(y, shadowed.values[name].to(y.dtype))
                bounds[name] = torch.maximum(bounds[name], own)
        return replace(shadowed, bounds=bounds, may_stop=shadowed.may_stop or shadow.may_stop)

    @property
    def _input_specs(self) -> list[Any]:
        return self.program.graph_signature.input_specs

    def _operands(self) -> list[Any]:
        state, given = self.program.state_dict | self.program.constants, iter(self.arguments)
        found = [
            next(given) if s.kind == InputKind.USER_INPUT else state[s.target] for s in self._input_specs
        ]
        return tree_map_only(Tensor, dense, found)


def _export(program: Program, arguments: tuple[Any, ...]) -> Export | Declined:
    given = tree_map_only(Tensor, dense, arguments)
    shapes: Any = torch.export.ShapesCollection()
    for x in tensors_in(given):
        shapes[x] = [torch.export.Dim.AUTO] * x.dim()
    try:
        with torch.no_grad():
            exported = torch.export.export(
                as_module(program.model),
                given,
                dynamic_shapes=shapes if program.options.get("dynamic") else None,
            ).run_decompositions()
    except Exception as error:
        # In quotes, or a name such as IndexError would read as a slip of the compiler's.
        return Declined(f"torch.export does not take it: '{type(error).__name__}'")
    for state in (exported.state_dict, exported.constants):  # later calls may change the originals
        state.update(tree_map(copy.deepcopy, dict(state)))
    return Export(exported, tree_leaves(given))


class Exports:
    """Each call is exported with the state that the earlier ones have left. It may raise Invalid."""

    def __init__(self, code: Code) -> None:
        self._reference, self._is_widened = Reference(code), False
        self.calls: list[Export | Declined | None] = []  # None, where eager rejects the call
        with loaded(code) as program:
            self._reference.align(program)
            for eager, arguments in zip(self._reference.calls, program.calls):
                self.calls.append(None if eager.error else _export(program, arguments))
                with suppress(Exception), plain_control_flow(), torch.no_grad():
                    program.model(*arguments)

    @property
    def graphs(self) -> list[Export]:
        return [call for call in self.calls if isinstance(call, Export)]

    def trial(self, run: Callable[[Export], list[Any]]) -> Trial:
        """`run` gives a compiler's results. A failure counts only if torch runs the graph right."""
        calls = self._made(run)
        try:
            if not (found := judge(self._reference, calls)).fails:
                return found
            if (control := self._control).fails:
                reason = control.difference or type(control.error).__name__
                return Trial(unjudged=f"the exported program differs from eager in torch itself ({reason})")
            self._widen()
            return judge(self._reference, calls)
        except Exception as error:  # no compiler has a part in that
            return Trial(unjudged=f"the reference fails: {type(error).__name__}: {error}")

    @cached_property
    def _control(self) -> Trial:
        return judge(self._reference, self._made(Export.control))

    def _widen(self) -> None:
        if not self._is_widened:
            pairs = zip(self.calls, self._reference.shadowed)
            wider = [call.widened(old) if isinstance(call, Export) else old for call, old in pairs]
            self._reference.shadowed, self._is_widened = wider, True

    def _made(self, run: Callable[[Export], list[Any]]) -> list[Call]:
        """All that a graph does not return is taken from eager: aliasing, gradients and changes of state."""
        calls = []
        for eager, export in zip(self._reference.calls, self.calls):
            if not isinstance(export, Export):
                calls.append(Call(error=export) if export else eager)
                continue
            try:
                count, named = export.named(run(export))
            except Exception as error:
                return [*calls, Call(error=error)]
            if count != eager.outputs and not all(map(torch.is_tensor, _outputs(eager))):
                return [*calls, Call(error=Declined("it returns something other than tensors"))]
            tensors = {
                name: _with_zeros_of(expected, y)
                for name, y in named.items()
                if isinstance(expected := eager.values.get(name), Tensor)
            }
            calls.append(replace(eager, values=eager.values | tensors, outputs=count))
        return calls


def _outputs(call: Call) -> list[Any]:
    return [call.values[f"output {index}"] for index in range(call.outputs)]


def _with_zeros_of(expected: Tensor, y: Any) -> Any:
    """TVM drops `x + 0` and `x * 0` on purpose, so the sign of a zero is not judged."""
    if not isinstance(y, Tensor) or (y.shape, y.dtype) != (expected.shape, expected.dtype):
        return y
    return torch.where(y == expected, expected, y)

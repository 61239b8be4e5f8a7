"""What the backends share that test a tool which turns an ONNX model into another.

ONNX Runtime runs the result, with optimization off.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from graphfuzz_backends.backend import Backend, Release, source_of
from graphfuzz_backends.onnxruntime import SATURATION, OnnxRuntime, open_session
from graphfuzz_backends.sides import Blamed, Show, around
from graphfuzz_backends.worker import enter

REWRITES: dict[str, Callable[[bytes], bytes]] = {}  # by level; a repro.py has its own

_BUILD = """
REWRITES = {{"rewritten": lambda model: {call}}}


def build(model, level, disabled):
    result = REWRITES[level](model){check}
    return open_session(result, "none", [], ["CPUExecutionProvider"])
"""


def flaw_of(original: bytes, result: bytes) -> tuple[str, str]:
    """Its kind and its words, if the result is no valid model or cannot be called as the original is."""
    import onnx

    def ends(model: Any) -> list[dict[str, str]]:
        optional = {tensor.name for tensor in model.graph.initializer}
        inputs = [value for value in model.graph.input if value.name not in optional]
        name = onnx.TensorProto.DataType.Name
        return [
            {v.name: name(v.type.tensor_type.elem_type) for v in vs} for vs in (inputs, model.graph.output)
        ]

    def calls(nodes: Any) -> set[tuple[str, str]]:
        bodies = [attribute.g for node in nodes for attribute in node.attribute]
        return {(node.domain, node.op_type) for node in nodes}.union(*(calls(g.node) for g in bodies))

    def complaint(model: Any) -> str:
        try:
            onnx.checker.check_model(model, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
            return str(error)
        return ""

    old: Any = onnx.load_from_string(original)
    new: Any = onnx.load_from_string(result)
    for side, before, after in zip(("input", "output"), ends(old), ends(new)):
        changes = [f"lacks the {side} {name!r}" for name in before if name not in after]
        changes += [f"has a new {side}, {name!r}" for name in after if name not in before]
        changes += [
            f"gives the {side} {name!r} another type ({after[name]}, not {dtype})"
            for name, dtype in before.items()
            if after.get(name, dtype) != dtype
        ]
        if changes or list(before) != list(after):
            return side, changes[0] if changes else f"has its {side}s in another order"
    dropped = {(f.domain, f.name) for f in old.functions} - {(f.domain, f.name) for f in new.functions}
    if lost := dropped & calls([node for body in (new.graph, *new.functions) for node in body.node]):
        return "function", f"calls the function {min(lost)[1]!r}, which it no longer has"
    reason = complaint(new)
    return ("invalid", f"is invalid: {reason}") if reason and not complaint(old) else ("", "")


def check_result(original: bytes, result: bytes) -> None:
    if words := flaw_of(original, result)[1]:
        raise AssertionError(f"the result {words}")


class _Evaluator:
    """ONNX's own implementation."""

    def __init__(self, model: bytes) -> None:
        import onnx.reference

        self._model = onnx.load_from_string(model)
        self._evaluator = onnx.reference.ReferenceEvaluator(self._model)

    def run(self, inputs: dict[str, Any]) -> list[Any]:
        import numpy as np

        for value in self._model.graph.input:  # the evaluator would take any shape
            if value.name in inputs and value.type.tensor_type.HasField("shape"):
                dims, sizes = value.type.tensor_type.shape.dim, inputs[value.name].shape
                fits = (not dim.HasField("dim_value") or dim.dim_value == n for dim, n in zip(dims, sizes))
                if len(dims) != len(sizes) or not all(fits):
                    raise ValueError(f"the input {value.name!r} has another shape")
        outputs = map(np.asarray, self._evaluator.run(None, inputs))
        return [y.astype(object) if y.dtype.kind == "U" else y for y in outputs]


class Rewriter(Backend):
    module = OnnxRuntime.module
    install_hint = OnnxRuntime.install_hint
    namespaces = OnnxRuntime.namespaces
    levels = ("rewritten",)
    control = "original"
    second_runtime = "evaluated"
    extras = ("save",)
    declines: ClassVar[tuple[str, ...]] = OnnxRuntime.declines
    boilerplate: ClassVar[tuple[str, ...]] = OnnxRuntime.boilerplate
    places = OnnxRuntime.places
    checks_result = True  # before the runtime gets it

    def __init__(self, tool: str) -> None:
        self.tool = tool
        self.stages = {"import": tool, "compile": tool, "run": f"the model from {tool}"}  # type: ignore[misc]
        self._latest = b"", b""  # a model, and what the tool made of it

    def rewrite(self, model: bytes) -> bytes:
        raise NotImplementedError

    def rewrite_source(self) -> tuple[str, str]:
        """For a script: definitions, and an expression that does with `model` what `rewrite` does."""
        raise NotImplementedError

    def released_as(self, version: str) -> Release:
        """The last step of `start`."""
        REWRITES.update({self.control: bytes, self.levels[0]: self.rewrite})
        return Release(version, self.levels, OnnxRuntime().start().max_opset)

    def build(self, model: bytes, level: str, disabled: Sequence[str]) -> Any:  # type: ignore[override]
        if level == self.control:
            return OnnxRuntime.build(model, "none", [])
        # The second runtime gets the very model that failed, which the tool may not make twice.
        if level != self.second_runtime or self._latest[0] != model:
            self._latest = model, self.rewrite(model)
        if self.checks_result or level == self.second_runtime:
            check_result(*self._latest)
        enter("run")  # the tool's part is over
        result = self._latest[1]
        return _Evaluator(result) if level == self.second_runtime else OnnxRuntime.build(result, "none", [])

    @staticmethod
    def execute(compiled: Any, inputs: dict[str, Any]) -> list[Any]:
        return (
            compiled.run(inputs)
            if isinstance(compiled, _Evaluator)
            else OnnxRuntime.execute(compiled, inputs)
        )

    @staticmethod
    def save(program: bytes, level: str, disabled: Sequence[str]) -> bytes:
        return REWRITES[level](program)

    def show_passes(self, case: Blamed, show: Show) -> None:
        for model in case.programs[:1]:
            show(around("The model", self.tool, model, None))
            show(around("The model", self.tool, model, self.rewrite(model)))

    def script(self) -> str:
        definitions, call = self.rewrite_source()
        checks = [flaw_of, check_result] if self.checks_result else []
        build = _BUILD.format(call=call, check="\n    check_result(model, result)" if checks else "")
        return f"{definitions}\n\n{source_of(*checks, open_session, self.load, OnnxRuntime.execute)}\n{build}"

    def liberties(self, settings: Mapping[str, Any]) -> Sequence[str]:
        """The runtime's others are its optimizer's, which is off."""
        return [name for name in OnnxRuntime().liberties({}) if name == SATURATION]

    def traced_passes(self) -> list[str]:
        return []

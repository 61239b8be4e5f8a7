"""An ONNX model with its inputs."""

from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import onnx
from onnx.numpy_helper import from_array

from graphfuzz.graph.edit.order import complexity
from graphfuzz.graph.evaluate.borrowed import REFERENCE, onnx_reference
from graphfuzz.graph.evaluate.cell import UNKNOWN
from graphfuzz.graph.evaluate.expected import ExpectedOutputs, InTurn
from graphfuzz.graph.evaluate.liberties import LenientOutputs
from graphfuzz.graph.evaluate.run import Run
from graphfuzz.graph.evaluate.subnormals import without_subnormals
from graphfuzz.graph.formats.arrays import CERTAIN, UNCERTAIN
from graphfuzz.graph.formats.external import as_inputs, left_outside
from graphfuzz.graph.formats.jax_source import jax_program
from graphfuzz.graph.formats.protobuf import passes_checker, write_model
from graphfuzz.graph.generate.options import feature, refinements
from graphfuzz.oracle.check import Untranslatable
from graphfuzz.oracle.judge import Expected
from graphfuzz.sandbox.options import CaseOptions
from graphfuzz.sandbox.outcome import TOO_LARGE, ExternalData, Outcome, Program
from graphfuzz_backends.losses import FLUSHED_SUBNORMALS


class GraphCase:
    """`onnx_bytes` is given for a user's model, so that compilers see it exactly as it was saved.

    `later` holds the same model on other inputs, perhaps of other sizes. One compiled program runs them all.
    """

    def __init__(
        self,
        run: Run,
        *,
        stored_outputs: Sequence[Any] = (),
        stored_by_us: bool = False,
        onnx_bytes: bytes | None = None,
        later: Sequence["GraphCase"] = (),
        options: CaseOptions | None = None,
    ) -> None:
        self.run, self.graph, self.inputs = run, run.graph, run.inputs
        self.onnx_bytes = onnx_bytes or write_model(run.graph).SerializeToString()
        self.later = later
        self.options = options or CaseOptions()
        self.outputs = self._exact = ExpectedOutputs(run, stored_outputs, stored_by_us)
        self.parent = ""  # the corpus entry that it is a child of
        self.stem: GraphCase | None = None  # the form that children are bred from, if not this one
        self._lenient: dict[frozenset[str], LenientOutputs] = {}

    @property
    def expected(self) -> Expected:
        return InTurn([case.outputs for case in (self, *self.later)]) if self.later else self.outputs

    @cached_property
    def beside(self) -> ExternalData | None:
        """The weights that are not in `onnx_bytes`."""
        sources = list(left_outside(self.graph.constants).values())
        return ExternalData(str(sources[0].folder), sum(x.length for x in sources)) if sources else None

    def passes_checker(self) -> bool:
        model = self.onnx_bytes
        return passes_checker(as_inputs(onnx.load_from_string(model)) if self.beside else model)

    def with_options(self, options: CaseOptions) -> Self:
        case = copy(self)
        case.options = options
        return case

    def allowing(self, liberties: Collection[str]) -> Self:
        if (names := frozenset(liberties)) not in self._lenient:
            exact = self._exact
            if FLUSHED_SUBNORMALS in names and (run := without_subnormals(self.run)) is not self.run:
                exact = ExpectedOutputs(run)
            self._lenient[names] = LenientOutputs(exact, names)
        case = copy(self)
        case.outputs, case.later = self._lenient[names], [other.allowing(names) for other in self.later]
        return case

    @property
    def size(self) -> int:
        """The number of nodes, constants aside."""
        return len(self.graph.nodes)

    @property
    def largest(self) -> int:
        """The elements of its largest tensor."""
        return max((cell.data.numel() for cell in self.run.cells.values() if cell.dtype), default=0)

    @property
    def complexity(self) -> tuple[float, ...]:
        later_elements = sum(x.size for case in self.later for x in case.inputs.values())
        return len(self.options), len(self.later), *self._graph_complexity, later_elements

    @cached_property
    def _graph_complexity(self) -> tuple[float, ...]:
        return complexity(self.run)

    def recording(self, values: Collection[str] | None) -> "GraphCase":
        """Of a case with a lean run: the same, with these values kept, or with all."""
        run = Run(self.graph, self.inputs, self.run.means._replace(kept=values), self.run).complete()
        return GraphCase(run, onnx_bytes=self.onnx_bytes, options=self.options)

    def program(self, language: str) -> Program:
        if language == "onnx":
            later = [case.inputs for case in self.later]
            program = Program(self.onnx_bytes, self.inputs, later, settings=self.options, beside=self.beside)
            feeds_initializer = not self.inputs.keys().isdisjoint(self.graph.constants)
            return replace(program, feeds_initializer=True) if feeds_initializer else program
        if self.beside:
            raise Untranslatable(TOO_LARGE)
        if language not in ("torch", "jax"):
            raise Untranslatable("it takes no ONNX models")
        if self.later:
            raise Untranslatable(f"graphfuzz writes {language} programs for one set of inputs only")
        return replace(self._jax_program if language == "jax" else self._torch_program, settings=self.options)

    @cached_property
    def _jax_program(self) -> Program:
        return jax_program(self.run)

    @cached_property
    def _torch_program(self) -> Program:
        from graphfuzz.graph.formats.torch_source import torch_program

        return torch_program(self.run)

    def second_opinion(self) -> dict[str, Outcome]:
        """From onnx.reference, unless the expected values already lean on it or it cannot run the model."""
        if self.run.borrowed or self.beside:
            return {}
        try:
            model = onnx.load_from_string(self.onnx_bytes)
            outputs = [y for case in (self, *self.later) for y in onnx_reference(model, case.inputs)]
        except Exception:
            return {}
        return {REFERENCE: Outcome([np.asarray(output) for output in outputs])}

    def features(self, place: str = "") -> set[str]:
        """What the case uses; or only what the named node or operator does."""
        found, cells = set(), self.run.inner | self.run.cells
        for node in self.graph.all_nodes():
            if place not in ("", node.name, node.op_type):
                continue
            if node.op is None or not any(node.operands):
                found.add(node.operator)
            elif dtype := cells.get(node.operands[node.op.lead], UNKNOWN).dtype:  # unless it never ran
                dtypes = [cells.get(name, UNKNOWN).dtype for name in (*node.operands, *node.outputs) if name]
                unit = feature(node.op, node.opset, dtype)
                found.update((unit, *refinements(unit, dtypes, node.attributes)))
        return found

    def files(self) -> dict[str, bytes]:
        """In ONNX's test-data layout."""
        files = {"model.onnx": self.onnx_bytes} | self.options.files()
        for number, case in enumerate((self, *self.later)):
            folder = f"test_data_set_{number}"
            for index, (name, array) in enumerate(case.inputs.items()):
                files[f"{folder}/input_{index}.pb"] = from_array(array, name).SerializeToString()
            for index, allowed in enumerate(next(case.outputs.envelopes())):
                if allowed.value is not None:
                    proto = from_array(allowed.value, allowed.name)
                    proto.doc_string = (
                        CERTAIN if allowed.unjudged is None and not allowed.loans else UNCERTAIN
                    )
                    files[f"{folder}/output_{index}.pb"] = proto.SerializeToString()
        return files


def in_turn(first: GraphCase, *later: GraphCase) -> GraphCase:
    return GraphCase(first.run, onnx_bytes=first.onnx_bytes, later=later, options=first.options)

"""Resources: optimizing must not make a program several times as slow, or explode while compiling."""

from dataclasses import replace

from graphfuzz.graph.oracles.probe import Probe
from graphfuzz.sandbox.outcome import Program
from graphfuzz_backends import Backend


class Resources(Probe):
    name = "resources"
    keeps_sizes = True  # or reduction would end at the very edge of what can be measured

    @classmethod
    def suits(cls, backend: Backend) -> bool:
        return len(backend.levels) > 1 and not backend.needs_gpu  # CPU time says nothing of a GPU's

    def program(self, language: str) -> Program:
        return replace(self.base.program(language), routine="economy")

"""What graphfuzz can ask of a worker about PyTorch programs. Arguments and answers are JSON."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from graphfuzz_backends.pytorch import bench, blame, caches, catalog, kernels, parts, pt2, sides
from graphfuzz_backends.pytorch.levels import Setup, compiled
from graphfuzz_backends.pytorch.observe import observe
from graphfuzz_backends.pytorch.plain_switches import plain_switch
from graphfuzz_backends.pytorch.program import Code, Invalid, loaded
from graphfuzz_backends.pytorch.reference import Reference
from graphfuzz_backends.pytorch.trial import trials
from graphfuzz_backends.sides import Blamed, Show
from graphfuzz_backends.worker import TURN_MARK

Reply = dict[str, Any]


class Services:
    def __init__(self, settings: Mapping[str, Any], scratch: Path, folder: str) -> None:
        self._settings, self._scratch, self._folder = settings, scratch, folder
        self._bench: bench.Bench | None = None
        warnings.simplefilter("ignore")

    def catalog(self) -> Reply:
        return {"operators": catalog.catalog(caches.lasting_folder(self._scratch))}

    def open_bench(self, calls: int, training: bool) -> Reply:
        self._bench = bench.Bench(calls, training)
        return {}

    def step(self, setup: Sequence[str], statement: str, names: Sequence[str]) -> Reply:
        assert self._bench, "the worker was started again"
        return self._bench.step(setup, statement, names)

    def inspect(self, text: str, path: str) -> Reply:
        with self._answering(path) as reply:
            reply |= bench.inspect(Code(text, path))
        return reply

    def validate(self, text: str, path: str) -> Reply:
        with self._answering(path) as reply:
            calls = Reference(Code(text, path)).calls
            reply["differentiable"] = not any(call.error and call.in_backward for call in calls)
        return reply

    def unpack(self, path: str) -> Reply:
        with self._answering(path) as reply:
            reply["text"] = pt2.program_source(path)
        return reply

    def trials(
        self, programs: Sequence[Sequence[str]], level: str, disabled: Sequence[str], quick: bool
    ) -> Reply:
        self._bench = None
        setup = Setup(level, {}, self._settings, disabled)
        with self._answering(programs[0][1]):
            found = trials([(Code(*program), setup) for program in programs], quick, _mark_turn)
        return {"trials": [trial.reply() for trial in found]}

    def blame(self, text: str, path: str, level: str) -> Reply:
        code, setup = Code(text, path), Setup(level, {}, self._settings)

        def cured(setups: Sequence[Setup]) -> list[bool]:
            found = trials([(code, each) for each in setups], True, _mark_turn, confirmed=False)
            return [trial.passes for trial in found]

        with self._answering(path):
            (trial,) = trials([(code, setup)], True, _mark_turn)
            return {"passes": blame.blame(setup, trial.acted, trial.error, cured)}

    def parts(self, text: str, path: str, level: str) -> Reply:
        """Those that act on a program whose kernels would kill the worker, the likeliest culprits first."""
        with self._answering(path), kernels.without_kernels():
            (trial,) = trials([(Code(text, path), Setup(level, {}, self._settings))], False, _mark_turn)
        return {"passes": blame.likeliest_first(trial.acted)}

    def switch(self, part: str) -> Reply:
        return dict(zip(("imports", "statements"), plain_switch(part)))

    def show_parts(self, case: Blamed, show: Show, can_disable: Callable[[str], bool]) -> None:
        code = Code(case.programs[0].decode(), case.options["path"])

        def compile_without(disabled: Sequence[str]) -> None:
            with loaded(code, "cuda" if case.level.endswith("cuda") else "cpu") as program:
                setup = Setup(case.level, program.options, self._settings, disabled)
                with compiled(program.model, setup) as function:
                    errors = [call.error for call in observe(program, function.call) if call.error]
            if errors:
                raise [*blame.causes(errors[-1])][-1]

        passes = sides.Passes(case.culprit, show)
        with self._answering(code.path):
            sides.show_parts(compile_without, code.text, passes, parts.watching(passes.run), can_disable)

    @contextmanager
    def _answering(self, path: str) -> Iterator[Reply]:
        """A user's file runs in the user's folder."""
        reply: Reply = {}
        os.chdir(self._folder if path else self._scratch)
        try:
            yield reply
        except Invalid as reason:
            reply["invalid"] = str(reason)
        finally:
            os.chdir(self._scratch)


def _mark_turn(place: int) -> None:
    os.write(2, f"{TURN_MARK}{place}\n".encode())

"""torch.compile on PyTorch's own programs. The worker judges them itself, against eager."""

from __future__ import annotations

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from graphfuzz_backends.backend import Backend, BadOption, Release, cured_without
from graphfuzz_backends.sides import Blamed, Show
from graphfuzz_backends.torch import end_if_context_is_spoiled, import_torch, unusable
from graphfuzz_backends.worker import REFERENCE_STAGE, enter

_OLDEST = (2, 6)
_SMALLEST_PROGRAM = """
import torch

def model(x):
    return x + 1

def inputs():
    return [(torch.ones(2),)]
"""
# No switch turns these off; they are what is left when no smaller part is to blame.
_STAGES = ("Dynamo", "AOTAutograd", "Inductor's graph passes", "scheduler", "code generation", "export")


def _fails(trial: dict[str, Any]) -> bool:
    return "error" in trial or "difference" in trial["judged"]


class TorchPrograms(Backend):
    name = module = package = "torch"
    has_large_releases = True
    listed_as = "torch-program"
    language = "program"
    takes_options = judges_itself = True
    levels = ("eager", "aot_eager", "inductor-passes", "inductor", "inductor-cuda", "aoti", "custom")
    level_shares = {"eager": 1, "aot_eager": 9, "inductor-passes": 12, "inductor": 76, "aoti": 2}
    level_shares |= {"inductor-cuda": 76, "custom": 76}
    batches = {"eager": 24, "aot_eager": 24, "inductor-passes": 16, "inductor": 24}
    main_level = "inductor"
    rare_levels = ("aoti",)
    levels_from_options = ("custom",)
    timeout = 150.0

    declines = (
        r"^(Unsupported|UserError|UncapturedHigherOrderOpError|FailOnRecompileLimitHit|Declined): ",
        r"^(GuardOnDataDependentSymNode|DataDependentOutputException|DynamicOutputShapeException)",
        r"The sorted order of strides of the two branches|When merging two branches' output in torch\.cond",
        r"functionalization encountered a tensor being mutated that has internal overlap",
        r"not possible to functionalize properly today",
        r"aot_autograd\(\) does not yet handle",
        r"Encountered aliased inputs that are mutated in the graph, but",
        r"^NotImplementedError: the derivative for '[^']+' is not implemented",  # it is traced ahead of time
    )
    checked_limits = (r"aot_autograd\(\) does not yet handle",)
    boilerplate = (
        r"(?s)CppCompileError: .*?: error:",  # the C++ compiler's first complaint tells the fault
        r"\bc[a-z0-9]{51}\.\S+",  # a generated file, named by its hash
        r"(?s)(?<=expected size) .*",  # of a result whose meta function promised other strides
        r"(?<=<)((long|short|unsigned|signed) )+(?=int|char)",  # a template's type, which is scrubbed anyway
        r"<program_\d+>",
        r"(?s)\s+(While executing %|from user code:|Set TORCH).*",
        r"^(__init__|_ops|_stats|fake_tensor|hooks|parts|joint)\.py:.*",  # they only pass a call on
    )
    shared_code = (r"/(ir|sizevars|symbolic_shapes|sym_node|value_ranges|functions|graph)\.py$", r"/sympy/")
    stages = {"import": "loading", "compile": "compiling or running", "run": "kernel"}

    def requirements(self, release: str) -> list[str]:
        return ["numpy", "expecttest", "setuptools"]

    def start(self) -> Release:
        os.environ["OMP_WAIT_POLICY"] = "passive"  # OpenMP reads it when it is loaded
        sys.path.append(self.folder)  # for the user's backend
        torch = import_torch()
        if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < _OLDEST:
            raise RuntimeError(f"PyTorch programs need torch {'.'.join(map(str, _OLDEST))} or later")
        try:
            from graphfuzz_backends.pytorch import levels, services
        except (ImportError, AttributeError) as error:
            raise unusable(torch.__version__, f"{type(error).__name__}: {error}") from error
        try:
            levels.check_settings(self.options)
        except ValueError as error:
            raise BadOption(str(error)) from None
        missing = dict.fromkeys(levels.absent(), "functions that this release lacks")
        if not shutil.which(os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")):
            missing |= dict.fromkeys(("inductor-passes", "inductor", "aoti"), "a C++ compiler")
        self.forks = not torch.cuda.is_available()  # Dynamo initializes CUDA in every compile, at any level
        if self.forks:
            missing["inductor-cuda"] = "a CUDA device and a CUDA build of torch"
        scratch = Path(tempfile.gettempdir())
        levels.prepare(scratch, warm=False)
        self._services = services.Services(self.options, scratch, self.folder)
        built_in = [level for level in levels.LEVELS if level not in missing]
        self._usable = ["eager", "custom"] if "backend" in self.options else built_in
        note = "; ".join(f"{level} needs {what}" for level, what in missing.items())
        return Release(torch.__version__, self._usable, max_opset=0, note=note)

    def warm_up(self) -> None:
        from graphfuzz_backends.pytorch import levels

        if "inductor" in self._usable:
            levels.warm_up()
        self._run_smallest_program()

    def _run_smallest_program(self) -> None:
        """So that no case is blamed for a private function of torch's that has changed under our hooks."""
        import torch

        from graphfuzz_backends.pytorch import kernels, levels, program, trial

        setup = levels.Setup("inductor" if "inductor" in self._usable else "eager")
        with kernels.without_kernels():
            (tried,) = trial.trials([(program.Code(_SMALLEST_PROGRAM), setup)], False, lambda turn: None)
        if cause := tried.reply().get("error") or tried.invalid:
            raise unusable(torch.__version__, cause)

    def serve(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        reply: dict[str, Any] = {}
        try:
            reply = getattr(self._services, name.replace(" ", "_"))(**arguments)
            return reply
        finally:
            if not self.forks:
                if reply and not any(map(_fails, reply.get("trials", ()))):
                    enter(REFERENCE_STAGE)  # a kernel may rightly stop on what eager refuses too
                end_if_context_is_spoiled()

    def show_passes(self, case: Blamed, show: Show) -> None:
        self._services.show_parts(case, show, self.can_disable)

    def can_disable(self, name: str) -> bool:
        return name not in _STAGES and not name.startswith("AOTInductor") and not name.endswith("C++ compile")

    def pinpoints(self, name: str) -> bool:
        return (
            name.startswith(("pass ", "pattern ", "decomposition ", "lowering ")) and "reinplace" not in name
        )

    def pass_family(self, name: str) -> str:
        return re.sub(r"_\d+$|(?<=pool)[123]d|(?<=\w)_$", "", name)

    def cure(self, culprit: Sequence[str]) -> str:
        if all(map(self.can_disable, culprit)):
            return f"{cured_without(culprit)} For an error, that is the part that raised it."
        return f"The levels below pass, and no smaller part of `{culprit[0]}` cures it when switched off."

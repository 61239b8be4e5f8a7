"""XLA on the CPU, through JAX. A program is Python source that defines `model` and its `shapes`."""

from __future__ import annotations

import multiprocessing
import os
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from graphfuzz_backends import xla_passes
from graphfuzz_backends.backend import Backend, BadOption, Release
from graphfuzz_backends.losses import FLUSHED_SUBNORMALS, MERGED_EXPONENTS
from graphfuzz_backends.pristine import keep_pristine
from graphfuzz_backends.sides import Blamed, Show

IMPORTS = ("import jax", "import jax.numpy as jnp", "from jax import lax")

_SMALLEST_PROGRAM = b"import jax\nmodel = lambda x: [x + 1]\nshapes = [jax.ShapeDtypeStruct((), 'float32')]"
_RUNS_BETWEEN_CLEARINGS = 300

SETTINGS: dict[str, Any] = {}  # the options of this run


def compiler_options(level: str, disabled: Sequence[str], settings: Mapping[str, Any]) -> dict[str, Any]:
    passes = [*filter(None, [str(settings.get("xla_disable_hlo_passes", ""))]), *disabled]
    return {
        "xla_backend_optimization_level": int(level[1]),
        "xla_allow_excess_precision": False,  # which lets XLA leave out the rounding to a narrower float
        **settings,
        "xla_disable_hlo_passes": ",".join(passes),
    }


def _try_options(options: Mapping[str, Any]) -> None:
    import numpy as np

    model = Xla.load(_SMALLEST_PROGRAM)
    with tempfile.TemporaryDirectory() as folder:
        dumping = {"xla_dump_to": folder, "xla_dump_hlo_pass_re": "algsimp"}
        Xla.execute(xla_passes.compile_with(model, compiler_options("O3", [], dumping)), {"x": np.float32(1)})
        if not any(Path(folder).glob("*after_algsimp*")):
            raise RuntimeError("in this release, a compile's options cannot switch passes on over XLA_FLAGS")
    for key, value in options.items():
        if key == "xla_backend_optimization_level":
            raise BadOption(f"{key} is set by the level: choose it as in -b xla:O2")
        try:
            xla_passes.compile_with(model, compiler_options("O3", [], {key: value}))
        except Exception as error:
            raise BadOption(f"XLA does not take {key}={value!r}: {str(error).splitlines()[0]}") from None


class Xla(Backend):
    name = "xla"
    module = package = "jax"
    install_hint = "install graphfuzz with its `xla` extra"
    by_default = False
    takes_options = True
    language = "jax"
    levels = ("O0", "O1", "O2", "O3")
    control = "op-by-op"
    second_level_share = 0.15  # they differ only in what LLVM does
    declined_dtypes = ("float8_e8m0fnu", "float6_e2m3fn", "float6_e3m2fn")
    helpers = (compiler_options,)
    stages = {"import": "tracing", "compile": "code generation", "run": "generated code"}

    declines = (r"^NotImplementedError", r"^\w*RuntimeError: UNIMPLEMENTED")
    assertions = (r"RET_CHECK failure", r"^\w*RuntimeError: INTERNAL")
    boilerplate = (
        r"(?s)\bFailed after .*",
        r"%[\w.-]+ = .*",
        r"\b(pred|bf16|[fsu]\d+)\[[\d,]*\](\{[\d,]*\})?",
    )

    _runs = 0

    def requirements(self, release: str) -> list[str]:
        return []  # jax names its own jaxlib, numpy and ml_dtypes

    def start(self) -> Release:
        import jax

        jax.config.update("jax_platforms", "cpu")
        keep_pristine()
        # Only the control is left with these, since a build sets each of them itself.
        plainest = compiler_options("O0", xla_passes.OPTIONAL, {})
        flags = (f"--{key}={str(value).lower()}" for key, value in plainest.items())
        os.environ["XLA_FLAGS"] = " ".join([os.environ.get("XLA_FLAGS", ""), *flags]).strip()
        # XLA's threads do not survive a fork, so this process must not be the one that starts them.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
            child.submit(_try_options, self.options).result()
        return Release(jax.__version__, self.levels, max_opset=1000)

    @staticmethod
    def load(program: bytes) -> Any:
        import jax

        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_enable_x64", True)
        namespace: dict[str, Any] = {"__name__": "program"}
        exec(compile(program, "model.py", "exec"), namespace)
        return namespace["model"], namespace["shapes"]

    @staticmethod
    def build(model: Any, level: str, disabled: Sequence[str]) -> Any:
        import jax

        function, shapes = model
        if level == "op-by-op":
            return jax.disable_jit()(function)
        return jax.jit(function).lower(*shapes).compile(compiler_options(level, disabled, SETTINGS))

    @staticmethod
    def execute(compiled: Any, inputs: dict[str, Any]) -> list[Any]:
        import jax
        import numpy as np

        return [np.array(result) for result in compiled(*map(jax.device_put, inputs.values()))]

    def claims_option(self, key: str) -> bool:
        return key.startswith("xla_")

    def configure(self, settings: Mapping[str, Any]) -> None:
        SETTINGS.clear()
        SETTINGS.update(settings)

    def preamble(self, settings: Mapping[str, Any]) -> str:
        return f"SETTINGS = {dict(settings)!r}"

    def liberties(self, settings: Mapping[str, Any]) -> Sequence[str]:
        return FLUSHED_SUBNORMALS, MERGED_EXPONENTS

    def optional_passes(self, level: str) -> list[str]:
        return list(xla_passes.OPTIONAL)

    def clears_the_way(self, name: str) -> bool:
        return name in xla_passes.CLEAN_UPS

    def traced_passes(self) -> list[str]:
        return list(xla_passes.OPTIONAL)

    def traced_build(self, model: Any, level: str) -> tuple[Any, dict[str, bool]]:
        with tempfile.TemporaryDirectory() as folder:
            return xla_passes.traced(model, compiler_options(level, [], SETTINGS), Path(folder))

    def show_passes(self, case: Blamed, show: Show) -> None:
        def options(disabled: Sequence[str]) -> dict[str, Any]:
            return compiler_options(case.level, [*case.disabled, *disabled], SETTINGS)

        for program in case.programs:
            xla_passes.show_around(self.load(program), options, case.culprit, show)

    def shared_fault(self, program: bytes, level: str, culprit: Sequence[str]) -> list[str]:
        """One rewrite applies to many graphs, so it is known by what it does to the HLO."""
        if not culprit:
            return []
        options = (compiler_options(level, disabled, self.options) for disabled in (culprit, []))
        without, with_ = (xla_passes.compile_with(self.load(program), x).as_text() for x in options)
        return [" + ".join(culprit), xla_passes.rewrite(without, with_)]

    def tidy(self) -> None:
        """JAX keeps each operator that it has compiled, which spares the control most of its time."""
        import jax

        self._runs += 1
        if self._runs % _RUNS_BETWEEN_CLEARINGS == 0:
            jax.clear_caches()

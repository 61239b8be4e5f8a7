"""How a plain script turns a part of the compiler off. It may not work, so it is tried first."""

from __future__ import annotations

import re

from graphfuzz_backends.pytorch import hooks, switches

Switch = tuple[list[str], list[str]]  # imports, and statements

_NO_CACHE = "torch._inductor.config.fx_graph_cache = False  # or it finds the faulty code there"
_OPERATOR = re.compile(r"(aten|prims)\.\w+")
_STAGES = ("post_grad", "joint_graph", "pre_grad", "mkldnn_fusion")
_PASS_MODULES = (*(f"torch._inductor.fx_passes.{stage}" for stage in _STAGES), "torch._inductor.freezing")
_CPP = "torch._inductor.codegen.cpp"
_PATCHES = {
    switches.VECTORIZATION: (_CPP, "TilingSelect.select_tiling", "lambda *_: ([], [])"),
    switches.TILING: (_CPP, "TilingSelect.select_tiling", "lambda *_: ([], [])  # and all vectorization"),
    switches.LOOP_SPLITTING: (_CPP, "CppScheduling.try_loop_split", "lambda self, nodes: nodes"),
    switches.OUTER_FUSION: (_CPP, "CppScheduling.can_fuse_vertical_outer_loop", "lambda *_: False"),
    switches.FUSION: ("torch._inductor.scheduler", "Scheduler.fuse_nodes", "lambda self, nodes: nodes"),
}


def plain_switch(part: str) -> Switch:
    """For a part of a PyTorch program's compile. It has no statements if there is none."""
    family, _, name = part.partition(" ")
    settings = [
        f"torch._{of}.config.{key} = {value!r}"
        for of in ("inductor", "functorch")
        for key, value in switches.options([part], of).items()
    ]
    if settings:
        return ["import torch._inductor.config"], settings
    if family == "pattern":
        return ["import torch._inductor.config"], [
            "torch._inductor.config.pattern_matcher = False  # all of them"
        ]
    if family == "pass" and name.isidentifier():
        homes = (module for module in _PASS_MODULES if callable(hooks.find(f"{module}:{name}")))
        return _patch(next(homes, ""), name, "lambda graph, *_, **__: graph")
    if family == "lowering" and _OPERATOR.fullmatch(name):
        call = f"lowering.make_fallback(torch.ops.{name}, warn=False, override_decomp=True)"
        return ["from torch._inductor import lowering"], [_NO_CACHE, call]
    if family == "decomposition" and _OPERATOR.fullmatch(name):
        drop = f"decompositions.pop(getattr(torch.ops.{name}, overload), None)"
        loop = f"for overload in torch.ops.{name}.overloads():\n    {drop}"
        return ["from torch._inductor.decomposition import decompositions"], [loop]
    return _patch(*_PATCHES[part]) if part in _PATCHES else ([], [])


def subsystem_switch(name: str) -> Switch:
    """For one of `CompilerBisector`'s."""
    known = hooks.find("torch._inductor.compiler_bisector:BACKENDS") or {}
    subsystem = next((each for some in known.values() for each in some if each.name == name), None)
    if subsystem is None:
        return [], []
    if hasattr(subsystem, "config_field"):
        of = "inductor" if subsystem.config_name == "inductor" else "functorch"
        setting = f"torch._{of}.config.{subsystem.config_field} = {subsystem.config_value!r}"
        return ["import torch._inductor.config"], [setting]
    stand_in = "lambda backend, name, *_, **__: name in disabled"
    return _patch("torch._inductor.compiler_bisector", "CompilerBisector.disable_subsystem", stand_in)


def _patch(module: str, path: str, stand_in: str) -> Switch:
    if not module:
        return [], []
    if "." not in path:  # a function is replaced in its module
        module, _, owner = module.rpartition(".")
        path = f"{owner}.{path}"
    return [f"from {module} import {path.partition('.')[0]}"], [_NO_CACHE, f"{path} = {stand_in}"]

"""This machine's CPU, in the terms that decide which kernel a compiler picks."""

import re

_KERNEL_SETS = re.compile(r"sse4|avx|amx|fma|f16c|neon|sve|sme|dot$|i8mm|bf16|fp16_arith|fhm|vsx|vxe|rvv")


def processor() -> str:
    import torch

    facts = torch.cpu.get_capabilities()
    sets = sorted(name.upper() for name, has in facts.items() if has is True and _KERNEL_SETS.match(name))
    name = " ".join(filter(None, [facts.get("cpu_name", "").strip(), f"({facts['architecture']})"]))
    return f"{name} with {', '.join(sets)}" if sets else name

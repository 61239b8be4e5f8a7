"""The lines with which a short script turns the blamed parts off, for a backend that writes them."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace

from graphfuzz.oracle.reproduction import Reproduction
from graphfuzz.sandbox.outcome import ServiceFailed
from graphfuzz.sandbox.worker import Worker


def with_switch(reproduction: Reproduction, worker: Worker, culprit: Sequence[str]) -> Reproduction:
    """Unchanged, unless the backend's service `switch` has imports and statements for each part."""
    try:
        switches = [worker.service("switch", part=part) for part in culprit]
    except ServiceFailed:
        return reproduction
    if not switches or not all(switch["statements"] for switch in switches):
        return reproduction
    imports = dict.fromkeys([*reproduction.imports, *(line for each in switches for line in each["imports"])])
    statements = "\n".join(dict.fromkeys(line for each in switches for line in each["statements"]))
    body = f"if disabled:\n{textwrap.indent(statements, '    ')}\n{reproduction.body}"
    return replace(reproduction, imports=list(imports), body=body, cure=culprit)

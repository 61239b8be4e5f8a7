"""A graph in words and as a drawing's data, for signatures and reports."""

from typing import Any

import onnx
import onnx.printer
import onnx_ir as ir

from graphfuzz.graph.case import GraphCase
from graphfuzz.graph.reference.plan import Step
from graphfuzz.graph.shrink.structure import STAND_INS
from graphfuzz_operators.dtypes import FLOAT, INTEGERS, NAMES

# Attributes that follow from the shapes and dtypes, and so vary among the cases of one fault.
_INCIDENTAL = {"axis", "axes", "perm", "to", "kernel_shape", "strides", "pads", "group", "num_groups"}
_INCIDENTAL |= {"num_outputs", "blocksize", "size", "direction"}
_TEXT_BYTES = 20_000


def traits(case: GraphCase, output: str = "") -> frozenset[str]:
    plan = case.run.plan
    behind = {value for value in plan.graph.outputs if output in ("", value.name)}
    found = set()
    for step in reversed(plan.steps):
        if behind.isdisjoint(step.node.outputs):
            continue
        behind.update(step.reads)
        if _stands_in(step, case):
            continue
        name = _typed_name(case, step)
        found |= {name, *(f"{name} {setting}" for setting in _settings(step, with_values=True))}
        found |= {f"{name} constant {i}" for i, value in enumerate(step.operands) if value in plan.constants}
        producers = (value.producer() for value in step.reads if value not in plan.constants)
        found |= {f"{node.op_type} > {name}" for node in producers if node and node.op_type not in STAND_INS}
    return frozenset(found)


def outline(case: GraphCase) -> str:
    """Such as "Div, Mul", "Pool(auto_pad, dilations)" or "Reduce(integer)"."""
    steps, parts = _essential(case), set()
    for step in steps:
        name, notes = step.node.op_type, sorted(set(_settings(step, with_values=False)) - _INCIDENTAL)
        if len(steps) == 1 and step.op:
            lead = step.operands[step.op.lead]
            dtype = case.run.cells[lead].dtype if lead is not None else None
            # Relatives share code, so one condition under which they all fail is one fault.
            name = step.op.family if step.op.family and (notes or dtype in INTEGERS) else name
            notes += ["integer" if dtype in INTEGERS else NAMES[dtype]] if dtype and dtype != FLOAT else []
            notes += ["folded"] * all(value in case.run.plan.constants for value in step.reads)
        parts.add(name + (f"({', '.join(notes)})" if notes else ""))
    return ", ".join(sorted(parts))


def variant(case: GraphCase) -> str:
    return ", ".join(dict.fromkeys(_typed_name(case, step) for step in _essential(case)))


def describe(case: GraphCase) -> dict[str, Any]:
    proto = onnx.load_from_string(case.onnx_bytes)
    whole = len(case.onnx_bytes) < 50 * _TEXT_BYTES
    text = onnx.printer.to_text(proto) if whole else str(case.model.graph)
    return {
        "text": text if len(text) < _TEXT_BYTES else text[:_TEXT_BYTES] + "\n[...]",
        "files": {"model.onnxtxt": text.encode()} if whole else {},
        "drawing": _drawing(case),
        "operators": list(dict.fromkeys(step.node.op_type for step in _essential(case))),
    }


def _drawing(case: GraphCase) -> dict[str, Any]:
    """Boxes, and arrows as pairs of their positions."""
    plan = case.run.plan
    boxes: list[dict[str, str]] = []
    arrows: list[tuple[int, int]] = []
    sources: dict[ir.Value, int] = {}

    def box(role: str, title: str, value: ir.Value) -> int:
        cell = case.run.cells[value]
        note = f"{_dtype(case, value)}{list(getattr(cell.data, 'shape', ()))}"
        if role == "constant" and cell.dtype and cell.data.numel() <= 4:
            title = str(cell.to_numpy())
        boxes.append({"role": role, "title": title, "note": note})
        return len(boxes) - 1

    def source(value: ir.Value) -> int:
        if value not in sources:
            sources[value] = box("constant" if value in plan.constants else "input", value.name or "", value)
        return sources[value]

    for step in plan.steps:
        origins = list(map(source, step.reads))
        position = box("node", step.node.op_type, step.node.outputs[0])
        arrows += [(origin, position) for origin in origins]
        sources.update(dict.fromkeys(step.node.outputs, position))
    arrows += [(source(value), box("output", value.name or "", value)) for value in plan.graph.outputs]
    return {"boxes": boxes, "arrows": arrows}


def _essential(case: GraphCase) -> list[Step]:
    return [step for step in case.run.plan.steps if not _stands_in(step, case)]


def _stands_in(step: Step, case: GraphCase) -> bool:
    return step.node.op_type in STAND_INS and any(
        s.node.op_type not in STAND_INS for s in case.run.plan.steps
    )


def _settings(step: Step, with_values: bool) -> list[str]:
    """The attributes that are written out."""
    named = {name: attribute.value for name, attribute in step.node.attributes.items()}
    return [
        f"{name}={value}" if with_values and isinstance(value, str) else name for name, value in named.items()
    ]


def _typed_name(case: GraphCase, step: Step) -> str:
    return f"{step.node.op_type}:{'/'.join(sorted({_dtype(case, v) for v in step.operands if v}))}"


def _dtype(case: GraphCase, value: ir.Value) -> str:
    dtype = case.run.cells[value].dtype
    return NAMES[dtype] if dtype else "other"

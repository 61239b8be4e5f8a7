"""The reference for a compiler that may read or write any subnormal as zero."""

from collections.abc import Mapping, Sequence
from typing import Any

from onnx_ir import DataType

from graphfuzz.graph.evaluate.cell import Cell, any_or_none, union
from graphfuzz.graph.evaluate.run import Run
from graphfuzz.graph.evaluate.trips import Trips
from graphfuzz.graph.evaluate.walker import Note
from graphfuzz.graph.ir.graph import Node

# float16's subnormals are normal numbers in the float32 that a processor computes them in.
_SMALLEST_NORMAL = {DataType.FLOAT: 2.0**-126, DataType.BFLOAT16: 2.0**-126, DataType.DOUBLE: 2.0**-1022}


def without_subnormals(run: Run) -> Run:
    """Each subnormal element is left open, with what is made of it. The same run, if it has none."""
    if all(_opened(cell) is cell for cell in (run.inner | run.cells).values()):
        return run
    flushing = _Flushing(run.graph, run.inputs, run.means)
    flushing.cells.update({name: _opened(cell) for name, cell in flushing.cells.items()})
    return flushing.complete()


def _opened(cell: Cell) -> Cell:
    if cell.dtype not in _SMALLEST_NORMAL or cell.data.is_meta:
        return cell
    subnormal = any_or_none((cell.data != 0) & (cell.data.abs() < _SMALLEST_NORMAL[cell.dtype]))
    return cell if subnormal is None else cell._replace(unjudged=union(cell.unjudged, subnormal))


class _Flushing(Run):
    def evaluate(
        self, node: Node, cells: Mapping[str, Cell], trips: Trips | None
    ) -> tuple[Sequence[Cell], Note]:
        results, note = super().evaluate(node, cells, trips)
        return [_opened(cell) for cell in results], note

    def lift(self, array: Any) -> Cell:
        return _opened(super().lift(array))

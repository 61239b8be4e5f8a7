"""`graphfuzz operators`"""

from graphfuzz.cli import common
from graphfuzz.report.terminal import console, counted, say, table
from graphfuzz.sandbox.plugins import load


def operators(plugins: common.Plugins = None, json: common.Json = False) -> None:
    """List the operators that have a spec, with their opsets and dtypes."""
    from graphfuzz.graph.generate.options import lead_dtypes
    from graphfuzz_operators import OPERATORS
    from graphfuzz_operators.dtypes import NAMES
    from graphfuzz_operators.schema import NEWEST_OPSET

    for plugin in plugins or ():
        load(plugin)
    grid, rows = table("operator", "opsets", "dtypes"), []
    for name, op in sorted(OPERATORS.items()):
        opsets = [opset for opset in range(NEWEST_OPSET + 1) if op.signature(opset)]
        dtypes = sorted({NAMES[dtype] for opset in opsets for dtype in lead_dtypes(op, opset)})
        rows.append({"name": name, "opsets": [opsets[0], opsets[-1]], "dtypes": dtypes})
        grid.add_row(name, f"{opsets[0]}-{opsets[-1]}", " ".join(dtypes))
    if json:
        common.print_json({"operators": rows})
    else:
        console().print(grid)
        say(f"\n{counted(len(rows), 'operator')}")

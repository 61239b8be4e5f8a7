"""Subgraphs that optimizers look for. Each is written exactly; `near_miss` makes the variations."""

from graphfuzz.graph.generate.patterns import algebra, layers, layout, quantized
from graphfuzz.graph.generate.patterns.registry import PATTERNS, Pattern

__all__ = ["PATTERNS", "Pattern", "algebra", "layers", "layout", "quantized"]

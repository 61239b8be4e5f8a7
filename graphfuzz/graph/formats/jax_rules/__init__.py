"""Each operator as `jax.numpy` and `lax`, by its name."""

from graphfuzz.graph.formats.jax_rules import elementwise, layers, movement, reductions
from graphfuzz.graph.formats.jax_rules.site import Rule

RULES: dict[str, Rule] = elementwise.RULES | movement.RULES | reductions.RULES | layers.RULES

"""Metamorphic relations for `validate`. The names in `__all__` are public API."""

from graphfuzz.validation.relations import *  # noqa: F403
from graphfuzz.validation.relations import __all__ as __all__

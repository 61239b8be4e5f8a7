"""Lists in plain English."""

from collections.abc import Iterable


def listed(words: Iterable[str], most: int = 4) -> str:
    """Such as "A, B and C", or "A, B, C and 2 more"."""
    items = list(dict.fromkeys(words))
    if len(items) > most:
        items[most - 1 :] = [f"{len(items) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def having(subject: str, details: Iterable[str]) -> str:
    return f"{subject} with {words}" if (words := listed(details)) else subject

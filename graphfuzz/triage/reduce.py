"""Making a case smaller for as long as a predicate holds."""

import hashlib
from collections.abc import Callable, Sequence

from graphfuzz.oracle.kind import C, Case


def reduce(
    case: C,
    shrinkers: Sequence[Callable[[C], Sequence[Callable[[], C | None]]]],
    still_fails: Callable[[C], bool],
    keep_going: Callable[[], bool],
) -> C:
    """Runs the shrinkers in turn until none of their edits is accepted. No case is tried twice."""
    tried = {_digest(case)}
    improved = True
    while improved:
        improved = False
        for shrinker in shrinkers:
            edits, position = shrinker(case), 0
            while position < len(edits) and keep_going():
                candidate = edits[position]()
                position += 1
                if candidate is None or (digest := _digest(candidate)) in tried:
                    continue
                tried.add(digest)
                if still_fails(candidate):
                    # With as many nodes as before, the earlier edits would only fail again.
                    position = 0 if candidate.size < case.size else position - 1
                    case, edits, improved = candidate, shrinker(candidate), True
    return case


def _digest(case: Case) -> bytes:
    return hashlib.sha256(b"".join(case.files().values())).digest()

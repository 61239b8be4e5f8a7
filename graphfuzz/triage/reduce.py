"""Making a case smaller for as long as a predicate holds."""

import hashlib
from collections.abc import Callable, Sequence

from graphfuzz.oracle.kind import C, Case
from graphfuzz.triage.steps import announce


def reduce(
    case: C,
    shrinkers: Sequence[Callable[[C], Sequence[Callable[[], C | None]]]],
    still_fails: Callable[[C], bool],
    keep_going: Callable[[], bool],
    ahead: int = 1,
    foresee: Callable[[Sequence[C]], None] = lambda _: None,
) -> C:
    """Runs the shrinkers in turn until none of their edits is accepted. No case is tried twice.

    `foresee` is shown up to `ahead` candidates before any is tried, for a compiler that is cheaper in bulk.
    """
    announce("reducing", case.size)
    tried = {_digest(case)}
    improved = True
    while improved:
        improved = False
        for shrinker in shrinkers:
            edits, position = shrinker(case), 0
            while position < len(edits) and keep_going():
                batch: dict[bytes, tuple[int, C]] = {}
                while position < len(edits) and len(batch) < ahead and keep_going():
                    candidate = edits[position]()
                    if (
                        candidate
                        and _is_simpler(candidate, case)
                        and (digest := _digest(candidate)) not in tried
                    ):
                        batch.setdefault(digest, (position, candidate))
                    position += 1
                foresee([candidate for _, candidate in batch.values()])
                for digest, (place, candidate) in batch.items():
                    tried.add(digest)
                    if still_fails(candidate):
                        # With as many nodes as before, the earlier edits would only fail again.
                        position = 0 if candidate.size < case.size else place
                        case, edits, improved = candidate, shrinker(candidate), True
                        announce("reducing", case.size)
                        break
    return case


def _is_simpler(candidate: Case, case: Case) -> bool:
    """A kind without that key vouches for its edits."""
    if hasattr(candidate, "complexity") and hasattr(case, "complexity"):
        return bool(candidate.complexity < case.complexity)
    return True


def _digest(case: Case) -> bytes:
    return hashlib.sha256(b"".join(case.files().values())).digest()

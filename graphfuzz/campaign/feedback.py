"""What a campaign has reached in one backend, and the corpus of cases that first reached it."""

from collections.abc import Iterable, Sequence
from random import Random

from graphfuzz.campaign.store import Store
from graphfuzz.campaign.tasks import Novelty, Report

PASS_SIGNAL = "pass "
_CORPUS_SIZE = 2000
_SAMPLE_SIZE = 20
_SEEDED_WEIGHT = 50.0


class Feedback:
    def __init__(self, store: Store, backend: str) -> None:
        self.store, self.backend = store, backend
        self.signals = set(store.counts("signals", backend))
        self.functions: set[int] = set()
        self._topic = ""
        self._corpus = store.corpus(backend)
        self._random = Random(len(self._corpus))

    def seed(self, recipes: Iterable[str]) -> None:
        for recipe in recipes:
            self._keep(recipe, _SEEDED_WEIGHT)

    def sample(self) -> Sequence[str]:
        """Some recipes for one task, by how much each once gained."""
        if not self._corpus:
            return ()
        return self._random.choices(list(self._corpus), list(self._corpus.values()), k=_SAMPLE_SIZE)

    def book(self, report: Report) -> None:
        self.store.count(self.backend, "passes run", dict.fromkeys(report.fired, 1))
        self.store.count(self.backend, "passes fired", report.fired)
        if report.functions and self._topic != (topic := f"functions of {report.version}"):
            self._topic = topic  # another release numbers its functions differently
            self.functions = set(map(int, self.store.counts(topic, self.backend)))
        for novelty in report.novelties:
            self._book_novelty(novelty)
        if report.functions:
            self.store.set(f"coverage of {self.backend}", [len(self.functions), report.functions])

    def _book_novelty(self, novelty: Novelty) -> None:
        signals, functions = novelty.signals - self.signals, novelty.functions - self.functions
        self.signals |= signals
        self.functions |= functions
        self.store.count(self.backend, "signals", dict.fromkeys(signals, 1))
        self.store.count(self.backend, self._topic, dict.fromkeys(map(str, functions), 1))
        # New code and new passes are scarce; new pairs of operators are not.
        passes = sum(signal.startswith(PASS_SIGNAL) for signal in signals)
        if novelty.recipe and (signals or functions):
            self._keep(novelty.recipe, 0.1 + min(len(functions), 10) + 20 * min(passes, 1))

    def _keep(self, recipe: str, weight: float) -> None:
        if len(self._corpus) >= _CORPUS_SIZE and recipe not in self._corpus:
            weakest = min(self._corpus, key=self._corpus.__getitem__)
            if self._corpus[weakest] > weight:
                return
            del self._corpus[weakest]
            self.store.remove_recipe(self.backend, weakest)
        self._corpus[recipe] = weight
        self.store.add_recipe(self.backend, recipe, weight)

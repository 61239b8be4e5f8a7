"""From a seed to a program: a new one, or a child of one in the corpus."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from random import Random
from typing import NamedTuple

from graphfuzz.oracle.kind import Guidance
from graphfuzz.pytorch.case import ProgramCase, changes_settings
from graphfuzz.pytorch.generate import catalog, flow, loops, patterns, views, writes
from graphfuzz.pytorch.generate.draft import Draft, Refused
from graphfuzz.pytorch.generate.near_miss import near_miss
from graphfuzz.pytorch.generate.profile import EXPORT, Profile, draw_profile
from graphfuzz.pytorch.inspection import editable
from graphfuzz.pytorch.source import Source
from graphfuzz.pytorch.syntax import uses
from graphfuzz.pytorch.tensors import CASTS, DTYPES
from graphfuzz.sandbox.outcome import ServiceFailed
from graphfuzz.sandbox.worker import Worker

Move = Callable[[Draft], object]

_CHILD_SHARE = 0.15
_REJECTED_SHARE = 0.03
_REDRAWS = 50
_TRIES = 6  # for each statement
_VIEWS: dict[Move, float] = {views.view: 8, views.pieces: 0.6, views.copy: 2}
_WRITES: dict[Move, float] = {writes.in_place: 5, writes.assign: 3, writes.scatter: 2}
_LOOPS: dict[Move, float] = {
    loops.arithmetic: 5,
    loops.pointwise: 4,
    loops.reduction: 4,
    loops.rearrangement: 4,
}
_LOOPS |= {loops.product: 0.6, loops.constant: 0.7, loops.noise: 0.15}
_FLOW: dict[Move, float] = {
    flow.cond: 1,
    flow.branch: 1,
    flow.loop: 1,
    flow.graph_break: 1.5,
    flow.autocast: 1,
}
_FLOW |= {flow.no_grad: 0.5, flow.module: 3}


class _Theme(NamedTuple):
    shares: Sequence[float]  # of the catalog, views, writes, loops, flow and patterns
    weights: Sequence[float]  # at the levels eager, aot_eager, inductor-passes, and those above
    fans_out: bool = False
    opening: Sequence[Move] = ()


_LEVELS = ("eager", "aot_eager", "inductor-passes")
_THEMES = (
    _Theme((12, 2, 0.5, 2, 0.2, 0.1), (4, 3, 2, 2)),  # chains of operators
    _Theme((12, 0.3, 0, 2, 0, 0), (2, 3, 3, 4), fans_out=True),  # operators side by side
    _Theme(
        (5, 1, 0.7, 5, 0, 0), (0, 0.3, 2, 1.2), True, (loops.constant, loops.constant)
    ),  # constant folding
    _Theme((0.6, 5, 7, 2.5, 0.5, 0.4), (2, 5, 4, 3)),  # aliasing
    _Theme((1, 3, 1, 10, 0.2, 0.2), (0, 0.2, 0.3, 3)),  # fusion
    _Theme((0.7, 1, 0.7, 1.5, 0.3, 6), (0, 0.1, 6, 1)),  # patterns
    _Theme((1.5, 2, 2, 3, 5, 0.3), (3, 1, 0.5, 0.5)),  # Python
)
_EXPORTED = (4, 4, 0.7, 1.2, 2, 1.5, 0.6)  # their weights: an importer has code for each operator


@dataclass(frozen=True)
class Menu:
    statements: int
    operators: Sequence[catalog.Operator]
    dtypes: Sequence[str] = DTYPES
    only_operators: bool = False  # the user has named them
    banned: frozenset[str] = frozenset()
    exports: bool = False  # the backend takes programs through torch.export


def generate(seed: str, menu: Menu, worker: Worker, guidance: Guidance) -> tuple[Source, set[str]]:
    """With the fine_features of its catalog calls."""
    random = Random(seed)
    for _ in range(_REDRAWS):
        profile = draw_profile(random, menu.dtypes, EXPORT if menu.exports else guidance.level or "inductor")
        text = random.choice(guidance.corpus) if guidance.corpus and random.random() < _CHILD_SHARE else ""
        parent = ProgramCase(text, alone=changes_settings(text))
        with suppress(ServiceFailed, Refused):  # eager itself has crashed, or nothing fits
            try:
                return _attempt(editable(worker, parent) if text else None, profile, menu, worker, guidance)
            finally:
                if parent.alone:
                    worker.refresh()
    raise Refused("no program can be made of these operators and dtypes")


def _attempt(
    parent: Source | None, profile: Profile, menu: Menu, worker: Worker, guidance: Guidance
) -> tuple[Source, set[str]]:
    if parent:
        draft, outputs = _inherit(parent, profile, worker)
        _grow(draft, len(draft.source.body) + draft.random.randint(0, 3), menu, guidance)
    else:
        draft, outputs = Draft(worker, profile), []
        _grow(draft, draft.random.randint((menu.statements + 1) // 2, menu.statements), menu, guidance)
    if not (draft.source.body and draft.values):
        raise Refused
    source = _finish(draft, outputs)
    # A backward pass, and the checks that eager skips while it is watched, show only now.
    if not worker.service("validate", text=source.text, path="").get("differentiable"):
        raise Refused
    return source, draft.fine_features


def _grow(draft: Draft, statements: int, menu: Menu, guidance: Guidance) -> None:
    random, draft.banned = draft.random, menu.banned
    weights = [
        catalog.weight(operator, guidance.usage) * guidance.steering.get(operator.word, 1)
        for operator in menu.operators
    ]

    def from_catalog(draft: Draft) -> None:
        (operator,) = random.choices(menu.operators, weights)
        for _ in range(3):  # or those with strict operands would hardly ever be kept
            with suppress(Refused):
                catalog.call(draft, operator)
                return

    families: list[dict[Move, float]] = [
        {from_catalog: 1},
        _VIEWS,
        _WRITES,
        _LOOPS,
        _FLOW,
        {patterns.plant: 1},
    ]
    column = _LEVELS.index(guidance.level) if guidance.level in _LEVELS else -1
    (theme,) = random.choices(
        _THEMES, _EXPORTED if menu.exports else [one.weights[column] for one in _THEMES]
    )
    draft.fans_out, opening = theme.fans_out, [] if menu.only_operators else list(theme.opening)
    if theme.fans_out and not draft.source.body:
        statements = max(statements, menu.statements)
        draft.profile.sharpen()
    for _ in range(_TRIES * statements + 10):
        if len(draft.source.body) >= statements:
            return
        family = families[0] if menu.only_operators else random.choices(families, theme.shares)[0]
        move = opening.pop() if opening else random.choices(list(family), list(family.values()))[0]
        with suppress(Refused):
            move(draft)
        draft.stray = None


def _finish(draft: Draft, outputs: Sequence[str]) -> Source:
    source = draft.finished(outputs).pruned()
    if draft.profile.threads > 1:
        source = replace(source, header=(*source.header, f"torch.set_num_threads({draft.profile.threads})"))
    if source.parameters and not draft.profile.exports and draft.chance(_REJECTED_SHARE):
        source = replace(source, calls=(*source.calls, _spoiled(source.calls[0], draft.random)))
    return source.renumbered()


def _spoiled(call: Sequence[str], random: Random) -> tuple[str, ...]:
    """A call that eager may well reject: for a size, a dtype, an index out of range or a zero divisor."""
    place = random.randrange(len(call))
    ending = random.choice(
        (".mul(0)", ".add(99)", ".sub(99)", ".double()", ".long()", ".bool()", "[1:]", "[:0]", "[None]")
    )
    return tuple(f"({text}){ending}" if n == place and "(" in text else text for n, text in enumerate(call))


def _inherit(parent: Source, profile: Profile, worker: Worker) -> tuple[Draft, list[str]]:
    """The parent's statements, a few of them changed, on arguments of which some may be changed too."""
    random, parent = profile.random, _varied(parent.with_prelude(), profile.random)
    profile.calls, profile.varies, profile.threads = len(parent.calls), frozenset(), 1
    profile.training = "requires_grad" in "".join(map("".join, (parent.setup, *parent.calls)))
    profile.options = dict(parent.options) | (profile.options if random.random() < 0.4 else {})
    profile.options |= {key: dict(value) for key, value in profile.options.items() if isinstance(value, dict)}
    draft = Draft(worker, profile, replace(parent, body=()))
    names = [draft.name("t") for _ in parent.outputs]
    statements = [*parent.body, *(f"{name} = {output}" for name, output in zip(names, parent.outputs))]
    changed = random.sample(range(len(statements)), min(len(statements), random.choice((0, 1, 1, 2))))
    for place, statement in enumerate(statements):
        for version in (near_miss(statement, random), statement) if place in changed else (statement,):
            with suppress(Refused):
                draft.do(version, uses(version).defines)
                break
    kept = {value.name for value in draft.values}
    return draft, [name for name in names if name in kept]


def _varied(source: Source, random: Random) -> Source:
    """With one size or one dtype changed in all its arguments."""
    text = " ".join(map(" ".join, (source.setup, *source.calls)))
    sizes = re.findall(r"(?<![\w.=-])(?:[2-9]|\d\d+)(?=[,)])", text)
    casts = re.findall(rf"\.(?:{'|'.join(CASTS.values())})\(\)", text)
    if sizes and random.random() < 0.4:
        old, new = rf"(?<![\w.=-]){random.choice(sizes)}(?=[,)])", str(random.choice((1, 2, 3, 8, 9, 17, 33)))
    elif casts and random.random() < 0.4:
        old, new = re.escape(random.choice(casts)), f".{random.choice(list(CASTS.values()))}()"
    else:
        return source
    calls = tuple(tuple(re.sub(old, new, argument) for argument in call) for call in source.calls)
    return replace(source, setup=tuple(re.sub(old, new, line) for line in source.setup), calls=calls)

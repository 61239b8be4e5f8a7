"""Recurrent layers, with their default activations."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from graphfuzz_operators.call import Call
from graphfuzz_operators.domains import Interval
from graphfuzz_operators.draw import Draw
from graphfuzz_operators.dtypes import FLOAT
from graphfuzz_operators.rounding import accumulated
from graphfuzz_operators.spec import Operator, register
from graphfuzz_operators.terms import Shape

_TAME = Interval(-4, 4)


class _Recurrent(Operator):
    family = "Recurrent"
    ranks = range(3, 4)
    precision = FLOAT
    gates: int
    states = 1

    def draw(self, d: Draw) -> None:
        _, batch, width = d.lead()
        direction = d.choice((None, "forward", "reverse", "bidirectional"))
        ways, hidden = 1 + (direction == "bidirectional"), d.integer(1, 5)
        d.operand((ways, self.gates * hidden, width), weight=True)
        d.operand((ways, self.gates * hidden, hidden), weight=True)
        state = (ways, batch, hidden)
        optional = [
            (ways, 2 * self.gates * hidden),
            None,
            state,
            *[state, (ways, 3 * hidden)] * (self.states - 1),
        ]
        for shape in optional:
            if shape and d.chance(0.5):
                d.operand(shape, weight=True)
            else:
                d.absent()
        d.set(hidden_size=hidden, direction=direction, linear_before_reset=d.flag())
        d.outputs(d.random.randint(1, 1 + self.states))

    def covers(self, c: Call) -> bool:
        usual = set(c.activations or ()) <= {"Tanh", b"Tanh"} if self.name == "RNN" else not c.activations
        return usual and not (c.clip or c.input_forget or any(c.operands[4:5]))

    def shape(self, c: Call, x: Shape, w: Shape, r: Shape, *optional: Any) -> list[Shape]:
        c.require(len(x) == 3, len(r) == 3)
        ways, hidden = 1 + (c.direction == "bidirectional"), r[2]
        steps, batch = reversed(x[:2]) if c.layout else x[:2]
        state = (batch, ways, hidden) if c.layout else (ways, batch, hidden)
        rows = self.gates * hidden
        wanted = [
            (ways, rows, x[2]),
            (ways, rows, hidden),
            (ways, 2 * rows),
            (),
            state,
            state,
            (ways, 3 * hidden),
        ]
        for shape, expected in zip((w, r, *optional), wanted):
            c.require_equal(expected if shape is None else shape, expected)
        c.require(c.hidden_size is None or c.hidden_size == hidden)
        return [(batch, steps, ways, hidden) if c.layout else (steps, ways, batch, hidden), state, state]

    def keep_clear(self, c: Call, x: Shape, *_: Any) -> None:
        c.require(x[int(bool(c.layout))] <= 6, c.hidden_size is not None)  # errors compound with every step

    def favoured(self, c: Call) -> dict[int, Interval]:
        return dict.fromkeys((1, 2, 3, 5, 6, 7), _TAME)

    def cell(
        self, c: Call, fed: Tensor, r: Tensor, bias: Tensor, state: list[Tensor], peepholes: Any
    ) -> list[Tensor]:
        """One step. `fed` is the input's part of the gates, and `bias` the recurrent part's."""
        raise NotImplementedError

    def compute(self, c: Call, x: Tensor, w: Tensor, r: Tensor, *optional: Any) -> list[Tensor]:
        given: list[Any] = [*optional, *[None] * (5 - len(optional))]
        bias, _, *initial, peepholes = given
        if c.layout:
            x, initial = x.transpose(0, 1), [None if s is None else s.transpose(0, 1) for s in initial]
        bias = w.new_zeros(w.shape[0], 2 * w.shape[1]) if bias is None else bias
        sequences, finals = [], []
        for way in range(w.shape[0]):
            fed_bias, own_bias = bias[way].chunk(2)
            state = [
                x.new_zeros(x.shape[1], r.shape[2]) if s is None else s[way] for s in initial[: self.states]
            ]
            fed, outputs = x @ w[way].T + fed_bias, {}
            for time in reversed(range(len(x))) if way or c.direction == "reverse" else range(len(x)):
                state = self.cell(
                    c, fed[time], r[way], own_bias, state, None if peepholes is None else peepholes[way]
                )
                outputs[time] = state[0]
            sequences.append(torch.stack([outputs[time] for time in range(len(x))]))
            finals.append(state)
        y, last = torch.stack(sequences, 1), [torch.stack(states) for states in zip(*finals)]
        return [y.permute(2, 0, 1, 3), *(s.transpose(0, 1) for s in last)] if c.layout else [y, *last]

    def peak(self, c: Call, x: Tensor, w: Tensor, *_: Any) -> Tensor:
        return (x.abs() @ w.abs().flatten(0, 1).T).max()

    def error(self, c: Call, y: Tensor, x: Tensor, w: Tensor, r: Tensor, *optional: Any) -> list[Tensor]:
        """One step's error, and what the recurrence makes of it, measured by nudging the biases."""
        results = self.compute(c, x, w, r, *optional)
        others = sum(float(t.abs().max()) for t in optional if t is not None)
        gates = self.peak(c, x, w) + r.abs().sum(-1).max() * (1 + others) + 2 * others
        per_step = (4 + accumulated(w.shape[2] + r.shape[2]) * gates) * (1 + others)
        bias = w.new_zeros(w.shape[0], 2 * w.shape[1]) if not optional or optional[0] is None else optional[0]
        nudges = (1e-7 * torch.arange(bias.numel()).mul(k).cos().reshape(bias.shape) for k in (0, 1, 2.5))
        nudged = [self.compute(c, x, w, r, bias + nudge, *optional[1:])[0] for nudge in nudges]
        gain = 1 + max(float((other - results[0]).abs().max()) for other in nudged) / 1e-7
        return [per_step * gain * torch.ones_like(result) for result in results]

    def spread(self, c: Call, operands: Sequence[Any], masks: Sequence[Any]) -> Tensor:
        return torch.tensor(True)


@register
class RNN(_Recurrent):
    gates = 1

    def cell(
        self, c: Call, fed: Tensor, r: Tensor, bias: Tensor, state: list[Tensor], peepholes: Any
    ) -> list[Tensor]:
        return [torch.tanh(fed + state[0] @ r.T + bias)]


@register
class GRU(_Recurrent):
    gates = 3

    def cell(
        self, c: Call, fed: Tensor, r: Tensor, bias: Tensor, state: list[Tensor], peepholes: Any
    ) -> list[Tensor]:
        (hidden,) = state
        fed_z, fed_r, fed_h = fed.chunk(3, -1)
        own_z, own_r, own_h = (hidden @ r.T + bias).chunk(3, -1)
        update, reset = torch.sigmoid(fed_z + own_z), torch.sigmoid(fed_r + own_r)
        recalled = (
            reset * own_h if c.linear_before_reset else (reset * hidden) @ r.chunk(3)[2].T + bias.chunk(3)[2]
        )
        return [(1 - update) * torch.tanh(fed_h + recalled) + update * hidden]


@register
class LSTM(_Recurrent):
    gates, states = 4, 2

    def cell(
        self, c: Call, fed: Tensor, r: Tensor, bias: Tensor, state: list[Tensor], peepholes: Any
    ) -> list[Tensor]:
        hidden, memory = state
        enter, leave, forget, new = (fed + hidden @ r.T + bias).chunk(4, -1)
        peep_enter, peep_leave, peep_forget = (0, 0, 0) if peepholes is None else peepholes.chunk(3)
        kept = torch.sigmoid(forget + peep_forget * memory) * memory
        memory = kept + torch.sigmoid(enter + peep_enter * memory) * torch.tanh(new)
        return [torch.sigmoid(leave + peep_leave * memory) * torch.tanh(memory), memory]

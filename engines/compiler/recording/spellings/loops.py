"""Operations that are a loop along an axis: running totals, and torch's recurrent layers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from engines.compiler.recording.spellings.pointwise import dropout
from engines.compiler.recording.spellings.table import SPELLINGS
from engines.compiler.recording.writer import Writer

Cell = Callable[[Tensor, Tensor, Sequence[Tensor]], Sequence[Tensor]]  # from both projections and the states


def _running(join: Callable[[Tensor, Tensor], Tensor], writer: Writer, x: Tensor, axis: int, **_: Any) -> Tensor:
    x = x.long() if x.dtype == torch.bool else x
    totals = [x.select(axis, 0)]
    for index in range(1, writer.turns(x.shape[axis])):
        totals.append(join(totals[-1], x.select(axis, index)))
    return writer.lengthened(torch.stack(totals, axis), axis, x.shape[axis])


def _running_largest(writer: Writer, x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    places = writer.unusable("it uses the indices of a running maximum", x.shape, torch.int64)
    return _running(torch.maximum, writer, x, axis), places


def _lstm(seen: Tensor, recalled: Tensor, states: Sequence[Tensor]) -> Sequence[Tensor]:
    admit, forget, candidate, show = (seen + recalled).chunk(4, -1)
    cell = forget.sigmoid() * states[1] + admit.sigmoid() * candidate.tanh()
    return show.sigmoid() * cell.tanh(), cell


def _gru(seen: Tensor, recalled: Tensor, states: Sequence[Tensor]) -> Sequence[Tensor]:
    gated = 2 * states[0].shape[-1]
    reset, update = (seen[..., :gated] + recalled[..., :gated]).sigmoid().chunk(2, -1)
    candidate = (seen[..., gated:] + reset * recalled[..., gated:]).tanh()
    return [candidate + update * (states[0] - candidate)]


def _recurrent(cell: Cell, writer: Writer, x: Tensor, initial: Any, weights: Sequence[Tensor], *options: Any) -> Any:
    if len(options) != 6:
        raise writer.refusal("it gives a recurrent layer a packed sequence")
    biased, depth, chance, training, bidirectional, batch_first = options
    if bidirectional:
        raise writer.refusal("a bidirectional layer sees later tokens")
    x, each, finals = dropout(writer, x, chance, training).transpose(0, int(batch_first)), len(weights) // depth, []
    for layer in range(depth):
        seeing, recalling, *rest = weights[layer * each : (layer + 1) * each]
        biases, projection = (rest[:2], rest[2:]) if biased else ([None, None], rest)
        seen, rows = functional.linear(x, seeing, biases[0]), []
        states: Sequence[Tensor] = [state[layer] for state in (initial if isinstance(initial, list) else [initial])]
        for t in range(writer.turns(len(x))):
            states = cell(seen[t], functional.linear(states[0], recalling, biases[1]), states)
            states = [functional.linear(states[0], *projection), *states[1:]] if projection else states
            rows.append(states[0])
        x = writer.lengthened(torch.stack(rows), 0, len(x))
        finals.append(states)
    return x.transpose(0, int(batch_first)), *map(torch.stack, zip(*finals, strict=True))


SPELLINGS |= {
    "cumsum": partial(_running, torch.add),
    "cumprod": partial(_running, torch.mul),
    "logcumsumexp": partial(_running, torch.logaddexp),
    "cummax": _running_largest,
    "lstm": partial(_recurrent, _lstm),
    "gru": partial(_recurrent, _gru),
    "rnn_tanh": partial(_recurrent, lambda seen, recalled, _: [(seen + recalled).tanh()]),
    "rnn_relu": partial(_recurrent, lambda seen, recalled, _: [(seen + recalled).relu()]),
}

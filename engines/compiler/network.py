"""A compiled model as the backends see it: lists of calls to `Ops`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from engines.layers import Ops, Rows


class Register:
    """Stands for rows that a block is given, or that one of its calls makes."""


@dataclass
class Call:
    operation: str
    arguments: tuple[Any, ...]
    results: list[Register]


@dataclass
class Block:
    inputs: list[Register]
    calls: list[Call]
    outputs: list[Register]

    def __post_init__(self) -> None:
        # The native backend reuses a buffer once its rows are dropped.
        last_uses = {x: at for at, call in enumerate(self.calls) for x in _registers((call.results, call.arguments))}
        self._done_after: list[list[Register]] = [[] for _ in self.calls]
        for register, at in last_uses.items():
            self._done_after[at] += [] if register in self.outputs else [register]

    def __call__(self, ops: Ops, *inputs: Rows) -> list[Rows]:
        rows = dict(zip(self.inputs, inputs, strict=True))
        for call, done in zip(self.calls, self._done_after, strict=True):
            result = getattr(ops, call.operation)(*_filled(call.arguments, rows))
            rows.update(zip(call.results, result if isinstance(result, list | tuple) else [result], strict=True))
            del result
            for register in done:
                del rows[register]
        return [rows[register] for register in self.outputs]


@dataclass
class Turn:
    """A block from inputs and then states, to outputs and then the next states."""

    block: Block

    def __call__(self, ops: Ops, inputs: Sequence[Rows], states: Sequence[Rows]) -> tuple[list[Rows], list[Rows]]:
        results = self.block(ops, *inputs, *states)
        return results[: -len(states)], results[-len(states) :]


@dataclass
class CompiledNetwork:
    vocab_size: int
    body: Block
    head: Block

    def hidden(self, ops: Ops) -> Rows:
        return self.body(ops)[0]

    def logits(self, ops: Ops, hidden: Rows) -> Rows:
        return self.head(ops, hidden)[0]


def _registers(x: Any) -> list[Register]:
    if isinstance(x, list | tuple):
        return [register for item in x for register in _registers(item)]
    return [x] if isinstance(x, Register) else []


def _filled(x: Any, rows: dict[Register, Rows]) -> Any:
    if isinstance(x, list | tuple):
        return [_filled(item, rows) for item in x]
    return rows[x] if isinstance(x, Register) else x

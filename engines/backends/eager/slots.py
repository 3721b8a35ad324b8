"""State at fixed addresses, as graphs need it: one block of memory, which each bucket cuts into slots its own way."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple
from weakref import WeakKeyDictionary

from engines.backends.eager.state import StatePart, Tensors, TorchState, entries
from engines.layers import Carry

BATCHES = (1, 2, 4, 8, 16)
CONTEXTS = (256, 512, 1024, 2048, 4096, 8192)


class Bucket(NamedTuple):
    """The shape of a fixed step."""

    rows: int
    context: int


class Slots:
    """Holds the sequences of the latest fixed step and no others, so a padding row's slot is nobody's."""

    def __init__(self, empty: TorchState, context_length: int, budget: int) -> None:
        self._like = empty.tensors
        grows = not all(isinstance(part, Carry) for part in self._like)
        contexts = sorted({min(context, context_length) for context in CONTEXTS}) if grows else [context_length]
        self.buckets: list[Bucket] = []
        sizes = dict.fromkeys(self._like, 0)
        for bucket in sorted((Bucket(rows, context) for rows in BATCHES for context in contexts), key=prod):
            larger = {part: max(size, prod(self._shape(part, bucket))) for part, size in sizes.items()}
            if sum(size * self._like[part].itemsize for part, size in larger.items()) <= budget:
                self.buckets.append(bucket)
                sizes = larger
        if not self.buckets:
            raise MemoryError("too little memory is free for their state")
        self._memory = {part: self._like[part].new_zeros(size) for part, size in sizes.items()}
        self._bucket = self.buckets[0]
        self._rows: WeakKeyDictionary[TorchState, int] = WeakKeyDictionary()  # a dropped state just vanishes

    def bucket_for(self, states: Sequence[TorchState]) -> Bucket | None:
        """The smallest with room for one more token of each."""
        longest = max(state.length for state in states)
        return min((one for one in self.buckets if one.rows >= len(states) and one.context > longest), default=None)

    def tensors(self, bucket: Bucket) -> Tensors:
        """As a state's tensors, with an axis of rows in front."""
        shapes = {part: self._shape(part, bucket) for part in self._memory}
        return {part: self._memory[part][: prod(shape)].view(shape) for part, shape in shapes.items()}

    def assign(self, states: Sequence[TorchState], bucket: Bucket) -> list[int]:
        """Each state's row. Nothing is copied while the same sequences step in the same bucket."""
        for state in list(self._rows):
            if bucket != self._bucket or state not in states or state.slot is None:
                state.leave()
                del self._rows[state]
        self._bucket = bucket
        for state in states:
            if state not in self._rows:
                row = min(set(range(bucket.rows)) - set(self._rows.values()))
                state.enter({part: tensor[row] for part, tensor in self.tensors(bucket).items()})
                self._rows[state] = row
        return [self._rows[state] for state in states]

    def _shape(self, part: StatePart, bucket: Bucket) -> tuple[int, ...]:
        *outer, _, width = self._like[part].shape
        return bucket.rows, *outer, entries(part, bucket.context), width

"""Decodes by replaying recorded fixed-shape steps, and leaves prefill and whatever fits no bucket to the eager step."""

from collections.abc import Sequence
from functools import partial
from typing import cast

import torch
from torch import Tensor

from engines.backends.eager.capture import recorder
from engines.backends.eager.fixed_ops import fixed_step
from engines.backends.eager.row_ops import Placed
from engines.backends.eager.runner import TorchRunner
from engines.backends.eager.slots import Bucket, Slots
from engines.backends.eager.state import TorchState
from engines.layers import Wiring
from engines.runner import Segment

MOST_SLOT_BYTES = 2 << 30
_SHARE_OF_FREE_MEMORY = 8  # slots take at most one part in this many
_PROBE_LENGTHS = (5, 1, 3)
_PROBE_STEPS = 2  # the second reads the state that the first wrote
# How far a graph's logits may be from the eager step's, in standard deviations. Kernels round differently by shape.
_TOLERANCE = {torch.float32: 0.002, torch.bfloat16: 0.2}


class Graphs:
    """A recorded step for each bucket, and the buffers that they all read and write."""

    def __init__(self, network: Wiring, placed: Placed, slots: Slots, device: torch.device) -> None:
        self.slots, self._record = slots, recorder(device)
        most = max(bucket.rows for bucket in slots.buckets)
        self._inputs = torch.zeros(2, most, dtype=torch.int64, device=device)
        self._logits = torch.zeros(most, network.vocab_size, device=device)
        self._replays = {}
        for bucket in reversed(slots.buckets):  # largest first, so that the others reuse its working memory
            buffers = self._inputs[:, : bucket.rows], slots.tensors(bucket), self._logits[: bucket.rows]
            self._replays[bucket] = self._record(partial(fixed_step, network, placed, *buffers))

    def run(self, bucket: Bucket, states: Sequence[TorchState], tokens: Sequence[int]) -> list[Tensor]:
        """Advance each state by its token. Their logits [1, V] last until the next run."""
        rows = self.slots.assign(states, bucket)
        inputs = [[0] * self._inputs.shape[1] for _ in range(2)]
        for row, state, token in zip(rows, states, tokens, strict=True):
            inputs[0][row], inputs[1][row] = token, state.length
        self._inputs.copy_(torch.tensor(inputs))
        self._replays[bucket]()
        for state in states:
            state.length += 1
        return [self._logits[row : row + 1] for row in rows]


class GraphRunner(TorchRunner):
    """Eager until `capture` succeeds."""

    graphs: Graphs | None = None

    @torch.inference_mode()
    def capture(self, context_length: int, free_bytes: int) -> None:
        """Record every bucket's step, and use them if each agrees with the eager step."""
        if self._device.type == "cuda":
            # Newer cards prefer cuDNN's attention, which stops to plan for every length that it has not yet seen.
            torch.backends.cuda.enable_cudnn_sdp(False)
        slots = Slots(self.new_state(), context_length, min(MOST_SLOT_BYTES, free_bytes // _SHARE_OF_FREE_MEMORY))
        graphs = Graphs(self._network, self._placed, slots, self._device)
        self._check(graphs)
        self.graphs = graphs

    def _advance(self, segments: Sequence[Segment]) -> Tensor:
        tokens = {cast(TorchState, state): ids[0] for state, ids, *_ in segments if len(ids) == 1}
        logits: dict[object, Tensor] = {}
        if self.graphs and tokens and (bucket := self.graphs.slots.bucket_for(states := list(tokens))):
            logits.update(zip(states, self.graphs.run(bucket, states, list(tokens.values())), strict=True))
        if rest := [segment for segment in segments if segment.state not in logits]:
            for segment in rest:
                cast(TorchState, segment.state).leave()
            pieces = super()._advance(rest).split([segment.outputs for segment in rest])
            logits.update(zip([segment.state for segment in rest], pieces, strict=True))
        return torch.cat([logits[state][:outputs] for state, _, outputs, _ in segments])

    def _check(self, graphs: Graphs) -> None:
        """Run a few short texts eagerly, and then their last tokens in every row of every bucket."""
        generator, probes = torch.Generator().manual_seed(0), []
        for length in _PROBE_LENGTHS:
            ids = torch.randint(self._network.vocab_size, [length + _PROBE_STEPS], generator=generator).tolist()
            state = self.new_state()
            state.reserve(len(ids))
            super()._advance([Segment(state, ids[:length], 0)])
            start, rest = state.fork(length), ids[length:]
            probes.append((start, rest, super()._advance([Segment(state, rest, len(rest))])))
        for bucket in graphs.slots.buckets:
            starts, rests, expected = zip(*(probes[row % len(probes)] for row in range(bucket.rows)), strict=True)
            states, wanted = [start.fork(start.length) for start in starts], torch.stack(expected, dim=1)
            for state in states:
                state.reserve(state.length + _PROBE_STEPS)
            found = torch.stack([torch.cat(graphs.run(bucket, states, tokens)) for tokens in zip(*rests, strict=True)])
            error = float(((found - wanted).square().mean() / wanted.var(dim=2).mean()).sqrt())
            if not error <= _TOLERANCE[self._attention_dtype]:  # NaN fails too
                raise ArithmeticError(f"their logits are {error:.1%} away from the eager step's")

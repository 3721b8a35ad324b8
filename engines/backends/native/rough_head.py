"""A 4-bit copy of an int8 head, from which every logit is bounded.

A head's inputs and its rows have large constant parts, and a few loud columns, which four bits cannot carry. So W x is
taken as (W − w) s · (x − m) / s + w · (x − m) + W m, with the means w and m, and only the first matrix is rounded.
"""

import numpy as np
import torch
from torch import Tensor

from engines.backends.native.integer_tiles import INT4_PIECE, PLANES, SCALE_BYTES
from engines.backends.native.kernels.shortlist import MIDDLE
from engines.backends.native.memory import aligned
from engines.backends.native.packing import Packed, blocks_of, groups, panels, slices
from engines.backends.native.target import FEATURES, PANEL
from engines.backends.quantize import GROUP, precision_of
from engines.layers import Matrix, Wiring, parts_of

_SMALLEST_VOCABULARY = 8192  # below this, the panels of a shortlist are much of the head
_SAMPLED_SLICES = 12  # show the columns' means and spreads


def may_be_head(matrix: Matrix, precision: str, vocab_size: int) -> bool:
    """Whether a copy is worth making, if the logits come from this matrix. The 4-bit tile needs AVX2."""
    return precision == "int8" and matrix.outputs >= vocab_size >= _SMALLEST_VOCABULARY and "avx2" in FEATURES


def rough_bytes_for(network: Wiring, precision: str) -> int:
    """Before it is recorded, so the head is taken to be the last matrix that may be one."""
    matrices = [part for part in parts_of(network) if isinstance(part, Matrix)]
    heads = [matrix for matrix in matrices if may_be_head(matrix, precision_of(matrix, precision), network.vocab_size)]
    return _rough_bytes(heads[-1]) if heads else 0


def _rough_bytes(matrix: Matrix) -> int:
    return panels(matrix) * groups(matrix.inputs) * (PLANES * INT4_PIECE + SCALE_BYTES)


class RoughHead:
    """Its arrays can be recorded at once, and are filled by `fit`."""

    def __init__(self, matrix: Matrix, packed: Packed) -> None:
        self._matrix, self.exact = matrix, packed
        self.weights = aligned(_rough_bytes(matrix), np.uint8)
        self.offsets = aligned(panels(matrix) * PANEL, np.float32)  # W m
        self.centre, self.gain, self.common = aligned(3 * groups(matrix.inputs) * GROUP, np.float32).reshape(3, -1)

    def fit(self, inputs: np.ndarray) -> None:
        """To some of the head's inputs. If they are not typical the bounds still hold, but lie further up."""
        x = torch.nn.functional.pad(torch.from_numpy(inputs), (0, -inputs.shape[1] % GROUP))
        runs = slices(self._matrix)
        sample = torch.cat([self._exact_weights(run) for run in runs[:: -(-len(runs) // _SAMPLED_SLICES)]])
        centre, common, spread = x.mean(0), sample.mean((0, 2)), x.std(0)
        loudness = (sample - common[:, None]).square().mean((0, 2)).sqrt()
        balance = ((spread / spread.mean() + 0.1) / (loudness + 1e-12)).sqrt()
        self.centre[:], self.common[:], self.gain[:] = centre.numpy(), common.numpy(), (1 / balance).numpy()

        offsets = torch.from_numpy(self.offsets).view(-1, PANEL)
        lines, scales = blocks_of(self.weights, self._matrix)
        for run in runs:
            weights = self._exact_weights(run)
            offsets[run] = centre @ weights
            quiet = weights.sub_(common[:, None]).mul_(balance[:, None]).unflatten(1, (-1, GROUP))
            scales[run] = quiet.abs().amax(2) / MIDDLE
            steps = quiet.div_(scales[run].float().clamp(min=1e-30)[:, :, None]).add_(MIDDLE).round_().clamp_(0, 15)
            low, high = steps.unflatten(2, (-1, PLANES, 2, 4)).unbind(4)
            lines[run].unflatten(4, (PANEL, 4)).copy_(low.add_(high, alpha=16).transpose(4, 5))

    def _exact_weights(self, run: slice) -> Tensor:
        """[panels, inputs, PANEL]"""
        lines, scales = (view[run] for view in blocks_of(self.exact.data, self._matrix))
        steps = lines.view(torch.int8).unflatten(4, (2, PANEL, 2)).transpose(5, 6)
        weights = steps.to(torch.float32, memory_format=torch.contiguous_format).flatten(2, 5)
        return weights.mul_(scales.float()[:, :, None]).flatten(1, 2)

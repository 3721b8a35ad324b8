"""A mixture of experts."""

from collections.abc import Sequence
from dataclasses import dataclass

from engines.layers.ops import Layer, Ops, Rows


@dataclass
class Experts:
    router: Layer
    experts: Sequence[Layer]
    chosen: int  # experts a token
    score_limit: float | None = None

    def __call__(self, ops: Ops, x: Rows) -> Rows:
        scores = self.router(ops, x)
        if self.score_limit is not None:
            scores = ops.clamp(scores, -self.score_limit, self.score_limit)
        return ops.mix_experts(x, scores, self.experts, self.chosen)

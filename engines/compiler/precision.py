"""Rounds a program's weights without knowing the model, by watching it read some text."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from engines.backends.eager.runner import TorchRunner
from engines.backends.eager.weights import Int8Weights
from engines.compiler.check import logits_of
from engines.compiler.ir import Node, Read, apply, constant, join, ordered, rewrite
from engines.compiler.lower import lower
from engines.compiler.network import CompiledNetwork
from engines.compiler.recording.constants import identity
from engines.decoding.sampler import divergence
from engines.runner import Runner

SMALL_DRIFT = 0.003  # mean KL divergence from float32, in nats
_PRECISIONS = "int8", "bfloat16", "float32"
_SCORE_ERROR = 0.02  # from keys in float16, above which they stay in float32
_LOGIT_ERROR, _HEAD_ROWS = 0.045, 256  # from rounding the head, which gives a drift of 0.001; rows that show it
_EXACT_SHARE = 0.1  # of the weights, which may stay in float32 before the precision steps up


class Candidate(NamedTuple):
    network: CompiledNetwork
    precision: str


class Rounding:
    def __init__(self, logits: Read, text: Sequence[int], device: torch.device) -> None:
        self._logits, self._text, self._device = logits, text, device
        nodes = ordered([logits])
        self._heads = [node for node in nodes if node.kind == "linear" and node.width >= len(logits)][-1:]
        self._attends = [node for node in nodes if node.kind == "attend"]
        watched = [logits, *(node.inputs[0] for node in self._heads)]
        self._seen = self._watch([*watched, *(read for node in self._attends for read in node.inputs[:2])])
        self._reference = self._seen.pop(logits.key).numpy()

    def drift(self, runner: Runner) -> float:
        total, done = 0.0, 0
        for logits in logits_of(runner, self._text, len(self._text)):
            total += float(divergence(self._reference[done : done + len(logits)], logits).sum())
            done += len(logits)
        return total / done

    def candidates(self, precision: str, may_step_up: bool) -> Iterator[Candidate]:
        """From the fastest to the most exact."""
        if precision == "float32":
            yield Candidate(lower(self._logits), precision)
            return
        exact = [node for node in self._attends if self._score_error(node) > _SCORE_ERROR]
        for head in self._heads:
            inputs, rows = self._seen[head.inputs[0].key], head.detail[0]
            likely = torch.from_numpy(self._reference).softmax(1).mean(0)[: len(rows)].argsort()[-_HEAD_ROWS:]
            if _rounding_error(inputs, rows[likely]) > _LOGIT_ERROR**2:
                self._logits = _balanced(self._logits, head, inputs)
        yield Candidate(lower(self._logits, exact), precision)
        yield Candidate(lower(self._logits, [*self._attends, *self._most_sensitive()]), precision)
        for higher in _PRECISIONS[_PRECISIONS.index(precision) + 1 :] if may_step_up else ():
            yield Candidate(lower(self._logits, exact), higher)

    def _watch(self, reads: Sequence[Read]) -> dict[object, Tensor]:
        runner = TorchRunner(lower(join(reads)), "float32", self._device, borrow=True)
        rows = torch.from_numpy(np.concatenate(list(logits_of(runner, self._text, len(self._text), len(self._text)))))
        return {read.key: own for read, own in zip(reads, rows.split([len(read) for read in reads], 1), strict=True)}

    def _score_error(self, node: Node) -> float:
        heads = node.detail
        queries, keys = (
            self._seen[x.key].square().mean(0).view(heads.key_heads, -1, heads.size) for x in node.inputs[:2]
        )
        return float((queries * keys).sum(2).max().sqrt()) * abs(heads.scale) * torch.finfo(torch.float16).eps / 2

    def _most_sensitive(self) -> list[Node]:
        """The products that rounding moves most, for how much their results vary."""
        products = [node for node in ordered([self._logits]) if node.kind == "linear"]
        seen, errors = self._watch([self._logits[:1], *(node.inputs[0] for node in products)]), {}
        for node in products:
            x, weights = seen[node.inputs[0].key], torch.cat(node.detail).float().cpu()
            errors[node] = float(_rounding_error(x, weights) / (x @ weights.T).var(0).mean())
        products.sort(key=lambda node: -np.nan_to_num(errors[node]))
        room, chosen = _EXACT_SHARE * sum(node.width * len(node.inputs[0]) for node in products), []
        for node in products:
            if (size := node.width * len(node.inputs[0])) <= room:
                room -= size
                chosen.append(node)
        return chosen


def _rounding_error(x: Tensor, weights: Tensor) -> Tensor:
    """The mean square of what int8 does to a product."""
    weights = weights.float().cpu()
    return (Int8Weights(weights, x.device).project(x) - x @ weights.T).square().mean()


def _balanced(logits: Read, head: Node, inputs: Tensor) -> Read:
    """Most of the drift is the head's: its inputs and its rows share large constant parts, and a few columns are loud.

    So W x is taken as (W − w) s · (x − m) / s + w · (x − m) + W m, with the means w and m, and only the first matrix
    is rounded. An embedding that is tied to it reads that matrix too.
    """
    weights = head.detail[0] if len(head.detail) == 1 else torch.cat(head.detail)
    mean, spread = inputs.mean(0).to(weights.device), inputs.std(0).to(weights.device)
    common = weights.mean(0)
    quiet = weights - common
    scale = (spread / spread.mean() + 0.1).sqrt() / (quiet.norm(dim=0) / len(quiet) ** 0.5 + 1e-12).sqrt()
    scale = torch.nan_to_num(scale / scale.median(), 1.0).clamp(1e-2, 1e2)
    quiet *= scale

    def rule(node: Node) -> Read | None:
        if node.kind == "embed" and identity(node.detail) == identity(weights):
            rows = Node("embed", node.width, [], quiet).whole
            return apply("add", apply("mul", rows, constant(1 / scale)), constant(common))
        if node is not head:
            return None
        x = apply("sub", node.inputs[0], constant(mean))
        rounded = Node("linear", node.width, [apply("mul", x, constant(1 / scale))], (quiet,)).whole
        shared = Node("linear", 1, [x], (common[None],)).whole[np.zeros(node.width, np.int32)]
        return apply("add", apply("add", rounded, shared), constant(weights @ mean))

    return rewrite(logits, rule)

"""Reads a head's formula as a weighted sum of softmaxes, each with a scale, a cap, a window and a bias by distance.

The formula's constants are evaluated on a grid of queries and keys, so it does not matter how a mask is spelled.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from engines.compiler.binding.stretch import Stretch
from engines.compiler.following.sketch import Formula, Grid, Head, Value
from engines.compiler.following.values import ODD_SCORES
from engines.compiler.recording.tape import CAUSAL
from engines.compiler.refusal import Refusal

_GRID = 1 << 19  # entries; at a long context, only some of the queries are looked at
_MASKED = -9999.0  # the mildest fill in common use is -1e4
_FAINT = -200.0  # what is left of a fill once it has been scaled
_HOLE = -1e9  # for a hidden distance within the window


class Softmax(NamedTuple):
    dots: list[tuple[int, float]]  # the products that are summed, by their number in the formula, and their factors
    cap: float
    window: int
    bias: Tensor | None  # by distance
    weight: float
    gates: tuple[int, ...]  # numbers for each query that multiply it, by their number in the formula


@dataclass
class _Sum:
    """offset + Σ factor · term, where a term is a part of the formula that is not linear."""

    terms: dict[Any, Tensor]
    offset: Tensor

    def scaled(self, factor: Tensor) -> "_Sum":
        return _Sum({term: own * factor for term, own in self.terms.items()}, self.offset * factor)


class Masks:
    def __init__(self, stretch: Stretch) -> None:
        self._stretch = stretch
        self._known: dict[object, list[Softmax]] = {}

    def read(self, formula: Formula, attend: Value) -> tuple[list[Softmax], list[Any]]:
        """The softmaxes, and the dots and gates that they refer to by number. Heads with equal masks share the work."""
        length, growth = self._stretch.short.length, self._stretch.growth
        if attend.last - attend.first < length // 2:
            raise Refusal("it attends from only a few of the positions", attend.where)
        keys = attend.detail.keys + growth * (attend.detail.keys == length)
        parts: list[Any] = []
        outline = self._outline(formula, parts, {})
        if (key := (outline, attend.first, attend.last, keys)) not in self._known:
            queries = np.arange(attend.first, attend.last + growth + 1)
            if (most := max(_GRID // keys, 64)) < len(queries):
                some = np.random.default_rng(0).choice(queries, most // 2)
                queries = np.unique(np.concatenate([queries[: most // 4], some, queries[-most // 4 :]]))
            self._known[key] = _Evaluation(queries, attend.last, keys, formula.where).softmaxes(outline)
        return self._known[key], parts

    def _outline(self, part: Any, parts: list[Any], done: dict[Formula, Any]) -> Any:
        """The formula as nested tuples, which are equal for heads that differ only in their dots and gates."""
        if isinstance(part, Grid):
            return self._constant(part)
        if isinstance(part, Head) or (part.function == "dot" and part not in done):
            parts.append(part)
            outline = "gate" if isinstance(part, Head) else "dot", len(parts) - 1
            return outline if isinstance(part, Head) else done.setdefault(part, outline)
        if part not in done:
            done[part] = part.function, *(self._outline(operand, parts, done) for operand in part.operands)
        return done[part]

    def _constant(self, grid: Grid) -> tuple[Any, ...]:
        step, long = self._stretch.short.steps[grid.slot.step], self._stretch.counterpart(grid.slot)
        given: Any = long.operands[grid.slot.operand]
        if not isinstance(given.value, Tensor) or given.value.numel() == 1:
            return ("causal",) if given.value is CAUSAL else ("number", torch.as_tensor(given.value).item())
        corner, above, beside = np.array(np.unravel_index(grid[1:], step.out.shape)).T
        down, across = corner - above, beside - corner
        if (down * across).any():
            raise Refusal(ODD_SCORES, step.where)
        start = self._stretch.places(corner, down + across, step.out.shape, long.out.shape, step.where)
        strides = np.array(given.value.expand(long.out.shape).stride()) * (np.array(long.out.shape) > 1)
        return "grid", given, *(int(strides @ np.array(index)) for index in (start, down, across))


class _Evaluation:
    def __init__(self, queries: np.ndarray, last: int, keys: int, where: str) -> None:
        self._queries, self._keys = torch.from_numpy(queries)[:, None], torch.arange(keys)[None]
        self._last, self._where = last, where
        self._distances = self._queries - self._keys

    def softmaxes(self, outline: Any) -> list[Softmax]:
        return self._mixture(self._linear(outline), torch.ones(()), ())

    def _mixture(self, total: _Sum, factor: Tensor, gates: tuple[int, ...]) -> list[Softmax]:
        self._expect(not total.offset.any())
        found = []
        for term, weight in total.scaled(factor).terms.items():
            match term:
                case ("mul", ("gate", gate), rest) | ("mul", rest, ("gate", gate)):
                    found += self._mixture(self._linear(rest), weight, (*gates, gate))
                case ("div", above, ("sum", below)) if above == below:
                    found.append(self._softmax(self._linear(above), weight, gates))
                case _:
                    raise Refusal("its attention weights are not a softmax", self._where)
        return found

    def _softmax(self, numerator: _Sum, weight: Tensor, gates: tuple[int, ...]) -> Softmax:
        self._expect(len(numerator.terms) == 1 and not numerator.offset.any())
        ((exponential, factor),) = numerator.terms.items()
        self._expect(exponential[0] == "exp")
        scores = self._linear(exponential[1])
        terms = {term: own for term, own in scores.terms.items() if term[0] != "amax"}  # it cancels
        offset = (scores.offset + factor.log()).expand(self._distances.shape)
        own = offset.gather(1, self._queries)
        bias, filled = offset - own, torch.stack([x.expand(offset.shape) == 0 for x in terms.values()]).all(0)
        hidden = (bias <= _MASKED) | ((bias <= _FAINT) & (filled | (self._distances < 0)))
        if (own <= _MASKED).any() or filled.gather(1, self._queries).any():
            raise Refusal("its attention hides a token from itself", self._where)
        if (~hidden & (self._distances < 0)).any():
            raise Refusal("its attention sees later tokens: it has no causal mask", self._where)
        bias = bias.masked_fill(hidden, _HOLE)
        by_distance = bias[-1, : int(self._queries[-1]) + 1].flip(0)
        expected = torch.where(self._distances < 0, _HOLE, by_distance[self._distances.clamp(min=0)])
        if not ((bias - expected).abs() <= 1e-5 + 1e-6 * (expected.abs() + own.abs().max())).all():
            raise Refusal("its attention has a mask or bias that does not depend on the distance alone", self._where)
        window = int((by_distance > _HOLE).nonzero()[-1]) + 1
        cap, factors = 0.0, {term: self._level(own, hidden) for term, own in terms.items()}
        if len(factors) == 1 and (term := next(iter(factors)))[0] == "tanh":
            cap, inner = factors[term], self._linear(term[1])
            self._expect(not inner.offset.any() and cap > 0)
            factors = {term: self._level(own, hidden) * cap for term, own in inner.terms.items()}
        self._expect(all(term[0] == "dot" for term in factors))
        dots, kept = [(term[1], factor) for term, factor in factors.items()], by_distance[:window].clone()
        weight_seen = self._level(weight, hidden)
        return Softmax(
            dots, cap, window * (window < len(by_distance)), kept if kept.any() else None, weight_seen, gates
        )

    def _level(self, factor: Tensor, hidden: Tensor) -> float:
        seen = factor.expand(hidden.shape)[~hidden] if factor.numel() > 1 else factor
        if seen.min() != seen.max():
            raise Refusal("it scales attention by a factor that changes with the position", self._where)
        return float(seen.min())

    def _linear(self, outline: Any) -> _Sum:
        function, *operands = outline
        if function in ("number", "causal", "grid"):
            return _Sum({}, self._constant(*outline).float())
        if function in ("add", "sub", "neg", "mul", "div", "where", "mask", "maximum"):
            sums = [self._linear(operand) for operand in operands]
            match function, sums:
                case "neg", [x]:
                    return x.scaled(torch.tensor(-1.0))
                case "mask", [x, y] if self._constant(*operands[1]).dtype == torch.bool:
                    return _choose(y.offset != 0, x, _Sum({}, torch.tensor(-torch.inf)))
                case "add" | "sub" | "mask", [x, y]:
                    y = y.scaled(torch.tensor(-1.0)) if function == "sub" else y
                    terms = {term: x.terms.get(term, 0) + y.terms.get(term, 0) for term in x.terms | y.terms}
                    return _Sum(terms, x.offset + y.offset)  # type: ignore[arg-type]
                case "mul", [x, y] if not (x.terms and y.terms):
                    return x.scaled(y.offset) if x.terms else y.scaled(x.offset)
                case "div", [x, y] if not y.terms:
                    return x.scaled(1 / y.offset)
                case "where", [condition, x, y] if not condition.terms:
                    return _choose(condition.offset != 0, x, y)
                case "maximum", [x, y] if not y.terms and (y.offset <= _MASKED).all():
                    return x
        return _Sum({outline: torch.ones(())}, torch.zeros(()))

    def _constant(self, kind: str, *details: Any) -> Tensor:
        if kind != "grid":
            return self._distances >= 0 if kind == "causal" else torch.tensor(details[0])
        given, start, down, across = details
        places = start + (down and down * (self._queries - self._last)) + (across and across * self._keys)
        extent = 1 + sum((size - 1) * stride for size, stride in zip(given.shape, given.value.stride(), strict=True))
        return given.value.as_strided([extent], [1])[places].cpu()

    def _expect(self, condition: object) -> None:
        if not condition:
            raise Refusal(ODD_SCORES, self._where)


def _choose(condition: Tensor, x: _Sum, y: _Sum) -> _Sum:
    terms = {term: torch.where(condition, x.terms.get(term, 0.0), y.terms.get(term, 0.0)) for term in x.terms | y.terms}
    return _Sum(terms, torch.where(condition, x.offset, y.offset))

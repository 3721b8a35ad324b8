"""Runs a tape on shadows. Shadows share storage as their tensors do, so views and writes in place need no code."""

import math
from typing import Any

import numpy as np

from engines.compiler.following import scores
from engines.compiler.following.codes import NO_TIME, code, has_scores, time_of
from engines.compiler.following.settle import settle
from engines.compiler.following.sketch import Sketch, Slot
from engines.compiler.following.values import Unusable, Values
from engines.compiler.recording.tape import Given, Step, Tape, View
from engines.compiler.refusal import Refusal


def follow(tape: Tape) -> Sketch:
    keys_first: set[int] = set()
    while True:
        try:
            return _Follower(tape, keys_first).run()
        except scores.KeysFirst as found:
            keys_first.add(found.site)


class _Follower:
    def __init__(self, tape: Tape, keys_first: set[int]) -> None:
        self._tape, self._values = tape, Values(tape.length)
        self._scores = scores.Scores(self._values, keys_first)
        self._memory: dict[int, np.ndarray] = {}
        self._adopted: dict[int, int] = {}  # for a storage, the source of what has not been written over
        self._tops: dict[int, np.ndarray] = {}

    def run(self) -> Sketch:
        steps, values = self._tape.steps, self._values
        last_use = {
            x.storage: at for at, step in enumerate(steps) for x in (*step.operands, step.out) if isinstance(x, View)
        }
        for values.index, values.step in enumerate(steps[:-1]):
            if math.prod(values.step.out.shape):
                self._follow(values.step)
            for x in (*values.step.operands, values.step.out):
                if isinstance(x, View) and last_use[x.storage] == values.index:
                    self._memory.pop(x.storage, None)
        values.index, values.step = len(steps) - 1, steps[-1]
        logits = self._shadow(0)[0]
        if has_scores(logits):
            raise Refusal("its logits are attention scores", values.step.where)
        times = np.arange(self._tape.length)[-len(logits) :]
        causal = bool((time_of(logits).max(1) <= times).all())
        output = values.rows("copy", None, [logits], logits.shape[1], times)
        return settle(values, output, [self._tops[top.step] for top in self._tape.routers], causal)

    def _follow(self, step: Step) -> None:
        if step.kind == "adopt":
            self._adopted[step.out.storage] = self._values.number(Slot(self._values.index, 0))
        elif step.kind == "put":
            self._window(step.out)[self._key(step)] = self._shadow(0)
        else:
            try:
                result = self._result(step)
            except Unusable as reason:
                result = code(self._values.new("unusable", str(reason), 1, NO_TIME, NO_TIME), NO_TIME, 0)
            self._window(step.out)[...] = result
            if step.kind == "top":
                self._tops[self._values.index] = np.asarray(result)

    def _result(self, step: Step) -> Any:
        values, shadow, shape = self._values, self._shadow, step.out.shape
        match step.kind:
            case "ids":
                return code(values.new("ids", None, 1, 0, values.length - 1), np.arange(values.length), 0)
            case "copy" | "write":
                return shadow(0)
            case "cat":
                return np.concatenate([shadow(at) for at in range(len(step.operands))], step.detail)
            case "index":
                return shadow(0)[self._key(step)]
            case "map":
                shadows = {at: shadow(at) for at, x in enumerate(step.operands) if isinstance(x, View)}
                if any(map(has_scores, shadows.values())):
                    return self._scores.edit(shadows)
                operands = [shadows[at] if at in shadows else shadow(at) for at in range(len(step.operands))]
                return values.rows("map", step.detail, [x[..., None] for x in operands], 1)[..., 0]
            case "reduce":
                if not (items := shadow(0).reshape(*shape, -1)).size:
                    raise Unusable("it sums over nothing")
                if has_scores(items):
                    return self._scores.reduce(step.detail[0], items)
                return values.rows("reduce", (step.detail[0], items.shape[-1]), [items], 1)[..., 0]
            case "matmul":
                return self._product(step)
            case "lookup":
                return values.rows("lookup", None, [shadow(0)[..., None], self._constant(1, (1,))], shape[-1])
            case "top":
                return values.rows("top", (step.operands[0].shape[-1], shape[-1]), [shadow(0)], shape[-1])
            case "pick":
                return values.rows("pick", (step.operands[0].shape[-1], shape[-1]), [shadow(0), shadow(1)], shape[-1])
        raise Unusable(step.detail)

    def _product(self, step: Step) -> np.ndarray:
        a, right = self._shadow(0), step.operands[1]
        if isinstance(right, Given):
            which = self._constant(1, right.shape[:-2])[..., None, None]
            return self._values.rows("linear", None, [a, which], right.shape[-1])
        b = self._shadow(1)
        if (result := self._scores.product(a, b)) is not None:
            return result
        return self._values.rows("dot", a.shape[-1], [a[..., None, :], b.mT[..., None, :, :]], 1)[..., 0]

    def _shadow(self, at: int) -> np.ndarray:
        operand = self._values.step.operands[at]
        if isinstance(operand, Given):
            return self._constant(at, operand.shape)
        codes = self._window(operand)
        if operand.storage in self._adopted and not codes.all():
            grids = np.indices(operand.shape, sparse=True)
            places = operand.offset + sum(grid * stride for grid, stride in zip(grids, operand.strides, strict=True))
            return np.where(codes == 0, code(self._adopted[operand.storage], NO_TIME, places), codes)
        return codes

    def _constant(self, at: int, shape: tuple[int, ...]) -> np.ndarray:
        number = self._values.number(Slot(self._values.index, at))
        return code(number, NO_TIME, np.arange(math.prod(shape))).reshape(shape)

    def _window(self, view: View) -> np.ndarray:
        if view.storage not in self._memory:
            self._memory[view.storage] = np.zeros(self._tape.sizes[view.storage], np.int64)
        offset = 8 * view.offset if math.prod(view.shape) else 0
        return np.ndarray(view.shape, np.int64, self._memory[view.storage], offset, [8 * n for n in view.strides])

    @staticmethod
    def _key(step: Step) -> tuple[Any, ...]:
        indices = (index.value.cpu().numpy() for index in step.operands[1:])  # type: ignore[union-attr]
        return tuple(next(indices) if given else slice(None) for given in step.detail)

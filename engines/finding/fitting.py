"""Holds one set of values against a checkpoint, and reads from its shapes the sizes that are unknown or do not fit."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

from torch import Tensor

from engines.cached import cached
from engines.errors import EngineError
from engines.files.shapes import Outline, block_counts, misfits, outline
from engines.finding import names
from engines.finding.expressions import UNKNOWN
from engines.finding.makers import Maker, MissingSetting
from engines.finding.records import Value, Values

SHAPES = "the checkpoint's shapes"
_FACTORS = (Fraction(2), Fraction(1, 2), Fraction(3), Fraction(1, 3))
_MOST_ROUNDS, _MOST_BLOCKS = 12, 256


class Builds:
    """A maker's outlines, each made once."""

    def __init__(self, maker: Maker, tensors: Mapping[str, Tensor]) -> None:
        prefix = maker.candidate.prefix
        self.maker, self.tensors = maker, {key.removeprefix(prefix): tensor for key, tensor in tensors.items()}
        self._made: dict[str, tuple[Outline, list[tuple[float, str]]] | Exception] = {}

    def of(self, values: Mapping[str, Any]) -> tuple[Outline, list[tuple[float, str]]] | Exception:
        if (key := repr(sorted(values.items()))) not in self._made:
            try:
                made = outline(lambda: self.maker.build(values))
                self._made[key] = made, misfits(made, self.tensors)
            except EngineError:
                raise
            except Exception as error:
                self._made[key] = error
        return self._made[key]

    def distance(self, values: Mapping[str, Any]) -> float:
        made = self.of(values)
        return math.inf if isinstance(made, Exception) else sum(weight for weight, _ in made[1])


class Fit:
    def __init__(self, builds: Builds, given: Values, fixed: set[str]) -> None:
        """What is not `given` keeps its default. The names in `fixed` are the user's, and are never changed."""
        self.builds, self.maker, self.given, self._fixed = builds, builds.maker, dict(given), fixed
        self.default_source = f"the defaults in {self.maker.candidate.file}"
        self.solved: dict[str, Any] = {}
        for _ in range(_MOST_ROUNDS * 4):
            if not isinstance(error := builds.of(self.values), MissingSetting) or error.args[0] in self.given:
                break
            self.given[error.args[0]] = Value(UNKNOWN, "")

    @property
    def stated(self) -> Values:
        """Every setting as the files or the code have it."""
        defaults = {name: Value(value, self.default_source) for name, value in self.maker.defaults.items()}
        takes_any = self.maker.takes_any and not self.maker.config_name
        given = {k: v for k, v in self.given.items() if takes_any or k in defaults or v.source == ""}
        return defaults | given

    @property
    def values(self) -> dict[str, Any]:
        """To build it with. An unknown one starts as any number that the class is likely to take."""
        stated = self.stated
        heads = [v.value for name, v in stated.items() if names.HEADS.fullmatch(name) and type(v.value) is int]
        starts = {name: _start(name, max(heads, default=1)) for name, v in stated.items() if v.value is UNKNOWN}
        return {name: each.value for name, each in self.given.items()} | starts | self.solved

    @property
    def distance(self) -> float:
        return self.builds.distance(self.values)

    @property
    def settings(self) -> Values:
        derived = self.maker.derived(self.values)
        stated = {name: replace(each, value=derived.get(name, each.value)) for name, each in self.stated.items()}
        return stated | {name: Value(value, SHAPES) for name, value in self.solved.items()}

    def solve(self) -> None:
        """Make the one change that brings it nearest to the checkpoint, for as long as there is any."""
        for _ in range(_MOST_ROUNDS):
            if not 0 < (distance := self.distance) < math.inf:
                return
            values = self.values
            changes = [(name, value) for name in self._free() for value in self._proposals(name, values)]
            distances = [self.builds.distance(values | {name: value}) for name, value in changes]
            if min(distances, default=distance) >= distance:
                return
            self.solved.update([changes[distances.index(min(distances))]])

    @cached
    def contradicted(self) -> list[Value]:
        """What the shapes showed to be wrong. A vocabulary comes from the data, whatever the settings say."""
        stated = self.stated
        return [
            stated[name]
            for name, value in self.solved.items()
            if stated[name].value not in (UNKNOWN, value) and not names.VOCABULARY.fullmatch(name)
        ]

    @cached
    def questions(self) -> list[str]:
        """The settings that nothing settles. A source that is wrong about one size is not believed about the heads."""
        discredited = {each.source for each in self.contradicted}
        unsure = {name for name, each in self.stated.items() if each.source in discredited} - self._fixed
        unknown = {name for name, each in self.stated.items() if each.value is UNKNOWN}
        asked = [name for name in unknown if self.matters(name) and not self.leaves_trace(name)]
        for name in filter(names.HEADS.fullmatch, self.stated):
            partners = [other for other in self.stated if other != name and names.OF_HEADS.fullmatch(other)]
            for group in ([name], *([name, other] for other in partners)):
                believed = any(each not in unsure | unknown | self.solved.keys() for each in group)
                if not believed and any(self._could_be(group, factor) for factor in _FACTORS):
                    asked.append(name)
        return sorted(set(asked))

    def matters(self, name: str) -> bool:
        return not names.TRAINING_ONLY.fullmatch(name)

    def leaves_trace(self, name: str) -> bool:
        value = self._current(name)
        others = [not value] if type(value) is bool else [2 * value, value + 1] if type(value) is int else []
        distances = [self.builds.distance(self.values | {name: other}) for other in others]
        return any(0 < each < math.inf for each in distances) and 0 not in distances[:1]

    def _could_be(self, group: list[str], factor: Fraction) -> bool:
        """Whether it also fits with the first setting scaled, and the second with it or against it."""
        sizes = [self._current(name) for name in group]
        if not all(type(size) is int for size in sizes):
            return False
        for factors in ((factor, factor), (factor, 1 / factor)):
            scaled = {name: size * each for name, size, each in zip(group, sizes, factors, strict=False)}
            whole = {name: int(size) for name, size in scaled.items() if size.denominator == 1}
            if whole.keys() == scaled.keys() and not self.builds.distance(self.values | whole):
                return True
        return False

    def _current(self, name: str) -> Any:
        return self.values.get(name, self.settings[name].value)

    def _free(self) -> list[str]:
        """The unknown ones first, so that they win a tie."""
        free = [name for name in self.stated if name not in self._fixed and self.matters(name)]
        return sorted(
            free, key=lambda name: (self.stated[name].value is not UNKNOWN, not self.stated[name].overridable)
        )

    def _proposals(self, name: str, values: Mapping[str, Any]) -> Iterator[Any]:
        """Double a size, see which shapes follow, and go on to where they would be the checkpoint's."""
        size, tensors = self._current(name), self.builds.tensors
        if type(size) is bool:
            yield not size
        if type(size) is not int or size < 1 or (names.DEPTH.fullmatch(name) and size > _MOST_BLOCKS):
            return
        now, doubled = self.builds.of(values), self.builds.of({**values, name: 2 * size})
        if isinstance(now, Exception) or isinstance(doubled, Exception):
            return
        before, after = now[0].shapes, doubled[0].shapes
        votes: Counter[Fraction] = Counter()
        if before.keys() != after.keys():
            per_unit = Fraction(len(after) - len(before), size)
            counts = [*block_counts(tensors), size + (len(tensors) - len(before)) / (per_unit or 1)]
            yield from (int(count) for count in counts if count == int(count) and 0 < count <= _MOST_BLOCKS)
        for key in before.keys() & after.keys() & tensors.keys():
            for old, new, wanted in zip(before[key], after[key], tensors[key].shape, strict=False):
                if old not in (new, wanted) and wanted:
                    line = size + Fraction((wanted - old) * size, new - old)
                    votes.update([line if new > old else Fraction(size * old, wanted)])
        yield from [int(each) for each, _ in votes.most_common() if each.denominator == 1 and each > 0][:3]


def _start(name: str, heads: int) -> Any:
    if names.TRAINING_ONLY.fullmatch(name):
        return None if name == "dtype" else 0.0 if "drop" in name.lower() else 1
    if "bias" in name or name.startswith(("use_", "tie")):
        return False
    if names.HEADS.fullmatch(name) or "kv" in name or names.DEPTH.fullmatch(name):
        return 1
    return 256 if name.lower() in names.CONTEXT else 12 * heads

"""A recorded forward pass: a list of steps of a few kinds, on tensors that hold no numbers.

| kind     | operands            | detail                          | out                                      |
|----------|---------------------|---------------------------------|------------------------------------------|
| ids      |                     |                                 | the token ids                            |
| copy     | x                   |                                 | x, in new storage                        |
| write    | x                   |                                 | x, over storage that exists              |
| adopt    | a constant          |                                 | its storage, about to be written to      |
| cat      | parts               | the axis                        | the parts, end to end                    |
| index    | x, indices          | whether each axis has an index  | x[indices]                               |
| put      | x, indices          | whether each axis has an index  | out[indices] = x                         |
| map      | 1 to 3, broadcast   | a pointwise function or `where` | the function's values                    |
| reduce   | x                   | sum or amax, and how many axes  | x without its last axes                  |
| matmul   | a, b                |                                 | a @ b                                    |
| lookup   | indices, a table    |                                 | the table's rows                         |
| top      | x                   |                                 | the places of the largest on a last axis |
| pick     | x, indices          |                                 | x gathered along its last axis           |
| unusable |                     | the reason                      | numbers that the logits must not need    |
"""

import hashlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

#: In place of a mask of fused attention: each query sees its own key and the earlier ones.
CAUSAL = "causal"


class View(NamedTuple):
    """A tensor that depends on the ids."""

    storage: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    origin: int  # the site that last wrote to the storage


@dataclass(eq=False, slots=True)
class Given:
    """A constant: a weight, a mask, a table or a number. Equal ones mostly share one instance."""

    value: Any  # a tensor, a number or CAUSAL

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.value.shape) if isinstance(self.value, Tensor) else ()


class Step(NamedTuple):
    kind: str
    detail: Any
    operands: tuple[View | Given, ...]
    out: View
    site: int  # the same for every step that one place in the code makes, when it is reached through the same calls
    where: str


class Top(NamedTuple):
    """A choice of the `count` largest of `size` scores."""

    step: int
    size: int
    count: int  # type: ignore[assignment]


@dataclass
class Tape:
    length: int  # of the ids
    steps: list[Step] = field(default_factory=list)  # the last one copies the logits
    sizes: list[int] = field(default_factory=list)  # of each storage
    loops: list[int] = field(default_factory=list)  # the turns of each loop that the recorder itself ran
    routers: set[Top] = field(default_factory=set)  # choices that the model's Python looked at
    rounds_activations: bool = False  # to 16 bits

    def digest(self) -> bytes:
        """Equal for two passes that differ only in the values of weights and tables."""
        digest = hashlib.sha256()
        sites: dict[int, int] = {}
        for step in self.steps:
            operands = [x[:4] if isinstance(x, View) else x.shape for x in step.operands]
            site = sites.setdefault(step.site, len(sites))
            digest.update(repr((step.kind, step.detail, operands, step.out[:4], site, step.where)).encode())
            for index in step.operands[1:] if step.kind in ("index", "put") else ():
                digest.update(index.value.cpu().numpy().tobytes())  # type: ignore[union-attr]
        return digest.digest()

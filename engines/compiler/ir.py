"""The intermediate form: a graph of what one position computes. Each node is a row of `width` floats.

| kind      | inputs                | detail                | the row                                              |
|-----------|-----------------------|-----------------------|------------------------------------------------------|
| constant  |                       | a tensor [width]      | the tensor                                           |
| token     |                       |                       | the token's id                                       |
| table     | an index, or none     | a tensor [rows, width]| its row at the index, or else at the position        |
| embed     |                       | a tensor [ids, width] | its row at the token's id                            |
| linear    | x                     | `Weights`             | weights @ x                                          |
| switch    | x, a choice           | `Weights`, one each   | the chosen weights @ x                               |
| map       | one or two            | a pointwise function  | the function, column by column                       |
| reduce    | x                     | `Reduction`           | sums or maxima of groups of columns                  |
| normalize | x                     | `Normalization`       | a root-mean-square or layer norm of each group       |
| join      | parts                 |                       | the parts, end to end                                |
| top       | x                     | (size, count)         | the places of the largest in each group              |
| pick      | x, places             |                       | x[places]                                            |
| previous  | x                     | the lag               | x as it was that many positions ago, or zeros        |
| attend    | queries, keys, values | `Heads`               | causal attention                                     |

An input is a `Read`: some columns of a node, in any order. Only `previous` and `attend` have state, and every cycle
passes through a `previous`. A table's last row serves all later positions.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from engines.compiler.refusal import Refusal

STATEFUL = "previous", "attend"
Weights = tuple[Tensor, ...]  # each [outputs, inputs], stacked by rows


class Reduction(NamedTuple):
    """Over the middle axis of the row seen as [outer, size, inner]."""

    function: str
    size: int
    inner: int = 1


class Normalization(NamedTuple):
    weight: Tensor
    epsilon: float
    centre: bool


class Heads(NamedTuple):
    """As `KeyValues` and `Scoring` describe."""

    key_heads: int
    size: int
    scale: float
    cap: float
    window: int
    bias: Tensor | None


@dataclass(eq=False)
class Node:
    kind: str
    width: int
    inputs: list[Read] = field(default_factory=list)
    detail: Any = None
    where: str = ""
    step: int = -1  # of the tape

    @property
    def whole(self) -> Read:
        return Read(self, np.arange(self.width, dtype=np.int32))


@dataclass(eq=False)
class Read:
    node: Node
    columns: np.ndarray

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, places: np.ndarray | slice) -> Read:
        return Read(self.node, self.columns[places])

    @cached_property
    def key(self) -> tuple[Node, bytes]:
        return self.node, self.columns.astype(np.int32, copy=False).tobytes()

    @cached_property
    def is_run(self) -> bool:
        """Whether the columns are neighbours, in order."""
        columns = self.columns
        return bool(columns[-1] - columns[0] == len(columns) - 1 and (columns[1:] > columns[:-1]).all())

    @property
    def is_whole(self) -> bool:
        return len(self) == self.node.width and self.is_run

    @property
    def values(self) -> Tensor | None:
        return self.node.detail[self.columns] if self.node.kind == "constant" else None

    @cached_property
    def number(self) -> float | None:
        """If it is the same constant in every column."""
        return float(self.node.detail[0]) if self.node.kind == "constant" and self.node.width == 1 else None


def constant(values: Tensor | float, width: int = 1) -> Read:
    row = torch.as_tensor(values, dtype=torch.float32).cpu().reshape(-1)
    if len(row) == 1 or bool((row == row[0]).all()):
        return Read(Node("constant", 1, detail=row[:1].clone()), np.zeros(max(width, len(row)), np.int32))
    return Node("constant", len(row), detail=row).whole


def apply(function: str, *operands: Read) -> Read:
    return Node("map", len(operands[0]), list(operands), function).whole


def join(parts: Sequence[Read]) -> Read:
    if all(part.node is parts[0].node for part in parts):
        return Read(parts[0].node, np.concatenate([part.columns for part in parts]))
    return Node("join", sum(map(len, parts)), list(parts)).whole


def attribute(read: Read, where: str, step: int) -> None:
    """Say where the new nodes behind `read` come from."""
    waiting = [read.node]
    while waiting:
        if (node := waiting.pop()).step < 0:
            node.where, node.step = where, step
            waiting += [x.node for x in node.inputs]


def ordered(roots: Iterable[Read]) -> list[Node]:
    """The nodes that the roots need, each after its inputs. Only a `previous` may come before its own."""
    done: dict[Node, None] = {}
    later = [root.node for root in roots][::-1]
    while later:
        path, entered = [later.pop()], set()
        while path:
            node = path[-1]
            needs = [] if node.kind == "previous" else [x.node for x in node.inputs if x.node not in done]
            if needs and node in entered:
                raise Refusal("its first positions are computed in another order than the rest", node.where)
            if needs:
                entered.add(node)
                path += reversed(needs)
            elif path.pop() not in done:
                done[node] = None
                later += [node.inputs[0].node] if node.kind == "previous" else []
    return list(done)


def users(nodes: Iterable[Node]) -> Counter[Node]:
    return Counter(source for node in nodes for source in {read.node for read in node.inputs})


def rewrite(output: Read, rule: Callable[[Node], Read | None]) -> Read:
    """Offer each node to `rule`, after its inputs. Whatever read the node then reads what the rule gave instead."""
    replaced: dict[Node, Read] = {}

    def current(read: Read) -> Read:
        while new := replaced.get(read.node):
            read = new if read.is_whole else new[read.columns]
        return read

    for node in ordered([output]):
        node.inputs = [current(read) for read in node.inputs]
        if (new := rule(node)) is not None:
            replaced[node] = new
            attribute(new, node.where, node.step)
    output = current(output)
    seen, waiting = {output.node}, [output.node]
    while waiting:  # a `previous`, or a node that the rule made, may read what was replaced after it
        node = waiting.pop()
        node.inputs = [current(read) for read in node.inputs]
        fresh = {read.node for read in node.inputs} - seen
        seen |= fresh
        waiting += fresh
    return output


def listing(output: Read) -> str:
    """A line for each node, such as `%7 = map mul %5 %6[0:64]  # 64 wide; model.py, line 31`."""
    nodes = [node for node in ordered([output]) if node.kind != "constant"]
    names = {node: f"%{index}" for index, node in enumerate(nodes)}

    def shown(x: Any) -> str:
        if isinstance(x, Read) and x.node.kind == "constant":
            return f"[{len(x)} numbers]" if x.number is None else f"{x.number:.6g}"
        if isinstance(x, Read):
            part = f"[{x.columns[0]}:{x.columns[-1] + 1}]" if x.is_run else f"[{len(x)} picked]"
            return names[x.node] + ("" if x.is_whole else part)
        if hasattr(x, "_fields"):
            return " ".join(f"{name}={shown(value)}" for name, value in x._asdict().items() if value is not None)
        if isinstance(x, tuple | list):
            return f"({' '.join(map(shown, x))})"
        return str(list(x.shape)) if isinstance(x, Tensor) else f"{x:.6g}" if isinstance(x, float) else str(x)

    lines = []
    for node in nodes:
        words = [names[node], "=", node.kind, *(shown(x) for x in (node.detail, *node.inputs) if x is not None)]
        lines.append(f"{' '.join(words)}  # {node.width} wide{'; ' * bool(node.where)}{node.where}")
    return "\n".join([*lines, f"logits = {shown(output)}"])

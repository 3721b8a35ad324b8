"""Finds how a router's choices select weights.

A recording forces every token to the same experts, which makes the model's dispatch code static. Recordings with
other choices give the same graph with other leaves, and the leaves that differ become switches.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from engines.compiler.binding.bind import Bound
from engines.compiler.ir import Node
from engines.compiler.recording.constants import same
from engines.compiler.recording.recorder import Forcing
from engines.compiler.recording.tape import Top
from engines.compiler.refusal import Refusal

_MOST_EXPERTS = 256
_UNLIKE = "its Python code looks at a choice, and does not treat all choices alike"


def first_choices(size: int, count: int) -> range:
    return range(count)


def _bumped(slot: int, size: int, count: int) -> list[int]:
    """Only `slot` and those after it change. Choices ascend, so experts run in the order of their slots."""
    return [own + (own >= slot and count < size) for own in range(count)]


def _group(index: int, size: int, count: int) -> range:
    start = min(index * count, size - count)
    return range(start, start + count)


def forcings(routers: Sequence[Top]) -> Iterator[Forcing]:
    """After `first_choices`: enough to tell the slots apart, and to meet every expert."""
    yield from (partial(_bumped, slot) for slot in range(max(top.count for top in routers)))
    yield from (partial(_group, index) for index in range(1, max(-(-top.size // top.count) for top in routers)))


@dataclass(eq=False)
class _Leaf:
    """A node's detail, or the columns of its input `place`, which depends on one slot of a router."""

    node: Node
    place: int | None
    router: Node
    slot: int
    by_expert: dict[int, Any]


def add_switches(base: Bound, routers: Sequence[Top], bound_with: Callable[[Forcing], Bound]) -> None:
    if (largest := max(top.size for top in routers)) > _MOST_EXPERTS:
        raise Refusal(f"its Python code looks at a choice among {largest:,}", base.routers[0].where)
    nodes, tried = base.nodes, [first_choices, *forcings(routers)]
    seen = [_leaves(nodes, nodes), *(_leaves(nodes, bound_with(forcing).nodes) for forcing in tried[1:])]
    leaves = []
    for (node, place), first in seen[0].items():
        values = [own[node, place] for own in seen]
        if not all(_same(first, other) for other in values[1:]):
            leaves += _attributed(node, place, values, tried, base.routers)
    for leaf in leaves:
        _complete(leaf, leaves)
    for leaf in sorted(leaves, key=lambda leaf: leaf.place is None):
        _switch(leaf)


def _leaves(nodes: Sequence[Node], others: Sequence[Node]) -> dict[tuple[Node, int | None], Any]:
    """The details and columns of `others`, under the matching ones of `nodes`."""
    twins, leaves = dict(zip(others, nodes, strict=False)), {}
    for other, node in twins.items():
        sources = [twins.get(read.node) for read in other.inputs]
        if (other.kind, other.width, sources) != (node.kind, node.width, [read.node for read in node.inputs]):
            raise Refusal(_UNLIKE, node.where)
        leaves[node, None] = other.detail
        leaves |= {(node, place): read.columns for place, read in enumerate(other.inputs)}  # type: ignore[misc]
    if len(nodes) != len(others):
        raise Refusal(_UNLIKE, nodes[-1].where)
    return leaves  # type: ignore[return-value]


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    return np.array_equal(first, second) if isinstance(first, np.ndarray) else same(first, second)


def _attributed(
    node: Node,
    place: int | None,
    values: Sequence[Any],
    tried: Sequence[Forcing],
    routers: Sequence[Node],
    divisible: bool = True,
) -> list[_Leaf]:
    """To the latest router before it, and the slot whose choice it is a function of."""
    earlier = [router for router in routers if router.step < node.step]
    if earlier and (place is not None or node.kind in ("linear", "constant")):
        size, count = earlier[-1].inputs[0].node.detail
        for slot in range(count if earlier[-1].width == count else 0):
            by_expert: dict[int, Any] = {}
            pairs = zip(tried, values, strict=True)
            if all(_same(by_expert.setdefault(forcing(size, count)[slot], value), value) for forcing, value in pairs):
                return [_Leaf(node, place, earlier[-1], slot, by_expert)]
        if divisible and node.kind == "constant" and not node.width % count:
            # `weights[choices]` lays the chosen weights end to end.
            parts = [replace(node, width=node.width // count) for _ in range(count)]
            node.kind, node.inputs, node.detail = "join", [part.whole for part in parts], None
            shares = [[row.chunk(count)[slot] for row in values] for slot in range(count)]
            pieces = zip(parts, shares, strict=True)
            return [_attributed(part, None, own, tried, routers, divisible=False)[0] for part, own in pieces]
    raise Refusal(_UNLIKE, node.where)


def _complete(leaf: _Leaf, leaves: Sequence[_Leaf]) -> None:
    """A slot met only some of the experts. The same leaf of the other slots met the rest."""
    kind = leaf.router, leaf.place, leaf.node.kind, leaf.node.where
    others = [other for other in leaves if (other.router, other.place, other.node.kind, other.node.where) == kind]
    for other in sorted(others, key=lambda other: abs(other.slot - leaf.slot)):
        shared = leaf.by_expert.keys() & other.by_expert.keys()
        if shared and all(_same(leaf.by_expert[expert], other.by_expert[expert]) for expert in shared):
            leaf.by_expert = other.by_expert | leaf.by_expert
    if len(leaf.by_expert) < leaf.router.inputs[0].node.detail[0]:
        raise Refusal(_UNLIKE, leaf.node.where)


def _switch(leaf: _Leaf) -> None:
    node, choice = leaf.node, leaf.router.whole[leaf.slot : leaf.slot + 1]
    options = [leaf.by_expert[expert] for expert in sorted(leaf.by_expert)]
    if leaf.place is not None:
        read, table = node.inputs[leaf.place], torch.from_numpy(np.stack(options)).float()
        places = Node("table", len(read), [choice], table, node.where).whole
        node.inputs[leaf.place] = Node("pick", len(read), [read.node.whole, places], None, node.where).whole
    elif node.kind == "linear":
        node.kind, node.inputs, node.detail = "switch", [*node.inputs, choice], options
    else:
        node.kind, node.inputs, node.detail = "table", [choice], torch.stack(options)

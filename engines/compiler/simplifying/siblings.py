"""Makes one node of several that can run side by side: products of one row, and the heads of an attention layer."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate

import torch

from engines.compiler.ir import Node, Read, attribute, join, ordered, rewrite
from engines.compiler.stages import stages

#: A matrix with fewer rows or columns than this mostly feeds a gate or a state. It costs little in float32.
SMALL_SIDE = 64


def stack_products(output: Read) -> Read:
    """So that one pass over memory serves them all. Those that should stay in float32 are stacked apart."""
    nodes = ordered([output])
    groups: defaultdict[object, list[Node]] = defaultdict(list)
    routing = routing_products(nodes)
    for node in sorted(nodes, key=lambda node: node.step):
        if node.kind == "linear":
            groups[node.inputs[0].key, node.width < SMALL_SIDE, node in routing].append(node)
        elif node.kind == "switch":
            groups[node.inputs[0].key, node.inputs[1].key, len(node.detail)].append(node)
    replacements: dict[Node, Read] = {}
    for group in groups.values():
        details = [node.detail for node in group]
        weights = (
            sum(details, ()) if group[0].kind == "linear" else [sum(own, ()) for own in zip(*details, strict=True)]
        )
        replacements |= _merged(group, list(group[0].inputs), weights)
    return rewrite(output, replacements.get)


def routing_products(nodes: Iterable[Node]) -> set[Node]:
    """The products whose results are ranked. Rounding there would change a choice."""
    seen, waiting = set(), [node for node in nodes if node.kind == "top"]
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += [] if node.kind in ("linear", "switch", "attend") else [read.node for read in node.inputs]
    return {node for node in seen if node.kind == "linear"}


def merge_heads(output: Read) -> Read:
    """Heads with as many attention layers before them cannot depend on each other."""
    depths: dict[Node, int] = {}
    groups = defaultdict(list)
    for stage in stages(output):
        depth = max([0, *(depths.get(read.node, 0) for node in stage for read in node.inputs)])
        if (node := stage[0]).kind == "attend" and len(stage) == 1:
            depth += 1
            groups[depth, *node.detail[:-1], node.detail.bias is None or node.detail.bias.shape].append(node)
        depths |= dict.fromkeys(stage, depth)
    replacements: dict[Node, Read] = {}
    for group in groups.values():
        sharing = defaultdict(list)
        for node in sorted(group, key=lambda node: (node.step, node.inputs[0].columns[0])):
            sharing[node.inputs[1].key, node.inputs[2].key].append(node)
        heads, each = [node for own in sharing.values() for node in own], math.gcd(*map(len, sharing.values()))
        inputs = [join([node.inputs[at] for node in heads[::skip]]) for at, skip in enumerate((1, each, each))]
        bias = None if heads[0].detail.bias is None else torch.cat([node.detail.bias for node in heads])
        replacements |= _merged(heads, inputs, heads[0].detail._replace(key_heads=len(heads) // each, bias=bias))
    return rewrite(output, replacements.get)


def _merged(group: Sequence[Node], inputs: list[Read], detail: object) -> dict[Node, Read]:
    if len(group) == 1:
        return {}
    ends = list(accumulate(node.width for node in group))
    whole = Node(group[0].kind, ends[-1], inputs, detail).whole
    attribute(whole, group[0].where, group[0].step)
    return {node: whole[end - node.width : end] for node, end in zip(group, ends, strict=True)}

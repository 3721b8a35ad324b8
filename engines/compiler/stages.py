"""The order in which nodes run, when a step holds several positions."""

from collections import defaultdict

import networkx

from engines.compiler.ir import Node, Read, ordered


def stages(output: Read) -> list[list[Node]]:
    """Groups of nodes, each after those that it reads. A group with a `previous` runs a position at a time.

    That is a cycle, or the lags of one row, which share their state. Any other group is a single node.
    """
    nodes = ordered([output])
    graph = networkx.DiGraph()
    graph.add_nodes_from(nodes)
    graph.add_edges_from((read.node, node) for node in nodes for read in node.inputs)
    lags = defaultdict(list)
    for node in nodes:
        if node.kind == "previous":
            lags[node.inputs[0].key].append(node)
    for siblings in lags.values():
        networkx.add_cycle(graph, siblings)
    places, condensed = {node: place for place, node in enumerate(nodes)}, networkx.condensation(graph)
    groups = {name: sorted(members, key=places.__getitem__) for name, members in condensed.nodes(data="members")}
    return [
        groups[name] for name in networkx.lexicographical_topological_sort(condensed, lambda at: places[groups[at][0]])
    ]

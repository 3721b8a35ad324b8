"""Rewrites the intermediate form into fewer and larger nodes that compute the same."""

from engines.compiler.ir import Read, ordered, rewrite
from engines.compiler.simplifying.activations import ActivationFinder
from engines.compiler.simplifying.norms import fuse_norm
from engines.compiler.simplifying.siblings import merge_heads, stack_products
from engines.compiler.simplifying.tidy import Tidier, transposed_sum


def simplify(output: Read) -> Read:
    output = _tidied(merge_heads(stack_products(_tidied(output))))
    output = rewrite(rewrite(output, fuse_norm), ActivationFinder())
    return rewrite(output, transposed_sum)


def _tidied(output: Read) -> Read:
    """A pass meets a `previous` before its input, and does not look at the nodes that it makes, so it takes a few."""
    before, nodes = None, ordered([output])
    while nodes != before:
        output = rewrite(output, Tidier(nodes))
        before, nodes = nodes, ordered([output])
    return output

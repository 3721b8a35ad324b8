"""Rewrites the intermediate form into fewer and larger nodes that compute the same."""

from engines.compiler.ir import Read, ordered, rewrite
from engines.compiler.simplifying.activations import ActivationFinder
from engines.compiler.simplifying.norms import fuse_norm
from engines.compiler.simplifying.siblings import merge_heads, stack_products
from engines.compiler.simplifying.tidy import Tidier, transposed_sum


def simplify(output: Read) -> Read:
    output = _tidied(output)
    output = _tidied(merge_heads(_tidied(stack_products(output))))
    output = rewrite(rewrite(output, fuse_norm), ActivationFinder())
    return rewrite(output, transposed_sum)


def _tidied(output: Read) -> Read:
    """A pass meets a `previous` before its input, and does not look at the nodes that it makes, so it takes a few."""
    while True:
        before = ordered([output])
        output = rewrite(output, Tidier(before))
        if ordered([output]) == before:
            return output

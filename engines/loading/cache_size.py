"""How much memory a model gets for its conversations' state when the host does not say."""

from engines.decoding.state_budget import BLOCK, ORDINARY_TOKENS, Footprint
from engines.layers import Carry, History, KeyValues, Wiring, parts_of
from engines.machine import total_memory

_ORDINARY_STREAMS = 8
_LEAST_RANGE = 32 << 20, 256 << 20  # within this, no less than the weights: small states deserve a prefix cache too
_SHARE_OF_MACHINE = 8  # a full context of 128,000 tokens would take more than many laptops have


def estimate_footprint(network: Wiring, backend: str, precision: str) -> Footprint:
    """Memory is reserved before there is a runner to measure."""
    fixed = per_block = 0
    for part in parts_of(network):
        if isinstance(part, KeyValues):
            per_block += _key_value_block(part, backend, precision)
        elif isinstance(part, History):
            per_block += 4 * part.width * BLOCK
        elif isinstance(part, Carry):
            fixed += 4 * part.rows * part.width
    return Footprint(fixed, per_block)


def default_cache_memory(footprint: Footprint, context_length: int, weight_bytes: int) -> int:
    wanted = footprint.of(context_length) + _ORDINARY_STREAMS * footprint.of(min(context_length, ORDINARY_TOKENS))
    least = min(max(weight_bytes, _LEAST_RANGE[0]), _LEAST_RANGE[1])
    return min(max(wanted, least), total_memory() // _SHARE_OF_MACHINE)


def _key_value_block(part: KeyValues, backend: str, precision: str) -> int:
    precision = "float32" if part.exact else precision
    if backend != "native":
        return 2 * part.heads * part.pieces * part.head_dim * (2 if precision == "bfloat16" else 4) * BLOCK
    from engines.backends.native.kernels import attention, records

    page = attention.cache_bytes(part.heads, part.head_dim, part.pieces, 4 if precision == "float32" else 2)
    return page * BLOCK // records.PAGE

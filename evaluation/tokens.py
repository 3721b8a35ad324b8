"""Encoding a text of any length a block at a time, into the tokens that encoding it whole would give."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

from engines import Engine
from evaluation.alignment import Change, align

BLOCK = 2_000  # characters
MARGIN = 200  # how far on each side of a cut a tokenizer is taken to look
_TRIES = 20
_WORD_END = re.compile(r"(?<=\S)\s")

Encode = Callable[[str], list[int]]


@dataclass(frozen=True)
class Block:
    ids: list[int]
    ends: list[int]  # where each token ends, in UTF-8 bytes from the start of the whole text
    changes: list[Change]


def encode_blocks(engine: Engine, pieces: Iterable[str]) -> Iterator[Block]:
    """The spelling of a special token is plain text here, and no start token is added."""
    encode = partial(engine.encode, parse_special=False, add_start=False)
    offset = 0
    for lead, text in _cut(encode, pieces):
        # After its lead, a block does not get the space that some tokenizers put before a text.
        lead_ids, ids = encode(lead), encode(lead + text)
        follows = bool(lead_ids) and ids[: len(lead_ids)] == lead_ids
        ids = ids[len(lead_ids) :] if follows else encode(text)
        written = text.encode()
        spellings = [engine.token_bytes(token) for token in ids]
        if ids and not follows:
            spellings[0] = engine.token_bytes(ids[0], first=True)
            if spellings[0].startswith(b" ") and not written.startswith(b"".join(spellings)[:2]):
                spellings[0] = spellings[0][1:]  # a byte-level tokenizer that adds that space does not drop it again
        ends, changes = align(written, spellings)
        yield Block(ids, [offset + end for end in ends], changes)
        offset += len(written)


def _cut(encode: Encode, pieces: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yields (the text just before a block, the block)."""
    lead = rest = ""
    for piece in pieces:
        rest += piece
        while len(rest) >= BLOCK + 2 * MARGIN:
            cut = _token_boundary(encode, rest)
            yield lead, rest[:cut]
            lead, rest = rest[cut - MARGIN : cut], rest[cut:]
    if rest:
        yield lead, rest


def _token_boundary(encode: Encode, text: str) -> int:
    """A place soon after `BLOCK` at which the tokens before do not depend on the text after."""
    word_ends = (match.start() for match in _WORD_END.finditer(text, BLOCK, BLOCK + MARGIN))
    for cut in (*islice(word_ends, _TRIES), *range(BLOCK, BLOCK + MARGIN)):
        before = encode(text[cut - MARGIN : cut])
        if encode(text[cut - MARGIN : cut + MARGIN])[: len(before)] == before:
            return cut
    return BLOCK

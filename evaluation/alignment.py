"""Finding each token's place in a text, even where the tokenizer dropped or changed part of it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

_UNITS = re.compile(rb"[A-Za-z0-9]+|[\xc0-\xff][\x80-\xbf]*|.", re.DOTALL)  # a word, or else one character


@dataclass(frozen=True)
class Change:
    written: bytes  # empty if the tokenizer added something
    read: bytes  # empty if it dropped something


def align(text: bytes, tokens: Sequence[bytes]) -> tuple[list[int], list[Change]]:
    """Where in `text` each token ends, and how the tokens' spelling differs from it. The last ends with the text."""
    spelled, ends = b"".join(tokens), list(accumulate(map(len, tokens)))
    if spelled == text:
        return ends, []
    changes, position = [], 0
    places = [0]  # by offset in `spelled`
    for written, read in _pair_up(text, spelled):
        if written == read:
            places += range(position + 1, position + len(read) + 1)
        else:
            changes.append(Change(written, read))
            places += (position + len(written) * count // len(read) for count in range(1, len(read) + 1))
        position += len(written)
    return [len(text) if end == len(spelled) else places[end] for end in ends], changes


def _pair_up(text: bytes, spelled: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Both sides in stretches that correspond, which are by turns different and equal."""
    a, b = _UNITS.findall(text), _UNITS.findall(spelled)
    a_next = b_next = 0
    for i, j in _common_subsequence(a, b):
        yield b"".join(a[a_next:i]), b"".join(b[b_next:j])
        yield a[i], b[j]
        a_next, b_next = i + 1, j + 1
    yield b"".join(a[a_next:]), b"".join(b[b_next:])


def _common_subsequence(a: Sequence[bytes], b: Sequence[bytes]) -> list[tuple[int, int]]:
    """The index pairs of a longest one, by the bit-parallel method. difflib goes astray on repetitive text."""
    places: defaultdict[bytes, int] = defaultdict(int)
    for i, unit in enumerate(a):
        places[unit] |= 1 << i
    # Bit i of rows[j] is clear if a[i] lengthens what a[:i] has in common with b[:j].
    rows = [ones := (1 << len(a)) - 1]
    for unit in b:
        matched = rows[-1] & places[unit]
        rows.append(((rows[-1] + matched) | (rows[-1] - matched)) & ones)
    pairs, i, j = [], len(a) - 1, len(b) - 1
    while i >= 0 and j >= 0:
        if a[i] == b[j]:
            pairs.append((i, j))
            i, j = i - 1, j - 1
        elif rows[j + 1] >> i & 1:
            i -= 1
        else:
            j -= 1
    return pairs[::-1]

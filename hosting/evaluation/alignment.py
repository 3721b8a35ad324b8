"""Finding each token's place in a text, even where the tokenizer dropped or changed part of it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import accumulate

_CHARACTER = rb"[\xc0-\xff][\x80-\xbf]*|."
_WORDS = re.compile(rb" ?(?:[A-Za-z0-9]+|%b)" % _CHARACTER, re.DOTALL)
_CHARACTERS = re.compile(_CHARACTER, re.DOTALL)
_FINE_LIMIT = 200  # bytes; comparing by character is quadratic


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
    """Both sides in stretches that correspond: matched by word, then by character where the words differ."""
    for written, read in _stretches(_WORDS, text, spelled):
        if written == read:
            yield written, read
        elif max(len(written), len(read)) <= _FINE_LIMIT:
            yield from _stretches(_CHARACTERS, written, read)
        else:
            yield written, read


def _stretches(unit: re.Pattern[bytes], left: bytes, right: bytes) -> Iterator[tuple[bytes, bytes]]:
    a, b = unit.findall(left), unit.findall(right)
    for _, a_start, a_end, b_start, b_end in SequenceMatcher(None, a, b).get_opcodes():
        yield b"".join(a[a_start:a_end]), b"".join(b[b_start:b_end])

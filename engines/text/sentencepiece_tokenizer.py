"""Tokenizers run by SentencePiece."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor
from tokenizers import AddedToken

from engines.text.tokenizer import Parts, Tokenizer

# A model is a protocol buffer, where a field that comes again overrides: normalizer_spec { add_dummy_prefix: … }.
_SET_PREFIX = b"\x1a\x02\x18"
_USER_DEFINED = b"\x15\0\0\0\0\x18\x04"  # the end of a piece: score: 0, type: USER_DEFINED


class SentencePieceTokenizer(Tokenizer):
    def __init__(self, name: str, path: Path, *, add_start: bool = False) -> None:
        self._inner = inner = _processor(path.read_bytes())
        self._pieces = size = inner.get_piece_size()
        special = {inner.id_to_piece(token): token for token in range(size) if inner.is_control(token)}
        super().__init__(name, size, special, inner.unk_id())
        self.start_id = inner.bos_id() if inner.bos_id() >= 0 else None
        if add_start and self.start_id is not None:
            self.start_with([self.start_id], name)
        self.end_id = inner.eos_id() if inner.eos_id() >= 0 else None
        # For text at the start of a prompt, after a token, and with a space of its own at its front.
        self._first = self._later = self._spaced = inner
        self.added: dict[int, AddedToken] = {}
        self.set_added([AddedToken(text, special=True) for text in special])

    @property
    def roles(self) -> dict[str, str]:
        ids = {"bos_token": self.start_id, "eos_token": self.end_id, "unk_token": self.unknown_id}
        return {role: self._spelling(token) for role, token in ids.items() if token is not None}

    def user_defined(self) -> list[str]:
        """The library does not list them, so they are found in the file: a length, the text, a score and the type."""
        records = self._inner.serialized_model_proto().split(_USER_DEFINED)[:-1]
        sized = ((record, size) for record in records for size in range(1, 128))
        texts = (record[-n:].decode(errors="replace") for record, n in sized if record[-n - 2 : -n] == bytes([10, n]))
        return [text for text in texts if "▁" not in text and self.token_id(text) is not None]

    def set_added(self, tokens: Sequence[AddedToken]) -> None:
        """These are cut out of a text before SentencePiece sees it. New ones take the next ids."""
        self.size, self._ids, self.added = self._pieces, dict[str, int](), {}
        for token in tokens:
            if (at := self.token_id(token.content)) is None:
                at, self.size = self.size, self.size + 1
            self._ids[token.content], self.added[at] = at, token
        self._set_special({token.content: at for at, token in self.added.items() if token.special})
        self._hidden = {at for at in self.special.values() if at != self.unknown_id}
        words = sorted(self._ids.keys() - self.special.keys(), key=len, reverse=True)
        self._words = re.compile(f"({'|'.join(map(re.escape, words)) or '(?!)'})")

    def place_spaces(self, prefix: bool | None, *, after_special: bool) -> None:
        """Give a text a first space unless it has one. With None, the file says whether to."""
        model = self._inner.serialized_model_proto()
        bare, prefixed = (_processor(model + _SET_PREFIX + bytes([flag])) for flag in (0, 1))
        prefix = self._inner.normalize("a") != bare.normalize("a") if prefix is None else prefix
        self._inner = self._first = prefixed if prefix else bare
        self._later = self._first if after_special else bare
        self._spaced = prefixed if bare.normalize(" a") == bare.normalize("a") else bare  # some files trim spaces

    def _encode(self, parts: Parts) -> list[int]:
        ids: list[int] = []
        cut: list[Any] = [None, *self._cut(parts), None]
        for before, part, after in zip(cut, cut[1:], cut[2:], strict=False):
            if isinstance(part, int):
                ids.append(part)
            elif part:
                part = part.lstrip() if before in self.added and self.added[before].rstrip else part
                part = part.rstrip() if after in self.added and self.added[after].lstrip else part
                processor = self._spaced if part.startswith(" ") else self._later if ids else self._first
                ids += processor.encode(part)
        return ids

    def _cut(self, parts: Parts) -> Iterator[str | int]:
        for part in parts:
            pieces = [part] if isinstance(part, int) else self._words.split(part)
            yield from (self._ids[str(piece)] if index % 2 else piece for index, piece in enumerate(pieces))

    def token_id(self, text: str) -> int | None:
        token = self._ids.get(text, self._inner.piece_to_id(text))
        return token if self._spelling(token) == text else None

    def _spelling(self, token: int) -> str:
        return self.added[token].content if token in self.added else self._inner.id_to_piece(token)

    def _token_bytes(self, token: int, first: bool) -> bytes:
        if token >= self._pieces or self._inner.is_control(token):
            return self._spelling(token).encode()
        if self._inner.is_byte(token):
            return bytes.fromhex(self._spelling(token)[3:5])  # <0xE7>
        if token not in self.added and (first or self._inner.is_unknown(token)):
            return self._inner.decode([token]).encode()
        return self._spelling(token).replace("▁", " ").encode()


def _processor(model: bytes) -> SentencePieceProcessor:
    processor = SentencePieceProcessor()
    processor.load_from_serialized_proto(model)
    return processor

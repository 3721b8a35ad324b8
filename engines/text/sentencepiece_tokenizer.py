"""Tokenizers run by SentencePiece."""

from pathlib import Path

from sentencepiece import SentencePieceProcessor

from engines.text.tokenizer import Parts, Tokenizer


class SentencePieceTokenizer(Tokenizer):
    def __init__(self, name: str, path: Path, *, add_start: bool = False) -> None:
        self._inner = inner = SentencePieceProcessor()
        inner.load_from_serialized_proto(path.read_bytes())
        size = inner.get_piece_size()
        special = {inner.id_to_piece(token): token for token in range(size) if inner.is_control(token)}
        super().__init__(name, size, special, inner.unk_id())
        self.start_id = inner.bos_id() if inner.bos_id() >= 0 else None
        if add_start and self.start_id is not None:
            self.start_with([self.start_id], name)
        self.end_id = inner.eos_id() if inner.eos_id() >= 0 else None

    def _encode(self, parts: Parts) -> list[int]:
        ids = []
        for part in parts:
            ids += self._inner.encode(part) if isinstance(part, str) else [part]
        return ids

    def token_id(self, text: str) -> int | None:
        token = self._inner.piece_to_id(text)
        return token if self._spelling(token) == text else None

    def _spelling(self, token: int) -> str:
        return self._inner.id_to_piece(token)

    def _token_bytes(self, token: int, first: bool) -> bytes:
        if self._inner.is_byte(token):
            return bytes.fromhex(self._spelling(token)[3:5])  # <0xE7>
        if self._inner.is_control(token):
            return self._spelling(token).encode()
        if first or self._inner.is_unknown(token):
            return self._inner.decode([token]).encode()
        return self._spelling(token).replace("▁", " ").encode()

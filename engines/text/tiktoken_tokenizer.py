"""Tokenizers run by tiktoken."""

from collections.abc import Mapping

import tiktoken

from engines.text.tokenizer import Parts, Tokenizer


class TiktokenTokenizer(Tokenizer):
    def __init__(self, name: str, ranks: Mapping[bytes, int], pattern: str, special: Mapping[str, int]) -> None:
        if lacking := [byte for byte in range(256) if bytes([byte]) not in ranks]:  # tiktoken would panic on them
            raise ValueError(f"it has no token for the byte {lacking[0]}")
        self._inner = tiktoken.Encoding(name, pat_str=pattern, mergeable_ranks=dict(ranks), special_tokens={})
        self._pieces = {token: data for data, token in ranks.items()} | {
            i: text.encode() for text, i in special.items()
        }
        super().__init__(name, max(self._pieces) + 1, special, None)

    def _encode(self, parts: Parts) -> list[int]:
        return [i for part in parts for i in (self._inner.encode_ordinary(part) if isinstance(part, str) else [part])]

    def token_id(self, text: str) -> int | None:
        ids = self.encode(text, add_start=False)
        return ids[0] if len(ids) == 1 else None

    def _spelling(self, token: int) -> str:
        return self._token_bytes(token, False).decode("latin-1")

    def _token_bytes(self, token: int, first: bool) -> bytes:
        return self._pieces.get(token, b"")

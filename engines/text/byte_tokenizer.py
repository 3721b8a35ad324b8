"""UTF-8 bytes as tokens."""

from engines.text.tokenizer import Parts, Tokenizer


class ByteTokenizer(Tokenizer):
    def __init__(self, name: str) -> None:
        super().__init__(name, 256, {}, None)

    def _encode(self, parts: Parts) -> list[int]:
        return [token for part in parts for token in (part.encode() if isinstance(part, str) else [part])]

    def token_id(self, text: str) -> int | None:
        return data[0] if len(data := text.encode()) == 1 else None

    def _spelling(self, token: int) -> str:
        return chr(token)

    def _token_bytes(self, token: int, first: bool) -> bytes:
        return bytes([token])

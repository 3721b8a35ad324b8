"""A table of characters, as small training scripts save it."""

from collections.abc import Mapping
from typing import Any

from engines.errors import RequestError
from engines.text.tokenizer import Parts, Tokenizer

_TABLE_KEYS = ("stoi", "itos", "chars", "vocab", "char_to_id", "char_to_idx", "char2idx", "idx2char")
_UNKNOWN = ("<unk>", "[UNK]", "<UNK>", "<|unk|>")


class CharacterTokenizer(Tokenizer):
    """An entry of several characters, such as `<eos>`, is a special token."""

    def __init__(self, name: str, table: Any) -> None:
        self._ids = _ids_by_text(table)
        self._texts = {token: text for text, token in self._ids.items()}
        special = {text: token for text, token in self._ids.items() if len(text) > 1}
        if not self._ids or len(special) > len(self._ids) / 2:
            raise ValueError("it is not a table of characters; a vocabulary of longer tokens needs its merges.txt")
        unknown = next((special[text] for text in _UNKNOWN if text in special), None)
        super().__init__(name, max(self._texts) + 1, special, unknown)

    def _encode(self, parts: Parts) -> list[int]:
        ids = []
        for part in parts:
            ids += [part] if isinstance(part, int) else [self._id_of(character) for character in part]
        return ids

    def token_id(self, text: str) -> int | None:
        return self._ids.get(text)

    def _id_of(self, character: str) -> int:
        if (token := self._ids.get(character, self.unknown_id)) is None:
            raise RequestError(f"This model's character table has no {character!r}. Leave that character out.")
        return token

    def _spelling(self, token: int) -> str:
        return self._texts.get(token, "")

    def _token_bytes(self, token: int, first: bool) -> bytes:
        return self._spelling(token).encode()


def _ids_by_text(table: Any) -> dict[str, int]:
    """From a string, a list, a mapping in either direction, or any of those under a usual key."""
    if isinstance(table, Mapping) and (key := next((key for key in _TABLE_KEYS if key in table), None)):
        table = table[key]
    if isinstance(table, str | list):
        pairs = [(text, token) for token, text in enumerate(table)]
    elif isinstance(table, Mapping):
        pairs = [(value, int(key)) if isinstance(value, str) else (key, value) for key, value in table.items()]
    else:
        raise ValueError("it is not a table of characters")
    if not all(isinstance(text, str) and text and type(token) is int and token >= 0 for text, token in pairs):
        raise ValueError("it does not pair characters with ids")
    if len(dict(pairs)) < len(pairs) or len({token for _, token in pairs}) < len(pairs):
        raise ValueError("a character or an id appears twice")
    return dict(pairs)

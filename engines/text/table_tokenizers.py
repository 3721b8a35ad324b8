"""A table of characters or of words, as small training scripts save it."""

import re
from collections.abc import Mapping
from typing import Any

from engines.errors import RequestError, UnsupportedError
from engines.text.tokenizer import Parts, Tokenizer

TABLE_KEYS = (
    *("stoi", "itos", "chars", "vocab", "char_to_id", "char_to_idx", "char2idx", "idx2char"),
    *("word2idx", "idx2word", "word_to_id", "word_to_idx", "word2id", "words", "token_to_id"),
)
_UNKNOWN = ("<unk>", "[UNK]", "<UNK>", "<|unk|>")
_MARKER = re.compile(r"<[^\s<>]+>|\[[A-Z]+\]")


def table_tokenizer(name: str, table: Any) -> Tokenizer:
    if isinstance(table, Mapping) and isinstance(table.get("merges"), list | Mapping):
        raise UnsupportedError(f"{name} has merges in a form of its own. Write a tokenizer(folder) in model.py for it.")
    ids = _ids_by_text(table[0] if isinstance(table, tuple) and table and not isinstance(table[0], str) else table)
    longer = [text for text in ids if len(text) > 1]
    if len(longer) <= len(ids) / 2:
        return CharacterTokenizer(name, ids)
    if sum(bool(re.search(r"^(Ġ|▁|##| )|(</w>|@@)$", text)) for text in longer) > len(longer) / 20:
        raise ValueError("it is a vocabulary of parts of words, which needs its merges.txt or its tokenizer.json")
    return WordTokenizer(name, ids)


class CharacterTokenizer(Tokenizer):
    """An entry of several characters, such as `<eos>`, is a special token."""

    def __init__(self, name: str, table: Any) -> None:
        self._ids = _ids_by_text(table)
        self._texts = {token: text for text, token in self._ids.items()}
        special = {text: token for text, token in self._ids.items() if self._is_special(text)}
        unknown = next((special[text] for text in _UNKNOWN if text in special), None)
        super().__init__(name, max(self._texts) + 1, special, unknown)

    def _is_special(self, text: str) -> bool:
        return len(text) > 1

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


class WordTokenizer(CharacterTokenizer):
    """Words are split at spaces, which are tokens too if the table has one. A word that it lacks is tried in lower
    case, and then without its punctuation.
    """

    def _is_special(self, text: str) -> bool:
        return bool(_MARKER.fullmatch(text))

    def _encode(self, parts: Parts) -> list[int]:
        line_end, ids = self._ids.get("\n", self._ids.get("<eos>")), []
        for part in parts:
            for word in (
                re.findall(r"\S+|[\n ]" if " " in self._ids else r"\S+|\n", part) if isinstance(part, str) else ()
            ):
                ids += self._ids_of(word) if word != "\n" else [] if line_end is None else [line_end]
            ids += [part] if isinstance(part, int) else []
        return ids

    def _ids_of(self, word: str) -> list[int]:
        if (token := self._ids.get(word, self._ids.get(word.lower()))) is not None:
            return [token]
        if len(pieces := re.findall(r"\w+|\W", word)) > 1:
            return [token for piece in pieces for token in self._ids_of(piece)]
        if self.unknown_id is None:
            raise RequestError(f"This model's word table has no {word!r:.40}. Leave that word out.")
        return [self.unknown_id]

    def _token_bytes(self, token: int, first: bool) -> bytes:
        word = self._spelling(token)
        return (word if first or word == "\n" or " " in self._ids else f" {word}").encode()


def _ids_by_text(table: Any) -> dict[str, int]:
    """From a string, a list, a mapping in either direction, or any of those under a usual key."""
    if isinstance(table, Mapping) and (key := next((key for key in TABLE_KEYS if key in table), None)):
        table = table[key]
    if isinstance(table, str | list):
        pairs = [(text, token) for token, text in enumerate(table)]
    elif isinstance(table, Mapping):
        pairs = [(value, int(key)) if isinstance(value, str) else (key, value) for key, value in table.items()]
    else:
        raise ValueError("it is not a table of characters or words")
    if not pairs or not all(
        isinstance(text, str) and text and type(token) is int and token >= 0 for text, token in pairs
    ):
        raise ValueError("it does not pair characters or words with ids")
    if len(dict(pairs)) < len(pairs) or len({token for _, token in pairs}) < len(pairs):
        raise ValueError("an entry or an id appears twice")
    return dict(pairs)

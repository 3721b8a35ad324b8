"""A tokenizer of the user's own making: any object with `encode` and `decode`."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from engines.cached import cached
from engines.errors import RequestError, UnsupportedError
from engines.text.tokenizer import Parts, Reader, Tokenizer

_SIZES = ("n_vocab", "__len__", "get_vocab_size", "get_piece_size", "vocab_size", "n_words")
_SPECIALS = ("special_tokens", "_special_tokens", "special", "added_tokens_encoder")
_BEHIND = 4  # tokens that are decoded with a new one, since its spacing may depend on them
_AHEAD = 16  # tokens within which a character that has begun must end
_LONGEST_TOKEN = 256  # characters, for a vocabulary that cannot be listed


class OwnTokenizer(Tokenizer):
    """What it puts before every text is the start token. What it puts after would end a prompt, and is left out."""

    def __init__(self, name: str, make: Callable[[], Any], rows: int | None) -> None:
        """`make` can be pickled, which the user's object may not."""
        self._make, self._inner = make, make()
        if not all(callable(getattr(self._inner, method, None)) for method in ("encode", "decode")):
            raise UnsupportedError(f"{name} returned {type(self._inner).__name__}, which lacks `encode` or `decode`.")
        if not (size := next(filter(None, map(self._number, _SIZES)), rows)):
            raise UnsupportedError(f"What {name} returned does not tell its size. Give it a `vocab_size`.")
        tables = (getattr(self._inner, attribute, None) for attribute in _SPECIALS)
        special = next((table for table in tables if isinstance(table, dict)), {})
        added = self._ids("")
        self._before, self._after = self._split(added)
        special = {self._text([token]): token for token in added if self._text([token]).strip()} | special
        super().__init__(name, max([size, *(token + 1 for token in added)]), special, None)
        self._hidden |= set(added)
        self.start_with(added[: self._before], name)
        self.end_id = (
            added[-1] if self._after else next(filter(None, map(self._number, ("eos_id", "eos_token_id"))), None)
        )

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_inner"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _inner=state["_make"]())

    def _encode(self, parts: Parts) -> list[int]:
        ids = []
        for part in parts:
            try:
                own = self._ids(part) if isinstance(part, str) else None
            except Exception as error:
                raise RequestError(f"This model's tokenizer cannot read the text ({type(error).__name__}).") from error
            ids += [int(part)] if own is None else own[self._before : len(own) - self._after]
        if strange := [token for token in ids if not 0 <= token < self.size]:
            raise RequestError(f"This model's tokenizer gave the id {strange[0]}, but it has {self.size:,} tokens.")
        return ids

    def token_id(self, text: str) -> int | None:
        with suppress(RequestError):
            if len(ids := self.encode(text, add_start=False)) == 1 and self._text(ids) == text:
                return ids[0]
        return None

    def decode(self, ids: Iterable[int], *, keep_special: bool = False) -> str:
        return self._text([token for token in ids if token < self.size and (keep_special or not self.is_hidden(token))])

    def reader(self, after: Sequence[int]) -> Reader:
        """Its tokens' bytes are not known, so text is held back for as long as it ends in half a character."""
        window = [token for token in after if not self.is_hidden(token)][-_BEHIND:]
        sent = len(self._text(window).rstrip("\ufffd"))

        def read(token: int | None) -> str:
            nonlocal window, sent
            window += [] if token is None else [token]
            text = self._text(window)
            if token is not None and text.endswith("\ufffd") and len(window) < 3 * _BEHIND:
                return ""
            new, window = text[sent:], window[-_BEHIND:]
            sent = len(self._text(window))
            return new

        return read

    @cached
    def longest_token(self) -> int:
        return _LONGEST_TOKEN

    def _spelling(self, token: int) -> str:
        return self._text([token])

    def _token_bytes(self, token: int, first: bool) -> bytes:
        alone, twice = self._text([token]), self._text([token, token])
        return (alone if first or not twice.startswith(alone) else twice[len(alone) :]).encode()

    def _ids(self, text: str) -> list[int]:
        encoded = self._inner.encode(text)
        encoded = getattr(encoded, "ids", encoded)
        return [int(token) for token in (encoded.reshape(-1) if hasattr(encoded, "reshape") else encoded)]

    def _text(self, ids: list[int]) -> str:
        text = self._decoded(ids)
        return self._mended(ids) if text is None else text

    def _decoded(self, ids: list[int]) -> str | None:
        try:
            text = self._inner.decode(ids) if ids else ""
        except (UnicodeDecodeError, LookupError):  # half a character, or a row that only pads the model's table
            return None
        return text.decode(errors="replace") if isinstance(text, bytes) else text

    def _mended(self, ids: list[int]) -> str:
        """Each stretch that it can decode, with a mark for each token between. A few at a time, for linear time."""
        stretches, start, end = [], 0, 0
        while start <= len(ids):
            further = range(end + 1, min(end + _AHEAD, len(ids)) + 1)
            if to := next((to for to in further if self._decoded(ids[end:to]) is not None), None):
                end = to
            else:
                stretches.append(self._decoded(ids[start:end]) or "")
                start = end = end + 1
        return "\ufffd".join(stretches)

    def _split(self, added: list[int]) -> tuple[int, int]:
        """How many of the ids of an empty text come before a text, and how many after it."""
        for sample in "a0 " if added else ():
            with suppress(Exception):
                ids = self._ids(sample)
                before = next(count for count in range(len(added), -1, -1) if ids[:count] == added[:count])
                return before, len(added) - before
        return len(added), 0

    def _number(self, attribute: str) -> int | None:
        value = getattr(self._inner, attribute, None)
        value = value() if callable(value) else value
        return value if type(value) is int and value > 0 else None

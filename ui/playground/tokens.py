"""Tokens as `static/tokens.js` reads them."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from engines import CatalogEntry, Engine, RequestError, TokenLogprob

LOWEST_LOGPROB = -999.0  # JSON has no infinity
REMOTE_MODEL = (
    "This model runs on another server, which does not show its tokens or their probabilities. "
    "Choose another model, or use this one in Chat or Compare."
)


class TokenWriter:
    """Describes the tokens of one text, in order.

    A token may hold part of a character, so its bytes are sent, each as the character of that number.
    """

    def __init__(self, engine: Engine, *, hide_start: bool = True) -> None:
        if "tokenizer" not in engine.info.capabilities:
            raise RequestError("This model does not show its tokens. Choose another, or use it in Chat.")
        self._engine = engine
        # What the tokenizer puts before every text is no part of the text, or each edit would add it again.
        self.start_ids = engine.encode("") if hide_start else []
        self._position, self._first = 0, True

    def skip(self, ids: Sequence[int]) -> None:
        """Pass over the first tokens of the text, which the browser has already."""
        self._first = len(list(takewhile(self.is_control, ids))) == len(ids)
        self._position = len(ids)

    def write(self, token_id: int, score: TokenLogprob | None = None) -> dict[str, Any]:
        added = self._position < len(self.start_ids) and token_id == self.start_ids[self._position]
        token = {"id": token_id, "bytes": "" if added else self._bytes(token_id)}
        if score:
            token["logprob"] = _rounded(score.logprob)
            token["alternatives"] = [
                [other, self._bytes(other), _rounded(value)] for other, value in score.alternatives
            ]
        self._position += 1
        self._first = self._first and self.is_control(token_id)
        return token

    def _bytes(self, token_id: int) -> str:
        return self._engine.token_bytes(token_id, first=self._first).decode("latin-1")

    def is_control(self, token_id: int) -> bool:
        return self._engine.decode([token_id]) != self._engine.decode([token_id], keep_special=True)


def require_local(entry: CatalogEntry) -> None:
    if entry.remote:
        raise RequestError(REMOTE_MODEL)


def _rounded(logprob: float) -> float:
    return round(logprob, 4) if logprob > LOWEST_LOGPROB else LOWEST_LOGPROB

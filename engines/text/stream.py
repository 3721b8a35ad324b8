"""Turns a reply's tokens into text that is safe to send: whole characters, and no part of a stop string."""

import codecs
from collections.abc import Sequence

from engines.text.tokenizer import Tokenizer


class TextStream:
    def __init__(self, tokenizer: Tokenizer, stop: Sequence[str] = (), after: Sequence[int] = ()) -> None:
        """The text continues the tokens `after`: it keeps its first space, and may finish their last character."""
        self._tokenizer, self._stop = tokenizer, stop
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._first = all(map(tokenizer.is_hidden, after))
        self._held = ""
        self.stopped = False
        for token in after[-3:]:  # an unfinished character has three bytes at most
            if not tokenizer.is_hidden(token):
                self._decoder.decode(tokenizer.token_bytes(token))

    def push(self, token: int) -> str:
        if self._tokenizer.is_hidden(token):
            return ""
        data, self._first = self._tokenizer.token_bytes(token, first=self._first), False
        return self._release(self._decoder.decode(data))

    def flush(self) -> str:
        """The rest, once the reply has ended."""
        if self.stopped:
            return ""
        return self._release(self._decoder.decode(b"", final=True)) + self._held

    def _release(self, new: str) -> str:
        text, self._held = self._held + new, ""
        if not self._stop:
            return text
        if found := [at for stop in self._stop if (at := text.find(stop)) >= 0]:
            self.stopped = True
            return text[: min(found)]
        for at in range(len(text)):
            if any(stop.startswith(text[at:]) for stop in self._stop):
                self._held = text[at:]
                return text[:at]
        return text

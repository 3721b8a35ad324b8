"""Turns a reply's tokens into text that is safe to send: whole characters, and no part of a stop string."""

from collections.abc import Sequence

from engines.text.tokenizer import Tokenizer


class TextStream:
    def __init__(self, tokenizer: Tokenizer, stop: Sequence[str] = (), after: Sequence[int] = ()) -> None:
        """The text continues the tokens `after`."""
        self._tokenizer, self._stop, self._read = tokenizer, stop, tokenizer.reader(after)
        self._held = ""
        self.stopped = False

    def push(self, token: int) -> str:
        return "" if self._tokenizer.is_hidden(token) else self._release(self._read(token))

    def flush(self) -> str:
        """The rest, once the reply has ended."""
        if self.stopped:
            return ""
        return self._release(self._read(None)) + self._held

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

"""Turns a reply's tokens into text that is safe to send: whole characters, and no part of a stop string."""

from collections.abc import Sequence

from engines.text.tokenizer import Tokenizer


class TextStream:
    def __init__(
        self, tokenizer: Tokenizer, stop: Sequence[str] = (), after: Sequence[int] = (), prefix: str = ""
    ) -> None:
        """The text continues the tokens `after`. A stop string may begin in `prefix`, the reply's start."""
        self._tokenizer, self._stop, self._read = tokenizer, stop, tokenizer.reader(after)
        self._before = prefix[-max(map(len, stop), default=1) :]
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
        if not self._stop:
            return new
        start, text = len(self._before), self._before + self._held + new
        if found := [at for stop in self._stop if (at := text.find(stop, max(0, start - len(stop) + 1))) >= 0]:
            self.stopped, self._held = True, ""
            return text[start : min(found)]
        at = next(at for at in range(len(text) + 1) if any(stop.startswith(text[at:]) for stop in self._stop))
        self._before, self._held = text[at:start], text[max(at, start) :]
        return text[start:at]

"""Continuing a text, with every token's probability and alternatives. No Gradio here."""

import json
from collections.abc import Iterable
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import BaseModel, Field

from engines import Delta, Engine, ModelPool, RequestError, TokenLogprob
from hosting.conversation import Text
from hosting.engine import capped
from hosting.generation import reply_reserve
from hosting.offload import offload
from hosting.slots import Ticket
from ui.kit.jobs import Job
from ui.kit.status import progress_html, working_html
from ui.kit.turns import ModelChoice
from ui.playground.tokens import TokenWriter

ALTERNATIVES = 10


class Passage(BaseModel):
    """A text, and the ids that `model` made of it unless it has been edited since."""

    text: Text
    model: str | None = None
    ids: list[int] | None = Field(None, fail_fast=True)
    scored: bool = False  # whether the browser has these tokens' probabilities


class Continuation(Job):
    """With `write` off, it only scores the text."""

    def __init__(
        self, pool: ModelPool, choice: ModelChoice, passage: Passage, *, write: bool, ticket: Ticket | None = None
    ) -> None:
        self._choice, self._passage, self._write = choice, passage, write
        # The ids decide, not the text: encoding a text anew can split it differently, and cannot split a character.
        self._ids = passage.ids if passage.model == choice.model_id else None
        self._appends = bool(self._ids) and passage.scored and write
        self._lines: list[str] = []  # a token each
        self._notes: list[str] = []
        self._rate: float | None = None
        self._written = 0
        super().__init__(pool, choice.model_id, ticket)

    def shown(self) -> dict[str, Any]:
        waiting = progress_html(self.progress) if self.progress else working_html("Reading the text")
        return {
            "model": self._choice.model_id,
            "appends": self._appends,  # whether `tokens` follow those that were sent, or replace them
            # One growing string: only its new end is sent, and the event loop walks no token.
            "tokens": "".join(self._lines),
            "status": "" if self._lines or self.ending else waiting,
            "notes": " ".join(self._notes),
            "written": self._written,
            "rate": self._rate,
            "ending": self.ending,
            "error": self.error,
        }

    async def _work(self, engine: Engine) -> None:
        info, writer = engine.info, TokenWriter(engine)
        if "logprobs" not in info.capabilities:
            raise RequestError("This model does not report probabilities. Choose another, or use it in Chat.")
        sampling = replace(capped(self._choice.sampling.over(info.defaults), self._ticket), logprobs=ALTERNATIVES)
        if not self._appends:
            sampling = replace(sampling, prompt_logprobs=ALTERNATIVES)
        if not self._write:
            sampling = replace(sampling, max_tokens=1)  # which is thrown away
        ids = await offload(lambda: self._encode(engine), len(self._passage.text))
        window = self._window(ids, writer.start_ids, info.context_length, sampling.max_tokens)

        described = self._appends
        if self._appends:
            await offload(lambda: writer.skip(ids), len(ids))
        async with aclosing(await offload(lambda: engine.astream(window, sampling), len(window))) as deltas:
            async for delta in deltas:
                if not described:
                    # A start token that was moved up to the window does not predict the token after it.
                    scores = delta.prompt_logprobs[len(writer.start_ids) if len(window) < len(ids) else 0 :]
                    padded = [None] * (len(ids) - len(scores)) + list(scores)
                    describe = partial(_lines, writer, zip(ids, padded, strict=True))
                    self._lines += await offload(describe, len(ids) * ALTERNATIVES)
                    described = True
                self._add(writer, delta, sampling.max_tokens)

    def _encode(self, engine: Engine) -> list[int]:
        if self._ids:
            return self._ids
        text = self._passage.text
        ids = engine.encode(text)
        if text and engine.decode(ids[len(engine.encode("")) :], keep_special=True) != text:
            self._notes.append("The tokenizer changed the text, which now shows what the model read. Undo has yours.")
        return ids or engine.prompt_ids("")

    def _window(self, ids: list[int], start_ids: list[int], context: int, max_tokens: int | None) -> list[int]:
        """The ids that the model reads: all of them, or the start token and as many of the last as leave room."""
        if len(ids) < context:
            return ids
        room = context - reply_reserve(context, max_tokens)
        window = start_ids + ids[len(start_ids) - room :]
        self._notes.append(f"Left out to fit the {context:,}-token context: the first {len(ids) - room:,} tokens.")
        return window

    def _add(self, writer: TokenWriter, delta: Delta, max_tokens: int | None) -> None:
        self._count_delta()
        if not self._write:
            self._end("finished")
            return
        self._lines += _lines(writer, zip(delta.token_ids, delta.logprobs, strict=True))
        self._written += len(delta.token_ids)
        if delta.timings:
            self._rate = delta.timings.tokens_per_second or None
        if delta.finish_reason == "stop":
            self._end("finished")
        elif delta.finish_reason == "length":
            self._end("token_limit" if self._written == max_tokens else "context_full")


def _lines(writer: TokenWriter, tokens: Iterable[tuple[int, TokenLogprob | None]]) -> list[str]:
    return [json.dumps(writer.write(*token), separators=(",", ":")) + "\n" for token in tokens]

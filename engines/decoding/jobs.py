"""The kinds of work that the scheduler runs: writing a reply, and reading a text for its logits."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from engines.decoding.guessing import MOST_GUESSES, Repeats
from engines.decoding.sampler import Rank, Sampler, describe_tokens
from engines.errors import EngineError
from engines.protocol import Delta, FinishReason, Timings, TokenLogprob, Usage
from engines.runner import Shortlist, State
from engines.settings import Sampling
from engines.text.call_reader import CallPlan
from engines.text.prompts import EncodedPrompt
from engines.text.stream import TextStream
from engines.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from engines.decoding.schema import SchemaGuard


class Job(ABC):
    """One sequence. Other threads only call `cancel`; the rest belongs to the thread that steps."""

    state: State  # given on admission
    room: int  # tokens for which memory is set aside, from admission on
    uses_prefixes = True
    shortlist: Shortlist | None = None

    def __init__(self, ids: Sequence[int], logits_from: int) -> None:
        self.ids = list(ids)
        self.prompt_length = len(ids)
        self.logits_from = logits_from  # the first position whose logits it needs
        self.cached_tokens = 0
        self.restarted = False
        self.cancelled = False
        self._guessed: Sequence[int] = ()  # in the step under way
        self._before_guesses: State | None = None

    @property
    def pending(self) -> int:
        return len(self.ids) - self.state.length

    def cancel(self) -> None:
        self.cancelled = True

    def guesses(self) -> Iterator[tuple[int, float]]:
        """Tokens that may follow its last, each with its chance. A job that offers any must check them in `accept`."""
        return iter(())

    def expect(self, guessed: Sequence[int], *, rewinds: bool) -> None:
        """The next step will run these after its last token."""
        self._guessed, self._before_guesses = guessed, None if rewinds else self.state.fork(self.state.length)

    @abstractmethod
    def restart(self) -> None:
        """Its state is lost, or half written. Move `logits_from` past the rows that it has accepted."""

    @abstractmethod
    def accept(self, logits: np.ndarray) -> None:
        """Take the logits of the last rows run. The job is done if that leaves nothing pending."""

    @abstractmethod
    def fail(self, error: EngineError) -> None: ...


@dataclass(frozen=True)
class Request:
    """A checked prompt, with complete settings."""

    prompt: EncodedPrompt
    settings: Sampling
    guard: SchemaGuard | None = None  # shared with other requests
    plan: CallPlan | None = None  # if it may call tools


class Slide(NamedTuple):
    """Past `window` tokens, each new one takes a fresh pass over the last window, as in a training script's sampler."""

    window: int
    new_state: Callable[[], State]


class Generation(Job):
    """Delivers a delta for each token, and then None."""

    def __init__(
        self,
        request: Request,
        tokenizer: Tokenizer,
        stop_ids: Collection[int],
        context_length: int,
        rank: Rank,
        deliver: Callable[[Delta | EngineError | None], None],
        slide: Slide | None = None,
    ) -> None:
        prompt, settings = request.prompt, request.settings
        super().__init__(prompt.ids, len(prompt.ids) - 1 if settings.prompt_logprobs is None else 0)
        self._settings, self._guard = settings, request.guard and request.guard.fork()
        self._sampler = Sampler(settings, prompt.ids, tokenizer.size, rank, tokenizer.token_bytes)
        must_call = request.plan is not None and request.plan.tools.choice == "required"
        stop = () if must_call else (*(settings.stop or ()), *prompt.stop)  # in reasoning, one would forestall the call
        self._text = TextStream(tokenizer, stop, prompt.ids if prompt.continues else (), prompt.prefix, request.plan)
        self._most = min(context_length - len(prompt.ids), settings.max_tokens or context_length)
        self._written, self._slide = 0, slide
        self._stop_ids, self._deliver = stop_ids, deliver
        self._describe = partial(describe_tokens, vocab_size=tokenizer.size, rank=rank)
        self._prompt_logprobs: list[TokenLogprob] = []
        self._arrived = time.perf_counter()
        self._first_token_at = 0.0
        self._repeats: Repeats | None = None
        if not self._guard and settings.logprobs is None and settings.prompt_logprobs is None:
            self.shortlist = self._sampler.shortlist()

    def guesses(self) -> Iterator[tuple[int, float]]:
        """As far as its limits and its memory go."""
        if not self._written:
            return iter(())
        self._repeats = self._repeats or Repeats(self.ids)
        room = min(self.room, self._slide.window) if self._slide else self.room
        return self._repeats.guesses(min(MOST_GUESSES, self._most - self._written - 1, room - len(self.ids)))

    def restart(self) -> None:
        self._guessed, self._before_guesses = (), None
        if self._written:
            self.logits_from = len(self.ids) - 1
        elif self._settings.prompt_logprobs is not None:
            self.logits_from = len(self._prompt_logprobs)

    def accept(self, logits: np.ndarray) -> None:
        if self._guessed:
            self._check_guesses(logits)
            return
        if self._settings.prompt_logprobs is not None:
            following = self.ids[self.state.length - len(logits) + 1 : self.state.length + 1]
            self._prompt_logprobs += self._describe(logits, following, self._settings.prompt_logprobs)
        if not self.pending:
            self._write(logits[-1])

    def fail(self, error: EngineError) -> None:
        self._deliver(error)

    def _check_guesses(self, logits: np.ndarray) -> None:
        """Each row is of use only if the tokens drawn before it are those that were guessed."""
        guessed, before, self._guessed, self._before_guesses = self._guessed, self._before_guesses, (), None
        for output, row in enumerate(logits):
            goes_on = self._write(row, output)
            if output == len(guessed):
                return
            if not goes_on or self.ids[-1] != guessed[output]:
                break
        if before is None:
            self.state.length -= len(guessed) - output
        elif goes_on:  # the next step runs the tokens since then again
            self.state, self.logits_from = before, len(self.ids) - 1
        else:
            self.state, self.ids = before, self.ids[: before.length]

    def _write(self, row: np.ndarray, output: int = 0) -> bool:
        """Returns whether the reply goes on."""
        alternatives, guard = self._settings.logprobs, self._guard
        allowed = guard.allowed() if guard else None
        token = self._sampler.pick(row if alternatives is None else row.copy(), allowed, self.shortlist, output)
        logprobs = () if alternatives is None else tuple(self._describe([row], [token], alternatives))
        self._first_token_at = self._first_token_at or time.perf_counter()

        calls = self._text.calls
        text, ended = "", token in self._stop_ids
        if not ended:
            text = self._text.push(token)
            ended = self._text.stopped or bool(calls and calls.done) or (guard is not None and guard.advance(token))
        reason: FinishReason | None = None
        usage = timings = None
        self._written += 1
        if ended or self._written >= self._most:
            text += self._text.flush(cut=not ended)
            reason = "stop" if ended or self._text.stopped else "length"
            if ended and calls and calls.count and not self._text.stopped:
                reason = "tool_calls"
            usage, timings = self._totals()
        else:
            self._append(token)
        scores, pieces = tuple(self._prompt_logprobs), calls.take_pieces() if calls else ()
        self._deliver(Delta(text, (token,), reason, usage, timings, logprobs, scores, tool_calls=pieces))
        self._prompt_logprobs.clear()
        if reason:
            self._deliver(None)
        return not reason

    def _append(self, token: int) -> None:
        self.ids.append(token)
        if self._repeats:
            self._repeats.add(token)
        if self._slide and len(self.ids) > self._slide.window:
            del self.ids[0]
            self.state, self.logits_from, self.uses_prefixes = self._slide.new_state(), len(self.ids) - 1, False

    def _totals(self) -> tuple[Usage, Timings]:
        now, after_first = time.perf_counter(), self._written - 1
        rate = after_first / (now - self._first_token_at) if after_first else 0.0
        usage = Usage(self.prompt_length, after_first + 1, self.cached_tokens)
        return usage, Timings(self._first_token_at - self._arrived, now - self._arrived, rate)


class Reading(Job):
    """Delivers what `digest` makes of each chunk of logits and the position of its first row, and then None."""

    uses_prefixes = False  # a long text would push every conversation out of the cache

    def __init__(
        self,
        ids: Sequence[int],
        logits_from: int,
        digest: Callable[[int, np.ndarray], object],
        deliver: Callable[[object], None],
    ) -> None:
        super().__init__(ids, logits_from)
        self._digest, self._deliver, self._read = digest, deliver, logits_from

    def restart(self) -> None:
        self.logits_from = self._read

    def accept(self, logits: np.ndarray) -> None:
        self._read = self.state.length
        self._deliver(self._digest(self._read - len(logits), logits))
        if not self.pending:
            self._deliver(None)

    def fail(self, error: EngineError) -> None:
        self._deliver(error)

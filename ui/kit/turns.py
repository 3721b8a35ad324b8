"""Running turns: wait for a place and the model, fit the conversation, and gather deltas. No Gradio here."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import asdict, dataclass, field

from engines import Delta, Engine, EngineError, Fit, ModelPool, Progress, Sampling
from hosting.admission import free_ticket
from hosting.conversation import Conversation, Reply, Turn
from hosting.engine import capped
from hosting.generation import reply_reserve, served
from hosting.slots import Ticket

log = logging.getLogger(__name__)

UPDATE_SECONDS = 0.1  # browsers fall behind at twice this rate
HEARTBEAT_SECONDS = 1.0  # Gradio only notices a closed tab when a handler yields


@dataclass(frozen=True)
class ModelChoice:
    """Which model answers, and how. What is left out takes the model's default."""

    model_id: str
    sampling: Sampling = field(default_factory=Sampling)
    chat_format: str | None = None


class TurnRunner:
    """Starts at once on the running event loop and fills in `turn`. A failure ends up in the reply, never raised."""

    def __init__(
        self,
        pool: ModelPool,
        choice: ModelChoice,
        conversation: Conversation,
        message: str,
        ticket: Ticket | None = None,
    ) -> None:
        self.turn = Turn(
            message=message, reply=Reply(model=choice.model_id, model_name=pool.catalog[choice.model_id].name)
        )
        self.progress: Progress | None = None  # while it waits in line, and while the model loads
        self.token_limit: int | None = None  # the host's, if it is below what the visitor asked for
        self.stirred = asyncio.Event()  # set by what should be shown without delay: the first token, and the end
        self._reply = self.turn.reply
        self._opening = ""
        self._ticket = ticket or free_ticket()
        self._task = self._ticket.start(self._run(pool, choice, conversation))

    @property
    def done(self) -> bool:
        return self._reply.ending is not None

    def stop(self) -> None:
        """End the work, and keep what has been written. Call it on the event loop."""
        if not self.done:
            self._reply.ending = "stopped"
            self._task.cancel()
            self.stirred.set()

    async def _run(self, pool: ModelPool, choice: ModelChoice, conversation: Conversation) -> None:
        try:
            async with served(pool, choice.model_id, self._ticket, self._show_load) as engine:
                self.progress = None
                await self._generate(engine, choice, conversation)
        except EngineError as error:
            self._reply.ending, self._reply.error = "failed", str(error)
        except Exception as error:
            log.exception("A reply from %s failed", choice.model_id)
            self._reply.ending = "failed"
            self._reply.error = f"The reply failed ({type(error).__name__}). Try again; the server's log has details."
        self.stirred.set()

    def _show_load(self, progress: Progress) -> None:
        self.progress = progress

    async def _generate(self, engine: Engine, choice: ModelChoice, conversation: Conversation) -> None:
        info, reply, statistics = engine.info, self._reply, self._reply.statistics
        wanted = choice.sampling.over(info.defaults)
        sampling = capped(wanted, self._ticket)
        self.token_limit = None if sampling == wanted else sampling.max_tokens
        reply.kind, reply.reasoning_markers = info.kind, info.reasoning_markers
        reply.chat_format = choice.chat_format or info.chat_formats[0]
        reply.sampling = {name: value for name, value in asdict(sampling).items() if value is not None}

        reserve = reply_reserve(info.context_length, sampling.max_tokens)
        messages = conversation.prompt_for(self.turn.message)
        fit = await asyncio.to_thread(engine.fit, messages, reserve, chat_format=reply.chat_format)
        statistics.prompt_tokens, statistics.context_length = len(fit.prompt_ids), info.context_length
        statistics.dropped_messages, statistics.dropped_characters = fit.dropped_messages, fit.dropped_characters
        self._opening = _opened_reasoning(engine, fit)

        # The call renders and encodes the prompt, which is too slow for the event loop when the prompt is long.
        deltas = await asyncio.to_thread(engine.astream, fit.messages, sampling, chat_format=reply.chat_format)
        started = time.perf_counter()
        async with aclosing(deltas):
            async for delta in deltas:
                self._add(delta, time.perf_counter() - started, slides="sliding_window" in info.capabilities)
        if not self.done:
            raise RuntimeError("the stream ended without a finish reason")

    def _add(self, delta: Delta, elapsed: float, *, slides: bool) -> None:
        reply, statistics = self._reply, self._reply.statistics
        reply.text += self._opening + delta.text if delta.text and not reply.text else delta.text
        statistics.reply_tokens += delta.token_count
        # A stopped reply never gets the engine's own figures, so keep ours until those arrive.
        if statistics.first_token_seconds is None:
            statistics.first_token_seconds = elapsed
            self.stirred.set()
        elif (decoding := elapsed - statistics.first_token_seconds) >= UPDATE_SECONDS:
            statistics.tokens_per_second = (statistics.reply_tokens - 1) / decoding
        if delta.usage:
            statistics.prompt_tokens = delta.usage.prompt_tokens
            statistics.reply_tokens, statistics.cached_tokens = delta.usage.completion_tokens, delta.usage.cached_tokens
        if delta.timings:
            statistics.first_token_seconds = delta.timings.first_token_seconds
            statistics.tokens_per_second = delta.timings.tokens_per_second or None
        if delta.finish_reason == "stop":
            reply.ending = "finished"
        elif delta.finish_reason == "length":
            at_limit = slides or statistics.reply_tokens == reply.sampling.get("max_tokens")
            reply.ending = "token_limit" if at_limit else "context_full"


def _opened_reasoning(engine: Engine, fit: Fit) -> str:
    """The marker that opens reasoning, with the space after it, if the template has written it for the model.

    The record takes it as the start of the reply, which is then whole wherever it is shown, saved or sent again.
    """
    info = engine.info
    if not (info.reasoning_markers and info.kind == "chat" and fit.prompt_ids):
        return ""
    marker = info.reasoning_markers[0]
    tail = engine.decode(fit.prompt_ids[-len(marker.encode()) - 8 :], keep_special=True)
    return tail[tail.rindex(marker) :] if tail.rstrip().endswith(marker) else ""


async def follow(*runners: TurnRunner) -> AsyncGenerator[None, None]:
    """Yield whenever the runners should be shown again, last of all when every one is done.

    Deltas in between are merged. Closing the generator stops the runners.
    """
    shown, shown_at = None, 0.0
    try:
        while not all(runner.done for runner in runners):
            state = [(runner.progress, runner.done, runner.turn.reply.statistics.reply_tokens) for runner in runners]
            if state != shown or time.monotonic() - shown_at >= HEARTBEAT_SECONDS:
                shown, shown_at = state, time.monotonic()
                yield
            await _pause(runners)
        yield
    finally:
        for runner in runners:
            runner.stop()


async def _pause(runners: tuple[TurnRunner, ...]) -> None:
    waits = [asyncio.create_task(runner.stirred.wait()) for runner in runners]
    try:
        # An update costs the browser more with each reply in it.
        await asyncio.wait(waits, timeout=UPDATE_SECONDS * len(runners) ** 0.5, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for runner, wait in zip(runners, waits, strict=True):
            wait.cancel()
            runner.stirred.clear()

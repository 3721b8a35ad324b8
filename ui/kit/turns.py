"""Writing a turn: fit the conversation, and gather deltas into the record. No Gradio here."""

import time
from contextlib import aclosing
from dataclasses import asdict, dataclass, field
from functools import partial

from engines import Delta, Engine, Fit, ModelPool, Sampling
from hosting.conversation import Conversation, Ending, Reply, Turn, size_of
from hosting.engine import capped
from hosting.generation import reply_reserve
from hosting.offload import offload
from hosting.slots import Ticket
from ui.kit.jobs import UPDATE_SECONDS, Job


@dataclass(frozen=True)
class ModelChoice:
    """Which model answers, and how. What is left out takes the model's default."""

    model_id: str
    sampling: Sampling = field(default_factory=Sampling)
    chat_format: str | None = None


class TurnRunner(Job):
    """Fills in `turn`."""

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
        self.token_limit: int | None = None  # the host's, if it is below what the visitor asked for
        self._choice, self._conversation, self._reply = choice, conversation, self.turn.reply
        self._opening = ""
        super().__init__(pool, choice.model_id, ticket)

    def _end(self, ending: Ending) -> None:
        self.ending = self._reply.ending = ending
        self._reply.error = self.error

    async def _work(self, engine: Engine) -> None:
        info, choice, reply, statistics = engine.info, self._choice, self._reply, self._reply.statistics
        wanted = choice.sampling.over(info.defaults)
        sampling = capped(wanted, self._ticket)
        self.token_limit = None if sampling == wanted else sampling.max_tokens
        reply.kind, reply.reasoning_markers = info.kind, info.reasoning_markers
        reply.chat_format = choice.chat_format or info.chat_formats[0]
        reply.sampling = {name: value for name, value in asdict(sampling).items() if value is not None}

        reserve = reply_reserve(info.context_length, sampling.max_tokens)
        messages = self._conversation.prompt_for(self.turn.message)
        fit = await offload(lambda: engine.fit(messages, reserve, chat_format=reply.chat_format), size_of(messages))
        statistics.prompt_tokens, statistics.context_length = len(fit.prompt_ids), info.context_length
        statistics.dropped_messages, statistics.dropped_characters = fit.dropped_messages, fit.dropped_characters
        self._opening = _opened_reasoning(engine, fit)

        # The call renders and encodes the prompt.
        start = partial(engine.astream, fit.messages, sampling, chat_format=reply.chat_format)
        deltas = await offload(start, size_of(fit.messages))
        started = time.perf_counter()
        async with aclosing(deltas):
            async for delta in deltas:
                self._add(delta, time.perf_counter() - started, slides="sliding_window" in info.capabilities)

    def _add(self, delta: Delta, elapsed: float, *, slides: bool) -> None:
        reply, statistics = self._reply, self._reply.statistics
        reply.text += self._opening + delta.text if delta.text and not reply.text else delta.text
        statistics.reply_tokens += delta.token_count
        self._count_delta()
        # A stopped reply never gets the engine's own figures, so keep ours until those arrive.
        if statistics.first_token_seconds is None:
            statistics.first_token_seconds = elapsed
        elif (decoding := elapsed - statistics.first_token_seconds) >= UPDATE_SECONDS:
            statistics.tokens_per_second = (statistics.reply_tokens - 1) / decoding
        if delta.usage:
            statistics.prompt_tokens = delta.usage.prompt_tokens
            statistics.reply_tokens, statistics.cached_tokens = delta.usage.completion_tokens, delta.usage.cached_tokens
        if delta.timings:
            statistics.first_token_seconds = delta.timings.first_token_seconds
            statistics.tokens_per_second = delta.timings.tokens_per_second or None
        if delta.finish_reason == "stop":
            self._end("finished")
        elif delta.finish_reason == "length":
            at_limit = slides or statistics.reply_tokens == reply.sampling.get("max_tokens")
            self._end("token_limit" if at_limit else "context_full")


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

"""One message of a battle and its two replies."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Sequence
from contextlib import closing
from typing import Protocol

from arena.battles import ELSEWHERE, SIDES, Battle
from arena.disguise import Disguise
from arena.draw import Draw
from engines import GenerationError, ModelPool, Progress, RequestError, Sampling
from hosting.conversation import Conversation, Turn
from hosting.slots import Ticket

log = logging.getLogger(__name__)

SAMPLING = Sampling(max_tokens=512)
PLAIN_SYSTEM_PROMPT = "You are a helpful assistant."
_POLL_SECONDS = 0.1


class Writer(Protocol):
    """Fills in one side's turn."""

    turn: Turn

    def stop(self) -> None: ...


class Round:
    """Replaces the battle's turns from `index` on, but only once both sides have answered.

    The replies are shown in step, character for character, because speed would tell the smaller model.
    """

    def __init__(self, pool: ModelPool, battle: Battle, index: int, message: str, tickets: list[Ticket]) -> None:
        self._pool, self._battle, self._index, self._message, self._tickets = pool, battle, index, message, tickets
        self._disguise = Disguise(pool.catalog)
        self.models = battle.models
        self.histories: list[Conversation] = []  # what each model is to answer after
        self.writers: Sequence[Writer] = ()  # set by the caller, once `prepare` has ended
        self._stopped = False
        battle.writer = self._claim = object()  # not the round itself, which the battle would keep in memory

    @property
    def progress(self) -> Progress | None:
        """Both sides show the wait of either, since nothing is shown until both have begun."""
        queued = next(filter(None, (ticket.progress for ticket in self._tickets)), None)
        return queued or (None if self.writers else Progress("waiting"))

    def stop(self) -> None:
        """Stops both sides, and drops the text that the faster one was ahead by."""
        self._stopped = True
        if (length := self._shown_length()) is None:
            return
        for writer in self.writers:
            writer.stop()
            reply = writer.turn.reply
            if len(reply.text) > length and reply.ending != "failed":
                reply.text, reply.ending = self._disguise.cut(reply.text, length), "stopped"
                reply.statistics.reply_tokens = 0  # no longer known

    async def prepare(self, draw: Draw) -> AsyncGenerator[None, None]:
        """Yields while it waits for a slot, and for the models of a new battle."""
        while not self._stopped and self._tickets[0].progress:  # a draw holds its models in memory, so it comes after
            yield
            await asyncio.sleep(_POLL_SECONDS)
        with closing(draw.attempt()) as drawing:
            if not self._stopped and not (models := self.models or next(drawing)):
                with self._tickets[0].aside(), self._tickets[1].aside():
                    while not self._stopped and not (models := next(drawing)):
                        yield
                        await asyncio.sleep(_POLL_SECONDS)
        # The draw has let go: a model that is making room takes no new lease until its old ones have ended.
        if self._stopped:
            raise RequestError("")
        self.models = models
        for model, conversation in zip(models, self._battle.conversations, strict=True):
            self.histories.append(
                Conversation(system=self._system_prompt(model), turns=conversation.turns[: self._index])
            )

    def check(self) -> None:
        """Raises `EngineError` if the round cannot count."""
        if self._battle.writer is not self._claim:
            raise RequestError(ELSEWHERE)
        for reply in (writer.turn.reply for writer in self.writers):
            if reply.ending == "failed":
                log.warning("%s failed in a blind battle", reply.model)  # the cause may quote the message
                # The cause could name the model, or its context length or alphabet.
                raise GenerationError(
                    "One of the two models could not answer this message. Send it again, reword it, or start a new "
                    "battle."
                )
            if reply.ending == "stopped" and not reply.text:
                raise RequestError("")  # nothing to judge: the message goes back in the box, with no complaint

    def finish(self) -> None:
        for history, writer in zip(self.histories, self.writers, strict=True):
            history.turns.append(writer.turn)
        self._battle.models, self._battle.conversations = self.models, tuple(self.histories)

    def visible(self) -> dict[str, Turn]:
        """What each side may show now."""
        length = self._shown_length()
        texts = [
            (reply.text, reply.ending)
            if length is None or (reply.ending and len(reply.text) < length)
            else (self._disguise.cut(reply.text, length), None)
            for reply in (writer.turn.reply for writer in self.writers)
        ]
        return {
            side: self._disguise.turn(side, self._message, text, ending)
            for side, (text, ending) in zip(SIDES, texts or [("", None)] * 2, strict=True)
        }

    def _system_prompt(self, model: str) -> str:
        """Some templates tell the model its name and maker unless they are given a system prompt."""
        info = self._pool.info(model)
        if info and info.remote:  # its template is not known
            return PLAIN_SYSTEM_PROMPT if info.kind == "chat" else ""
        return PLAIN_SYSTEM_PROMPT if info and self._disguise.has_name(info.chat_template or "") else ""

    def _shown_length(self) -> int | None:
        """How many characters of each reply may be seen; None once both have ended."""
        growing = [len(writer.turn.reply.text) for writer in self.writers if not writer.turn.reply.ending]
        return max(0, min(growing) - self._disguise.unsafe_characters) if growing else None

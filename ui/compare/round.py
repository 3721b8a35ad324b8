"""One message of a battle and its two replies."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, closing
from dataclasses import dataclass

from arena.battles import SIDES, Battle, Battles
from arena.disguise import Disguise
from arena.draw import Draw
from engines import GenerationError, ModelPool, Progress, RequestError, Sampling
from hosting.conversation import Conversation, Ending
from hosting.generation import LOAD_POLL_SECONDS
from hosting.slots import Ticket
from ui.compare.view import Update
from ui.kit.turn_view import ShownTurn, TurnView
from ui.kit.turns import HEARTBEAT_SECONDS, UPDATE_SECONDS, ModelChoice, TurnRunner, follow

log = logging.getLogger(__name__)

REPLY_TOKENS = 512
PLAIN_SYSTEM_PROMPT = "You are a helpful assistant."


@dataclass(frozen=True)
class Arena:
    """What all battles share."""

    pool: ModelPool
    draw: Draw
    disguise: Disguise
    battles: Battles


class Round:
    """Replaces the battle's turns from `index` on, but only once both sides have answered.

    The replies are shown in step, character for character, because speed would tell the smaller model.
    """

    def __init__(self, arena: Arena, battle: Battle, index: int, message: str, tickets: list[Ticket]) -> None:
        self._arena, self._battle, self._index, self._message = arena, battle, index, message
        self._tickets = tickets
        self._runners: list[TurnRunner] = []
        self._stopped = False
        battle.writer = self

    def stop(self, column: str | None = None) -> None:
        """Stops both sides, and drops the text that the faster one was ahead by."""
        self._stopped = True
        if (length := self._shown_length()) is None:
            return
        for runner in self._runners:
            runner.stop()
            reply = runner.turn.reply
            if len(reply.text) > length and reply.ending != "failed":
                reply.text, reply.ending = self._arena.disguise.cut(reply.text, length), "stopped"
                reply.statistics.reply_tokens = 0  # no longer known

    async def updates(self) -> AsyncGenerator[Update, None]:
        try:
            sent, sent_at = None, 0.0
            async with aclosing(self._play()) as moments:
                async for _ in moments:
                    # Only on a visible change, or the rhythm of updates would show the hidden progress.
                    if (turns := self._shown()) != sent or time.monotonic() - sent_at >= HEARTBEAT_SECONDS:
                        sent, sent_at = turns, time.monotonic()
                        yield {"turns": turns, "done": False}
        finally:
            for ticket in self._tickets:
                ticket.leave()
            if self._battle.writer is self:
                self._battle.writer = None
        yield {"turns": self._shown(), "done": True, "battle": self._battle.token}

    async def _play(self) -> AsyncGenerator[None, None]:
        models = self._battle.models
        while not self._stopped and self._tickets[0].progress:  # a draw holds its models in memory, so it comes after
            yield
            await asyncio.sleep(UPDATE_SECONDS)
        with closing(self._arena.draw.attempt()) as drawing:
            if not self._stopped and not (models := models or next(drawing)):
                with self._tickets[0].aside(), self._tickets[1].aside():
                    while not self._stopped and not (models := next(drawing)):
                        yield
                        await asyncio.sleep(LOAD_POLL_SECONDS)
        # The draw has let go: a model that is making room takes no new lease until its old ones have ended.
        if self._stopped:
            raise RequestError("")
        histories = [
            Conversation(system=self._system_prompt(model), turns=conversation.turns[: self._index])
            for model, conversation in zip(models, self._battle.conversations, strict=True)
        ]
        sampling = Sampling(max_tokens=REPLY_TOKENS)
        self._runners = [
            TurnRunner(self._arena.pool, ModelChoice(model, sampling), past, self._message, ticket)
            for model, past, ticket in zip(models, histories, self._tickets, strict=True)
        ]
        async with aclosing(follow(*self._runners)) as moments:
            async for _ in moments:
                self._check()
                yield
        self._check()
        for history, runner in zip(histories, self._runners, strict=True):
            history.turns.append(runner.turn)
        self._battle.models, self._battle.conversations = models, tuple(histories)
        self._arena.battles.keep(self._battle)

    def _check(self) -> None:
        if self._battle.writer is not self:
            raise RequestError("This battle has gone on in another window. Reload the page to see it.")
        for reply in (runner.turn.reply for runner in self._runners):
            if reply.ending == "failed":
                log.warning("%s failed in a blind battle", reply.model)  # the cause may quote the message
                # The cause could name the model, or its context length or alphabet.
                raise GenerationError(
                    "One of the two models could not answer this message. Send it again, reword it, or start a new "
                    "battle."
                )
            if reply.ending == "stopped" and not reply.text:
                raise RequestError("")  # nothing to judge: the message goes back in the box, with no complaint

    def _system_prompt(self, model: str) -> str:
        """Some templates tell the model its name and maker unless they are given a system prompt."""
        info = self._arena.pool.info(model)
        if info and info.remote:  # its template is not known
            return PLAIN_SYSTEM_PROMPT if info.kind == "chat" else ""
        return PLAIN_SYSTEM_PROMPT if info and self._arena.disguise.has_name(info.chat_template or "") else ""

    def _shown_length(self) -> int | None:
        """How many characters of each reply may be seen; None once both have ended."""
        growing = [len(runner.turn.reply.text) for runner in self._runners if not runner.done]
        return max(0, min(growing) - self._arena.disguise.unsafe_characters) if growing else None

    def _shown(self) -> dict[str, ShownTurn]:
        length, disguise = self._shown_length(), self._arena.disguise
        visible: list[tuple[str, Ending | None]] = [
            (reply.text, reply.ending)
            if length is None or (reply.ending and len(reply.text) < length)
            else (disguise.cut(reply.text, length), None)
            for reply in (runner.turn.reply for runner in self._runners)
        ]
        # Both sides show the wait of either, since nothing is shown until both have begun.
        in_line = next(filter(None, (ticket.progress for ticket in self._tickets)), None)
        progress = in_line or (None if self._runners else Progress("waiting"))
        return {
            side: TurnView(disguise.turn(side, self._message, text, ending)).render(progress)
            for side, (text, ending) in zip(SIDES, visible or [("", None)] * 2, strict=True)
        }

"""Blind battles and their votes. The browser (`static/blind.js`) holds only a battle's token."""

import asyncio
import logging
from typing import Any

import gradio as gr
from pydantic import BaseModel, Field

from arena.battles import MAX_MESSAGES, SIDES, Battle, BattleOverError, Battles
from arena.disguise import Disguise
from arena.draw import Draw
from arena.votes import Outcome, VoteStore, VoteStoreError
from engines import ModelPool, RequestError
from hosting.conversation import Text
from hosting.limits import LimitError, Limits
from ui.compare.round import Arena, Round
from ui.compare.view import board_script, check_turn, read_request, scripted_view, stream_replies
from ui.kit.events import admit
from ui.kit.turn_view import TurnView

log = logging.getLogger(__name__)


class _Request(BaseModel):
    battle: Text | None  # None starts one
    index: int = Field(ge=0)  # the turns to keep: all of them, or one fewer for a retry
    message: Text


class _Ballot(BaseModel):
    battle: Text
    outcome: Outcome


class Blind:
    def __init__(self, pool: ModelPool, limits: Limits, votes: VoteStore) -> None:
        self._limits, self._votes = limits, votes
        self._pool, self._draw, self._battles = pool, Draw(pool), Battles()
        given = {"remote": any(entry.remote for entry in pool.catalog)}
        self.view = scripted_view("blind", board_script("blind.js"), calls=[self.resume, self.vote], given=given)
        stream_replies(self.view, self._start)

    @property
    def _arena(self) -> Arena:
        """With a disguise for the names that the catalog has now."""
        return Arena(self._pool, self._draw, Disguise(self._pool.catalog), self._battles)

    async def resume(self, token: object) -> dict[str, Any]:
        """The battle as it stands, for a page that was reloaded. A round that the old page left is given up."""
        try:
            battle = self._battles.find(str(token))
        except BattleOverError as error:
            return {"refusal": str(error), "over": True}
        battle.writer = None
        return self._show(battle)

    async def vote(self, data: object) -> dict[str, Any]:
        """Names are given only once the vote is on disk. Voting again changes nothing, and gives the same answer."""
        try:
            ballot = read_request(_Ballot, data)
            battle = self._battles.find(ballot.battle)
            async with battle.voting:
                if battle.outcome is None:
                    battle.writer = None  # the vote is on the turns that are complete
                    battle.outcome = await asyncio.to_thread(self._votes.add, battle.vote(ballot.outcome))
        except RequestError as error:
            return {"refusal": str(error), "over": isinstance(error, BattleOverError)}
        except VoteStoreError as error:
            log.error("A vote was not saved in %s: %s", self._votes.path, error)
            return {"refusal": f"Your vote was not saved: {error}. The battle is still open, so you can vote again."}
        return self._show(battle)

    def _start(self, data: object, visitor: gr.Request) -> Round:
        request = read_request(_Request, data)
        battle = self._battles.find(request.battle) if request.battle else Battle()
        if battle.outcome or battle.voting.locked():
            raise BattleOverError("This battle has had its vote. Your next message starts a new one.")
        if request.index not in (battle.messages, battle.messages - 1):
            raise RequestError("This battle has gone on in another window. Reload the page to see it.")
        if request.index >= MAX_MESSAGES:
            raise LimitError(f"A battle has at most {MAX_MESSAGES} messages. Vote, or start a new battle.")
        for conversation in battle.conversations:
            check_turn(self._limits, conversation, request.message)
        return Round(self._arena, battle, request.index, request.message, admit(visitor, len(SIDES)))

    def _show(self, battle: Battle) -> dict[str, Any]:
        sides, hide = {}, self._arena.disguise.turn
        for side, conversation in zip(SIDES, battle.conversations, strict=True):
            turns = conversation.turns
            if battle.outcome is None:
                turns = [hide(side, turn.message, turn.reply.text, turn.reply.ending) for turn in turns]
            sides[side] = [TurnView(turn).render() for turn in turns]
        return {"outcome": battle.outcome, "sides": sides}

"""Blind battles and their votes. The browser (`static/blind.js`) holds only a battle's token."""

import asyncio
import logging
from contextlib import aclosing

from pydantic import BaseModel, Field

from arena.battles import SIDES, Battle, BattleOverError, Battles
from arena.disguise import Disguise
from arena.draw import Draw
from arena.round import SAMPLING, Round
from arena.votes import Outcome, VoteStore, VoteStoreError
from engines import ModelPool
from hosting.conversation import Text
from hosting.limits import Limits
from hosting.offload import offload
from ui.kit.channel import Call, Channel, Update, Updates
from ui.kit.jobs import follow
from ui.kit.turn_view import TurnView
from ui.kit.turns import ModelChoice, TurnRunner

log = logging.getLogger(__name__)


class _Request(BaseModel):
    battle: Text | None  # None starts one
    index: int = Field(ge=0)  # the turns to keep
    message: Text


class _Token(BaseModel):
    battle: Text


class _Ballot(_Token):
    outcome: Outcome


class Blind:
    def __init__(self, channel: Channel, pool: ModelPool, limits: Limits, votes: VoteStore) -> None:
        self._limits, self._votes = limits, votes
        self._pool, self._draw, self._battles = pool, Draw(pool), Battles()
        channel.on("battle", _Request, self._play)
        channel.on("resume", _Token, self._resume)
        channel.on("vote", _Ballot, self._vote)

    async def _resume(self, call: Call[_Token]) -> Updates:
        """The battle as it stands, for a page that was reloaded. A round that the old page left is given up."""
        try:
            battle = self._battles.find(call.request.battle)
        except BattleOverError as error:
            yield {"refusal": str(error), "over": True}
        else:
            battle.writer = None
            yield await self._show(battle)

    async def _vote(self, call: Call[_Ballot]) -> Updates:
        """Names are given only once the vote is on disk. Voting again changes nothing, and gives the same answer."""
        try:
            battle = self._battles.find(call.request.battle)
            await asyncio.shield(battle.vote(call.request.outcome, self._votes))  # whole, even if the visitor leaves
        except BattleOverError as error:
            yield {"refusal": str(error), "over": True}
        except VoteStoreError as error:
            log.error("A vote was not saved in %s: %s", self._votes.path, error)
            yield {"refusal": f"Your vote was not saved: {error}. The battle is still open, so you can vote again."}
        else:
            yield await self._show(battle)

    async def _play(self, call: Call[_Request]) -> Updates:
        token, index, message = call.request.battle, call.request.index, call.request.message
        try:
            battle = self._battles.find(token) if token else Battle()
            battle.check(self._limits, index, message)
        except BattleOverError as error:
            yield {"refusal": str(error), "over": True}
            return
        tickets = call.admit(len(SIDES))
        call.track(both=(round := Round(self._pool, battle, index, message, tickets)))
        async with aclosing(round.prepare(self._draw)) as waits:
            async for _ in waits:
                yield _shown(round)
        round.writers = runners = [
            TurnRunner(self._pool, ModelChoice(model, SAMPLING), past, message, ticket)
            for model, past, ticket in zip(round.models, round.histories, tickets, strict=True)
        ]
        async for done in follow(*runners):
            round.check()
            if not done:
                yield _shown(round)
        round.finish()
        self._battles.keep(battle)
        yield _shown(round) | {"battle": battle.token}

    async def _show(self, battle: Battle) -> Update:
        outcome, sides = battle.outcome, battle.visible(Disguise(self._pool.catalog))
        shown = await offload(lambda: {side: [TurnView().render(turn) for turn in sides[side]] for side in sides})
        return {"outcome": outcome, "sides": shown}


def _shown(round: Round) -> Update:
    """The channel sends only a visible change, so the rhythm of updates does not show the hidden progress."""
    turns = {side: TurnView().render(turn, round.progress) for side, turn in round.visible().items()}
    return {"turns": turns}

"""Blind battles, kept on the server so that the browser neither learns the models nor can misreport them."""

import asyncio
import secrets
import time
from collections import OrderedDict
from dataclasses import dataclass, field
from uuid import uuid4

from arena.disguise import Disguise
from arena.votes import Outcome, Side, Vote, VoteStore
from engines import RequestError
from hosting.conversation import Conversation, Turn
from hosting.limits import LimitError, Limits

SIDES = ("A", "B")
MAX_BATTLES = 500
MAX_IDLE_SECONDS = 3600
MAX_MESSAGES = 10
MAX_CHARACTERS = 20_000_000  # in all battles together
ELSEWHERE = "This battle has gone on in another window. Reload the page to see it."


class BattleOverError(RequestError):
    """The battle is unknown, forgotten, or already judged."""


@dataclass
class Battle:
    token: str = field(default_factory=lambda: secrets.token_urlsafe(24))  # whoever holds it may read and vote
    id: str = field(default_factory=lambda: uuid4().hex)  # for the stored vote, which must not hold the token
    models: tuple[str, ...] = ()  # drawn with the first message
    conversations: tuple[Conversation, ...] = field(default_factory=lambda: (Conversation(), Conversation()))
    outcome: Outcome | None = None
    writer: object | None = None  # the round being written; only that one may add to the conversations
    voting: asyncio.Lock = field(default_factory=asyncio.Lock)
    last_used: float = 0.0
    characters: int = 0  # when it was last used

    def check(self, limits: Limits, index: int, message: str) -> None:
        """Raises unless `message` may follow the first `index` turns: all of them, or one fewer for a retry."""
        if self.outcome or self.voting.locked():
            raise BattleOverError("This battle has had its vote. Your next message starts a new one.")
        if len(self.conversations[0].turns) - index not in (0, 1):
            raise RequestError(ELSEWHERE)
        if index >= MAX_MESSAGES:
            raise LimitError(f"A battle has at most {MAX_MESSAGES} messages. Vote, or start a new battle.")
        for conversation in self.conversations:
            conversation.check(limits, message)

    async def vote(self, outcome: Outcome, votes: VoteStore) -> None:
        """The first vote stands, once it is on disk. Raises `VoteStoreError`."""
        async with self.voting:
            if self.outcome is None:
                self.writer = None  # the vote is on the turns that are complete
                a, b = map(_side, self.conversations)
                self.outcome = await asyncio.to_thread(votes.add, Vote(self.id, outcome, a, b))

    def visible(self, disguise: Disguise) -> dict[str, list[Turn]]:
        """Each side's turns, which name their model only after the vote."""
        return {
            side: [
                turn if self.outcome else disguise.turn(side, turn.message, turn.reply.text, turn.reply.ending)
                for turn in conversation.turns
            ]
            for side, conversation in zip(SIDES, self.conversations, strict=True)
        }


def _side(conversation: Conversation) -> Side:
    messages = []
    for turn in conversation.turns:
        messages += [{"role": "user", "content": turn.message}, {"role": "assistant", "content": turn.reply.text}]
    last = conversation.turns[-1].reply
    endings = [str(turn.reply.ending) for turn in conversation.turns]
    return Side(last.model, messages, endings, conversation.system, last.sampling)


class Battles:
    """Bounded in number, size and age. Use it from the event loop only."""

    def __init__(self) -> None:
        self._by_token: OrderedDict[str, Battle] = OrderedDict()  # least recently used first

    def keep(self, battle: Battle) -> None:
        battle.last_used = time.monotonic()
        battle.characters = sum(conversation.characters() for conversation in battle.conversations)
        self._by_token[battle.token] = battle
        self._by_token.move_to_end(battle.token)
        self._forget_old()

    def find(self, token: str) -> Battle:
        self._forget_old()
        if battle := self._by_token.get(token):
            self.keep(battle)
            return battle
        raise BattleOverError(
            "The server no longer has this battle: it was idle for too long, or the server restarted. "
            "Your next message starts a new one."
        )

    def _forget_old(self) -> None:
        characters = sum(battle.characters for battle in self._by_token.values())
        for oldest in list(self._by_token.values()):
            crowded = len(self._by_token) > MAX_BATTLES or characters > MAX_CHARACTERS
            if not crowded and time.monotonic() - oldest.last_used <= MAX_IDLE_SECONDS:
                return
            characters -= self._by_token.pop(oldest.token).characters

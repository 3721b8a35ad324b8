"""Blind battles, kept on the server so that the browser neither learns the models nor can misreport them."""

import asyncio
import secrets
import time
from collections import OrderedDict
from dataclasses import dataclass, field
from uuid import uuid4

from arena.votes import Outcome, Side, Vote
from engines import RequestError
from hosting.conversation import Conversation

SIDES = ("A", "B")
MAX_BATTLES = 500
MAX_IDLE_SECONDS = 3600
MAX_MESSAGES = 10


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

    @property
    def messages(self) -> int:
        return len(self.conversations[0].turns)

    def vote(self, outcome: Outcome) -> Vote:
        a, b = map(_side, self.conversations)
        return Vote(self.id, outcome, a, b)


def _side(conversation: Conversation) -> Side:
    messages = []
    for turn in conversation.turns:
        messages += [{"role": "user", "content": turn.message}, {"role": "assistant", "content": turn.reply.text}]
    last = conversation.turns[-1].reply
    endings = [str(turn.reply.ending) for turn in conversation.turns]
    return Side(last.model, messages, endings, conversation.system, last.sampling)


class Battles:
    """Bounded in number and age. Use it from the event loop only."""

    def __init__(self) -> None:
        self._by_token: OrderedDict[str, Battle] = OrderedDict()  # least recently used first

    def keep(self, battle: Battle) -> None:
        battle.last_used = time.monotonic()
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
        while self._by_token:
            oldest = next(iter(self._by_token.values()))
            if len(self._by_token) <= MAX_BATTLES and time.monotonic() - oldest.last_used <= MAX_IDLE_SECONDS:
                return
            del self._by_token[oldest.token]

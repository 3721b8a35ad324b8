"""The call that draws turns which the browser has stored. Nothing is kept here."""

from typing import Any

from pydantic import BaseModel, ValidationError

from engines import RequestError
from hosting.conversation import Conversation
from hosting.limits import Limits
from hosting.offload import offload
from ui.kit.channel import Call, Updates
from ui.kit.markup import Budget
from ui.kit.turn_view import TurnView

MARKDOWN_STEPS = 400_000  # for a whole chat: about three times what a million characters of prose take


class Saved(BaseModel):
    turns: Any


async def draw(limits: Limits, call: Call[Saved]) -> Updates:
    try:
        turns = (await offload(lambda: Conversation(turns=call.request.turns), call.size)).turns
    except ValidationError:
        raise RequestError("This chat is damaged, or was saved by a newer release.") from None
    # Its last turn may have taken a chat past the limit, and it can still be read.
    limits.check_history(Conversation(turns=turns[:-1]).characters())
    budget = Budget(MARKDOWN_STEPS)
    yield {"drawings": await call.gather(TurnView(budget).draw(turn.reply) for turn in turns)}

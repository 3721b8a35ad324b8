"""The call by which Chat and Compare ask for replies. `static/exchange.js` is its other half."""

from typing import Literal

from pydantic import BaseModel, Field

from engines import EngineError, GenerationError, ModelPool
from hosting.conversation import Conversation, Text
from hosting.limits import Limits
from ui.kit.channel import Call, Updates
from ui.kit.jobs import follow
from ui.kit.links import read_setup
from ui.kit.setups import Setup
from ui.kit.turn_view import TurnView
from ui.kit.turns import ModelChoice, TurnRunner


class TurnRequest(BaseModel):
    """Send, retry, edit and continue are all this: a reply to `message` after `conversation`, begun as `prefix`."""

    setup: Setup = {}
    conversation: Conversation
    message: Text
    prefix: Text = ""

    def read(self, pool: ModelPool, limits: Limits, *, may_be_blank: bool = False) -> tuple[ModelChoice, Conversation]:
        """Raises `EngineError` or `LimitError`."""
        link = read_setup(self.setup, pool.catalog)
        conversation = Conversation(system=link.system, turns=self.conversation.turns)
        conversation.check(limits, self.message, may_be_blank=may_be_blank or bool(self.prefix))
        limits.check_history(conversation.characters() + len(self.prefix))
        return link.choice(pool.catalog), conversation


class Columns(BaseModel):
    columns: dict[Literal["A", "B", "C", "D"], TurnRequest] = Field(min_length=1)


async def reply(pool: ModelPool, limits: Limits, call: Call[Columns]) -> Updates:
    """Yields {"turns": {column: shown turn}}. For a lone column, a failure before any text is a refusal."""
    columns, checked = call.request.columns, {}
    for name, column in columns.items():  # all are checked before any starts
        try:
            checked[name] = column.read(pool, limits)
        except EngineError as error:
            raise type(error)(f"Column {name}: {error}") if len(columns) > 1 else error from None
    tickets = zip(columns, call.admit(len(columns)), strict=True)
    runners = {
        name: TurnRunner(pool, *checked[name], columns[name].message, ticket, columns[name].prefix)
        for name, ticket in tickets
    }
    call.track(**runners)
    views = {name: TurnView() for name in runners}
    first, *others = runners.values()
    async for _ in follow(first, *others):
        if first.error and not (first.deltas or others):
            raise GenerationError(first.error)
        yield {"turns": {name: await views[name].render_live(runner) for name, runner in runners.items()}}

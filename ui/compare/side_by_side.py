"""Two to four models answering at once. The browser holds the columns; `static/side_by_side.js` is that half."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

from pydantic import BaseModel, Field

from engines import EngineError, ModelPool
from hosting.conversation import Conversation, Text
from hosting.generation import loaded
from hosting.limits import Limits
from ui.compare.column_setup import MAX_COLUMNS, MIN_COLUMNS, ColumnSetup, fill_columns, link_query
from ui.compare.view import board_script, compare_view
from ui.kit.calls import heavy_call
from ui.kit.channel import Call, Channel, Updates, read_request
from ui.kit.jobs import follow
from ui.kit.model_card import card_html
from ui.kit.model_lists import model_list
from ui.kit.sampling_controls import FORMATS, SLIDERS, UNSUPPORTED, starting_values, unsupported_settings
from ui.kit.turn_view import TurnView
from ui.kit.turns import ModelChoice, TurnRunner

_ASKING_SECONDS = 3


class _Column(ColumnSetup):
    conversation: Conversation


class _Request(BaseModel):
    """Send, retry and edit are all this: in each column, a reply to its message after its conversation."""

    columns: dict[Literal["A", "B", "C", "D"], _Column] = Field(min_length=1)
    messages: dict[str, Text]


class _LinkRequest(BaseModel):
    columns: list[ColumnSetup] = Field(min_length=1, max_length=MAX_COLUMNS)
    prompt: Text


class SideBySide:
    def __init__(self, pool: ModelPool, limits: Limits) -> None:
        self._pool, self._limits = pool, limits
        self.view = compare_view(
            "side-by-side",
            board_script("column_settings.js", "column.js", "side_by_side.js"),
            calls=[self.describe, heavy_call(self.link), model_list(pool.catalog)],
            given={
                "models": [(entry.id, entry.name) for entry in pool.catalog],
                "first": fill_columns((), pool.catalog),
                "sliders": {name: slider._asdict() for name, slider in SLIDERS.items()},
                "fewest": MIN_COLUMNS,
                "most": MAX_COLUMNS,
            },
        )
        Channel(self.view).on("submit", _Request, self._reply)

    async def describe(self, model_id: object) -> dict[str, Any] | None:
        """What is known of a model, without loading its weights."""
        if not isinstance(model_id, str) or model_id not in self._pool.catalog:
            return None
        entry = self._pool.catalog[model_id]
        if entry.remote and not self._pool.info(entry.id):  # asking is cheap, and tells which controls it takes
            with self._pool.lease(entry.id) as lease, suppress(EngineError, TimeoutError):
                await asyncio.wait_for(loaded(lease), _ASKING_SECONDS)
        info = self._pool.info(entry.id)
        return {
            "card": card_html(entry, info, "" if info else "<p>Loads with your first message.</p>"),
            "defaults": starting_values(self._pool, entry.id),
            "remote": entry.remote is not None,
            "unsupported": dict.fromkeys(unsupported_settings(self._pool, entry.id), UNSUPPORTED),
            "formats": [(name, FORMATS.get(name, name)) for name in info.chat_formats] if info else [],
        }

    def link(self, data: object) -> Iterator[str]:
        request = read_request(_LinkRequest, data)
        yield json.dumps({"query": link_query(request.columns, request.prompt, self._pool.catalog)})

    async def _reply(self, call: Call[_Request]) -> Updates:
        """Yields {"turns": {column: shown turn}, "done"}."""
        turns: dict[str, tuple[ModelChoice, Conversation, str]] = {}
        for name, column in call.request.columns.items():  # all are checked before any starts
            conversation = Conversation(system=column.system, turns=column.conversation.turns)
            message = call.request.messages.get(name, "")
            conversation.check(self._limits, message)
            try:
                turns[name] = column.choice(self._pool.catalog), conversation, message
            except EngineError as error:
                raise type(error)(f"Column {name}: {error}") from None
        tickets = zip(turns, call.admit(len(turns)), strict=True)
        runners = {name: TurnRunner(self._pool, *turns[name], ticket) for name, ticket in tickets}
        call.track(**runners)
        views = {name: TurnView() for name in runners}
        async for done in follow(*runners.values()):
            yield {"turns": {name: await views[name].render_live(runners[name]) for name in runners}, "done": done}

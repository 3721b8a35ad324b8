"""Two to four models answering at once. The browser holds the columns; `static/side_by_side.js` is that half."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any, Literal

import gradio as gr
from pydantic import BaseModel, Field

from engines import EngineError, ModelPool
from hosting.conversation import Conversation, Text
from hosting.generation import loaded
from hosting.limits import LimitError, Limits
from hosting.slots import Ticket
from ui.compare.column_setup import MAX_COLUMNS, MIN_COLUMNS, ColumnSetup, fill_columns, link_query
from ui.compare.view import Update, board_script, check_turn, read_request, scripted_view, stream_replies
from ui.kit.events import admit
from ui.kit.model_card import card_html
from ui.kit.model_lists import model_list
from ui.kit.sampling_controls import FORMATS, SLIDERS, UNSUPPORTED, starting_values, unsupported_settings
from ui.kit.turn_view import TurnView
from ui.kit.turns import ModelChoice, TurnRunner, follow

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


class _ColumnReplies:
    def __init__(
        self, pool: ModelPool, turns: dict[str, tuple[ModelChoice, Conversation, str]], tickets: list[Ticket]
    ) -> None:
        self._runners = {
            column: TurnRunner(pool, *turns[column], ticket) for column, ticket in zip(turns, tickets, strict=True)
        }

    def stop(self, column: str | None = None) -> None:
        for name, runner in self._runners.items():
            if column in (None, name):
                runner.stop()

    async def updates(self) -> AsyncGenerator[Update, None]:
        views = {column: TurnView(runner.turn) for column, runner in self._runners.items()}
        async with aclosing(follow(*self._runners.values())) as moments:
            async for _ in moments:
                yield {
                    "turns": {
                        name: views[name].render(runner.progress, runner.token_limit)
                        for name, runner in self._runners.items()
                    },
                    "done": all(runner.done for runner in self._runners.values()),
                }


class SideBySide:
    def __init__(self, pool: ModelPool, limits: Limits) -> None:
        self._pool, self._limits = pool, limits
        self.view = scripted_view(
            "side-by-side",
            board_script("column_settings.js", "column.js", "side_by_side.js"),
            calls=[self.describe, self.link, model_list(pool.catalog)],
            given={
                "models": [(entry.id, entry.name) for entry in pool.catalog],
                "first": fill_columns((), pool.catalog),
                "sliders": {name: slider._asdict() for name, slider in SLIDERS.items()},
                "fewest": MIN_COLUMNS,
                "most": MAX_COLUMNS,
            },
        )
        stream_replies(self.view, self._start)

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

    async def link(self, data: object) -> dict[str, str]:
        try:
            request = read_request(_LinkRequest, data)
            return {"query": link_query(request.columns, request.prompt, self._pool.catalog)}
        except (EngineError, LimitError) as error:
            return {"refusal": str(error)}

    def _start(self, data: object, visitor: gr.Request) -> _ColumnReplies:
        request = read_request(_Request, data)
        turns: dict[str, tuple[ModelChoice, Conversation, str]] = {}
        for name, column in request.columns.items():  # all are checked before any starts
            conversation = Conversation(system=column.system, turns=column.conversation.turns)
            message = request.messages.get(name, "")
            check_turn(self._limits, conversation, message)
            try:
                turns[name] = column.choice(self._pool.catalog), conversation, message
            except EngineError as error:
                raise type(error)(f"Column {name}: {error}") from None
        return _ColumnReplies(self._pool, turns, admit(visitor, len(turns)))

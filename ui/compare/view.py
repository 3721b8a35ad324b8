"""What the tab's views share: a component drawn by a script, and the way it streams replies (`static/exchange.js`)."""

import json
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from functools import wraps
from pathlib import Path
from typing import Any, Protocol, TypeVar

import gradio as gr
from pydantic import BaseModel, ValidationError

from arena.battles import BattleOverError
from engines import EngineError, RequestError
from hosting.conversation import Conversation
from hosting.limits import LimitError, Limits
from ui.kit.assets import read_assets
from ui.kit.events import BACKGROUND, payload

Update = dict[str, Any]
Call = Callable[[Any], Awaitable[Any]]
Shape = TypeVar("Shape", bound=BaseModel)

_STATIC = Path(__file__).with_name("static")


def own_assets(*names: str) -> str:
    return read_assets(*(str(_STATIC / name) for name in names))


def scripted_view(
    name: str, script: str, *, calls: Sequence[Call] = (), given: object = None, head: str = ""
) -> gr.HTML:
    """An empty element for `script` to fill. It can read `GIVEN`, and await each of `calls` as `server.NAME(data)`."""
    return gr.HTML(
        html_template='<div class="view"></div>',
        # Not a prop: Gradio wipes a component's props when a handler skips it.
        js_on_load=f"const GIVEN = {json.dumps(given)};\n{script}",
        server_functions=[_as_function(call) for call in calls],
        apply_default_css=False,
        elem_id=f"compare-{name}",
        head=head,
    )


def board_script(*names: str) -> str:
    """The script of a view that has conversations in columns, and one message box."""
    return read_assets("dom.js", "transcript.js", "composer.js") + own_assets("exchange.js", "board.js", *names)


def _as_function(method: Call) -> Call:
    """Gradio marks a server function with an attribute, which a bound method cannot take."""

    @wraps(method)
    async def call(data: Any) -> Any:
        return await method(data)

    return call


def read_request(shape: type[Shape], data: object) -> Shape:
    try:
        return shape.model_validate(data)
    except ValidationError:
        raise RequestError("The server cannot read this request. Clear the conversation, or reload the page.") from None


def check_turn(limits: Limits, conversation: Conversation, message: str) -> None:
    if not message.strip():
        raise RequestError("The message is empty. Write something, then send it.")
    limits.check_message(message)
    limits.check_message(conversation.system, "system prompt")
    limits.check_history(conversation.characters())


class Replies(Protocol):
    """The replies to one request."""

    def updates(self) -> AsyncGenerator[Update, None]:
        """Yields {"turns": {column: shown turn}, "done"}, or raises `EngineError`. Closing it ends the work."""

    def stop(self, column: str | None = None) -> None: ...


def stream_replies(view: gr.HTML, start: Callable[[object, gr.Request], Replies]) -> None:
    """Answer the view's `submit` and `stop` events. A visitor has one request at a time in each view."""
    running: dict[str | None, Replies] = {}  # by session

    async def reply(event: gr.EventData, visitor: gr.Request) -> AsyncGenerator[Update, None]:
        tag, replies = {"id": payload(event)["id"]}, None
        try:
            replies = start(payload(event), visitor)
            if previous := running.get(visitor.session_hash):
                previous.stop()
            running[visitor.session_hash] = replies
            async with aclosing(replies.updates()) as updates:
                async for update in updates:
                    yield tag | update
        except (EngineError, LimitError) as error:
            yield tag | {"refusal": str(error), "over": isinstance(error, BattleOverError)}
        finally:
            if replies and running.get(visitor.session_hash) is replies:
                del running[visitor.session_hash]

    async def stop(event: gr.EventData, visitor: gr.Request) -> None:
        if replies := running.get(visitor.session_hash):
            replies.stop(payload(event).get("column"))

    lost = f"() => document.querySelector('#{view.elem_id} .view').dispatchEvent(new Event('lost'))"
    view.submit(reply, None, view, postprocess=False, trigger_mode="multiple", **BACKGROUND).failure(None, js=lost)
    view.stop(stop, queue=False, trigger_mode="multiple", **BACKGROUND)

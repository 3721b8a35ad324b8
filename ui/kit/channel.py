"""How a view's script asks for work: submit, admit, stream, stop and refuse.

The script triggers an event with an `id`, and each update that it gets back has that id. A refusal is the last update,
{"id", "refusal"}. However a request ends, its work is stopped and its tickets are left.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from contextlib import ExitStack, aclosing
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import gradio as gr
from gradio.blocks import Block
from gradio.events import Dependency
from pydantic import BaseModel, ValidationError

from engines import EngineError, RequestError
from evaluation.user_files import UserFileError
from hosting.limits import LimitError
from hosting.offload import offload
from hosting.slots import Ticket
from ui.kit.events import BACKGROUND, Payload, report_failure, sender

HEARTBEAT_SECONDS = 1.0  # Gradio only notices a closed tab when a handler yields
REFUSALS = (EngineError, LimitError, UserFileError)  # whose messages are written for the visitor

Shape = TypeVar("Shape", bound=BaseModel)
Update = dict[str, Any]
Updates = AsyncGenerator[Update, None]


class Work(Protocol):
    def stop(self) -> None: ...


def read_request(shape: type[Shape], data: object) -> Shape:
    try:
        return shape.model_validate(data)
    except ValidationError:
        advice = "Remove any broken characters, clear the conversation, or reload the page."
        raise RequestError(f"The server cannot read this request. {advice}") from None


@dataclass
class Call(Generic[Shape]):
    request: Shape
    size: int  # in bytes, for `offload`
    values: Mapping[Any, Any]  # of the inputs, by component
    visitor: gr.Request
    _running: dict[str | None, dict[str, Work]]
    _cleanup: ExitStack

    def admit(self, count: int = 1) -> list[Ticket]:
        """A ticket for each of `count` models. Raises `BusyError`."""
        return [self._cleanup.enter_context(ticket) for ticket in sender(self.visitor).admit(count)]

    def track(self, **columns: Work) -> None:
        """Let Stop find this work, which takes the place of what the same page had running in this view."""
        running, session = self._running, self.visitor.session_hash
        _stop(running.get(session, {}))
        running[session] = columns
        self._cleanup.callback(lambda: running.get(session) is columns and running.pop(session))
        self._cleanup.callback(_stop, columns)


class Channel:
    """Answers a view's events. Its `stop` event ends the running work, or one `column` of it."""

    def __init__(self, view: gr.HTML) -> None:
        self._view = view
        self._running: dict[str | None, dict[str, Work]] = {}  # by session
        # Not `cancels`, which would cut the stream before the stopped reply's last text and figures.
        view.stop(self._stop, queue=False, trigger_mode="multiple", **BACKGROUND)

    def on(
        self, event: str, shape: type[Shape], answer: Callable[[Call[Shape]], Updates], inputs: Iterable[Block] = ()
    ) -> Dependency:
        """`answer` yields fresh plain data, or raises one of `REFUSALS`. Only an update that differs is sent."""

        async def updates(values: dict[Any, Any], payload: Payload, visitor: gr.Request) -> Updates:
            try:
                with ExitStack() as cleanup:
                    size, last = len(await visitor.body()), None
                    request = await offload(lambda: read_request(shape, payload.fields), size)
                    call = Call(request, size, values, visitor, self._running, cleanup)
                    async with aclosing(answer(call)) as answers:
                        async for update in answers:
                            if update != last:
                                yield {"id": payload.id} | (last := update)
            except REFUSALS as error:
                yield {"id": payload.id, "refusal": str(error)}

        async def stream(values: dict[Any, Any], payload: Payload, visitor: gr.Request) -> Updates:
            """Repeats the last update during a wait, and cancels the wait when it is closed."""
            async with aclosing(updates(values, payload, visitor)) as source:
                last: Update | None = {"id": None}
                while last:
                    step = asyncio.ensure_future(anext(source, None))
                    try:
                        while not (await asyncio.wait([step], timeout=HEARTBEAT_SECONDS))[0]:
                            yield last
                    finally:
                        if step.cancel():
                            await asyncio.wait([step])
                    if last := step.result():
                        yield last

        stream.__name__ = answer.__name__  # Gradio names the endpoint after it
        # Updates are plain data already; skipping postprocess saves a thread hop and a copy for each.
        options = {"postprocess": False, "trigger_mode": "multiple", **BACKGROUND}
        listener: Dependency = getattr(self._view, event)(stream, set(inputs), self._view, **options)
        report_failure(listener, self._view)
        return listener

    async def _stop(self, payload: Payload, visitor: gr.Request) -> None:
        _stop(self._running.get(visitor.session_hash, {}), payload.fields.get("column"))


def _stop(columns: Mapping[str, Work], only: object = None) -> None:
    for name, work in columns.items():
        if only in (None, name):
            work.stop()

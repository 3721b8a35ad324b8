"""What both halves of the tab do: take a text or a file, run the models, show progress, stop.

`static/desk.js` is the other half. A file travels inside its event and is not stored, because Gradio would keep an
upload on disk and serve it to anyone who knows the path.
"""

import asyncio
import base64
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing
from html import escape
from pathlib import Path
from typing import Any, Generic

import gradio as gr
from pydantic import BaseModel, Field, ValidationError

from engines import EngineError, ModelPool, format_bytes
from hosting.evaluation.runs import Evaluation, ModelRun, Run
from hosting.limits import LimitError, Limits
from hosting.user_files import UserFileError, decode_text
from ui.assets import read_assets
from ui.evaluate.controls import Controls, Values
from ui.events import BACKGROUND, payload
from ui.status import progress_html

UPDATE_SECONDS = 0.2
_REFUSALS = (EngineError, LimitError, UserFileError)
_UNREADABLE = "The server cannot read this request. Remove any broken characters, or reload the page."


class Submission(BaseModel):
    text: str = Field(min_length=0)  # any constraint makes pydantic refuse half a surrogate pair
    format: str = ""


class _Upload(BaseModel):
    name: str = Field(max_length=300)
    data: str  # base64


def read_static(name: str) -> str:
    return (Path(__file__).with_name("static") / name).read_text(encoding="utf-8")


class Desk(ABC, Generic[Run]):
    mode: str  # names its CSS class and its script

    def __init__(self, pool: ModelPool, limits: Limits, controls: Controls) -> None:
        self._pool, self._limits, self._controls = pool, limits, controls
        self._running: dict[str | None, Evaluation[Run]] = {}  # by session, so that Stop finds its work
        limit = f'data-upload-bytes="{limits.upload_bytes}" data-upload-limit="{format_bytes(limits.upload_bytes)}"'
        self.component = component = gr.HTML(
            html_template=f'<section class="desk for-{self.mode}" {limit}>{read_static(f"{self.mode}.html")}</section>',
            js_on_load="\n".join([read_assets("dom.js"), read_static("desk.js"), read_static(f"{self.mode}.js")]),
            apply_default_css=False,
            elem_classes=f"for-{self.mode}",
        )
        events = {"postprocess": False, "trigger_mode": "multiple", **BACKGROUND}
        lost = f"() => document.querySelector('.desk.for-{self.mode}').dispatchEvent(new Event('lost'))"
        component.submit(self._submit, controls.inputs, component, **events).failure(None, js=lost)
        component.upload(self._upload, None, component, **events).failure(None, js=lost)
        component.stop(self._stop, queue=False, trigger_mode="multiple", **BACKGROUND)

    @abstractmethod
    def _open(self, text: str, name: str) -> dict[str, str]:
        """Check an uploaded text, and return what the browser should know of it beside the text itself."""

    @abstractmethod
    def _prepare(self, submission: Submission, values: Values) -> tuple[Iterable[Run], str]:
        """The runs, and a line about the input. Called off the event loop."""

    @abstractmethod
    def _render(self, runs: Sequence[Run]) -> dict[str, Any]:
        """The results so far, as fresh plain data."""

    @abstractmethod
    def _conclude(self, runs: Sequence[Run], submission: Submission) -> dict[str, Any]:
        """What is added once the runs have ended. Called off the event loop."""

    def _update_seconds(self, runs: Sequence[Run]) -> float:
        return UPDATE_SECONDS

    async def _submit(
        self, values: dict[Any, Any], event: gr.EventData, visitor: gr.Request
    ) -> AsyncGenerator[dict[str, Any], None]:
        answer, session = _answer_to(event), visitor.session_hash
        try:
            submission = Submission.model_validate(payload(event))
            runs, remark = await asyncio.to_thread(self._prepare, submission, values)
        except (ValidationError, *_REFUSALS) as error:
            yield answer | {"refusal": _UNREADABLE if isinstance(error, ValidationError) else str(error)}
            return

        await self._stop(visitor)
        self._running[session] = evaluation = Evaluation(self._pool, runs)
        answer["remark"] = remark
        try:
            async with aclosing(evaluation.follow(self._update_seconds(evaluation.runs))) as moments:
                async for _ in moments:
                    if run := evaluation.current:
                        progress = _progress_html(run, evaluation.runs)
                        yield answer | {"progress": progress, "results": self._render(evaluation.runs)}
        finally:
            if self._running.get(session) is evaluation:
                del self._running[session]
        conclusion = await asyncio.to_thread(self._conclude, evaluation.runs, submission)
        yield answer | {"done": True, "results": self._render(evaluation.runs) | conclusion}

    async def _stop(self, visitor: gr.Request) -> None:
        if evaluation := self._running.get(visitor.session_hash):
            evaluation.stop()

    def _upload(self, event: gr.EventData) -> dict[str, Any]:
        try:
            upload = _Upload.model_validate(payload(event))
            if len(upload.data) * 3 // 4 > self._limits.upload_bytes + 2:
                raise LimitError(f"{upload.name} is over the limit of {format_bytes(self._limits.upload_bytes)}.")
            text = decode_text(base64.b64decode(upload.data, validate=True), upload.name)
            return _answer_to(event) | {"opened": {"text": text, **self._open(text, upload.name)}}
        except _REFUSALS as error:
            return _answer_to(event) | {"refusal": str(error)}
        except ValueError:
            return _answer_to(event) | {"refusal": _UNREADABLE}


def _answer_to(event: gr.EventData) -> dict[str, Any]:
    return {"id": payload(event)["id"]}


def _progress_html(run: ModelRun, runs: Sequence[ModelRun]) -> str:
    label = escape(f"{run.entry.name}, model {runs.index(run) + 1} of {len(runs)}" if runs[1:] else run.entry.name)
    if run.state != "running":
        return f'<div class="loading"><span>{label}</span></div>{progress_html(run.loading)}'
    return (
        f'<div class="loading"><span>{label}</span><span>{run.share_done:.0%}</span>'
        f'<progress aria-label="{label}" value="{run.share_done:.3f}"></progress></div>'
    )

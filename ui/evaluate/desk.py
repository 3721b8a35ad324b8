"""What the desks of Evaluate and the Workshop do: take a text or a file, run the models, show progress, stop.

`static/desk.js` is the other half. A file travels inside its event and is not stored, because Gradio would keep an
upload on disk and serve it to anyone who knows the path.
"""

import asyncio
import base64
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing
from html import escape
from pathlib import Path
from typing import Annotated, Any, Generic

import gradio as gr
from gradio.blocks import Block
from pydantic import BaseModel, Field, ValidationError

from engines import EngineError, ModelPool, format_bytes
from evaluation.runs import Evaluation, ModelRun, Run
from evaluation.user_files import UserFileError, decode_text
from hosting.limits import LimitError, Limits
from ui.evaluate.controls import Controls, Values
from ui.kit.assets import read_assets
from ui.kit.events import BACKGROUND, admit, payload
from ui.kit.status import progress_html

STATIC = Path(__file__).with_name("static")
SHARED_STYLE = STATIC / "desk.css"
UPDATE_SECONDS = 0.2
MAX_CHARACTERS = 200_000
_REFUSALS = (EngineError, LimitError, UserFileError)
_UNREADABLE = "The server cannot read this request. Remove any broken characters, or reload the page."


class Submission(BaseModel):
    text: str = Field(min_length=0)  # any constraint makes pydantic refuse half a surrogate pair
    format: str = ""
    fields: dict[str, Annotated[str, Field(min_length=0)]] = {}  # the desk's own controls, by name


class _Upload(BaseModel):
    name: str = Field(max_length=300)
    data: str  # base64


def mode_switch(tab: str, modes: Mapping[str, str]) -> str:
    """The choice among a tab's desks, from their modes and labels."""
    choices = "".join(
        f'<label><input type="radio" name="{tab}-mode" value="{mode}"{" checked" * (index == 0)}>{label}</label>'
        for index, (mode, label) in enumerate(modes.items())
    )
    return f'<div class="modes" role="radiogroup" aria-label="What to do">{choices}</div>'


def check_length(text: str, name: str) -> None:
    if len(text) > MAX_CHARACTERS:
        raise LimitError(
            f"{name} has {len(text):,} characters, and the page's limit is {MAX_CHARACTERS:,}. "
            "Shorten it, or use `terrarium score`, which takes any length."
        )


class Desk(ABC, Generic[Run]):
    mode: str  # names its CSS class and its script
    folder = STATIC  # which holds its HTML and its script

    def __init__(self, pool: ModelPool, limits: Limits, inputs: Iterable[Block] = ()) -> None:
        """`_prepare` gets the values of `inputs`."""
        self._pool, self._limits = pool, limits
        content = read_assets(self.folder / f"{self.mode}.html")
        self._running: dict[str | None, Evaluation[Run]] = {}  # by session, so that Stop finds its work
        limit = f'data-upload-bytes="{limits.upload_bytes}" data-upload-limit="{format_bytes(limits.upload_bytes)}"'
        self.component = component = gr.HTML(
            html_template=f'<section class="desk for-{self.mode}" {limit}>{content}</section>',
            js_on_load=read_assets("dom.js", STATIC / "desk.js", self.folder / f"{self.mode}.js"),
            server_functions=self._server_functions(),
            apply_default_css=False,
            elem_classes=f"for-{self.mode}",
        )
        events = {"postprocess": False, "trigger_mode": "multiple", **BACKGROUND}
        lost = f"() => document.querySelector('.desk.for-{self.mode}').dispatchEvent(new Event('lost'))"
        component.submit(self._submit, set(inputs), component, **events).failure(None, js=lost)
        component.upload(self._upload, None, component, **events).failure(None, js=lost)
        component.stop(self._stop, queue=False, trigger_mode="multiple", **BACKGROUND)

    def _open(self, text: str, name: str) -> dict[str, str]:
        """Check an uploaded text, and return what the browser should know of it beside the text itself."""
        check_length(text, name)
        if not text.strip():
            raise UserFileError(f"{name} is empty.")
        return {"remark": f"{name}: {len(text.encode()):,} bytes"}

    @abstractmethod
    def _prepare(self, submission: Submission, values: Values) -> tuple[Iterable[Run], str]:
        """The runs, and a line about the input. Called off the event loop."""

    @abstractmethod
    def _render(self, runs: Sequence[Run]) -> dict[str, Any]:
        """The results so far, as fresh plain data."""

    def _conclude(self, runs: Sequence[Run], submission: Submission) -> dict[str, Any]:
        """What is added once the runs have ended. Called off the event loop."""
        return {}

    def _progress(self, run: Run, runs: Sequence[Run]) -> str:
        return _progress_html(run, runs)

    def _server_functions(self) -> list[Callable[..., Any]]:
        return []

    def _update_seconds(self, runs: Sequence[Run]) -> float:
        return UPDATE_SECONDS

    async def _submit(
        self, values: dict[Any, Any], event: gr.EventData, visitor: gr.Request
    ) -> AsyncGenerator[dict[str, Any], None]:
        answer, session = _answer_to(event), visitor.session_hash
        try:
            submission = Submission.model_validate(payload(event))
            runs, remark = await asyncio.to_thread(self._prepare, submission, values)
            [ticket] = admit(visitor)
        except (ValidationError, *_REFUSALS) as error:
            yield answer | {"refusal": _UNREADABLE if isinstance(error, ValidationError) else str(error)}
            return

        await self._stop(visitor)
        self._running[session] = evaluation = Evaluation(self._pool, runs, ticket)
        answer["remark"] = remark
        try:
            async with aclosing(evaluation.follow(self._update_seconds(evaluation.runs))) as moments:
                async for _ in moments:
                    if run := evaluation.current:
                        progress = self._progress(run, evaluation.runs)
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


class ControlledDesk(Desk[Run]):
    """A desk whose models and settings are in the Evaluate tab's side panel."""

    def __init__(self, pool: ModelPool, limits: Limits, controls: Controls) -> None:
        super().__init__(pool, limits, controls.inputs)
        self._controls = controls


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

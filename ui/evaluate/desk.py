"""What the desks of Evaluate and the Workshop do: take a text or a file, run the models, show progress, stop.

`static/desk.js` is the other half. A file travels inside its event and is not stored, because Gradio would keep an
upload on disk and serve it to anyone who knows the path.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import aclosing
from html import escape
from pathlib import Path
from typing import Annotated, Any, Generic

import gradio as gr
from gradio.blocks import Block
from pydantic import Base64Bytes, BaseModel, Field

from engines import ModelPool, format_bytes
from evaluation.runs import Evaluation, Run
from evaluation.user_files import UserFileError, decode_text
from hosting.limits import LimitError, Limits
from hosting.offload import offload
from ui.evaluate.controls import Controls, Values
from ui.kit.assets import read_assets, scripted_view
from ui.kit.calls import counted
from ui.kit.channel import Call, Channel, Updates
from ui.kit.events import sender
from ui.kit.model_lists import model_list
from ui.kit.status import progress_html

STATIC = Path(__file__).with_name("static")
UPDATE_SECONDS = 0.2
MAX_CHARACTERS = 200_000


class Submission(BaseModel):
    text: str = Field(min_length=0)  # any constraint makes pydantic refuse half a surrogate pair
    format: str = ""
    fields: dict[str, Annotated[str, Field(min_length=0)]] = {}  # the desk's own controls, by name


class _Upload(BaseModel):
    name: str = Field(max_length=300)
    data: Base64Bytes


def mode_switch(tab: str, modes: Mapping[str, str], style: Path) -> None:
    """The choice among a tab's desks, from their modes and labels, and the desks' style sheets."""
    choices = "".join(
        f'<label><input type="radio" name="{tab}-mode" value="{mode}"{" checked" * (index == 0)}>{label}</label>'
        for index, (mode, label) in enumerate(modes.items())
    )
    switch = f'<div class="modes" role="radiogroup" aria-label="What to do">{choices}</div>'
    gr.HTML(
        f"<style>{read_assets(STATIC / 'desk.css', style)}</style>{switch}", apply_default_css=False, js_on_load=None
    )


def desk_view(mode: str, folder: Path, pool: ModelPool, limits: Limits, *scripts: Path) -> gr.HTML:
    """`folder` has its HTML and its script, which are named after `mode`."""
    limit = f'data-upload-bytes="{limits.upload_bytes}" data-upload-limit="{format_bytes(limits.upload_bytes)}"'
    template = f'<section class="desk for-{mode}" {limit}>{read_assets(folder / f"{mode}.html")}</section>'
    script, calls = read_assets("dom.js", *scripts, folder / f"{mode}.js"), [model_list(pool.catalog)]
    return scripted_view(template, script, calls=calls, elem_id=f"desk-{mode}", elem_classes=f"for-{mode}")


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
        self.component = desk_view(self.mode, self.folder, pool, limits, STATIC / "desk.js")
        channel = Channel(self.component)
        channel.on("submit", Submission, self._submit, inputs)
        channel.on("upload", _Upload, self._upload)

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
        label = escape(f"{run.entry.name}, model {runs.index(run) + 1} of {len(runs)}" if runs[1:] else run.entry.name)
        if run.state != "running":
            return f'<div class="loading"><span>{label}</span></div>{progress_html(run.loading)}'
        return (
            f'<div class="loading"><span>{label}</span><span>{run.share_done:.0%}</span>'
            f'<progress aria-label="{label}" value="{run.share_done:.3f}"></progress></div>'
        )

    def _update_seconds(self, runs: Sequence[Run]) -> float:
        return UPDATE_SECONDS

    async def _submit(self, call: Call[Submission]) -> Updates:
        [ticket] = call.admit()
        prepared, remark = await offload(lambda: self._prepare(call.request, call.values), call.size)
        call.track(runs=(evaluation := Evaluation(self._pool, prepared, ticket)))
        runs = evaluation.runs
        async with aclosing(evaluation.follow(self._update_seconds(runs))) as moments:
            async for _ in moments:
                if run := evaluation.current:
                    yield {"remark": remark, "progress": self._progress(run, runs), "results": self._render(runs)}
        # As one string, since Gradio walks every part of an update on the event loop.
        size = call.size * len(runs)
        conclusion = await offload(lambda: json.dumps(self._conclude(runs, call.request), ensure_ascii=False), size)
        yield {"remark": remark, "done": True, "results": self._render(runs), "conclusion": conclusion}

    async def _upload(self, call: Call[_Upload]) -> Updates:
        with counted(sender(call.visitor), call.size):
            opened = await offload(lambda: self._read_upload(call.request), call.size)
        yield {"opened": opened}

    def _read_upload(self, upload: _Upload) -> dict[str, str]:
        if len(upload.data) > self._limits.upload_bytes:
            raise LimitError(f"{upload.name} is over the limit of {format_bytes(self._limits.upload_bytes)}.")
        text = decode_text(upload.data, upload.name)
        return {"text": text, **self._open(text, upload.name)}


class ControlledDesk(Desk[Run]):
    """A desk whose models and settings are in the Evaluate tab's side panel."""

    def __init__(self, pool: ModelPool, limits: Limits, controls: Controls) -> None:
        super().__init__(pool, limits, controls.inputs)
        self._controls = controls

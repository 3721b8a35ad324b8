"""Add a model, for the host alone. `static/add.js` is its other half."""

import asyncio
from collections.abc import AsyncGenerator
from html import escape
from typing import Any

import gradio as gr

from engines import CatalogEntry, EngineError, ModelPool
from hosting.conversation import well_formed
from hosting.privacy import comes_from_host
from ui.evaluate.desk import UPDATE_SECONDS
from ui.kit.assets import read_assets
from ui.kit.events import BACKGROUND, payload
from ui.kit.links import Link
from ui.kit.model_card import card_html
from ui.kit.status import error_html, progress_html
from ui.workshop.additions import Addition
from ui.workshop.desk import STATIC

_NOT_THE_HOST = (
    "Models can be added only on the machine that runs Terrarium, at its own address, with no proxy or tunnel between. "
    "Open the page there, or start Terrarium with --model."
)
_NEXT_STEPS = {"chat": "Chat with it", "compare": "Compare it", "workshop": "Check it"}


class AddPanel:
    mode = "add"

    def __init__(self, pool: ModelPool) -> None:
        self._pool = pool
        panel = gr.HTML(
            html_template=f'<section class="desk for-add">{read_assets(STATIC / "add.html")}</section>',
            js_on_load=read_assets("dom.js", STATIC / "add.js"),
            apply_default_css=False,
            elem_classes="for-add",
        )
        lost = "() => document.querySelector('.desk.for-add').dispatchEvent(new Event('lost'))"
        self.submitted = panel.submit(
            self._add_model, None, panel, postprocess=False, trigger_mode="multiple", **BACKGROUND
        )
        self.submitted.failure(None, js=lost)

    async def _add_model(self, event: gr.EventData, visitor: gr.Request) -> AsyncGenerator[dict[str, Any], None]:
        """Yields {"id", "html"}, the last time with "done", and with "added" if the model is on offer."""
        request = payload(event)
        answer = {"id": request["id"]}
        if not (visitor.request and comes_from_host(visitor.request.headers)):
            yield answer | {"html": error_html(_NOT_THE_HOST), "done": True}
            return
        addition = Addition(self._pool, well_formed(str(request.get("source", ""))))
        # On a thread, which ends its work even if the visitor leaves.
        work = asyncio.ensure_future(asyncio.to_thread(addition.complete))
        while not work.done():
            yield answer | {"html": progress_html(addition.progress)}
            await asyncio.wait([work], timeout=UPDATE_SECONDS)
        try:
            outcome = {"html": self._welcome(work.result(), addition.is_new), "added": True}
        except EngineError as error:
            outcome = {"html": error_html(str(error))}
        yield answer | outcome | {"done": True}

    def _welcome(self, entry: CatalogEntry, is_new: bool) -> str:
        links = "".join(
            f'<a href="{escape(Link(tab=tab, models=(entry.id,)).query())}">{label}</a>'
            for tab, label in _NEXT_STEPS.items()
        )
        heading = f"{entry.name} is now in every list of models" if is_new else f"{entry.name} is already on offer"
        card = card_html(entry, self._pool.info(entry.id))
        return f'<h3 role="status">{escape(heading)}</h3>{card}<div class="next-steps">{links}</div>'

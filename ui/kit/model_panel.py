"""One model's controls: the dropdown, its card, the system prompt and the sampling settings."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from typing import Any
from uuid import uuid4

import gradio as gr
from gradio.blocks import Block
from gradio.components import Component
from gradio.events import Dependency

from engines import BusyError, EngineError, ModelPool
from hosting.generation import admit_load
from ui.kit.events import BACKGROUND, sender
from ui.kit.model_card import card_html, gone_html
from ui.kit.model_lists import ONE_MODEL, model_choices
from ui.kit.sampling_controls import SamplingControls
from ui.kit.status import error_html, progress_html
from ui.kit.turns import ModelChoice

PROGRESS_SECONDS = 0.25


class ModelPanel:
    """Create it inside a layout. A handler takes `inputs`, and passes what it receives to `choice`."""

    def __init__(self, pool: ModelPool, start: Callable[..., Dependency]) -> None:
        """`start` is the event listener on which the chosen model is first loaded, such as `page.load`."""
        self._pool = pool
        default = pool.catalog.default
        self._built = model_choices(pool.catalog), default.id
        self.model = gr.Dropdown(
            self._built[0],
            value=default.id,
            label="Model",
            filterable=False,
            elem_classes=ONE_MODEL,
        )
        self._card = gr.HTML(card_html(default, None), apply_default_css=False, js_on_load=None)
        self.system = gr.Textbox(
            label="System prompt",
            placeholder="Optional: how to behave",
            lines=2,
            max_lines=8,
            elem_classes="system-prompt",
        )
        self._sampling = SamplingControls(pool)
        self._watchers = gr.State([])  # per visitor: holds the one call of `_watch_load` that may write the card
        # The last setup that was sent, as the server and the browser know it. A call made before it is outdated.
        self._setup_sent, self._setup_seen = gr.State(None), gr.Textbox(visible=False)
        self.inputs: set[Block] = {self.model, self.system, *self._sampling.components}
        self.controls = [self.model, self.system, *self._sampling.components]
        self.outputs = [*self.controls, self._setup_sent, self._setup_seen]

        for listener in (start, self.model.change):
            chosen = listener(trigger_mode="multiple", **self._refresh_arguments())
            self.refresh_after(
                chosen.then(
                    self._watch_load, [self.model, self._watchers], self._card, trigger_mode="multiple", **BACKGROUND
                )
            )

    @property
    def outdated(self) -> bool:
        """Whether the catalog has changed since the page was built."""
        return self._built != (model_choices(self._pool.catalog), self._pool.catalog.default.id)

    def set_to(self, choice: ModelChoice, system: str) -> dict[Component, Any]:
        """Updates for `outputs` that show this choice."""
        model = gr.update(choices=model_choices(self._pool.catalog), value=choice.model_id)
        setup = dict.fromkeys((self._setup_sent, self._setup_seen), uuid4().hex)
        return {self.model: model, self.system: system, **self._sampling.set_to(choice), **setup}

    def choice(self, values: Mapping[Any, Any]) -> ModelChoice:
        """Raises `EngineError` for a setting that makes no sense."""
        return self._sampling.choice(values[self.model], values)

    def refresh_after(self, event: Dependency) -> None:
        """Bring the card and the defaults up to date after an event that may have loaded the model."""
        event.then(trigger_mode="multiple", **self._refresh_arguments())

    def _refresh_arguments(self) -> dict[str, Any]:
        inputs = {self.model, self._setup_sent, self._setup_seen, *self._sampling.components}
        return {
            "fn": self._refresh,
            "inputs": inputs,
            "outputs": [self._card, *self._sampling.components],
            **BACKGROUND,
        }

    async def _refresh(self, values: dict[Any, Any]) -> dict[Component, Any]:
        if values[self._setup_sent] not in (None, values[self._setup_seen]):
            return {self._card: gr.skip()}
        if values[self.model] not in self._pool.catalog:
            return {self._card: gone_html(values[self.model])}
        entry = self._pool.catalog[values[self.model]]
        # Without a loaded model the card is left alone, because it may be saying why the load failed.
        loaded = entry.id in self._pool.loaded()
        card = card_html(entry, self._pool.info(entry.id)) if loaded else gr.skip()
        return {self._card: card, **self._sampling.follow_defaults(entry.id, values)}

    async def _watch_load(
        self, model_id: str, watchers: list[object], visitor: gr.Request
    ) -> AsyncGenerator[Any, None]:
        watchers[:] = [this_call := object()]
        if model_id not in self._pool.catalog:
            yield gone_html(model_id)
            return
        entry = self._pool.catalog[model_id]
        try:
            admit_load(self._pool, model_id, sender(visitor))
        except BusyError as error:
            yield card_html(entry, self._pool.info(model_id), error_html(str(error)))
            return
        with self._pool.lease(model_id) as lease:
            while not lease.ready():
                yield card_html(entry, self._pool.info(model_id), progress_html(lease.progress))
                await asyncio.sleep(PROGRESS_SECONDS)
                if this_call not in watchers:
                    yield gr.skip()  # or Gradio would send the last card again as the result
                    return
            try:
                card = card_html(entry, lease.engine().info)
            except EngineError as error:
                card = card_html(entry, None, error_html(str(error)))
        yield card

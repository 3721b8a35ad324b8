"""A model panel whose setup (model, system prompt and settings) can come from a link, a saved chat or a reload.

`static/setup.js` is its other half.
"""

from collections.abc import Mapping
from html import escape
from typing import Any

import gradio as gr
from gradio.components import Component

from engines import ModelPool
from hosting.conversation import well_formed
from ui.kit.copy_link import copy_link_button
from ui.kit.events import BACKGROUND, Payload, report_failure
from ui.kit.links import Link, parse_link, read_link
from ui.kit.model_panel import ModelPanel
from ui.kit.turns import ModelChoice


class SetupPanel(ModelPanel):
    """`view` is the tab's component, whose script has a `SetupChannel`. `prompt_selector` finds its text field."""

    def __init__(self, page: gr.Blocks, pool: ModelPool, tab: str, view: gr.HTML, prompt_selector: str) -> None:
        # The panel starts when the view has heard what the page was opened with. Starting at page load, it would
        # race that with the default model's settings, and would work for a tab that nobody has opened.
        super().__init__(pool, start=view.ready)
        self._tab = tab
        copy_link_button(self.link, self.inputs, prompt_selector=prompt_selector)

        async def begin(remembered: object, visitor: gr.Request) -> dict[Component, Any]:
            link = read_link(visitor, pool.catalog)
            if link.asks_of(tab):
                return {view: {"begun": {"linked": True, "prompt": link.prompt}}, **self._show(link)}
            shown = self._restore(remembered) or (self._show(Link()) if self.outdated else {})
            return {view: {"begun": {"linked": False}}, **shown}

        stored = f"JSON.parse(sessionStorage['terrarium.{tab}.setup'])"
        recall = f"() => {{ try {{ return [{stored}] }} catch {{ return [null] }} }}"
        begun = page.load(begin, gr.JSON(visible=False), [view, *self.outputs], js=recall, **BACKGROUND)
        report_failure(begun, view)
        self.restore_for(view)

    def restore_for(self, view: gr.HTML) -> None:
        """Answer `SetupChannel.restore` in this component."""

        async def restore(payload: Payload) -> dict[Component, Any]:
            return {view: {"restored": payload.id}, **self._restore(payload.fields.get("setup"))}

        restored = view.restore(restore, None, [view, *self.outputs], trigger_mode="multiple", **BACKGROUND)
        report_failure(restored, view)
        self.refresh_after(restored)

    def link(self, values: Mapping[Any, Any], prompt: str = "") -> Link:
        """What the panel is set to. Raises `EngineError` for a setting that makes no sense."""
        choice = self.choice(values)
        return Link(
            tab=self._tab,
            models=(choice.model_id,),
            sampling=choice.sampling,
            chat_format=choice.chat_format,
            system=well_formed(values[self.system] or ""),
            prompt=prompt,
        )

    def _restore(self, setup: object) -> dict[Component, Any]:
        if not isinstance(setup, dict) or not setup:
            return {}
        link = parse_link(((name, well_formed(str(value))) for name, value in setup.items()), self._pool.catalog)
        if link.problems:
            gr.Warning("<br>".join(["Part of the saved setup was left out.", *map(escape, link.problems)]))
        return self._show(link)

    def _show(self, link: Link) -> dict[Component, Any]:
        model_id = link.models[0] if link.models else self._pool.catalog.default.id
        return self.set_to(ModelChoice(model_id, link.sampling, link.chat_format), link.system)

"""Keeps the page's lists of models in step with a catalog that changes while the server runs.

Gradio sends every visitor the page as it was built, and checks a choice against the list that it last sent to that
session. So its own lists are sent again at load if they differ, and a script asks for its list (`onModels`, dom.js).
"""

from collections.abc import Awaitable, Callable
from typing import Any

import gradio as gr
from gradio.events import Dependency

from engines import Catalog
from ui.kit.events import BACKGROUND

#: The CSS classes of the Gradio components that offer one model, and several.
ONE_MODEL, SEVERAL_MODELS = "model-choice", "model-list"


def model_choices(catalog: Catalog) -> list[tuple[str, str]]:
    return [(entry.name, entry.id) for entry in catalog]


def model_list(catalog: Catalog) -> Callable[..., Awaitable[dict[str, Any]]]:
    """The server function that a component needs if its script calls `onModels`."""

    async def models(*unused: object) -> dict[str, Any]:
        entries = list(catalog)
        runs = {entry.run: entry.name.rpartition(", ")[0] for entry in entries if entry.run}
        return {
            "models": [(entry.id, entry.name) for entry in entries],
            "remote": [entry.id for entry in entries if entry.remote],
            "runs": list(runs.items()),
            "default": catalog.default.id,
        }

    return models


def update_lists_after(event: Dependency, page: gr.Blocks, catalog: Catalog) -> None:
    """Once `event` has ended, every list that `page` has so far shows the catalog as it then is."""
    lists = [
        block
        for block in page.blocks.values()
        if isinstance(block, gr.Dropdown | gr.CheckboxGroup)
        and {ONE_MODEL, SEVERAL_MODELS} & {*(block.elem_classes or ())}
    ]

    async def update(*values: Any) -> list[Any]:
        choices = model_choices(catalog)
        offered, updates = [model_id for _, model_id in choices], []
        for value in values:
            # A choice that has gone stays listed, or Gradio would refuse it before we could say what became of it.
            gone = [chosen for chosen in (value if isinstance(value, list) else [value]) if chosen not in offered]
            updates.append(gr.update(choices=[*choices, *((chosen, chosen) for chosen in gone if chosen)]))
        return updates

    event.then(update, lists, lists, **BACKGROUND).then(None, js="() => dispatchEvent(new Event('models-changed'))")

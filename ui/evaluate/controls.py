"""The choice of models, and the settings of both desks. An empty setting leaves each model its own default."""

import re
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import gradio as gr
from gradio.blocks import Block

from engines import Catalog, CatalogEntry, RequestError, Sampling
from evaluation.replies import SETTINGS
from hosting.limits import LimitError, Limits
from ui.kit.copy_link import copy_link_button
from ui.kit.links import Link, parse_link
from ui.kit.model_lists import SEVERAL_MODELS, model_choices
from ui.kit.sampling_controls import SLIDERS

MAX_MODELS = 6  # as many as there are colours that can be told apart
_STARTING = Sampling(temperature=0, max_tokens=128)  # repeatable, and short enough for a table
_MAIN_NUMBERS = ("temperature", "max_tokens")

Values = Mapping[Any, Any]


class Controls:
    """Create it inside a layout. A handler takes `inputs`, and passes what it receives to the methods."""

    def __init__(self, catalog: Catalog, limits: Limits) -> None:
        self._catalog, self._limits = catalog, limits
        self._built = model_choices(catalog), _first_models(catalog)
        self._models = gr.CheckboxGroup(
            self._built[0], value=self._built[1], label="Models", elem_classes=SEVERAL_MODELS
        )
        with gr.Column(elem_classes="for-score") as for_score:
            _remote_note(catalog, "Cannot be scored, because a remote model gives no log-probabilities")
            self._window = gr.Textbox(
                label="Window",
                info="Tokens that a model sees at once. A smaller window is faster, and evens out unequal contexts.",
                placeholder="Each model's context",
                max_lines=1,
            )
        with gr.Column(elem_classes="for-prompts") as for_prompts:
            _remote_note(catalog, "Prompts for these models are sent to another server")
            self._system = gr.Textbox(
                label="System prompt", placeholder="For rows that have none", lines=2, max_lines=8
            )
            with gr.Row(elem_classes="numbers"):
                self._numbers = {name: _number_field(name) for name in _MAIN_NUMBERS}
            with (
                gr.Accordion("More sampling settings", open=False, elem_classes="more-settings"),
                gr.Row(elem_classes="numbers"),
            ):
                self._numbers |= {name: _number_field(name) for name in SETTINGS if name not in _MAIN_NUMBERS}
        self.inputs: set[Block] = {self._models, self._window, self._system, *self._numbers.values()}
        with for_score:
            copy_link_button(self._score_link, self.inputs, prompt_selector=".desk.for-score textarea")
        with for_prompts:
            copy_link_button(self._prompts_link, self.inputs, prompt_selector=".desk.for-prompts textarea")

    def models(self, values: Values) -> list[CatalogEntry]:
        ids = {self._catalog[model_id].id for model_id in values[self._models] or ()}  # one may have gone since
        chosen = [entry for entry in self._catalog if entry.id in ids]
        if not chosen:
            raise RequestError("Choose at least one model.")
        if len(chosen) > MAX_MODELS:
            raise LimitError(f"Choose at most {MAX_MODELS} models at a time, not {len(chosen)}.")
        return chosen

    def window(self, values: Values) -> int | None:
        text = (values[self._window] or "").strip().replace(",", "")
        if not re.fullmatch(r"[0-9]{0,9}", text):
            raise RequestError("The window must be a whole number of tokens, or empty for each model's context.")
        return int(text) if text else None

    def system(self, values: Values) -> str:
        self._limits.check_message(system := values[self._system] or "", "system prompt")
        return system

    def sampling(self, values: Values) -> Sampling:
        return read_sampling({name: values[field] for name, field in self._numbers.items()})

    def listing(self, chosen: Sequence[str] = ()) -> dict[Block, Any]:
        """The update that lists today's models with these or the first ones ticked, if the page differs."""
        wanted = model_choices(self._catalog), list(dict.fromkeys(chosen)) or _first_models(self._catalog)
        return {} if wanted == self._built else {self._models: gr.update(choices=wanted[0], value=wanted[1])}

    def showing(self, link: Link) -> dict[Block, Any]:
        """The updates that apply a link. If it gives any sampling setting, the others are the models' own."""
        updates: dict[Block, Any] = {self._system: link.system, **self.listing(link.models)}
        if link.sampling != Sampling():
            updates |= {field: _setting(link.sampling, name) for name, field in self._numbers.items()}
        return updates

    def _score_link(self, values: Values, text: str) -> Link:
        return Link(tab="evaluate", models=self._model_ids(values), prompt=text)

    def _prompts_link(self, values: Values, text: str) -> Link:
        sampling, system = self.sampling(values), self.system(values)
        return Link(tab="evaluate", models=self._model_ids(values), prompt=text, sampling=sampling, system=system)

    def _model_ids(self, values: Values) -> tuple[str, ...]:
        return tuple(entry.id for entry in self.models(values))


def read_sampling(texts: Mapping[str, str | None]) -> Sampling:
    """Settings by name, as typed. They are read as a link's are, so that whatever runs here can also be shared."""
    link = parse_link((name, text) for name, text in texts.items() if text and text.strip())
    if link.problems:
        raise RequestError(" ".join(link.problems))
    return link.sampling


def _first_models(catalog: Catalog) -> list[str]:
    return list(dict.fromkeys([catalog.default.id, *(entry.id for entry in catalog if not entry.remote)]))[:2]


def _remote_note(catalog: Catalog, text: str) -> None:
    if names := ", ".join(entry.name for entry in catalog if entry.remote):
        gr.HTML(f'<p class="note">{text}: {escape(names)}.</p>', apply_default_css=False, js_on_load=None)


def _number_field(name: str) -> gr.Textbox:
    """Not `gr.Number`, which shows an empty value as 0."""
    label, placeholder = (SLIDERS[name].label, "Model's own") if name in SLIDERS else ("Seed", "Random")
    return gr.Textbox(_setting(_STARTING, name), label=label, placeholder=placeholder, max_lines=1, min_width=0)


def _setting(sampling: Sampling, name: str) -> str:
    value = getattr(sampling, name)
    return "" if value is None else str(value).removesuffix(".0")

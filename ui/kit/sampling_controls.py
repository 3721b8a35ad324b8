"""The sampling settings, which start at each model's defaults.

Those are only known once a model has loaded. So the browser also holds the values that the controls started at, and a
request carries just the controls that the visitor has moved from there. The engine supplies the rest.
"""

import re
from collections.abc import Mapping
from html import escape
from typing import Any, NamedTuple

import gradio as gr
from gradio.components import Component

from engines import BASE_DEFAULTS, ModelPool, RequestError, Sampling
from ui.kit.events import BACKGROUND
from ui.kit.turns import ModelChoice


class _Slider(NamedTuple):
    label: str
    lowest: float
    highest: float
    step: float
    hint: str | None = None


_MAIN_SLIDERS = {
    "temperature": _Slider("Temperature", 0, 2, 0.05),
    "max_tokens": _Slider("Max new tokens", 1, 4096, 1),
}
_FURTHER_SLIDERS = {
    "top_p": _Slider("Top-p", 0, 1, 0.01, "1 is off"),
    "top_k": _Slider("Top-k", 0, 200, 1, "0 is off"),
    "min_p": _Slider("Min-p", 0, 1, 0.01, "0 is off"),
    "repetition_penalty": _Slider("Repetition penalty", 0.5, 2, 0.01, "1 is off"),
    "presence_penalty": _Slider("Presence penalty", -2, 2, 0.05, "0 is off"),
    "frequency_penalty": _Slider("Frequency penalty", -2, 2, 0.05, "0 is off"),
}
SLIDERS = _MAIN_SLIDERS | _FURTHER_SLIDERS
FORMATS = {
    "template": "The model's chat template",
    "continue": "Continue the last message alone",
    "transcript": "A User and Assistant transcript",
}
UNSUPPORTED = "This model's server does not take it"
# Where a slider rests while it is disabled.
_OFF = Sampling(temperature=1, top_p=1, top_k=0).over(BASE_DEFAULTS)


def unsupported_settings(pool: ModelPool, model_id: str) -> list[str]:
    """The controls that a remote model cannot honour, which are known once it has loaded."""
    info = pool.info(model_id)
    return [name for name in info.unsupported_settings if name in SLIDERS or name == "seed"] if info else []


def starting_values(pool: ModelPool, model_id: str) -> dict[str, Any]:
    """What the controls start at: the model's defaults, or the catalog's until it has loaded."""
    info = pool.info(model_id)
    listed = pool.catalog[model_id].sampling if model_id in pool.catalog else Sampling()  # a checkpoint may have gone
    sampling = (info.defaults if info else listed).over(_OFF if info and info.remote else BASE_DEFAULTS)
    sliders = {
        name: min(max(getattr(sampling, name), slider.lowest), slider.highest) for name, slider in SLIDERS.items()
    }
    seed = "" if sampling.seed is None else str(sampling.seed)
    return {**sliders, "seed": seed, "chat_format": info.chat_formats[0] if info else None}


def read_choice(model_id: str, moved: Mapping[str, Any]) -> ModelChoice:
    """`moved` has the controls that the visitor changed, by name. Raises `RequestError` for a bad value."""
    numbers = dict(moved)
    chat_format = numbers.pop("chat_format", None)
    if seed := str(numbers.pop("seed", "")).strip():
        if not re.fullmatch(r"-?[0-9]{1,18}", seed):
            raise RequestError("The seed must be a whole number of up to 18 digits. Leave it empty for a random one.")
        numbers["seed"] = int(seed)
    return ModelChoice(model_id, Sampling(**numbers), chat_format)


class SamplingControls:
    def __init__(self, pool: ModelPool) -> None:
        self._pool = pool
        model_id = pool.catalog.default.id
        defaults = starting_values(pool, model_id)
        # Every format is a choice from the start, so that a page opened before a restart still passes Gradio's check.
        self._format = gr.Radio(
            [(label, name) for name, label in FORMATS.items()],
            label="Prompt format",
            visible=False,
            elem_classes="formats",
        )
        self._controls: dict[str, Component] = {"chat_format": self._format}
        self._add_sliders(_MAIN_SLIDERS, defaults)
        with gr.Accordion("More sampling settings", open=False, elem_classes="more-settings"):
            self._add_sliders(_FURTHER_SLIDERS, defaults)
            self._controls["seed"] = gr.Textbox(label="Seed", placeholder="Random", max_lines=1)
            reset = gr.Button("Reset to the model's defaults", size="sm")
        self._start = gr.JSON({"model": model_id, "unsupported": [], **defaults}, visible=False)
        self.components = [self._start, *self._controls.values()]
        reset.click(self._reset, self._start, self.components, **BACKGROUND)

    def choice(self, model_id: str, values: Mapping[Any, Any]) -> ModelChoice:
        return read_choice(model_id, self._moved(model_id, values))

    def follow_defaults(self, model_id: str, values: Mapping[Any, Any]) -> dict[Component, Any]:
        """Updates that put the controls at the model's defaults, except those that the visitor moved for this model."""
        start = self._start_of(model_id)
        shown = values[self._start]
        same_model = isinstance(shown, dict) and shown.get("model") == model_id
        if shown == start or (same_model and self._pool.info(model_id) is None):
            return {}
        # A control that is already right gets no value, which would undo what was typed since `values` were sent.
        right = {name: start[name] for name, control in self._controls.items() if values[control] == start[name]}
        return self._show(start, keep=(right if same_model else {}) | self._moved(model_id, values))

    def set_to(self, choice: ModelChoice) -> dict[Component, Any]:
        """Updates that show `choice`, whose numbers must be within the sliders' ranges."""
        seed = None if choice.sampling.seed is None else str(choice.sampling.seed)
        numbers = {name: getattr(choice.sampling, name) for name in SLIDERS}
        given = {name: value for name, value in {**numbers, "seed": seed}.items() if value is not None}
        start = self._start_of(choice.model_id)
        given = _supported(given, start)
        # With no starting value they count as moved, even if equal to a default that only shows until the load.
        start |= dict.fromkeys(given)
        updates = self._show(start, keep={"chat_format": choice.chat_format} if choice.chat_format else {})
        for name, value in given.items():
            updates[self._controls[name]]["value"] = value
        return updates

    async def _reset(self, start: dict[str, Any]) -> dict[Component, Any]:
        return self._show(self._start_of(start["model"]), keep={})

    def _start_of(self, model_id: str) -> dict[str, Any]:
        unsupported = unsupported_settings(self._pool, model_id)
        return {"model": model_id, "unsupported": unsupported, **starting_values(self._pool, model_id)}

    def _show(self, start: dict[str, Any], keep: Mapping[str, Any]) -> dict[Component, Any]:
        keep, updates = _supported(keep, start), {}
        for name, control in self._controls.items():
            usable, hint = name not in start["unsupported"], SLIDERS[name].hint if name in SLIDERS else None
            value = {} if name in keep else {"value": start[name]}
            updates[control] = gr.update(interactive=usable, info=(hint or "") if usable else UNSUPPORTED, **value)
        info = self._pool.info(start["model"])
        chosen = keep.get("chat_format", start["chat_format"])
        formats = info.chat_formats if info else (chosen,) if chosen else ()
        if chosen and chosen not in formats:
            gr.Warning(escape(f"This model has no prompt format “{chosen}”, so it uses its own."))
            chosen = start["chat_format"]
        updates[self._format] = gr.update(
            choices=[(FORMATS.get(name, name), name) for name in formats],
            value=chosen,
            visible=len(formats) > 1,
        )
        return {self._start: start, **updates}

    def _moved(self, model_id: str, values: Mapping[Any, Any]) -> dict[str, Any]:
        start = values[self._start]
        if not isinstance(start, dict) or start.get("model") != model_id:
            return {}  # the controls still show the model that was chosen before
        current = {name: values[control] for name, control in self._controls.items()}
        return {name: value for name, value in current.items() if value is not None and value != start.get(name)}

    def _add_sliders(self, sliders: Mapping[str, _Slider], defaults: Mapping[str, Any]) -> None:
        for name, (label, lowest, highest, step, hint) in sliders.items():
            self._controls[name] = gr.Slider(
                lowest,
                highest,
                defaults[name],
                step=step,
                precision=0 if step == 1 else None,
                label=label,
                info=hint,
                buttons=[],  # Gradio's reset button would go back to the first model's value
            )


def _supported(chosen: Mapping[str, Any], start: Mapping[str, Any]) -> dict[str, Any]:
    """`chosen` without what the model cannot honour, of which the visitor is told."""
    dropped = [name for name in start["unsupported"] if chosen.get(name, start[name]) != start[name]]
    if labels := [SLIDERS[name].label if name in SLIDERS else "Seed" for name in dropped]:
        gr.Warning(f"Left out what this model's server does not take: {', '.join(labels)}.")
    return {name: value for name, value in chosen.items() if name not in start["unsupported"]}

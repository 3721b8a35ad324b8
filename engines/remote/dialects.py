"""Which settings each kind of server honours, and under what names.

Most servers ignore a field that they do not know, so a setting is sent only where it is known to have an effect.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from engines.settings import Sampling

#: The fields of `Sampling` that some server takes, each with the value at which it does nothing.
OFF: dict[str, object] = {
    "temperature": 1.0,
    "top_k": 0,
    "top_p": 1.0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "logit_bias": {},
    "seed": None,
    "stop": (),
    "json_schema": None,
}


@dataclass(frozen=True)
class Dialect:
    label: str
    fields: Mapping[str, str]  # our name of a setting: the server's
    owner: str | None = None  # the `owned_by` that it gives its models
    continues_text: bool = False  # whether /completions takes a text as it is
    lists_every_name: bool = False  # whether a name that /models lacks is sure to be wrong
    top_k_off: int = 0

    def body(self, sampling: Sampling) -> dict[str, Any]:
        """The fields of a request. Every setting in `sampling` must be one of `fields`."""
        values = {name: getattr(sampling, name) for name in self.fields}
        if values.get("top_k") == 0:
            values["top_k"] = self.top_k_off
        if values.get("json_schema") is not None:
            values["json_schema"] = _response_format(dict(values["json_schema"]))
        return {self.fields[name]: value for name, value in values.items() if value not in (None, (), {})}


def _response_format(schema: dict[str, Any]) -> dict[str, Any]:
    if schema in ({}, {"type": "object"}):
        return {"type": "json_object"}
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}


def _same(*names: str) -> dict[str, str]:
    return {name: name for name in names}


_COMMON = _same("temperature", "top_p", "presence_penalty", "frequency_penalty", "seed", "stop", "max_tokens")
_WITH_SCHEMA = _COMMON | {"json_schema": "response_format"}
_ALL = _WITH_SCHEMA | _same("top_k", "min_p", "repetition_penalty", "logit_bias")

DIALECTS = {
    "terrarium": Dialect("Terrarium", _ALL, "terrarium", continues_text=True, lists_every_name=True),
    "vllm": Dialect("vLLM", _ALL, "vllm", continues_text=True, lists_every_name=True, top_k_off=-1),
    "llama.cpp": Dialect("llama.cpp", _ALL | {"repetition_penalty": "repeat_penalty"}, "llamacpp", continues_text=True),
    "ollama": Dialect("Ollama", _WITH_SCHEMA, "library"),
    "openai": Dialect("OpenAI", _WITH_SCHEMA | {"logit_bias": "logit_bias", "max_tokens": "max_completion_tokens"}),
    "other": Dialect("OpenAI-compatible", _COMMON),
}

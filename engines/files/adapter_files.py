"""A PEFT LoRA adapter and its base, as the one model that they make."""

from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath

from engines.cached import cached
from engines.files import manifest
from engines.files.adapter_settings import AdapterSettings
from engines.files.checkpoints import read_checkpoint
from engines.files.config import Config
from engines.files.lora import Adapter
from engines.files.model_files import ModelFiles
from engines.files.sources import Source
from engines.files.views import View, ViewedFiles
from engines.files.weights import Weights

_VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json")
_TOKENIZER_SETTINGS = "tokenizer_config.json"
_TEMPLATES = ("chat_template.jinja", "chat_template.json", "additional_chat_templates/default.jinja")
_TOKENIZER = (*_VOCABULARIES, "merges.txt", "added_tokens.json", "special_tokens_map.json", _TOKENIZER_SETTINGS)


class AdapterView(View):
    """The adapter's files before the base's, of which the code is left out."""

    def __init__(self, opened: ModelFiles, settings: AdapterSettings, base: ModelFiles) -> None:
        self.settings, self.base = settings, base
        own, inner = opened.source, f"{PurePosixPath(opened.checkpoint).parent}/"
        places: dict[str, tuple[Source, str]] = {name: (own, name) for name in own.names}
        places |= {name.removeprefix(inner): (own, name) for name in own.names if name.startswith(inner)}
        if "config.json" in places and own.path(places["config.json"][1]) != base.source.path("config.json"):
            opened.notes.append("The config.json beside the adapter was passed over for its base's, as PEFT does.")
        super().__init__(own, places, (opened.checkpoint, settings.file))
        self.has_tokenizer = any(name in places for name in _VOCABULARIES)
        self.has_template = any(name in places for name in _TEMPLATES) or (
            _TOKENIZER_SETTINGS in places and bool(opened.config(places[_TOKENIZER_SETTINGS][1]).get("chat_template"))
        )
        # The files of a tokenizer belong together: one of the base's would outrank or contradict the adapter's.
        hidden = {*(_TOKENIZER if self.has_tokenizer else ()), *(_TEMPLATES if self.has_template else ())}
        inherited = {name for name in base.source.names if not name.endswith(".py")} - hidden - places.keys()
        self._places |= {name: (base.source, name) for name in (*inherited, "config.json", base.checkpoint)}

    def has(self, name: str) -> bool:
        if not super().has(name) and not name.endswith(".py") and self.base.source.has(name):
            self._places[name] = self.base.source, name
        return name in self.names


class AdapterFiles(ViewedFiles):
    """`checkpoint` is the base's, whose name helps to tell the family."""

    source: AdapterView

    def __init__(self, opened: ModelFiles, settings: AdapterSettings, base: ModelFiles) -> None:
        super().__init__(opened, view := AdapterView(opened, settings, base))
        self.checkpoint = base.checkpoint
        if not manifest.manifest_name(opened.source):
            self.manifest = replace(
                base.manifest,
                tokenizer=None if view.has_tokenizer else base.manifest.tokenizer,
                template=None if view.has_template else base.manifest.template,
            )

    def config(self, name: str, *, required: bool = False) -> Config:
        config, changes = super().config(name, required=required), {}
        if name == "config.json" and self._adapter.reaches_tables:
            changes = self._merged[1]
        elif name == _TOKENIZER_SETTINGS and not self.source.has_template:
            of_base = self.source.base.config(name)
            if of_base.get("chat_template") and not config.get("chat_template"):
                config.name = f"{config.name}, with the template of {of_base.name}"
                changes = {"chat_template": of_base.get("chat_template")}
        return Config(config.name, dict.fromkeys(config.nulls) | config.values | changes)

    def fetch_checkpoint(self) -> list[str]:
        super().fetch_checkpoint()
        return self.source.base.fetch_checkpoint()

    @cached
    def weights(self) -> Weights:
        return self._merged[0]

    @cached
    def _adapter(self) -> Adapter:
        own, (name,) = self._opened.source, self._opened.fetch_checkpoint()
        tensors = own.read(name, partial(read_checkpoint, trusted=self.entry.trusted)).tensors
        return Adapter(own.describe(name), tensors, self.source.settings)

    @cached
    def _merged(self) -> tuple[Weights, dict[str, object]]:
        adapter, base = self._adapter, self.source.base
        merged = adapter.merged_into(base.weights, base.config("config.json"))
        self.notes += base.notes
        self.stamps += base.stamps
        return merged

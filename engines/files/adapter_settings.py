"""PEFT's `adapter_config.json`: what is honoured, what does not matter once training is over, and what is refused."""

import math
import re
from pathlib import PurePosixPath

from engines.errors import SourceError, UnsupportedError
from engines.files.config import Config
from engines.files.model_files import ModelFiles

ADAPTER_NAMES = ("adapter_model.safetensors", "adapter_model.bin")
BASE_KEY = "base_model_name_or_path"
MERGE_IT = "Merge it with PEFT's merge_and_unload(), save the result, and load that."

_HONOURED = {
    *(BASE_KEY, "revision", "r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern", "use_dora"),
    *("modules_to_save", "trainable_token_indices", "ensure_weight_tying"),
}
_SHOWN_BY_TENSORS = {"target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "bias", "lora_bias"}
# PEFT overrules `fan_in_fan_out` by each layer's class, and saves what the last layer needed.
_WITHOUT_EFFECT = {
    *("auto_mapping", "peft_version", "inference_mode", "lora_dropout", "fan_in_fan_out", "runtime_config"),
    *("eva_config", "megatron_core", "qalora_group_size"),
}
_CHOICES = {
    "peft_type": ("LORA",),
    "task_type": ("CAUSAL_LM",),
    # The others, such as PiSSA, OLoRA and LoftQ, change the base before training.
    "init_lora_weights": (True, "gaussian", "eva", "orthogonal", "mica", "nora"),
}


class AdapterSettings:
    def __init__(self, file: str, config: Config) -> None:
        self.file, self.config = file, config
        if not config.get("peft_type"):
            raise config.invalid("peft_type", '"LORA"')
        # Each of PEFT's variants is off while its key is empty, so one that is newer than this list is caught too.
        for key in (*_CHOICES, *sorted(config.values.keys() - _HONOURED - _SHOWN_BY_TENSORS - _WITHOUT_EFFECT)):
            if (value := config.get(key)) and value not in _CHOICES.get(key, ()):
                raise UnsupportedError(
                    f"{config.name} sets `{key}` to {value!r:.80}, which is not implemented. Ignoring it would give "
                    f"wrong answers. {MERGE_IT}"
                )
        self._rank, self._alpha = config.integer("r"), config.number("lora_alpha")
        self._stabilised, self.dora = config.flag("use_rslora"), config.flag("use_dora")
        self.keeps_tie = config.flag("ensure_weight_tying")
        self._copied = config.get("modules_to_save", [])
        if not isinstance(self._copied, list) or not all(isinstance(name, str) for name in self._copied):
            raise config.invalid("modules_to_save", "a list of modules' names")

    def rank(self, module: str) -> int:
        return int(self._matched("rank_pattern", module) or self._rank)

    def scale(self, module: str) -> float:
        rank = self.rank(module)
        return (self._matched("alpha_pattern", module) or self._alpha) / (math.sqrt(rank) if self._stabilised else rank)

    def is_copied(self, module: str) -> bool:
        """Whether training had a copy of this module, which no tie in the base reaches."""
        return module.endswith(tuple(self._copied))

    def trained_tokens(self, module: str) -> list[int]:
        config, key = self.config, "trainable_token_indices"
        if isinstance(config.get(key), dict):
            config = config.section(key)
            key = next((name for name in config.values if module.endswith(name)), module)
        return config.token_ids(key)

    def _matched(self, key: str, module: str) -> float | None:
        patterns = self.config.section(key)
        try:
            found = (pattern for pattern in patterns.values if re.fullmatch(rf"(.*\.)?({pattern})", module))
            return next(map(patterns.number, found), None)
        except re.error as error:
            raise self.config.invalid(key, "a table of regular expressions") from error


def read_settings(files: ModelFiles) -> AdapterSettings:
    name = str(PurePosixPath(files.checkpoint).with_name("adapter_config.json"))
    if not files.source.has(name):
        raise SourceError(
            f"{files.source.describe(files.checkpoint)} is an adapter, but the adapter_config.json that names its "
            "base and its scale is not beside it. Copy that file from where the adapter was saved."
        )
    return AdapterSettings(name, files.config(name))

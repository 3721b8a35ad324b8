"""The model under test, with the one text that all checks share."""

import re
from collections.abc import Sequence

import numpy as np

from engines.cached import cached
from engines.entry import CatalogEntry
from engines.errors import RequestError
from engines.foreign.cache_check import logit_gap
from engines.foreign.model import ForeignModel
from engines.protocol import Engine

_MOST_TOKENS, _MOST_CHARACTERS = 256, 20_000
_START = re.compile(r"bos|sos|<s>|start|begin|endoftext|cls", re.IGNORECASE)


class Subject:
    def __init__(self, engine: Engine, entry: CatalogEntry, text: str, uncompiled: Engine) -> None:
        """`uncompiled` is `engine` itself, or the same model on its own code."""
        self.engine, self.entry, self.info = engine, entry, engine.info
        runner = getattr(getattr(uncompiled, "scheduler", None), "runner", None)
        # Foreign code is called directly: the engine feeds it one sequence at a time, which would hide some faults.
        self.foreign: ForeignModel | None = getattr(runner, "model", None)
        text = text[:_MOST_CHARACTERS]
        self.unknown = sorted(character for character in set(text) if not self._knows(character))
        self.text = "".join(character for character in text if character not in self.unknown)
        self.ids = engine.encode(self.text, parse_special=False)[: min(_MOST_TOKENS, self.info.context_length)]

    @cached
    def logits(self) -> np.ndarray:
        return self.forward(self.ids)

    @cached
    def special_ids(self) -> list[int]:
        """Those that are spelled like a start token come first."""
        special = self.engine.text_parts()[1].tokenizer.special  # type: ignore[attr-defined]
        return [special[text] for text in sorted(special, key=lambda text: (not _START.search(text), special[text]))]

    def forward(self, ids: Sequence[int]) -> np.ndarray:
        return self.foreign.forward([ids])[0] if self.foreign else self.engine.logits(ids)

    def gap(self, first: np.ndarray, second: np.ndarray) -> float:
        return logit_gap(first, second, (self.foreign or self.info).precision)

    def _knows(self, character: str) -> bool:
        try:
            self.engine.encode(character)
        except RequestError:
            return False
        return True

"""The engine for a model on the replicas. It holds the tokenizer, so that only the network's work crosses over."""

from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from typing import Any

import numpy as np

from engines.checkup import Finding
from engines.cluster.background import Background
from engines.cluster.caller import Caller
from engines.cluster.orders import Order
from engines.entry import CatalogEntry
from engines.protocol import Activity, Delta, Progress, Prompt, TokenLogprob
from engines.settings import Sampling
from engines.text_side import TextSide, paired


class ClusterEngine(TextSide):
    """See `Engine` for what each method promises."""

    def __init__(
        self,
        entry: CatalogEntry,
        caller: Caller,
        background: Background,
        activity: Callable[[], Activity],
        report: Callable[[Progress], None],
    ) -> None:
        """Waits until some replica has loaded the model."""
        self._entry, self._caller, self._background, self.activity = entry, caller, background, activity
        for result in background.each(caller.results(Order(entry, "load"))):
            if isinstance(result, Progress):
                report(result)
            else:
                super().__init__(*result)

    def stream(
        self, prompt: Prompt, sampling: Sampling | None = None, *, chat_format: str | None = None
    ) -> Generator[Delta, None, None]:
        return self._background.each(self.astream(prompt, sampling, chat_format=chat_format))

    def astream(
        self, prompt: Prompt, sampling: Sampling | None = None, *, chat_format: str | None = None
    ) -> AsyncGenerator[Delta, None]:
        ids = self._request(prompt, sampling, chat_format).prompt.ids
        return self._caller.results(Order(self._entry, "stream", (prompt, sampling, chat_format), ids))

    def stream_many(
        self,
        prompts: Sequence[Prompt],
        sampling: Sampling | Sequence[Sampling] | None = None,
        *,
        chat_format: str | None = None,
    ) -> Generator[tuple[int, Delta], None, None]:
        streams = [self.astream(*pair, chat_format=chat_format) for pair in paired(prompts, sampling)]
        return self._background.merged(streams)

    def logits(self, ids: Sequence[int]) -> np.ndarray:
        (rows,) = self._each(Order(self._entry, "logits", (self._ids_to_read(ids),)))
        return rows.copy()  # what Ray hands over is read-only

    def score(self, prompt: Prompt) -> list[float]:
        return [token.logprob for chunk in self._background.each(self.ascore(prompt)) for token in chunk]

    def ascore(
        self, prompt: Prompt, *, start: int = 1, alternatives: int = 0
    ) -> AsyncGenerator[list[TokenLogprob], None]:
        ids = self._ids_to_read(prompt, start, alternatives)
        return self._caller.results(Order(self._entry, "score", (ids, start, alternatives)))

    def check(self, text: str | None) -> Generator[Finding, None, None]:
        """The checkup, on a replica: it looks inside the model, and loads it again at another precision."""
        return self._each(Order(self._entry, "check", (self._entry, text)))

    def close(self) -> None:
        """The replicas keep the model until they need its room."""
        self._caller.close()

    def _each(self, order: Order) -> Generator[Any, None, None]:
        return self._background.each(self._caller.results(order))

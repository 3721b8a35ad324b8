"""The checkpoints of a training run, each tried on the same text, prompt and seed."""

from collections.abc import Sequence

from engines import CatalogEntry, ModelPool, RequestError, Sampling
from evaluation.replies import Reply, write_reply
from evaluation.scoring import Score, Text
from hosting.engine import HostedEngine
from hosting.slots import Ticket


class StepTrial(Score):
    def __init__(self, entry: CatalogEntry, text: Text, prompt: str, sampling: Sampling, refusals: list[str]) -> None:
        """The steps of a run share `refusals`: they have one tokenizer, so a text that one cannot read, none can."""
        super().__init__(entry, text)
        self.prompt, self.reply = prompt, Reply()
        self.scored = False  # whether the whole text is
        self._sampling, self._refusals = sampling, refusals

    async def run(self, pool: ModelPool, ticket: Ticket | None = None) -> None:
        if self._refusals:
            self.state = "stopped"
        else:
            await super().run(pool, ticket)

    async def _work(self, engine: HostedEngine) -> None:
        try:
            await super()._work(engine)
        except RequestError as error:
            self._refusals.append(str(error))
            raise
        self.scored = True
        if self.prompt:
            messages = [{"role": "user", "content": self.prompt}]
            try:
                await write_reply(engine, messages, self._sampling.over(engine.info.defaults), self.reply)
            except RequestError as error:  # the scores do not depend on the prompt
                self.reply.ending, self.reply.note = "error", f"There is no sample. {error}"


def step_trials(steps: Sequence[CatalogEntry], text: Text, prompt: str, sampling: Sampling) -> list[StepTrial]:
    refusals: list[str] = []
    return [StepTrial(entry, text, prompt, sampling, refusals) for entry in steps]


def spread(steps: Sequence[CatalogEntry], most: int) -> list[CatalogEntry]:
    """At most so many, evenly spaced, with the first and the last."""
    if len(steps) <= most:
        return list(steps)
    return [steps[round(index * (len(steps) - 1) / (most - 1))] for index in range(most)]

"""Driving a scheduler by hand, with no thread."""

from engines import Delta, Sampling
from tests.support.models import text_of


class Client:
    """Submits a job without waking the compute loop."""

    def __init__(self, engine, prompt, **settings):
        self.items = []
        self.job = engine.generation(prompt, Sampling(**settings))(self.items.append)
        engine.scheduler.submit(self.job)

    @property
    def deltas(self):
        return [item for item in self.items if isinstance(item, Delta)]

    @property
    def text(self):
        return text_of(self.deltas)


def step(engine, count=None):
    while engine.scheduler.busy and count != 0:
        engine.scheduler.step()
        count = count and count - 1

"""A model whose every reply is different, and which a test can hold back or keep talking."""

import threading

from tests.page.site import Model
from tests.page.test_streaming import ROOMY

ENDLESS = "z" * 20_000


class Talker(Model):
    """Its nth reply is "R{n};". With `endless` set, that goes on for longer than any test."""

    def __init__(self):
        super().__init__(self._say, {**ROOMY, "seconds_per_step": 0.03})
        self.endless, self.free = False, threading.Event()
        self.free.set()

    def _say(self, prompt):
        text = f"R{len(self.prompts)};" + ENDLESS * self.endless
        assert self.free.wait(60)
        return text

"""A person in the Playground, and a model whose probabilities are known."""

import re
import time

import numpy as np
from playwright.sync_api import expect

from engines.text.hub_tokenizer import HubTokenizer
from tests.support.scripted import CHATML, END, ScriptedRunner, Template, byte_tokenizer, engine_over


class Corpus(ScriptedRunner):
    """A model that writes one of `texts`, a byte at a time, each as often as its weight says. Anything else ends."""

    def __init__(self, texts, seconds_per_step=0.0, **details):
        super().__init__(None, END + 1, END, seconds_per_step)
        self.texts = {tuple(text.encode()): weight for text, weight in texts.items()}
        self.details, self.engine = details, None

    def load(self, model_id, report, reserve):
        tokenizer, formats = HubTokenizer("bytes", byte_tokenizer()), {"template": Template(CHATML, "test")}
        self.engine = engine_over(
            self, tokenizer, formats, width=self.width, stop_ids={END}, id=model_id, **self.details
        )
        return self.engine

    def step(self, segments):
        self.steps += 1
        time.sleep(self.seconds_per_step)
        rows = []
        for state, ids, outputs, _ in segments:
            state.ids += ids
            state.length += len(ids)
            rows += [self._after(tuple(state.ids[: state.length - back])) for back in reversed(range(outputs))]
        return np.array(rows, np.float32).reshape(-1, self.width)

    def _after(self, ids):
        weights = np.full(self.width, 1e-12)
        weights[END] = 1e-6
        for text, weight in self.texts.items():
            if text[: len(ids)] == ids:
                weights[text[len(ids)] if len(text) > len(ids) else END] += weight
        return np.log(weights)


class Player:
    def __init__(self, visitor, url, query=""):
        self.visitor, self.page = visitor, visitor.page
        self.page.goto(f"{url}?tab=playground&{query}")
        self.tab = self.page.locator("#playground-tab")
        self.text = self.tab.get_by_role("textbox", name="Text", exact=True)
        self.pieces = self.tab.locator(".colours span span")
        self.inspector = self.tab.get_by_label("Token", exact=True)
        self.alternatives = self.inspector.get_by_label("Alternatives").get_by_role("button")
        self.figures = self.tab.locator(".playground .figures")
        self.problem = self.tab.get_by_role("alert")
        expect(self.tab.get_by_label("Model card")).to_contain_text("Parameters")

    def press(self, name):
        self.tab.get_by_role("button", name=name, exact=True).click()

    def write(self, text):
        """Start from this text, without waiting for the end."""
        self.text.fill(text)
        self.press("Continue")

    def wait_for_end(self, ending="Finished|Reached|Filled"):
        expect(self.figures).to_contain_text(re.compile(ending))

    def choose(self, index):
        self.pieces.nth(index).click(force=True)  # the text field lies over it, and takes the click

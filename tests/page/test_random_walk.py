"""A seeded walk over everything that a visitor can do to a chat, beside a model of what they should see."""

import os
import random
import re
from dataclasses import dataclass, field

import pytest
from playwright.sync_api import expect

from tests.page.talker import Talker
from tests.page.visitor import wait_until

SEEDS = range(int(os.environ.get("WALKS", "2")))
STEPS = 45
# How a request ends, and how often.
FATES = {"finishes": 6, "stopped": 1, "reloaded": 1, "cut": 1, "stopped at once": 1, "unsent": 1}


@dataclass
class Node:
    """The chat is a tree, unlike the page's own record. One child of each turn is shown."""

    message: str = ""
    reply: str = ""
    model: str = ""
    finished: bool = True
    children: list = field(default_factory=list)
    shown: int = 0


class Walk:
    def __init__(self, visitor, line, models, seed):
        self.visitor, self.line, self.models, self.random = visitor, line, models, random.Random(seed)
        self.root, self.model, self.draft, self.words, self.log = Node(), next(iter(models)), "", 0, []

    @property
    def path(self):
        """The root, and the turns that are shown."""
        path = [self.root]
        while path[-1].children:
            path.append(path[-1].children[path[-1].shown])
        return path

    def step(self):
        path = self.path
        moves = [self.send] * 3 + [self.choose, self.reload, self.type]
        moves += [self.retry, self.edit, self.prefill, self.undo, self.undo_and_restore] * (len(path) > 1)
        moves += [self.turn] * 3 * any(len(node.children) > 1 for node in path)
        moves += [self.go_on] * 3 * (not path[-1].finished)
        self.log.append((move := self.random.choice(moves)).__name__)
        move()
        self.check()

    def check(self):
        path, visitor = self.path, self.visitor
        pagers = [f"{node.shown + 1}/{len(node.children)}" for node in path if len(node.children) > 1]
        visitor.sees([node.message for node in path[1:]], [node.reply for node in path[1:]], pagers)
        expect(visitor.page.locator(".author")).to_have_text([node.model for node in path[1:]])
        expect(visitor.box).to_have_value(self.draft)
        expect(visitor.page.get_by_label("Model", exact=True)).to_have_value(self.model)
        expect(visitor.chats).to_have_count(min(len(path) - 1, 1))

    def word(self):
        self.words += 1
        return f"w{self.words}"

    def request(self, start, index, message, prefix="", fates=FATES):
        """Returns the turn that the request leaves, if any."""
        [fate] = self.random.choices(list(fates), list(fates.values()))
        self.log.append(fate)
        visitor, model = self.visitor, self.models[self.model]
        model.endless, text = fate != "finishes", f"{prefix}R{len(model.prompts) + 1};"
        if fate == "unsent":
            self.line.cut()
            start()
            expect(visitor.refusal).to_contain_text("The connection was lost")
            self.line.up = True
            return None
        if fate == "stopped at once":
            model.free.clear()
            asked = len(model.prompts)
            start()
            wait_until(lambda: visitor.page.evaluate("true") and len(model.prompts) > asked)
            visitor.page.keyboard.press("Escape")
            expect(visitor.button("Send")).to_be_visible()
            model.free.set()
            return None
        start()
        expect(visitor.replies.nth(index)).to_contain_text(text)
        {"stopped": visitor.button("Stop").click, "reloaded": self.reload, "cut": self.line.cut}.get(fate, int)()
        visitor.wait_for_end(index + 1)
        self.line.up = True
        reply = visitor.replies.last.inner_text()
        assert re.fullmatch(f"{text}z*", reply)
        said = [part for node in self.path[1 : index + 1] for part in (node.message, node.reply)]
        assert re.findall(r"\n([^<]*)(?:<\|im_end\|>|\Z)", model.prompts[-1]) == [*said, message, prefix]
        return Node(message, reply, self.model, fate == "finishes")

    def add(self, index, node):
        if node:
            (parent := self.path[index]).children.append(node)
            parent.shown = len(parent.children) - 1
        elif self.visitor.button("Cancel").count():  # an edit that came to nothing is open again
            self.visitor.button("Cancel").click()

    def any_turn(self):
        index = self.random.randrange(len(self.path) - 1)
        return index, self.path[index + 1]

    def send(self):
        index, word = len(self.path) - 1, self.word()
        fates = {fate: weight for fate, weight in FATES.items() if fate != "stopped at once"}
        self.add(index, node := self.request(lambda: self.visitor.send(word), index, word, fates=fates))
        self.draft = "" if node else word

    def retry(self):
        index, old = self.any_turn()
        button = self.visitor.turns.nth(index).get_by_role("button", name="Retry")
        self.add(index, self.request(button.click, index, old.message))

    def edit(self):
        (index, _), word = self.any_turn(), self.word()
        self.add(index, self.request(lambda: self.visitor.edit(index, word), index, word))

    def prefill(self):
        (index, old), word = self.any_turn(), self.word()
        self.add(index, self.request(lambda: self.visitor.edit(index, word, "Edit reply"), index, old.message, word))

    def go_on(self):
        index, old = len(self.path) - 2, self.path[-1]
        node = self.request(self.visitor.button("Continue").click, index, old.message, old.reply)
        if node and node.model == old.model:
            old.reply, old.finished = node.reply, node.finished
        else:
            self.add(index, node)

    def turn(self):
        index, parent = self.random.choice([pair for pair in enumerate(self.path) if len(pair[1].children) > 1])
        step = self.random.choice([step for step in (-1, 1) if 0 <= parent.shown + step < len(parent.children)])
        self.visitor.turns.nth(index).get_by_label("Next version" if step > 0 else "Previous version").click()
        parent.shown += step

    def undo(self):
        *_, parent, last = self.path
        self.visitor.button("Undo").click()
        parent.children = [node for node in parent.children if node.children or node.message != last.message]
        parent.shown = len(parent.children) - 1
        self.draft = "\n\n".join(dict.fromkeys(filter(None, [last.message, self.draft])))

    def undo_and_restore(self):
        self.visitor.button("Undo").click()
        self.visitor.button("Restore").click()

    def choose(self):
        self.model = self.random.choice(list(self.models))
        self.visitor.choose(self.model)

    def type(self):
        self.draft = self.word()
        self.visitor.box.fill(self.draft)

    def reload(self):
        self.visitor.page.reload()


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_the_page_agrees_with_a_model_of_it(serve, line_to, new_visitor, seed):
    models = {"first": Talker(), "second": Talker()}
    line = line_to(serve(models))
    walk = Walk(new_visitor().open(line.url), line, models, seed)
    try:
        for _ in range(STEPS):
            walk.step()
    finally:
        print(*walk.log, sep=", ")  # pytest shows it after a failure

"""A visitor at the Compare tab."""

import re

from playwright.sync_api import expect

from tests.page.visitor import wait_until

# Keeps a copy of every answer that the page's scripts fetch, streams included.
_RECORDER = """
window.received = "";
const plainFetch = window.fetch;
window.fetch = async (...request) => {
    const response = await plainFetch(...request);
    const reader = response.clone().body?.pipeThrough(new TextDecoderStream()).getReader();
    (async () => {
        for (let part; reader && !(part = await reader.read()).done; ) window.received += part.value;
    })().catch(() => {});
    return response;
};
"""


class Column:
    def __init__(self, root):
        self.root = root
        self.model = root.locator("header select")
        self.title = root.locator("header h2")
        self.summary = root.locator(".summary")
        self.turns = root.locator(".turn")
        self.reply = root.locator(".reply .text").last
        self.statistics = root.locator(".reply .statistics").last
        self.problem = root.get_by_role("alert")

    def setting(self, label):
        return self.root.get_by_label(label, exact=True)

    def press(self, name):
        self.root.get_by_role("button", name=name, exact=True).last.click()

    def wait_for_end(self, turns, ending="Finished|Reached|Filled|Stopped|Failed"):
        expect(self.turns).to_have_count(turns)
        expect(self.statistics).to_contain_text(re.compile(ending))

    def copy(self):
        page = self.root.page
        page.evaluate("navigator.clipboard.writeText('nothing was copied')")
        self.press("Copy reply")
        wait_until(lambda: page.evaluate("navigator.clipboard.readText()") != "nothing was copied")
        return page.evaluate("navigator.clipboard.readText()")


class Comparer:
    """Opens `url` with `query`. Its locators are those of whichever view is showing."""

    def __init__(self, visitor, url, query="", *, record=False):
        self.visitor, self.page = visitor, visitor.page
        if record:
            self.page.add_init_script(_RECORDER)
        self.tab = self.page.locator("#compare-tab")
        self.board = self.tab.locator(".board:visible")
        self.box = self.board.get_by_label("Message", exact=True)
        self.refusal = self.board.locator(".composer").get_by_role("alert")
        self.columns = self.board.locator(".column-of")
        self.a, self.b, self.c, self.d = (Column(self.columns.nth(index)) for index in range(4))
        self.ratings = self.tab.locator(".leaderboard tbody tr")
        self.page.goto(f"{url}?tab=compare{query}")
        expect(self.tab.get_by_role("radiogroup", name="View")).to_be_visible()

    def show(self, view):
        self.tab.get_by_role("radio", name=view).check()

    def button(self, name):
        return self.tab.get_by_role("button", name=name, exact=True)

    def send(self, text):
        expect(self.button("Send")).to_be_visible()  # Enter does nothing while any column is being written
        self.box.fill(text)
        self.box.press("Enter")

    def ask(self, text):
        """Send, and wait for every reply."""
        count = self.a.turns.count()
        self.send(text)
        self.a.wait_for_end(count + 1)
        expect(self.button("Send")).to_be_visible()

    def take_received(self):
        """What the server has sent since the last call."""
        return self.page.evaluate("() => { const text = received; received = ''; return text; }")

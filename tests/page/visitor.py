"""A person at the page, and the browser they use."""

import asyncio
import os
import re
import shutil
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE_SECONDS = 30
PHONE = {"viewport": {"width": 390, "height": 760}, "has_touch": True, "is_mobile": True}
_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# Names for the tests' own servers, which then look to the browser like other sites.
_FLAGS += ["--no-proxy-server", "--host-resolver-rules=MAP *.test 127.0.0.1, MAP *.hf.space 127.0.0.1"]
# The address bar's pop-ups cost a second of CPU for each visitor.
_UNWANTED = ["WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "PreloadTopChromeWebUI"]
# The flag replaces Playwright's own, so it repeats the features that call out or change how a page loads.
_UNWANTED += ["AimEnabled", "LensOverlay", "MediaRouter", "NetworkTimeServiceQuerying", "OptimizationHints"]
_UNWANTED += ["PreconnectToSearch", "HttpsUpgrades", "HttpsFirstBalancedModeAutoEnable", "PaintHolding"]
_UNWANTED += ["AvoidUnnecessaryBeforeUnloadCheckSync", "DestroyProfileOnBrowserClose", "ThirdPartyStoragePartitioning"]
_FLAGS += [f"--disable-features={','.join(_UNWANTED)}"]


def launch_chromium(playwright):
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Browser tests need chromium on PATH.")
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    return playwright.chromium.launch(executable_path=path, args=_FLAGS)


def node_module(path):
    if not (file := Path(__file__).parents[2] / "node_modules" / path).exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("This test needs `npm ci`.")
    return file.read_text(encoding="utf-8")


@contextmanager
def shared_chromium():
    """Yields a context manager that lends the browser. `asyncio.run` works only while it is not lent."""
    with sync_playwright() as playwright:
        browser, loop = launch_chromium(playwright), asyncio.get_running_loop()

        @contextmanager
        def lend():
            asyncio._set_running_loop(loop)
            try:
                yield browser
            finally:
                asyncio._set_running_loop(None)

        asyncio._set_running_loop(None)  # Playwright leaves its loop marked as running between calls
        try:
            yield lend
        finally:
            asyncio._set_running_loop(loop)
            browser.close()


def wait_until(condition, seconds=PATIENCE_SECONDS):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def expect_on_screen(locator):
    """Whole, and without scrolling, also from inside a frame."""
    expect(locator).to_be_in_viewport(ratio=0.99)


class Visitor:
    def __init__(self, context):
        self.page = page = context.new_page()
        self.requests, self.script_errors = [], []
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: self.script_errors.append(str(error)))
        self.box = page.get_by_label("Message", exact=True)
        self.card = page.get_by_label("Model card")
        self.turns = page.locator(".turn")
        self.messages = page.locator(".turn .bubble")
        self.replies = page.locator(".reply .text")
        self.statistics = page.locator(".reply .statistics")
        self.refusal = page.locator(".composer").get_by_role("alert")
        self.chats = page.locator(".chat-list .title")
        self.notice = page.locator(".notices-holder")

    def open(self, url):
        self.page.goto(url)
        expect(self.box).to_be_visible()
        return self

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def setting(self, label):
        return self.page.get_by_label(f"number input for {label}")

    def choose(self, model_name):
        self.page.get_by_label("Model", exact=True).click()
        self.page.get_by_role("option", name=model_name, exact=True).click()

    def send(self, text):
        self.box.fill(text)
        if self.page.evaluate("matchMedia('(pointer: coarse)').matches"):  # where Enter makes a new line
            self.button("Send").click()
        else:
            self.box.press("Enter")

    def ask(self, text):
        """Send, and wait for the whole reply."""
        count = self.turns.count()
        self.send(text)
        self.wait_for_end(count + 1)
        return self.replies.last

    def wait_for_end(self, turns, ending="Finished|Reached|Filled|Stopped|Failed"):
        expect(self.turns).to_have_count(turns)
        expect(self.statistics.last).to_contain_text(re.compile(ending))

    def edit(self, index, text, button="Edit message"):
        turn = self.turns.nth(index)
        turn.get_by_label(button).click()
        turn.get_by_role("textbox").fill(text)
        turn.get_by_role("button", name="Save and").click()

    def sees(self, messages, replies, pagers):
        """Once nothing is being written."""
        expect(self.replies).to_have_text(replies)
        expect(self.button("Send")).to_be_visible()
        expect(self.messages).to_have_text(messages)
        expect(self.page.locator(".versions:visible")).to_have_text(pagers)

    def copy(self, name="Copy reply"):
        self.page.evaluate("navigator.clipboard.writeText('nothing was copied')")
        self.button(name).last.click()
        wait_until(lambda: self.page.evaluate("navigator.clipboard.readText()") != "nothing was copied")
        return self.page.evaluate("navigator.clipboard.readText()")

    def on_chat(self, title, action=None):
        """Open a saved chat, or press one of its buttons."""
        row = self.page.get_by_label("Saved chats").get_by_role("listitem").filter(has_text=title)
        row.hover()
        row.get_by_role("button", name=action or title).click()

    def export(self, format_name, everything=False, files=1):
        """The text of each file that is downloaded."""
        downloads = []
        self.page.on("download", lambda download: downloads.append(download))
        self.page.locator("#chat").get_by_text("Export all" if everything else "Export", exact=True).click()
        self.page.get_by_role("button", name=format_name).click()
        wait_until(lambda: self.page.evaluate("true") and len(downloads) >= files)  # the call lets events arrive
        return [download.path().read_bytes().decode() for download in downloads]

    def import_file(self, content):
        with self.page.expect_file_chooser() as chooser:
            self.button("Import").click()
        chooser.value.set_files({"name": "chats.jsonl", "mimeType": "text/plain", "buffer": content})

    def stored(self):
        """Every saved chat, as the browser keeps it."""
        keys = "Object.keys(localStorage).filter(key => key.startsWith('terrarium.chats.')).sort()"
        return self.page.evaluate(f"{keys}.map(key => localStorage[key]).join()")

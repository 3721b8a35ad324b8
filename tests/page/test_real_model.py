"""`python app.py` with SmolLM2-135M-Instruct, as a new user meets it."""

import re
import signal

import pytest
from playwright.sync_api import expect

from tests.page.site import running_app

LOAD_MILLISECONDS = 400_000  # a first run downloads the model and compiles the kernels


@pytest.mark.slow
def test_two_turns_then_stop_and_retry(new_visitor):
    with running_app("--model", "smollm2-135m") as (process, url):
        visitor = new_visitor().open(url)
        expect(visitor.card).to_contain_text("135M", timeout=LOAD_MILLISECONDS)
        expect(visitor.card).to_contain_text("8,192 tokens")
        visitor.setting("Temperature").fill("0")

        expect(visitor.ask("What is the capital of France?")).to_contain_text("Paris")
        expect(visitor.ask("And of Italy?")).to_contain_text("Rome")

        visitor.setting("Max new tokens").fill("4000")
        visitor.send("Write a very long story about a snail, in ten chapters.")
        expect(visitor.replies.nth(2)).to_contain_text(re.compile(r"\w+ \w+ \w+"))
        visitor.button("Stop").click()
        visitor.wait_for_end(3, "Stopped")
        stopped = visitor.copy()

        visitor.setting("Max new tokens").fill("24")
        visitor.button("Retry").click()
        visitor.wait_for_end(3, "Reached the token limit")
        expect(visitor.statistics.last).to_contain_text(
            re.compile(r"^24 tokens[\d,.]+ tokens/s[\d.]+ s to first token")
        )
        shorter, longer = sorted([stopped, visitor.copy()], key=len)
        assert longer.startswith(shorter)  # greedy, so the retry tells the same story
        assert all(request.startswith(url) for request in visitor.requests)

        process.send_signal(signal.SIGINT)  # with the page still open
        assert process.wait(30) == 0
        assert "Traceback" not in process.stdout.read()

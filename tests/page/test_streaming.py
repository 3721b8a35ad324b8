"""Stopping, leaving, other visitors, and keeping up with a fast model."""

import time

import pytest
from playwright.sync_api import expect

from engines import Sampling
from tests.page.site import Model, last_message
from tests.page.visitor import wait_until

ROOMY = {"context_length": 100_000, "defaults": Sampling(max_tokens=50_000)}


def endless_unless_short(prompt):
    message = last_message(prompt)
    return "Done." if message == "short" else f"{message} " * 5000


def slow_model():
    """Its replies outlast any test, so whatever ends one is not the model."""
    return Model(endless_unless_short, {**ROOMY, "seconds_per_step": 0.02})


def test_stop_ends_the_work_and_keeps_the_partial_reply(visit):
    model = slow_model()
    visitor = visit({"slow": model})
    visitor.send("words")
    expect(visitor.replies).to_contain_text("words")
    model.engine.scheduler.runner.seconds_per_step = 0.4  # or the updates starve a busy machine's clicks
    visitor.send("too early")
    expect(visitor.box).to_have_value("too early")

    visitor.button("Stop").click()
    visitor.wait_for_end(1, "Stopped")
    wait_until(lambda: not model.engine.scheduler.busy)
    partial = visitor.copy()
    assert ("words " * 5000).startswith(partial)
    expect(visitor.statistics).to_contain_text(f"{len(partial):,} tokens")

    model.engine.scheduler.runner.seconds_per_step = 0.02
    expect(visitor.ask("short")).to_have_text("Done.")
    assert f"assistant\n{partial}<|im_end|>" in model.prompts[-1]

    # Enter straight after Stop, before the server has answered either that or the request itself.
    visitor.box.evaluate("""box => {
        const press = (key) => box.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
        box.value = "again"; press("Enter"); press("Escape");
        box.value = "short"; press("Enter");
    }""")
    visitor.wait_for_end(4, "Finished")
    expect(visitor.statistics.nth(2)).to_contain_text("Stopped")
    expect(visitor.page.get_by_role("alert")).to_have_count(0)


@pytest.mark.slow
def test_stop_during_a_long_prefill(visit):
    model = Model("Hi", {**ROOMY, "seconds_per_step": 0.25})
    visitor = visit({"slow": model})
    visitor.send("x" * 20_000)
    wait_until(lambda: model.engine and model.engine.scheduler.runner.steps)
    expect(visitor.turns).to_contain_text("Reading the conversation")

    visitor.button("Stop").click()
    visitor.wait_for_end(1, "Stopped")
    wait_until(lambda: not model.engine.scheduler.busy)
    assert model.prompts == []  # it never reached the end of the prompt

    expect(visitor.ask("short")).to_have_text("Hi")
    assert "xxx" not in model.prompts[-1]
    expect(visitor.page.get_by_role("alert")).to_have_count(0)


@pytest.mark.slow
def test_a_reload_ends_the_work_and_keeps_the_partial_reply(visit):
    model = slow_model()
    visitor = visit({"slow": model})
    visitor.send("words")
    expect(visitor.replies).to_contain_text("words")
    visitor.page.reload()
    expect(visitor.turns.get_by_role("alert")).to_contain_text("did not complete")
    wait_until(lambda: not model.engine.scheduler.busy)
    expect(visitor.ask("short")).to_have_text("Done.")
    assert "assistant\nwords" in model.prompts[-1]


@pytest.mark.slow
def test_visitors_neither_see_nor_stop_nor_wait_for_each_other(serve, new_visitor):
    model = slow_model()
    url = serve({"slow": model})
    first, second = new_visitor().open(url), new_visitor().open(url)
    first.send("my word is plum")
    expect(first.replies).to_contain_text("plum")

    model.engine.scheduler.runner.seconds_per_step = 0.4  # or two streaming pages starve a busy machine's clicks
    second.send("pear")
    expect(second.replies).to_contain_text("pear pear")
    second.button("Stop").click()
    second.wait_for_end(1, "Stopped")
    assert "plum" not in second.page.content() + second.copy() + model.prompts[-1]
    exported = second.export("ShareGPT", everything=True)[0]
    assert "pear pear" in exported
    assert "plum" not in exported + second.stored()
    assert "plum" not in second.page.request.get(f"{url}config").text()

    model.engine.scheduler.runner.seconds_per_step = 0.2
    so_far = first.replies.inner_text().strip()
    expect(first.replies).to_contain_text(("my word is plum " * 5000)[: len(so_far) + 8])
    assert "pear pear" not in first.page.content()

    second.send("fig")
    expect(second.replies.last).to_contain_text("fig")
    second.button("New chat").click()
    expect(second.turns).to_have_count(0)
    first.page.close()
    wait_until(lambda: not model.engine.scheduler.busy)


@pytest.mark.slow
def test_a_fast_reply_is_merged_into_few_updates_and_ends_exact(visit):
    lines = [f"Line {number:03} of it" for number in range(125)]
    text = "".join(f"{line}\n\n" for line in lines)
    assert len(text) == 2000
    visitor = visit({"fast": Model(text, {**ROOMY, "seconds_per_step": 0.002})})
    visitor.page.evaluate("""() => {
        window.lengths = new Set();
        const transcript = document.querySelector(".transcript");
        new MutationObserver(() => lengths.add(transcript.querySelector(".text").textContent.length))
            .observe(transcript, { subtree: true, childList: true, characterData: true });
    }""")
    started = time.monotonic()
    reply = visitor.ask("go")
    seconds = time.monotonic() - started

    # A slower machine only loosens the upper bound.
    assert 2 < visitor.page.evaluate("lengths.size") <= seconds * 10 + 4
    assert reply.locator("p").all_text_contents() == lines
    expect(reply.locator("p").last).to_be_in_viewport()
    assert visitor.copy() == text


@pytest.mark.slow
def test_the_view_stays_where_a_reader_put_it(visit):
    crawl = 0.5
    options = {**ROOMY, "seconds_per_step": crawl, "reasoning_markers": ("<think>", "</think>")}
    model = Model("<think>" + "line\n\n" * 8000, options)
    visitor = visit({"long": model})
    visitor.send("go")
    wait_until(lambda: model.prompts)
    log, runner = visitor.page.get_by_role("log"), model.engine.scheduler.runner
    lines, summary = visitor.replies.locator("p"), visitor.replies.locator("summary")

    def let_it_grow(more=20, meanwhile=lambda: None):
        """In a burst: on a busy machine, a page that gets updates without pause falls ever further behind."""
        runner.seconds_per_step = 0.002
        meanwhile()
        last = runner.steps // len("line\n\n") + more
        wait_until(lambda: runner.steps > (last + 3) * len("line\n\n"))
        runner.seconds_per_step = crawl
        expect(lines.nth(last)).to_be_attached()

    let_it_grow(40)
    log.hover()
    let_it_grow(meanwhile=lambda: visitor.page.mouse.wheel(0, -100_000))
    assert log.evaluate("log => log.scrollHeight - log.scrollTop > 2 * log.clientHeight")
    visitor.page.mouse.wheel(0, -100_000)  # the first may end short of the top, by an update that was being drawn
    expect(summary).to_be_in_viewport()
    let_it_grow()
    expect(summary).to_be_in_viewport()

    summary.click()
    let_it_grow()
    expect(lines.first).to_be_hidden()

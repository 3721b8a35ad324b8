"""The side-by-side view, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from engines import Sampling, SourceError
from tests.page.comparer import Comparer
from tests.page.site import Model, last_message, running_app
from tests.page.test_streaming import ROOMY
from tests.page.visitor import wait_until


def endless_model():
    """Repeats a message for longer than any test, unless it ends with a full stop. Slowly, to spare the browser."""

    def reply(prompt):
        message = last_message(prompt)
        return message if message.endswith(".") else f"{message} " * 5000

    return Model(reply, {**ROOMY, "seconds_per_step": 0.15})


def expect_to_grow(reply):
    expect(reply).not_to_have_text(reply.inner_text())


@pytest.fixture
def compare(serve, new_visitor, tmp_path):
    return lambda models, query="": Comparer(new_visitor(), serve(models, data_dir=tmp_path), query)


@pytest.mark.slow
def test_a_failing_column_leaves_the_others_and_stop_and_retry_work(compare):
    attempts = []

    def fails_once(report, reserve):
        attempts.append(1)
        if len(attempts) == 1:
            raise SourceError("The hub cannot be reached.")

    slow = endless_model()
    models = {"slow": slow, "absent": Model("Here now.", on_load=fails_once), "broken": Model("So far\0")}
    visitor = compare(models, "&model=slow&model=absent&model=broken&model=slow")
    expect(visitor.columns).to_have_count(4)
    expect(visitor.button("Add column")).to_be_disabled()
    visitor.send("words")
    expect(visitor.b.problem).to_have_text("The hub cannot be reached.")
    visitor.c.wait_for_end(1, "Failed")
    expect(visitor.c.reply).to_have_text("So far")

    expect(visitor.d.reply).to_contain_text("words")
    visitor.d.press("Stop this column")
    visitor.d.wait_for_end(1, "Stopped")
    expect_to_grow(visitor.a.reply)
    visitor.button("Stop").click()
    visitor.a.wait_for_end(1, "Stopped")
    wait_until(lambda: not slow.engine.scheduler.busy)
    partials = [visitor.a.copy(), visitor.d.copy()]
    expect(visitor.a.statistics).to_contain_text(re.compile(rf"^{len(partials[0])} tokens[\d.,]+ tokens/s"))

    visitor.b.press("Retry")
    expect(visitor.b.reply).to_have_text("Here now.")
    visitor.b.wait_for_end(1, "Finished")
    assert len(slow.prompts) == 2

    visitor.ask("OK.")
    histories = [prompt.split("assistant\n")[1].partition("<|im_end|>")[0] for prompt in slow.prompts[2:]]
    assert sorted(histories) == sorted(partials)  # each column has its own conversation
    visitor.button("Retry all").click()
    wait_until(lambda: len(slow.prompts) == 6)
    visitor.d.wait_for_end(2, "Finished")


@pytest.mark.slow
def test_settings_are_per_column_or_linked_and_travel_in_a_link(compare, new_visitor):
    digits = Model("0123456789", {"defaults": Sampling(temperature=0.3)})
    visitor = compare({"digits": digits, "other": Model()})
    expect(visitor.b.model).to_have_value("other")
    expect(visitor.button("Remove column")).to_have_count(0)
    visitor.b.model.select_option("digits")
    visitor.button("Settings").click()
    visitor.a.setting("Max new tokens").fill("3")
    visitor.b.setting("System prompt").fill("Be a 猫 & purr=1")
    visitor.b.setting("Seed").fill("many")
    visitor.send("count")
    expect(visitor.refusal).to_contain_text("Column B: seed must be a whole number")
    expect(visitor.box).to_have_value("count")
    visitor.b.setting("Seed").fill("123456789012345678")
    visitor.ask("count")
    expect(visitor.board.locator(".reply .text")).to_have_text(["012", "0123456789"])
    assert sorted("Be a 猫" in prompt for prompt in digits.prompts) == [False, True]
    expect(visitor.b.setting("Temperature")).to_have_value("0.3")

    visitor.button("Copy link").click()
    expect(address := visitor.tab.get_by_label("Link to this setup")).to_be_visible()
    url, _, query = address.input_value().partition("?tab=compare")
    friend = Comparer(new_visitor(), url, query)
    expect(friend.box).to_have_value("count")
    expect(friend.a.summary).to_have_text("Temperature 0.3 · up to 3 tokens")
    expect(friend.b.summary).to_have_text(
        "Temperature 0.3 · up to 512 tokens · seed 123456789012345678 · system prompt"
    )
    expect(friend.b.setting("System prompt")).to_have_value("Be a 猫 & purr=1")

    visitor.tab.get_by_label("Link settings").check()
    expect(visitor.b.setting("Max new tokens")).to_have_value("3")
    visitor.b.setting("Max new tokens").fill("4")
    visitor.button("Add column").click()
    visitor.button("Retry all").click()
    expect(visitor.board.locator(".reply .text")).to_have_text(["0123", "0123"])

    visitor.a.press("Remove column")
    visitor.box.fill("a draft")
    visitor.page.reload()
    expect(visitor.box).to_have_value("a draft")
    expect(visitor.a.reply).to_have_text("0123")
    expect(visitor.b.model).to_have_value("other")
    visitor.ask("again")
    expect(visitor.b.reply).to_have_text("Hell")


@pytest.mark.slow
def test_text_is_shown_as_written_in_every_view(compare):
    markers = {"reasoning_markers": ("<think>", "</think>")}
    models = {
        "talker": Model(last_message, {**ROOMY, **markers}),
        "drafter": Model(lambda prompt: prompt, {**ROOMY, "kind": "base", "seconds_per_step": 0.0005}),
    }
    visitor = compare(models)
    url = visitor.page.url.partition("?")[0]
    markup = f'Tea is $3 and cake is $5 2*3*4 <img src="{url}fetched"> ![a]({url}fetched) <form> ${{7*7}} a🦊猫'
    reasoning = "<think>hm</think> a <unk> List<int>\n\n    indented <think>unclosed"

    visitor.ask(markup)
    assert visitor.a.reply.inner_text() == visitor.b.reply.inner_text() == markup
    visitor.ask(reasoning)
    for part in ("a <unk> List<int>", "unclosed"):
        expect(visitor.a.reply.get_by_text(part)).to_be_visible()
    assert visitor.a.copy() == visitor.b.reply.inner_text() == reasoning
    visitor.ask(long := "".join(f"Line {number:03} of it\n\n" for number in range(125)))
    assert visitor.a.copy() == visitor.b.copy() == long
    expect(visitor.a.reply.locator("p").last).to_be_in_viewport()

    visitor.show("Blind battle")
    visitor.ask(markup + reasoning)
    assert visitor.a.reply.inner_text() == visitor.b.reply.inner_text() == visitor.a.copy() == markup + reasoning
    expect(visitor.tab.locator(".turn :is(img, form, a)")).to_have_count(0)
    requests = visitor.visitor.requests
    assert [request for request in requests if "fetched" in request or not request.startswith(url)] == []

    visitor.page.set_viewport_size({"width": 360, "height": 740})
    for view in ("Blind battle", "Side by side"):
        visitor.show(view)
        expect(visitor.box).to_be_in_viewport(ratio=1)
        assert visitor.page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.slow
def test_two_visitors_never_see_stop_or_wait_for_each_other(serve, new_visitor, tmp_path):
    models = {"one": endless_model(), "two": endless_model()}
    url = serve(models, data_dir=tmp_path)
    first, second = (Comparer(new_visitor(), url, record=True) for _ in range(2))
    first.show("Blind battle")
    first.ask("plum.")
    first.button("Tie").click()
    expect(first.button("Next battle")).to_be_visible()
    first.show("Side by side")
    first.send("plum is my word")
    expect(first.b.reply).to_contain_text("plum")

    second.send("quince")
    expect(second.b.reply).to_contain_text("quince")
    second.button("Stop").click()
    second.b.wait_for_end(1, "Stopped")
    second.show("Blind battle")
    second.ask("quince.")
    second.show("Leaderboard")
    expect(second.ratings).to_have_count(2)
    received = second.take_received()
    assert "quince" in received
    assert not re.search(r"\bplum", received + second.page.content() + second.page.request.get(f"{url}config").text())

    expect_to_grow(first.b.reply)
    assert "quince" not in first.take_received() + first.page.content()
    first.page.reload()
    expect(first.b.problem).to_contain_text("did not complete")
    expect(first.b.reply).to_contain_text("plum")
    wait_until(lambda: not any(model.engine.scheduler.busy for model in models.values()))


@pytest.mark.slow
def test_stop_during_a_long_prefill_then_send_again(compare):
    models = {name: Model("Hi", {**ROOMY, "seconds_per_step": 0.1}) for name in ("one", "two")}
    visitor = compare(models)
    for view in ("Side by side", "Blind battle"):
        visitor.show(view)
        visitor.send("x" * 20_000)
        expect(visitor.b.turns).to_contain_text("Reading the conversation")
        visitor.button("Stop").click()
        expect(visitor.button("Send")).to_be_visible()
        wait_until(lambda: not any(model.engine.scheduler.busy for model in models.values()))
        visitor.ask("short")
        expect(visitor.b.reply).to_have_text("Hi")
        expect(visitor.board.get_by_role("alert")).to_have_count(0)
    assert not any("xxx" in prompt for model in models.values() for prompt in model.prompts)


@pytest.mark.slow
def test_two_real_models_stream_at_the_same_time(new_visitor, tmp_path):
    with running_app("--model", "smollm2-135m", "--model", "gpt2", "--data-dir", str(tmp_path)) as (_, url):
        visitor = Comparer(new_visitor(), url, "&temperature=0&max_tokens=60&prompt=What is the capital of France?")
        expect(visitor.box).to_have_value("What is the capital of France?")
        visitor.button("Send").click()
        expect(visitor.button("Send")).to_be_visible(timeout=400_000)  # a first run downloads and compiles
        expect(visitor.a.reply).to_contain_text("Paris")
        expect(visitor.b.root.locator(".author")).to_have_text("GPT-2")

        visitor.board.evaluate("""board => {
            window.lengths = [];
            const texts = () => [...board.querySelectorAll(".turn:nth-child(2) .text")];
            new MutationObserver(() => lengths.push(texts().map((text) => text.textContent.length)))
                .observe(board, { subtree: true, childList: true, characterData: true });
        }""")
        visitor.ask("Write a very long story about a snail, in ten chapters. Once upon a time")
        *seen, final = visitor.page.evaluate("lengths")
        assert any(0 < first < final[0] and 0 < second < final[1] for first, second in seen)
        for column in (visitor.a, visitor.b):
            expect(column.statistics).to_contain_text(re.compile(r"^60 tokens[\d,.]+ tokens/s"))

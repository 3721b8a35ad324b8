"""A turn's versions, replies that go on from a start, and the ways from a reply to the other tabs."""

import json
import re

import pytest
from playwright.sync_api import expect

from engines import Sampling
from hosting.limits import Limits
from tests.page.caller import Caller
from tests.page.comparer import Column
from tests.page.site import Model, last_message
from tests.page.talker import Talker
from tests.page.test_exports import TREE, chain, chatgpt, open_webui
from tests.support.scripted import CHATML

OPEN = "<|im_start|>assistant\n"
THINKS = {"reasoning_markers": ("<think>", "</think>")}


def reciting(text, **options):
    """Goes on with `text` from wherever the reply has got to."""
    return Model(lambda prompt: text[len(prompt.rpartition(OPEN)[2]) :], options)


def test_retry_and_edit_keep_what_was_there(visit):
    visitor = visit({"talker": (model := Talker())})
    visitor.ask("one")
    visitor.ask("two")
    visitor.button("Retry").click()
    visitor.sees(["one", "two"], ["R1;", "R3;"], ["2/2"])
    visitor.edit(0, "uno")
    visitor.sees(["uno"], ["R4;"], ["2/2"])
    visitor.button("Previous version").click()
    visitor.sees(["one", "two"], ["R1;", "R3;"], ["1/2", "2/2"])
    visitor.button("Retry from here").click()
    visitor.sees(["one"], ["R5;"], ["3/3"])

    visitor.page.reload()
    visitor.button("Previous version").dblclick()  # this button is meant to be pressed in a run
    visitor.button("Previous version").last.click()
    visitor.sees(["one", "two"], ["R1;", "R2;"], ["1/3", "1/2"])
    [shown] = map(json.loads, visitor.export("OpenAI messages"))
    assert [message["content"] for message in shown["messages"]] == ["one", "R1;", "two", "R2;"]
    assert not re.search("R[345];|earlier|later", *visitor.export("ShareGPT"))
    visitor.ask("three")
    assert re.findall(r"R\d", model.prompts[-1]) == ["R1", "R2"]


def test_continue_goes_on_in_place_and_an_edited_start_makes_a_version(visit):
    model = reciting("The fern unfurls.", defaults=Sampling(max_tokens=10))
    visitor = visit({"poet": model, "other": reciting("The fern unrolls.")})
    visitor.ask("go")
    visitor.sees(["go"], ["The fern u"], [])
    visitor.button("Continue").click()
    visitor.sees(["go"], ["The fern unfurls."], [])
    assert model.prompts[-1] == f"{model.prompts[0]}The fern u"
    expect(visitor.button("Continue")).to_have_count(0)

    visitor.edit(0, "A", "Edit reply")
    visitor.sees(["go"], ["Ahe fern un"], ["2/2"])
    expect(visitor.statistics).to_contain_text("From a given start")
    visitor.choose("other")
    visitor.button("Continue").click()
    visitor.sees(["go"], ["Ahe fern unrolls."], ["3/3"])  # what the first model wrote keeps its name


@pytest.mark.parametrize(
    ("prefix", "text"),
    [("<think>\nmo", "<think>\nmo+"), ("mo", "<think>\nmo+"), ("<think></think>A", "<think></think>A+")],
)
def test_a_start_is_recorded_as_the_model_read_it(serve, prefix, text):
    model = Model("+", {**THINKS, "template": CHATML + "{{ '<think>\n' }}"})
    with Caller.at(serve({"thinker": model})) as caller:
        assert caller.reply(prefix=prefix)["turns"]["A"]["record"]["reply"]["text"] == text
    assert model.prompts[-1].endswith(OPEN + text[:-1])


@pytest.mark.parametrize(("thinking", "prefix"), [("on", "The answer"), ("off", "<think>hm")])
def test_a_reply_goes_on_as_it_began_whatever_the_switch_says(serve, thinking, prefix):
    model = Model("+", {**THINKS, "template": CHATML + "{% if enable_thinking is not false %}<think>{% endif %}"})
    with Caller.at(serve({"thinker": model})) as caller:
        shown = caller.reply(prefix=prefix, setup={"thinking": thinking})["turns"]["A"]
    assert (shown["record"]["reply"]["text"], model.prompts[-1].rpartition(OPEN)[2]) == (f"{prefix}+", prefix)


def test_a_long_start_keeps_its_message_or_is_refused(serve):
    url = serve({"small": Model("+", {"context_length": 256})}, limits=Limits(history_characters=1000))
    with Caller.at(url) as caller:
        reply = caller.reply(message="m" * 30, prefix="p" * 200)["turns"]["A"]["record"]["reply"]
        assert (reply["text"], reply["statistics"]["dropped_characters"]) == ("p" * 200 + "+", 0)
        assert "context" in caller.reply(prefix="p" * 300)["refusal"]
        assert "limit of 1,000 characters" in caller.reply(prefix="p" * 1001)["refusal"]


@pytest.mark.slow
def test_only_a_template_that_allows_it_has_a_thinking_switch(visit):
    closed = "{% if enable_thinking is false %}<think></think>{% endif %}"
    model, plain = Model(options={**THINKS, "template": CHATML + closed}), Model()
    visitor = visit({"thinker": model, "plain": plain})
    switch = visitor.page.get_by_role("checkbox", name="Thinking")
    expect(switch).to_be_checked()
    visitor.ask("a")
    switch.uncheck()
    visitor.ask("b")
    assert [prompt.endswith("</think>") for prompt in model.prompts] == [False, True]
    assert "thinking=off" in visitor.copy("Copy link")

    visitor.button("Open the prompt in Compare").last.click()
    column = Column(visitor.page.get_by_label("Column A"))
    expect(column.summary).to_contain_text("thinking off")
    visitor.button("Settings").click()
    switch.check()  # the other column has none
    visitor.button("Send").click()
    column.wait_for_end(2)
    assert model.prompts[-1].endswith(OPEN)

    visitor.page.get_by_role("tab", name="Chat").click()
    visitor.choose("plain")
    expect(switch).to_have_count(0)
    expect(visitor.page.locator("#chat .turn")).to_have_count(2)


@pytest.mark.slow
def test_a_reply_opens_in_the_playground_and_its_prompt_in_compare(visit):
    first, second = Model(lambda prompt: f"<{last_message(prompt)}>"), Model()
    visitor = visit({"second": second, "first": first})
    page = visitor.page
    visitor.choose("first")
    page.get_by_label("System prompt").fill("Be brief.")
    visitor.ask("one")
    visitor.ask("two")
    asked = first.prompts[-1]
    visitor.choose("second")
    page.get_by_label("System prompt").fill("Typed since.")

    visitor.button("Open in the Playground").last.click()
    playground = page.locator("#playground-tab")
    expect(playground.get_by_role("textbox", name="Text", exact=True)).to_have_value(f"{asked}<two>")
    expect(playground.locator(".playground .figures")).to_contain_text("Perplexity")
    expect(playground.get_by_label("Model", exact=True)).to_have_value("first")

    page.get_by_role("tab", name="Chat", exact=True).click()
    visitor.button("Open the prompt in Compare").last.click()
    visitor.button("Send").click()
    for name in "AB":
        Column(page.get_by_label(f"Column {name}")).wait_for_end(2)
    assert first.prompts[-1] == second.prompts[-1] == asked

    (box := page.locator("#compare-tab").get_by_role("textbox", name="Message")).fill("a draft")
    page.get_by_role("tab", name="Chat", exact=True).click()
    visitor.button("Open the prompt in Compare").first.click()
    expect(box).to_have_value("one")
    visitor.button("Restore").click()
    expect(box).to_have_value("a draft")
    expect(page.locator("#compare-tab .turn")).to_have_count(4)


@pytest.mark.slow
@pytest.mark.parametrize("export", [chatgpt, open_webui])
def test_another_apps_export_opens_with_its_branches_whatever_its_size(visit, export):
    visitor = visit({"chat": Model()}, limits=Limits(upload_bytes=4000))
    visitor.import_file(json.dumps([export(TREE, "a2")]).encode())
    visitor.sees(["q1", "q2"], ["a1", "a2"], ["1/3", "1/2"])
    visitor.button("Next version").first.click()
    visitor.sees(["q3", "q4"], ["a4", "a6"], ["2/3"])

    before, many = visitor.stored(), [export(chain("q1", "a1"))] * 30
    for content, cause in (
        (json.dumps([*many, {"mapping": 5}]), "entry 31"),
        (json.dumps(many)[:-1], "cannot be read as JSON"),
    ):
        visitor.import_file(content.encode())
        expect(visitor.notice.get_by_role("alert")).to_contain_text(cause)
        assert visitor.stored() == before
    visitor.import_file(json.dumps([*many, export(chain("q" * 3000)), *many]).encode())
    expect(visitor.notice).to_contain_text("Imported 60 chats from chats.jsonl. Left out 1 chat.")
    expect(visitor.chats).to_have_count(61)


@pytest.mark.slow
def test_an_export_may_have_many_chats_and_one_that_is_too_long(visit):
    visitor = visit({"chat": Model()}, limits=Limits(history_characters=1000))
    visitor.setting("Temperature").fill("1.5")
    mentions = open_webui(chain("q1", "a1"), a1={"content": "Use <think> so"})
    long = open_webui(chain("q1", "a1"), a1={"content": "x" * 1001})
    visitor.import_file(json.dumps([*[mentions] * 600, long]).encode())
    expect(visitor.notice).to_contain_text(re.compile("Imported 600 chats.*entry 601.*limit of 1,000 characters"))
    expect(visitor.replies.locator("p")).to_have_text(["Use <think> so"])
    expect(visitor.setting("Temperature")).to_have_value("1.5")


@pytest.mark.slow
def test_an_export_fills_only_the_room_that_the_browser_has(visit):
    visitor = visit({"chat": Model()})
    long = open_webui(chain("q1", "a1"), a1={"content": "x" * 600_000})
    visitor.import_file(json.dumps([long] * 12).encode())
    expect(visitor.notice).to_contain_text("Imported 6 chats from chats.jsonl. The file has 12 chats, but")
    visitor.button("New chat").click()
    visitor.ask("hi")
    expect(visitor.chats).to_have_count(7)

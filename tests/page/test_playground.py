"""The Playground in a browser."""

import json
import re
import time

import pytest
from playwright.sync_api import expect

from engines import BASE_DEFAULTS, Sampling
from hosting.limits import Limits
from tests.page.player import Corpus, Player
from tests.page.site import Model
from tests.page.visitor import wait_until
from tests.support.scripted import END, START

END_TEXT = "<|im_end|>"
ROOMY = {"context_length": 100_000, "defaults": Sampling(max_tokens=50_000).over(BASE_DEFAULTS)}
FAMILY = "👨‍👩‍👧"


@pytest.mark.slow
def test_a_branch_continues_from_the_chosen_token_even_inside_a_character(serve, new_visitor):
    # 猫 is E7 8C AB and 狗 is E7 8B 97, so no text could say "E7 8B so far".
    model = Corpus({f"a 猫{FAMILY}e\u0301!": 0.9, "a 狗 barks": 0.07, "a fox": 0.03})
    url = serve({"first": Model(), "corpus": model})
    player = Player(new_visitor(), url, "model=corpus&temperature=0&prompt=a%20")
    player.press("Continue")
    player.wait_for_end()
    assert player.pieces.all_text_contents() == ["a", " ", "猫", FAMILY, "e\u0301", "!", END_TEXT]

    player.choose(2)
    expect(player.inspector).to_contain_text("猫 takes 3 tokens")
    expect(player.alternatives.nth(1)).to_have_text("f3.0%")
    player.press("\\x8C")
    expect(player.alternatives.first).to_have_text("\\x8C92.8%")
    player.alternatives.filter(has_text="\\x8B7.2%").click()
    expect(player.text).to_have_value(f"a 狗 barks{END_TEXT}")
    player.wait_for_end()
    colours = [player.pieces.nth(index).get_attribute("data-likelihood") for index in range(4)]
    assert colours == [None, "0", "2", "0"]  # unscored, certain, 7%, certain

    player.press("Undo")
    expect(player.text).to_have_value(re.compile("^a 猫"))
    player.press("Redo")
    player.page.reload()
    expect(player.pieces.nth(2)).to_have_text("狗")

    # An edit keeps the tokens before it, and the keyboard reaches them.
    player.text.fill("a f")
    expect(player.pieces).to_have_text(["a", " "])
    player.text.press("Home")
    expect(player.inspector).to_contain_text("No probability")
    player.press("Inspect")
    expect(player.pieces.nth(2)).to_have_attribute("data-likelihood", "3")
    expect(player.text).to_have_value("a f")
    player.text.press("Control+Enter")
    expect(player.text).to_have_value(f"a fox{END_TEXT}")


@pytest.mark.slow
def test_text_is_shown_as_written_and_a_fast_model_ends_exact(serve, new_visitor):
    awkward = (
        "1<think>hm</think> a <unk> List<int> Tea is $3 and cake is $5\n\n\t  2*3*4\r\n"
        '<img src="fetched.png"> ![a](fetched.png) <form> ${7*7} {{value}} <think>'
    )
    long = "2" + "".join(f"{number:03} 猫\n" for number in range(250))
    model = Corpus({awkward: 1, long: 1}, 0.002, **ROOMY)
    url = serve({"corpus": model}, limits=Limits(message_characters=300))
    player = Player(visitor := new_visitor(), url)
    player.write("1")
    player.wait_for_end()
    expect(player.text).to_have_value(awkward.replace("\r", "␍") + END_TEXT)
    player.text.press("Control+Home")
    player.page.keyboard.type("x")
    assert visitor.copy("Copy text") == f"x{awkward}{END_TEXT}"
    expect(player.tab.locator(".playground :is(img, form)")).to_have_count(0)
    assert [request for request in visitor.requests if "fetched" in request or not request.startswith(url)] == []

    player.write("x" * 301)
    expect(player.problem).to_contain_text("This text has 301 characters, and the limit is 300")
    expect(player.text).to_have_value("x" * 301)

    player.text.fill("2")
    player.tab.locator(".colours").evaluate("""colours => {
        window.shown = new Set();
        new MutationObserver(() => shown.add(colours.textContent)).observe(colours, { subtree: true, childList: true });
    }""")
    started = time.monotonic()
    player.press("Continue")
    player.wait_for_end()
    shown = player.page.evaluate("[...shown]")
    assert 2 < len(shown) <= (time.monotonic() - started) * 10 + 4  # a slower machine only loosens this
    assert all((long + END_TEXT).startswith(text) for text in shown)  # so never half a character
    expect(player.text).to_have_value(long + END_TEXT)
    expect(player.pieces.last).to_be_in_viewport()
    assert player.text.evaluate("field => field.scrollHeight === field.clientHeight")  # the two layers wrap alike


@pytest.mark.slow
def test_stop_ends_the_work_of_one_visitor_only(serve, new_visitor):
    model = Corpus({"my word is plum " * 2000: 1, "pear " * 5000: 1, "short.": 1}, 1.0, **ROOMY)
    url = serve({"slow": model})
    first, second = Player(new_visitor(), url), Player(new_visitor(), url)
    second.write("long " * 4000)
    wait_until(lambda: model.steps)
    second.press("Stop")
    second.wait_for_end("Stopped")
    wait_until(lambda: not model.engine.scheduler.busy)
    expect(second.text).to_have_value("long " * 4000)

    model.seconds_per_step = 0.03
    first.write("my word is plum")
    second.write("pear")
    expect(second.text).to_have_value(re.compile("^pear pear"))
    second.press("Stop")
    second.wait_for_end("Stopped")
    partial = second.visitor.copy("Copy text")
    assert ("pear " * 5000).startswith(partial)
    expect(second.figures).to_contain_text(f"{len(partial)} tokens")
    second.write("sh")
    expect(second.text).to_have_value(f"short.{END_TEXT}")
    expect(second.problem).to_have_count(0)
    assert "plum" not in second.page.content() + partial

    expect(first.pieces.nth(first.pieces.count() + 10)).to_be_attached()
    first.page.close()
    wait_until(lambda: not model.engine.scheduler.busy)


@pytest.mark.slow
def test_the_chat_prompt_is_what_the_chat_then_sends(serve, new_visitor):
    model = Model("Hi", {"context_length": 256})
    visitor = new_visitor().open(serve({"other": Model(), "small": model}) + "?model=small&system=Be%20brief.")
    visitor.ask("a" * 100)
    visitor.ask("b")
    visitor.box.fill(message := f"What does {END_TEXT} mean?")

    page = visitor.page
    expect(page.locator("#playground-tab")).to_have_count(0)  # the first load does not pay for it
    page.get_by_role("tab", name="Playground").click()
    page.get_by_role("tab", name="Chat prompt").click()
    expect(page.get_by_label("Exact prompt")).to_contain_text("user\nHello!")
    visitor.button("Use the open chat").click()
    expect(page.get_by_label("Exact prompt")).to_contain_text("What does")
    expect(page.locator(".chat-prompt").get_by_role("status")).to_contain_text("the oldest 2 messages")
    text, ids = visitor.copy("Copy prompt"), json.loads(visitor.copy("Copy ids"))
    assert (ids[0], ids.count(END), text.count(END_TEXT)) == (START, 4, 5)  # the one in the message is plain text

    with page.expect_request(lambda request: '"passage"' in (request.post_data or "")) as sent:
        visitor.button("Continue from this prompt").click()
    assert sent.value.post_data_json["passage"]["ids"] == ids
    expect(page.locator(".playground .figures")).to_contain_text("Finished")

    model.prompts.clear()
    page.get_by_role("tab", name="Chat", exact=True).click()
    visitor.ask(message)
    assert model.prompts == [text]


@pytest.mark.slow
def test_a_tap_chooses_a_token_on_a_phone(serve, new_visitor):
    visitor = new_visitor(viewport={"width": 360, "height": 740}, has_touch=True, is_mobile=True)
    player = Player(visitor, serve({"corpus": Corpus({"w" * 100: 1})}), "prompt=w")
    player.press("Continue")
    player.wait_for_end()
    player.pieces.nth(3).tap()
    expect(player.text).not_to_be_focused()  # the keyboard would cover the alternatives
    for part in (player.alternatives.first, player.figures, player.page.get_by_role("tab", name="Status")):
        expect(part).to_be_in_viewport(ratio=1)
    assert player.page.evaluate("document.documentElement.scrollWidth") <= 360

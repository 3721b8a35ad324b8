"""What a model writes is shown as written, and never acts on the page."""

import pytest
from playwright.sync_api import expect

from tests.page.site import Model, last_message
from tests.support.scripted import CHATML


def test_markup_in_a_message_or_a_reply_stays_text(serve, new_visitor):
    url = serve({"echo": Model(last_message)})
    visitor = new_visitor().open(url)
    for text in (
        "Tea is $3 and cake is $5, or $$5 to $$6",
        f'<img src="{url}fetched.png" onerror="document.title = 1"> <form><input></form> <b>x</b>',
        f"![a]({url}fetched.png) [b](javascript:alert(1))",
        "${7*7} {{value}} <script>document.title = 1</script>",
    ):
        reply = visitor.ask(text)
        assert reply.inner_text() == visitor.messages.last.text_content() == text
    expect(visitor.page.locator(".turn :is(img, form, input, a, b, script)")).to_have_count(0)
    assert visitor.page.title() == "Terrarium"
    assert [request for request in visitor.requests if "fetched" in request or not request.startswith(url)] == []

    reply = visitor.ask("- one\n- two\n\n| a |\n|---|\n| 1 |\n\n```c\nif (a<b)\n    go();\n```")
    expect(reply.get_by_role("listitem")).to_have_text(["one", "two"])
    expect(reply.get_by_role("cell")).to_have_text("1")
    assert visitor.copy("Copy code") == "if (a<b)\n    go();\n"


@pytest.mark.slow
def test_reasoning_folds_away_and_nothing_vanishes(visit):
    visitor = visit(
        {
            "usual": Model(last_message, {"reasoning_markers": ("<think>", "</think>")}),
            "odd": Model(last_message, {"reasoning_markers": ("<think>", "<think/>")}),
        }
    )
    for name, closing in (("usual", "</think>"), ("odd", "<think/>")):
        visitor.choose(name)
        reply = visitor.ask(text := f"<think>hm{closing} a <unk> List<int>")
        expect(reply.locator("> p")).to_have_text("a <unk> List<int>")
        expect(reply.get_by_text("hm")).to_be_hidden()
        reply.get_by_text("Reasoning").click()
        expect(reply.get_by_text("hm")).to_be_visible()
        assert visitor.copy() == text

    reply = visitor.ask("<think>never closed")
    expect(reply.get_by_text("never closed")).to_be_visible()
    assert visitor.copy() == "<think>never closed"


@pytest.mark.slow
def test_reasoning_that_the_template_opened_is_shown_saved_and_sent_again(visit):
    options = {"reasoning_markers": ("<think>", "</think>"), "template": CHATML + "{{ '<think>\n' }}"}
    model = Model("moss</think>the fern", options)
    visitor = visit({"thinker": model})

    def expect_apart(reply):
        expect(reply.locator("> p")).to_have_text("the fern")
        expect(reply.locator(".reasoning p")).to_have_text("moss")

    expect_apart(visitor.ask("what grows"))
    visitor.button("New chat").click()
    visitor.on_chat("what grows")
    expect_apart(visitor.replies.last)
    visitor.ask("and then")
    assert "assistant\n<think>\nmoss</think>the fern<|im_end|>" in model.prompts[-1]


@pytest.mark.slow
def test_a_base_model_is_shown_exactly_and_offers_its_formats(visit):
    text = "\n  2*3*4 **x** __init__\n\n\n\tif a <b>:\r\n        # pass  "
    model = Model(text, {"kind": "base"})
    visitor = visit({"chat": Model(), "base": model})
    expect(visitor.card).to_contain_text("Chat model")
    expect(visitor.page.get_by_role("radio")).to_have_count(0)
    visitor.choose("base")
    expect(visitor.card).to_contain_text("continues your text")

    visitor.button("def fibonacci(n):").click()
    visitor.wait_for_end(1)
    assert model.prompts == ["def fibonacci(n):"]
    assert visitor.replies.inner_text() == text  # inner_text is the text as laid out

    visitor.page.get_by_label("A User and Assistant transcript").check()
    visitor.ask("hi")
    assert model.prompts[-1].endswith("User: hi\nAssistant:")

    visitor.choose("chat")
    expect(visitor.ask("hi")).to_have_text("Hello.")


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_phone_shows_the_conversation_without_scrolling_sideways(serve, new_visitor, scheme):
    wide = f"{'w' * 200}\n\n```\n{'code ' * 60}\n```\n\n|{' column |' * 12}\n|{'---|' * 12}"
    visitor = new_visitor(viewport={"width": 360, "height": 740}, color_scheme=scheme, has_touch=True, is_mobile=True)
    visitor.open(serve({"chat": Model(wide)}))
    visitor.box.fill("m" * 200)
    visitor.button("Send").tap()
    visitor.wait_for_end(1)

    for part in (visitor.page.get_by_label("Model", exact=True), visitor.box, visitor.button("Retry")):
        expect(part).to_be_in_viewport(ratio=1)
    for part in (visitor.page.locator("html"), visitor.page.get_by_role("log")):
        assert part.evaluate("part => part.scrollWidth <= part.clientWidth")
    red = visitor.replies.evaluate("text => Number(getComputedStyle(text).color.match(/\\d+/)[0])")
    assert (red > 128) == (scheme == "dark")

"""Choosing a model: progress, defaults, and failures."""

import re

import pytest
from playwright.sync_api import expect

from engines import Progress, Sampling, SourceError
from tests.page.site import Gate, Model, free_port, last_message, serving

DOWNLOADING = Progress("downloading", "model.safetensors", 120_000_000, 270_000_000)


def test_a_message_sent_during_the_load_gets_the_models_defaults(visit):
    gate = Gate(DOWNLOADING)
    late = Model("abcdefghij", {"defaults": Sampling(max_tokens=4, temperature=0.35, top_k=1000)}, on_load=gate)
    visitor = visit({"first": Model(), "late": late})
    expect(visitor.card).to_contain_text("Chat model")

    visitor.choose("late")
    expect(visitor.card).to_contain_text("Downloading model.safetensors120 MB of 270 MB")
    visitor.setting("Temperature").fill("1.5")
    visitor.send("hi")
    expect(visitor.turns.get_by_role("progressbar")).to_have_attribute("value", "120000000")

    gate.open()
    visitor.wait_for_end(1, "Reached the token limit")
    expect(visitor.replies).to_have_text("abcd")
    expect(visitor.setting("Max new tokens")).to_have_value("4")
    expect(visitor.setting("Temperature")).to_have_value("1.5")

    # The next request carries the record of that reply.
    visitor.setting("Max new tokens").fill("6")
    with visitor.page.expect_request(lambda request: '"conversation"' in (request.post_data or "")) as sent:
        expect(visitor.ask("again")).to_have_text("abcdef")
    record = sent.value.post_data_json["columns"]["A"]["conversation"]
    reply = record["turns"][0]["reply"]
    assert (reply["model"], reply["statistics"]["reply_tokens"]) == ("late", 4)
    assert (reply["sampling"]["temperature"], reply["sampling"]["top_k"]) == (1.5, 1000)

    visitor.button("Reset settings").click()
    expect(visitor.setting("Temperature")).to_have_value("0.35")
    visitor.button("Restore").click()
    expect(visitor.setting("Temperature")).to_have_value("1.5")


@pytest.mark.slow
def test_a_setting_typed_just_as_the_load_ends_is_kept(visit):
    gate = Gate(DOWNLOADING)
    visitor = visit({"late": Model(options={"defaults": Sampling(max_tokens=4)}, on_load=gate)})
    expect(visitor.card).to_contain_text("Downloading")
    visitor.button(re.compile("More sampling settings")).click()
    gate.open()
    visitor.page.get_by_label("Seed").fill("7")
    expect(visitor.setting("Max new tokens")).to_have_value("4")
    expect(visitor.page.get_by_label("Seed")).to_have_value("7")


@pytest.mark.slow
def test_a_chat_opened_just_as_a_load_ends_keeps_its_settings(visit):
    gate = Gate(DOWNLOADING)
    visitor = visit({"ready": Model("abcdefgh"), "late": Model(on_load=gate)})
    expect(visitor.card).to_contain_text("Chat model")
    visitor.setting("Max new tokens").fill("4")
    visitor.ask("about ferns")
    visitor.button("New chat").click()
    visitor.choose("late")
    expect(visitor.card).to_contain_text("Downloading")
    visitor.on_chat("about ferns")
    gate.open()
    expect(visitor.setting("Max new tokens")).to_have_value("4")
    visitor.ask("by now the load has ended")
    expect(visitor.ask("more")).to_have_text("abcd")


@pytest.mark.slow
def test_a_slow_load_can_be_stopped_and_left_behind(visit):
    gate = Gate(DOWNLOADING)
    visitor = visit({"slow": Model(on_load=gate), "ready": Model("Here.", {"context_length": 512})})
    visitor.send("hi")
    expect(visitor.turns).to_contain_text("Downloading")
    visitor.button("Stop").click()
    visitor.wait_for_end(1, "Stopped")

    visitor.choose("ready")
    expect(visitor.card).to_contain_text("512 tokens")
    visitor.card.evaluate("""card => {
        window.cards = [];
        const holder = card.parentElement;
        new MutationObserver(() => cards.push(holder.textContent))
            .observe(holder, { subtree: true, childList: true, characterData: true });
    }""")
    gate.open()
    visitor.button("Retry").click()
    expect(visitor.replies).to_have_text("Here.")
    visitor.ask("and again")
    assert [card for card in visitor.page.evaluate("cards") if "512 tokens" not in card] == []


@pytest.mark.slow
def test_a_failed_load_keeps_the_text_and_a_later_try_succeeds(visit):
    def unreachable(report, reserve):
        raise SourceError("The hub <cannot> be reached. Check the connection.")

    flaky = Model("Back.", on_load=unreachable)
    visitor = visit({"flaky": flaky, "sound": Model()})
    expect(visitor.card).to_contain_text("The hub <cannot> be reached")
    visitor.send("my careful\nquestion")
    expect(visitor.refusal).to_have_text("The hub <cannot> be reached. Check the connection.")
    expect(visitor.box).to_have_value("my careful\nquestion")
    expect(visitor.turns).to_have_count(0)

    visitor.choose("sound")
    expect(visitor.ask("hi")).to_have_text("Hello.")
    visitor.choose("flaky")
    expect(visitor.card).to_contain_text("The hub <cannot> be reached")
    visitor.button("Retry").click()
    expect(visitor.refusal).to_be_visible()
    expect(visitor.replies).to_have_text("Hello.")

    flaky.on_load = None
    expect(visitor.ask("now?")).to_have_text("Back.")
    expect(visitor.card).to_contain_text("Chat model")
    expect(visitor.page.get_by_role("alert")).to_have_count(0)


@pytest.mark.slow
def test_nan_logits_fail_that_reply_alone(visit):
    replies = {"at once": "\0", "midway": "So far\0", "fine": "Fine."}
    visitor = visit({"shaky": Model(lambda prompt: replies[last_message(prompt)])})
    visitor.send("at once")
    expect(visitor.refusal).to_contain_text("NaN")
    expect(visitor.box).to_have_value("at once")

    expect(visitor.ask("midway")).to_have_text("So far")
    expect(visitor.turns.get_by_role("alert")).to_contain_text("NaN")
    expect(visitor.ask("fine")).to_have_text("Fine.")


@pytest.mark.slow
def test_a_conversation_outlives_the_server(serve, new_visitor):
    port = free_port()
    with serving({"chat": Model()}, port=port) as page:
        visitor = new_visitor().open(page.local_url)
        visitor.ask("remember plum")
    visitor.send("still there?")
    expect(visitor.refusal).to_contain_text("The connection was lost")

    serve({"chat": (restarted := Model("Yes."))}, port=port)
    expect(visitor.box).to_have_value("still there?")
    expect(visitor.replies).to_have_text("Hello.")

    visitor.page.route("**/page/reply", lambda route: route.fulfill(status=502, body="Bad gateway"))
    visitor.send("through a broken proxy")
    expect(visitor.refusal).to_contain_text("did not complete")
    expect(visitor.box).to_have_value("through a broken proxy")
    visitor.page.unroute("**/page/reply")

    expect(visitor.ask("still there?")).to_have_text("Yes.")
    assert "remember plum" in restarted.prompts[-1]

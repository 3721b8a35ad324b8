"""Sending, and what can be done with a turn afterwards."""

import re

import pytest
from playwright.sync_api import expect

from hosting.limits import Limits
from tests.page.site import Model, last_message


def test_retry_edit_undo_and_new_chat_change_what_the_model_sees(visit):
    model = Model(lambda prompt: f"**Reply {len(model.prompts)}**")
    visitor = visit({"chat": model})
    first = "  def f():\n\tx = <b>猫</b> & **y**"

    visitor.ask(first)
    visitor.ask("second")
    assert visitor.messages.first.text_content() == first
    assert f"user\n{first}<|im_end|>\n<|im_start|>assistant\n**Reply 1**<|im_end|>" in model.prompts[-1]
    assert visitor.copy() == "**Reply 2**"
    expect(visitor.box).to_have_value("")

    visitor.button("Retry").click()
    expect(visitor.replies).to_have_text(["Reply 1", "Reply 3"])
    assert model.prompts[2] == model.prompts[1]

    visitor.button("Undo").click()
    expect(visitor.box).to_have_value("second")
    visitor.ask("other")
    assert "second" not in model.prompts[-1]
    assert "Reply 1" in model.prompts[-1]

    editor = visitor.page.get_by_label("Edited message")
    visitor.button("Edit message").first.click()
    expect(editor).to_have_value(first)
    editor.fill(" ")
    visitor.button("Save and send").click()
    expect(visitor.refusal).to_contain_text("The message is empty")
    expect(visitor.replies).to_have_text(["Reply 1", "Reply 4"])
    editor.fill("edited")
    visitor.button("Save and send").click()
    expect(visitor.replies).to_have_text(["Reply 5"])
    assert model.prompts[-1] == "<|im_start|>user\nedited<|im_end|>\n<|im_start|>assistant\n"
    assert visitor.copy("Copy message") == "edited"

    visitor.button("New chat").click()
    expect(visitor.turns).to_have_count(0)
    visitor.button("Write a short poem about a snail.").click()
    visitor.wait_for_end(1)
    assert model.prompts[-1].count("user\n") == 1
    assert last_message(model.prompts[-1]) == "Write a short poem about a snail."


@pytest.mark.slow
def test_what_does_not_fit_is_left_out_with_a_notice_and_the_system_prompt_stays(visit):
    model = Model("ok", {"context_length": 256})
    visitor = visit({"small": model})
    visitor.page.get_by_label("System prompt").fill("Be brief.")

    visitor.ask("a" * 80)
    # The template adds 29 tokens, and the reply is two bytes and the end token.
    expect(visitor.page.locator(".context")).to_have_text("Context: 121 of 256 tokens")
    expect(visitor.turns.last).not_to_contain_text("Left out")

    visitor.ask("b" * 80)
    expect(visitor.turns.last).to_contain_text("Left out to fit the 256-token context: the 2 oldest messages.")
    assert "aaa" not in model.prompts[-1]

    visitor.ask("c" * 297 + "end")
    kept = last_message(model.prompts[-1])
    assert kept.endswith("cend")
    assert model.prompts[-1].startswith("<|im_start|>system\nBe brief.")
    expect(visitor.turns.last).to_contain_text(
        f"the 4 oldest messages and the first {300 - len(kept)} characters of your message."
    )
    expect(visitor.messages).to_have_count(3)

    model.reply = "x" * 300
    visitor.button("Retry").click()
    visitor.wait_for_end(3, "Filled the context")


@pytest.mark.slow
def test_a_refused_message_stays_in_the_box(visit):
    model = Model()
    visitor = visit({"chat": model}, limits=Limits(message_characters=50, history_characters=55))

    def refused(text, reason):
        visitor.send(text)
        expect(visitor.refusal).to_contain_text(reason)
        expect(visitor.box).to_have_value(text)

    refused("", "The message is empty")
    refused("x" * 51, "This message has 51 characters, and the limit is 50")
    refused(" \n ", "The message is empty")
    visitor.page.get_by_label("System prompt").fill("s" * 51)
    refused("hi", "This system prompt has 51 characters")
    visitor.page.get_by_label("System prompt").fill("")
    visitor.button(re.compile("More sampling settings")).click()
    visitor.page.get_by_label("Seed").fill("lucky")
    refused("hi", "seed must be a whole number")
    visitor.page.get_by_label("Seed").fill("7")
    assert model.prompts == []
    expect(visitor.turns).to_have_count(0)

    expect(visitor.ask("x" * 50)).to_have_text("Hello.")
    expect(visitor.refusal).to_be_hidden()
    refused("more", "passed the limit of 55 characters")
    expect(visitor.turns).to_have_count(1)

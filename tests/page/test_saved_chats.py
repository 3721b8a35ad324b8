"""The list of chats in the browser: reloads, restarts, other tabs, files and a full store."""

import json

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import expect

from hosting.limits import Limits
from tests.page.site import Model, free_port, last_message, serving
from tests.page.visitor import Visitor, wait_until

FILL_THE_STORE = """() => {
    for (let size = 2 ** 22, filler = ""; size >= 1; size /= 2) {
        try { localStorage.filler = filler + "x".repeat(size); filler = localStorage.filler; } catch {}
    }
}"""


@pytest.mark.slow
def test_chats_keep_their_setup_through_a_reload_and_a_restart(serve, new_visitor):
    port = free_port()
    with serving({"first": Model(), "second": Model("abcdefgh"), "gone": Model("Bye.")}, port=port) as page:
        visitor = new_visitor().open(f"{page.local_url}?model=gone")
        visitor.ask("about moss")
        visitor.open(f"{page.local_url}?model=second&max_tokens=4&system=Be%20brief.")
        expect(visitor.turns).to_have_count(0)  # a link starts a new chat
        visitor.ask("about ferns")
        visitor.on_chat("about ferns", "Rename chat")
        visitor.page.get_by_label("Chat name").fill("<b>Ferns</b>")
        visitor.page.keyboard.press("Enter")
        visitor.page.goto("about:blank")

    second = Model("stuvwxyz")
    visitor.open(serve({"first": Model(), "second": second}, port=port))
    expect(visitor.chats).to_have_text(["<b>Ferns</b>", "about moss"])
    expect(visitor.ask("more")).to_have_text("stuv")

    visitor.on_chat("about moss")
    expect(visitor.replies).to_have_text(["Bye."])
    expect(visitor.notice).to_contain_text("There is no model “gone”")
    expect(visitor.page.get_by_label("System prompt")).to_have_value("")
    visitor.button("Dismiss").click()

    visitor.page.get_by_label("Search chats").fill("STUV")
    expect(visitor.chats).to_have_text(["<b>Ferns</b>"])
    visitor.on_chat("Ferns")
    expect(visitor.replies).to_have_text(["abcd", "stuv"])
    expect(visitor.ask("again")).to_have_text("stuv")
    assert second.prompts[-1].startswith("<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nabout ferns")

    visitor.page.get_by_label("Search chats").fill("")
    visitor.on_chat("Ferns", "Delete chat")
    expect(visitor.turns).to_have_count(0)
    assert "about ferns" not in visitor.stored()
    visitor.button("Restore").click()
    expect(visitor.chats).to_have_text(["<b>Ferns</b>", "about moss"])


@pytest.mark.slow
def test_an_export_imports_as_the_same_conversation(visit):
    model = Model(lambda prompt: f"**{last_message(prompt)}**")
    visitor = visit({"other": Model(), "echo": model}, limits=Limits(upload_bytes=3000))
    visitor.choose("echo")
    visitor.page.get_by_label("System prompt").fill(system := "Be\nbrief.")
    texts = ["猫\n\n  2*3*4", '<img src="x"> ```\n<think>']
    messages = [{"role": "system", "content": system}]
    for text in texts:
        visitor.ask(text)
        messages += [{"role": "user", "content": text}, {"role": "assistant", "content": f"**{text}**"}]

    [openai], [sharegpt], [markdown] = map(visitor.export, ("OpenAI messages", "ShareGPT", "Markdown"))
    assert [json.loads(line) for line in openai.splitlines()] == [{"messages": messages}]
    [entry] = json.loads(sharegpt)
    assert [message["from"] for message in entry["conversations"]] == ["system", "human", "gpt", "human", "gpt"]
    assert [message["value"] for message in entry["conversations"]] == [message["content"] for message in messages]
    assert all(message["content"] in markdown for message in messages)
    viewed = MarkdownIt().render(markdown)
    assert (viewed.count("<h2>"), "<img" in viewed, "<think>" in viewed) == (5, False, False)

    visitor.import_file((openai + openai.replace("}]}", "},]}")).encode())
    expect(visitor.notice).to_contain_text("chats.jsonl, line 2: not valid JSON (a stray comma")
    visitor.import_file(b" " * 3001)
    expect(visitor.notice).to_contain_text("over the limit of 3,000 bytes")
    expect(visitor.chats).to_have_count(1)
    assert visitor.messages.all_text_contents() == texts

    for content, author in ((openai.replace("\n", "\r\n").encode("utf-16"), "Imported"), (sharegpt.encode(), "echo")):
        visitor.import_file(content)
        expect(visitor.page.locator(".author")).to_have_text([author] * 2)
        assert visitor.export("OpenAI messages") == [openai]
    visitor.page.reload()
    expect(visitor.chats).to_have_count(3)
    expect(visitor.ask("on")).to_have_text("on")
    assert model.prompts[-1].startswith(model.prompts[1])

    # Too much for one import comes in several files.
    parts = visitor.export("ShareGPT", everything=True, files=2)
    assert sum(len(json.loads(part)) for part in parts) == 3
    assert max(len(part.encode()) for part in parts) <= 3000


@pytest.mark.slow
def test_two_browser_tabs_never_overwrite_each_other(serve, new_visitor):
    url = serve({"echo": Model(last_message)})
    left = new_visitor().open(url)
    right = Visitor(left.page.context).open(url)
    left.ask("one")
    right.ask("two")
    expect(left.chats).to_have_text(["two", "one"])

    right.on_chat("one")
    expect(right.replies).to_have_text(["one"])
    right.ask("from the right")
    expect(left.replies).to_have_text(["one", "from the right"])

    # The left tab is busy with the chat, so it cannot follow this time.
    held = []
    left.page.route("**/page/reply", lambda route: held.append(route))
    left.send("from the left")
    wait_until(lambda: left.page.evaluate("true") and held)
    right.ask("right again")
    held[0].continue_()
    expect(left.notice).to_contain_text("saved as a copy")
    expect(right.chats).to_have_text(["one (copy)", "one", "two"])
    assert all(text in right.stored() for text in ("from the left", "from the right", "right again"))
    assert right.script_errors == []


@pytest.mark.slow
def test_a_full_store_warns_and_loses_nothing(visit):
    visitor = visit({"echo": Model(last_message)})
    visitor.ask("old " * 100)
    visitor.button("New chat").click()
    visitor.ask("kept")
    visitor.page.evaluate("localStorage['terrarium.chats.later'] = JSON.stringify({ version: 3 })")
    visitor.page.evaluate(FILL_THE_STORE)
    before = visitor.stored()

    visitor.import_file(b'{"messages": [{"role": "user", "content": "a"}]}')
    expect(visitor.notice).to_contain_text("storage is full, so nothing was imported")
    visitor.ask("too much")
    expect(visitor.notice).to_contain_text("storage is full, so the latest changes to this chat are not saved")
    assert "too much" in visitor.export("Markdown")[0]
    visitor.page.once("dialog", lambda question: question.dismiss())
    visitor.button("New chat").click()
    visitor.page.reload()
    visitor.button("Save").click()
    expect(visitor.notice).to_contain_text("storage is full")
    expect(visitor.messages).to_have_text(["kept", "too much"])
    assert visitor.stored() == before

    visitor.on_chat("old", "Delete chat")
    assert "too much" in visitor.stored()
    expect(visitor.page.get_by_label("Saved chats")).to_contain_text("1 saved chat cannot be read by this release")
    assert visitor.page.evaluate("localStorage['terrarium.chats.later']") == '{"version":3}'

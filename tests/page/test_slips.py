"""Slips of the hand and of the network, in Chat and wherever the kit is used."""

import re

import pytest
from playwright.sync_api import expect

from arena.votes import VoteStore
from engines import Progress, Sampling
from tests.page.comparer import Comparer
from tests.page.site import Gate, Model, last_message, serving, serving_sources
from tests.page.talker import Talker
from tests.page.test_sharing import LOGIN, log_in
from tests.page.visitor import PHONE, expect_on_screen, node_module, wait_until
from tests.support.models import GOLDEN
from tests.support.proxy import make_certificate, running_proxy

pytestmark = pytest.mark.slow
LOST = "The connection was lost"


def twice(locator, touch):
    """At one spot, as a hand does it, whatever has moved there in between."""
    locator.hover()
    page, box = locator.page, locator.bounding_box()
    spot = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    if touch:
        page.touchscreen.tap(*spot)
        page.touchscreen.tap(*spot)
    else:
        page.mouse.dblclick(*spot, delay=60)


@pytest.mark.parametrize("touch", [False, True])
def test_a_double_click_or_tap_acts_once(serve, new_visitor, tmp_path, touch):
    url = serve({name: Model() for name in "abcd"}, data_dir=tmp_path)
    visitor = new_visitor(has_touch=touch).open(url)
    for title in ("first", "second", "third"):
        if visitor.turns.count():
            visitor.button("New chat").click()
        visitor.ask(title)
    for _ in range(5):  # enough to scroll, so that the turn before slides under the pointer
        visitor.ask("more")
    twice(visitor.button("Undo"), touch)
    expect(visitor.turns).to_have_count(5)
    visitor.chats.first.hover()
    twice(visitor.button("Delete chat").first, touch)
    expect(visitor.chats).to_have_text(["second", "first"])

    comparer = Comparer(visitor, url, "&model=a&model=b&model=c&model=d")
    twice(comparer.button("Remove column").last, touch)
    expect(comparer.columns).to_have_count(3)
    comparer.show("Blind battle")
    for votes, choice in enumerate(("Tie", "Both are bad"), 1):
        comparer.box.fill("hi")
        comparer.button("Send").click()
        expect(comparer.button(choice)).to_be_enabled()
        twice(comparer.button(choice), touch)
        expect(comparer.tab.get_by_text(f"Vote saved: {choice}")).to_be_visible()
        assert len(list(VoteStore(tmp_path))) == votes


def test_esc_stops_a_reply_after_a_click_on_any_button(visit):
    visitor = visit({"talker": (model := Talker())})
    model.endless = True
    visitor.button("Write a short poem about a snail.").click()
    for number, button in enumerate(["Chats", "Copy link", "Reset settings", re.compile("More sampling")], 1):
        expect(visitor.replies).to_contain_text(f"R{number};")
        visitor.button(button).click()
        visitor.page.keyboard.press("Escape")
        visitor.wait_for_end(1, "Stopped")
        visitor.button("Retry").click()  # which disappears, and the focus with it
    expect(visitor.replies).to_contain_text("R5;")
    visitor.page.keyboard.press("Escape")
    visitor.wait_for_end(1, "Stopped")


def test_a_dropped_connection_is_named_and_costs_no_text(serve, line_to, new_visitor):
    line = line_to(serve({"talker": (model := Talker()), "other": Model()}))
    visitor = new_visitor().open(line.url)
    model.endless = True
    visitor.send("during")
    expect(visitor.replies).to_contain_text("R1;z")
    line.cut()
    expect(visitor.turns.get_by_role("alert")).to_contain_text(LOST)
    expect(visitor.replies).to_contain_text("R1;z")
    wait_until(lambda: not model.engine.scheduler.busy)

    visitor.send("before")
    expect(visitor.refusal).to_contain_text(LOST)
    expect(visitor.box).to_have_value("before")
    visitor.setting("Max new tokens").fill("4")
    visitor.choose("other")
    visitor.button("New chat").click()
    assert "during" in visitor.export("Markdown", everything=True)[0]
    line.up = True
    expect(visitor.ask("before")).to_have_text("Hell")


@pytest.mark.parametrize(
    ("tab", "field", "verb"),
    [
        ("Compare", "Message", "Send"),
        ("Playground", "Text", "Continue"),
        ("Evaluate", "Text to score", "Score"),
        ("Workshop", "Text to check on", "Check"),
    ],
)
def test_every_tab_says_when_the_connection_or_the_login_is_gone(serve, line_to, new_visitor, tab, field, verb):
    line, visitor = line_to(serve({"a": Model(), "b": Model()}, auth=LOGIN)), new_visitor()
    page, box = visitor.page, visitor.page.get_by_role("textbox", name=field, exact=True)
    log_in(visitor, line.url)
    page.get_by_role("tab", name=tab).click()
    expect(visitor.button(verb)).to_be_visible()
    box.fill("my text")
    line.cut()
    visitor.button(verb).click()
    expect(page.get_by_role("alert").filter(has_text=LOST).first).to_be_visible()
    expect(box).to_have_value("my text")

    line.up = True
    (other := page.context.new_page()).goto(line.url)
    other.get_by_role("button", name="Log out").click()
    expect(other.get_by_label("Password")).to_be_visible()
    visitor.button(verb).click()
    visitor.button("Log in").click()
    page.get_by_label("User name").fill(LOGIN[0])
    page.get_by_label("Password").fill(LOGIN[1])
    page.keyboard.press("Enter")
    expect(box).to_have_value("my text")


def test_a_duplicated_tab_has_the_current_work_and_then_its_own(visit):
    visitor = visit({"first": Model(), "second": Model()})
    page = visitor.page
    page.reload()  # which is when `pagehide` would have saved
    visitor.ask("asked")
    visitor.choose("second")
    page.get_by_label("System prompt").fill("Be brief.")
    page.get_by_label("range slider for Temperature").fill("1.5")
    visitor.box.fill("a draft")
    with page.expect_popup() as opened:
        page.evaluate("open(location.href)")  # gets a copy of the tab's storage, as a duplicate does

    def has_the_work(tab):
        expect(tab.locator(".turn .bubble")).to_have_text(["asked"])
        wanted = {"Message": "a draft", "Model": "second", "System prompt": "Be brief."}
        for label, value in (wanted | {"number input for Temperature": "1.5"}).items():
            expect(tab.get_by_label(label, exact=True)).to_have_value(value)

    has_the_work(twin := opened.value)
    twin.get_by_label("Message", exact=True).fill("another")
    twin.get_by_role("button", name="New chat").click()
    page.reload()
    has_the_work(page)


def test_a_discarded_tab_comes_back_with_its_work(serve, new_visitor):
    visitor = new_visitor()
    # A tab is discarded without this event.
    visitor.page.add_init_script("addEventListener('pagehide', (event) => event.stopImmediatePropagation(), true)")
    visitor.open(serve({"talker": (model := Talker())}))
    model.endless = True
    visitor.send("asked")
    expect(visitor.replies).to_contain_text("R1;z")
    visitor.box.fill("a draft")
    visitor.page.reload()
    expect(visitor.replies).to_contain_text("R1;z")
    expect(visitor.box).to_have_value("a draft")


def test_a_second_tab_that_only_watches_forks_nothing_and_follows_the_setup(visit):
    visitor = visit({"talker": (model := Talker())})
    visitor.ask("one")
    visitor.button("Retry").click()
    visitor.sees(["one"], ["R2;"], ["2/2"])
    with visitor.page.expect_popup() as opened:
        visitor.page.evaluate("open(location.href)")
    (reader := opened.value).get_by_label("Edit message").click()

    model.endless = True
    visitor.page.get_by_label("System prompt").fill("Be a pirate.")
    visitor.send("two")
    expect(visitor.replies.last).to_contain_text("R3;z")
    reader.get_by_label("Previous version").click()
    with visitor.page.expect_popup() as opened:
        visitor.page.evaluate("open(location.href)")
    expect(opened.value.locator(".turn")).to_have_count(2)
    visitor.button("Stop").click()
    expect(reader.locator(".turn")).to_have_count(2)
    expect(reader.get_by_label("System prompt")).to_have_value("Be a pirate.")
    expect(visitor.chats).to_have_text(["one"])


def test_what_was_typed_but_not_sent_can_be_restored(visit):
    visitor = visit({"chat": Model()})
    prompt, editor = visitor.page.get_by_label("System prompt"), visitor.page.get_by_label("Edited message")
    visitor.ask("first")
    visitor.button("New chat").click()
    prompt.fill("Unsent.")
    visitor.on_chat("first")
    expect(prompt).to_have_value("")
    visitor.button("Restore").click()
    expect(prompt).to_have_value("Unsent.")

    visitor.button("Edit message").click()
    editor.fill("half typed")
    editor.press("Escape")
    visitor.button("Restore").click()
    expect(editor).to_have_value("half typed")


def test_an_emptied_number_box_shows_the_value_that_is_sent(visit):
    visitor = visit({"chat": Model()})
    expect(limit := visitor.setting("Max new tokens")).to_have_value("512")
    for _ in range(2):
        limit.fill("")
        visitor.box.click()
        expect(limit).to_have_value("512")


def test_a_reply_that_ends_leaves_the_card_of_a_model_that_is_loading(visit):
    gate = Gate(Progress("downloading", "weights.bin", 1, 100))
    visitor = visit({"talker": (model := Talker()), "slow": Model(on_load=gate)})
    model.endless = True
    visitor.send("hi")
    expect(visitor.replies).to_contain_text("R1;")
    visitor.choose("slow")
    expect(visitor.card).to_contain_text("Downloading")
    visitor.button("Stop").click()
    visitor.wait_for_end(1)
    gate.open()
    expect(visitor.card).to_contain_text("Parameters")


def test_a_request_that_is_never_answered_counts_as_a_lost_connection(visit):
    visitor, held = visit({"chat": Model()}), []
    visitor.page.clock.install()
    visitor.page.route("**/page/reply", lambda route: held.append(route))
    visitor.send("hi")
    wait_until(lambda: visitor.page.evaluate("true") and held)
    visitor.page.clock.fast_forward(31_000)
    expect(visitor.refusal).to_contain_text(LOST)
    expect(visitor.box).to_have_value("hi")


def test_stop_before_the_first_token_leaves_the_conversation_as_it_was(visit):
    visitor = visit({"talker": (model := Talker())})
    visitor.ask("one")
    visitor.ask("two")
    before = visitor.stored()
    model.free.clear()
    for start in (visitor.button("Retry").click, lambda: visitor.edit(0, "uno")):
        start()
        visitor.button("Stop").click()
        visitor.sees(["one", "two"], ["R1;", "R2;"], [])
    model.free.set()
    expect(visitor.page.get_by_label("Edited message")).to_have_value("uno")
    assert visitor.stored() == before


def test_a_value_typed_on_a_slow_line_stays(serve, line_to, new_visitor):
    models = {"first": Model(), "second": Model(options={"defaults": Sampling(max_tokens=99, temperature=0.15)})}
    visitor = new_visitor().open((line := line_to(serve(models))).url)
    line.latency = 0.4
    visitor.choose("second")
    visitor.setting("Max new tokens").fill("3")
    expect(visitor.setting("Temperature")).to_have_value("0.15")
    expect(visitor.setting("Max new tokens")).to_have_value("3")
    expect(visitor.ask("hi")).to_have_text("Hel")


def test_on_a_phone_restore_is_in_sight_and_a_chat_opens_during_an_edit(serve, new_visitor):
    visitor = new_visitor(**PHONE).open(serve({"chat": Model()}))
    for title in ("first", "second"):
        if visitor.turns.count():
            visitor.button("New chat").click()
        visitor.send(title)
        visitor.sees([title], ["Hello."], [])
    visitor.button("Chats").click()
    visitor.on_chat("first", "Delete chat")
    expect_on_screen(visitor.button("Restore"))
    visitor.button("Restore").click()

    visitor.button("Chats").click()
    visitor.button("Edit message").click()
    visitor.page.get_by_label("Edited message").fill("half typed")
    visitor.button("Chats").click()
    visitor.on_chat("first")
    expect(visitor.messages).to_have_text(["first"])
    expect(visitor.box).to_have_value("half typed")


def test_no_character_of_a_reply_vanishes_and_code_is_coloured(serve, new_visitor):
    url, colours = serve({"echo": Model(last_message)}), set()
    visitor = new_visitor().open(url)
    for text in (r"C:\temp\*.txt", "/* a */ x; /* b */", "def f(s):\n    if s:\n\t\treturn s"):
        assert visitor.ask(text).inner_text() == text
    expect(visitor.ask("| a |\n|---|\n| 1 | extra |").get_by_role("cell")).to_have_text("1 | extra")
    visitor.ask("```python\nimport os\n```")
    for theme in ("light", "dark"):
        visitor.open(f"{url}?__theme={theme}")
        for part in (visitor.replies.last.get_by_text("import", exact=True), visitor.replies.last.locator("code")):
            colours.add(part.evaluate("part => getComputedStyle(part).color"))
    assert len(colours) == 4
    assert visitor.copy("Copy code") == "import os\n"


def test_in_a_frame_that_fits_its_content_the_box_and_notices_are_on_a_phones_screen(
    servers, tmp_path, new_visitor, monkeypatch
):
    monkeypatch.setattr("gradio.utils.get_space", lambda: "owner/name")
    monkeypatch.setattr("gradio.http_server.get_space", lambda: None)  # it would start a reloading service
    proxy = servers.enter_context(running_proxy(make_certificate(tmp_path), name="owner-name.hf.space"))
    proxy.target_port = servers.enter_context(serving({"chat": Model()}, on_space=True)).server_port
    visitor, outer = new_visitor(ignore_https_errors=True, **PHONE), "https://hub.test/"
    page = visitor.page
    page.context.grant_permissions(["local-network-access"])  # unlike a real Space, this one is on loopback
    page.route(lambda url: not url.startswith(proxy.url), lambda route: route.abort())
    framing = f"""<meta name="viewport" content="width=device-width"><body style="margin: 0">
        <header style="height: 90px"></header>
        <iframe id="frame" src="{proxy.url}" style="width: 100%; border: 0" height="670"></iframe>
        <script>{node_module("iframe-resizer/js/iframeResizer.min.js")}</script>
        <script>iFrameResize({{ heightCalculationMethod: "taggedElement" }}, frame)</script>"""
    page.route(outer, lambda route: route.fulfill(content_type="text/html", body=framing))
    page.goto(outer)
    frame, heights = page.frame_locator("iframe"), []
    expect(frame.get_by_label("Model card")).to_contain_text("Parameters")

    def settled():
        page.wait_for_timeout(100)
        heights.append(page.locator("iframe").bounding_box()["height"])
        return heights[-10:] == [heights[-1]] * 10

    wait_until(settled)
    assert heights[-1] > 760
    expect_on_screen(frame.get_by_label("Message", exact=True))
    frame.get_by_role("button", name="Reset settings").click()  # far down the outer page
    expect_on_screen(frame.get_by_role("button", name="Restore"))


def test_a_hubs_refusal_is_named_and_goes_with_its_model(hub, servers, new_visitor):
    hub.failure = 403
    url, _ = servers.enter_context(serving_sources("qed-base-v2", GOLDEN / "symbio"))
    visitor = new_visitor().open(url)
    visitor.send("hi")
    expect(visitor.refusal).to_contain_text("The hub answered 403")
    visitor.choose("symbio")
    expect(visitor.card).to_contain_text("Parameters")
    expect(visitor.page.get_by_role("alert")).to_have_count(0)

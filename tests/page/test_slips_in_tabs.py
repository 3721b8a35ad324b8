"""Slips in Compare, the Playground, Evaluate and the Workshop."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.page.comparer import Comparer
from tests.page.player import Corpus, Player
from tests.page.site import Model, serving_sources
from tests.page.test_evaluate import Desk
from tests.page.test_own_models import TEXT
from tests.page.visitor import PHONE, expect_on_screen
from tests.support.hub import files_of
from tests.support.models import GOLDEN
from tests.support.own_models import trained

pytestmark = pytest.mark.slow


def test_columns_keep_their_own_settings(serve, new_visitor):
    url = serve({"a": Model(), "base": Model(options={"kind": "base"})})
    query = "&model=gone&model=a&model=base&column=max_tokens=1&column=max_tokens=2&column=max_tokens=3%26system=Hush"
    comparer = Comparer(visitor := new_visitor(), url, query)

    def limits_are(*counts):
        expect(comparer.columns.locator(".summary")).to_contain_text([f"up to {count} tokens" for count in counts])

    expect(visitor.notice).to_contain_text("There is no model “gone”")
    limits_are(2, 3)
    comparer.ask("hi")
    expect(comparer.b.root.locator("header")).to_contain_text("It reads no system prompt and no earlier turn.")
    expect(comparer.a.root.locator("header")).not_to_contain_text("It reads no")

    comparer.button("Settings").click()
    comparer.tab.get_by_label("Link settings").check()
    comparer.b.setting("Max new tokens").fill("5")
    comparer.page.reload()
    limits_are(5, 5)
    comparer.tab.get_by_label("Link settings").uncheck()
    limits_are(2, 3)


def test_a_battle_that_was_left_can_be_restored_once_the_connection_is_back(serve, line_to, new_visitor, tmp_path):
    line = line_to(serve({"a": Model(), "b": Model()}, data_dir=tmp_path))
    comparer = Comparer(visitor := new_visitor(), line.url, "&show=blind")
    expect(comparer.button("New battle")).to_be_visible()
    comparer.ask("hi")
    comparer.button("New battle").click()
    line.cut()
    visitor.button("Restore").click()
    expect(comparer.refusal).to_contain_text("The connection was lost")
    line.up = True
    visitor.button("Restore").click()
    expect(comparer.button("Tie")).to_be_enabled()


def test_a_new_column_is_shown_on_a_phone(serve, new_visitor):
    comparer = Comparer(new_visitor(**PHONE), serve({"a": Model(), "b": Model()}))
    comparer.button("Add column").click()
    expect_on_screen(comparer.c.model)


def test_the_playground_says_whose_colours_it_shows_and_undo_brings_back_what_was_typed(serve, new_visitor):
    player = Player(new_visitor(), serve({"first": Corpus({"a fox": 1}), "second": Corpus({"a dog": 1})}))
    player.text.press_sequentially("A sentence.")
    for _ in "A sentence.":
        player.text.press("Backspace")
    player.press("Undo")
    expect(player.text).to_have_value("A sentence.")

    player.write("a ")
    player.wait_for_end()
    player.tab.get_by_label("Model", exact=True).click()
    player.page.get_by_role("option", name="second").click()
    expect(player.tab).to_contain_text("The colours are those of first.")
    player.press("Inspect")
    expect(player.figures).to_contain_text("Perplexity")
    expect(player.tab).not_to_contain_text("The colours are")


def test_what_a_prompt_run_wrote_can_be_downloaded_after_a_reload(serve, new_visitor):
    model = Model(lambda prompt: "done" if "quick" in prompt else "z" * 2000, {"seconds_per_step": 0.05})
    desk = Desk(new_visitor(), serve({"slow": model}), ("slow",), {"max_tokens": 1500})
    desk.start("quick\nlong")
    expect(desk.cells).to_contain_text(["done", "zzz"])
    desk.page.reload()
    expect(desk.problem).to_contain_text("The last run was cut off")
    assert re.search('"done".*"zzz', json.dumps(list(map(json.loads, desk.download("JSON Lines").splitlines()))))


def test_the_workshop_blames_a_bad_text_and_not_the_model(servers, new_visitor):
    url, _ = servers.enter_context(serving_sources(trained("torch_model"), trust_code=True))
    visitor = new_visitor()
    visitor.page.goto(f"{url}?tab=workshop")
    desk = visitor.page.locator(".desk.for-checkup")
    visitor.button("Check").click()
    expect(desk.get_by_role("heading", level=3)).to_be_visible()
    expect(visitor.button("Check")).to_be_visible()
    for text, cause in (("Hi", "The text is too short"), ("x" * 2_000_001, "limit")):
        desk.get_by_label("Text to check on").evaluate("(box, text) => void (box.value = text)", text)
        visitor.button("Check").click()
        expect(desk.get_by_role("alert")).to_contain_text(cause)
        expect(desk.get_by_role("heading", level=3)).to_be_hidden()

    visitor.page.get_by_role("radio", name="Training run").check()
    desk = visitor.page.locator(".desk.for-run")
    desk.get_by_label("Prompt").fill("猫")
    desk.get_by_label("Text to score at each step").fill(TEXT)
    visitor.button("Plot").click()
    expect(desk.locator(".steps b")).to_have_text([re.compile(r"\d\.\d{3}")] * 4)
    expect(desk.locator(".steps")).to_contain_text("has no '猫'")


def test_a_model_is_added_by_any_form_of_its_address(hub, servers, new_visitor):
    addresses = ["{}/", "huggingface.co/{}", "https://huggingface.co/{}?library=transformers"]
    addresses.append("https://huggingface.co/{}/blob/main/QED-Base-v2.pt")
    names = [f"owner/name{number}" for number in range(len(addresses))]
    hub.repositories = dict.fromkeys(names, files_of("qed", "QED-Base-v2.pt", "tok.model", "config.json"))
    url, pool = servers.enter_context(serving_sources(GOLDEN / "qed"))
    visitor = new_visitor()
    visitor.page.goto(f"{url}?tab=workshop")
    visitor.page.get_by_role("radio", name="Add a model").check()
    for address, name in zip(addresses, names, strict=True):
        (field := visitor.page.get_by_label("Hub id or folder")).fill(address.format(name))
        visitor.button("Add").click()
        expect(field).to_have_value("")
    assert [entry.source.partition(":")[0] for entry in pool.catalog][-4:] == names

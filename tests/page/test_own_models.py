"""Own models and training runs in a browser: in every tab, and in the Workshop."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import openai
import pytest
from playwright.sync_api import expect

from cli import main
from engines import LoadOptions, Sampling, load
from tests.page.player import Player
from tests.page.site import running_app, serving_sources
from tests.support import layouts
from tests.support.hub import published
from tests.support.models import GOLDEN, expected, text_of
from tests.support.own_models import copy_run, trained

STEPS = ["my-run, step 30", "my-run, step 60", "my-run, step 90", "my-run, step 120"]
TEXT = "The value of the expression is returned to the caller of the function, and the name is bound to that object."


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(trained("torch_model"), tmp_path / "my-run")


def open_tab(visitor, name):
    visitor.page.get_by_role("tab", name=name, exact=True).click()


def open_desk(visitor, label, mode):
    open_tab(visitor, "Workshop")
    visitor.page.get_by_role("radio", name=label).check()
    return visitor.page.locator(f".desk.for-{mode}")


def of_the_run(options):
    return options.filter(has_text="my-run")


def add(desk, source):
    desk.get_by_label("Hub id or folder").fill(str(source))
    desk.get_by_role("button", name="Add").click()


@pytest.mark.slow
@pytest.mark.parametrize("example", ["torch_model", "keras_model"])
def test_an_example_chats_through_the_page_and_the_api(example, new_visitor):
    with running_app("--model", str(trained(example)), "--trust-code", "--threads", "1") as (_, url):
        with openai.OpenAI(base_url=f"{url}v1", api_key="unused", max_retries=0) as client:
            messages = [{"role": "user", "content": "The value"}]
            answer = client.chat.completions.create(model=example, messages=messages, temperature=0, max_tokens=80)
            with pytest.raises(openai.BadRequestError, match="has no '猫'"):
                client.chat.completions.create(model=example, messages=[{"role": "user", "content": "猫"}])
        # 80 new tokens, in a context of 64.
        assert (answer.usage.completion_tokens, answer.choices[0].finish_reason) == (80, "length")
        assert httpx.post(f"{url}generate", json={"prompt": TEXT, "max_tokens": 70}, timeout=60).json()["tokens"] == 70

        visitor = new_visitor().open(f"{url}?temperature=0&max_tokens=80")
        expect(visitor.card).to_contain_text("64 tokens")
        expect(visitor.card).to_contain_text(
            re.compile("native.*Compiled" if example == "torch_model" else "Not compiled")
        )
        assert visitor.ask("The value").text_content() == answer.choices[0].message.content
        expect(visitor.statistics).to_contain_text("Reached the token limit")
        expect(visitor.turns).to_contain_text("saw only the last 64 tokens")
        expect(visitor.page.locator(".composer")).to_contain_text("Context: 64 of 64 tokens")
        visitor.send("a 猫")
        expect(visitor.refusal).to_contain_text("has no '猫'")
        expect(visitor.box).to_have_value("a 猫")
        visitor.page.close()


@pytest.mark.slow
def test_code_runs_neither_without_the_flag_nor_when_added(tmp_path, servers, new_visitor):
    marker = tmp_path / "marker"
    edit = ("import json\n", f"import json\nopen({str(marker)!r}, 'w').close()\n")
    named, added = copy_run(tmp_path, edit), copy_run(tmp_path, edit, name="added")
    url, _ = servers.enter_context(serving_sources(named))
    visitor = new_visitor().open(url)
    expect(visitor.card).to_contain_text("add --trust-code")

    url, pool = servers.enter_context(serving_sources(GOLDEN / "qed", trust_code=True))
    desk = open_desk(visitor.open(url), "Add a model", "add")
    add(desk, added)
    expect(desk.get_by_role("alert")).to_contain_text("add --trust-code")
    expect(desk.get_by_label("Hub id or folder")).to_have_value(str(added))
    assert "added" not in pool.catalog
    assert not marker.exists()

    add(desk, f'"{GOLDEN / "symbio"}"')
    expect(desk.get_by_role("status")).to_have_text("symbio is now in every list of models")
    expect(visitor.page.locator(".for-checkup option[value=symbio]")).to_have_count(1)
    open_tab(visitor, "Chat")
    visitor.choose("symbio")
    expect(visitor.page.locator("#chat-tab").get_by_label("Model card")).to_contain_text("Parameters")
    visitor.setting("Max new tokens").fill("4")
    visitor.ask("The")

    load(added, trust_code=True).close()
    assert marker.exists()


@pytest.mark.slow
def test_a_reload_shows_new_checkpoints_in_every_tab(run, servers, new_visitor):
    url, _ = servers.enter_context(serving_sources(run, trust_code=True))
    visitor = new_visitor().open(f"{url}?max_tokens=5")
    page, weights = visitor.page, (run / "step_120.pt").read_bytes()
    expect(visitor.card).to_contain_text("Parameters")
    (run / "step_1000.pt").write_bytes(weights)
    (run / "step_2000.pt").write_bytes(weights[: len(weights) // 2])
    page.reload()
    steps = [*STEPS, "my-run, step 1,000"]

    expect(visitor.card).to_contain_text("Parameters")
    page.get_by_label("Model", exact=True).click()
    expect(of_the_run(page.get_by_role("option"))).to_contain_text(steps)
    expect(of_the_run(page.get_by_role("option"))).to_have_count(5)
    page.get_by_role("option", name=steps[-1]).click()
    visitor.setting("Max new tokens").fill("5")
    visitor.ask("The")
    expect(visitor.turns).to_contain_text(steps[-1])

    open_tab(visitor, "Evaluate")
    expect(of_the_run(page.locator(".model-list label:has(input)"))).to_have_text(steps)
    page.get_by_label("Text to score", exact=True).fill(TEXT)
    visitor.button("Score").click()
    expect(page.locator(".chart tbody").first).to_contain_text(re.compile("step 1,000.*Best"))
    open_tab(visitor, "Workshop")
    expect(of_the_run(page.get_by_label("Model to check").locator("option"))).to_have_text(steps)
    open_tab(visitor, "Status")
    expect(of_the_run(page.get_by_label("Model in the example").locator("option"))).to_have_count(5)

    (run / "step_1000.pt").rename(run / "step_1500.pt")
    listed = [model["id"] for model in httpx.get(f"{url}v1/models").json()["data"] if "@" in model["id"]]
    assert listed == [f"my-run@{step}" for step in (1500, 30, 60, 90, 120)]  # the default comes first
    open_tab(visitor, "Chat")
    visitor.send("The")
    expect(visitor.refusal).to_contain_text("There is no model “my-run@1000”")

    page.goto(f"{url}?tab=compare&model=my-run@30&model=my-run@1500&max_tokens=5&prompt=The")
    compare = page.locator("[data-mode=side-by-side]")
    expect(compare.get_by_label("Model B")).to_have_value("my-run@1500")
    expect(of_the_run(compare.get_by_label("Model B").locator("option"))).to_have_text([*STEPS, "my-run, step 1,500"])
    compare.get_by_label("Message", exact=True).press("Enter")
    expect(compare.locator(".statistics")).to_contain_text(["Reached the token limit"] * 2)

    player = Player(visitor, url, "model=my-run@1500&max_tokens=70")
    player.write("The")
    player.wait_for_end("Reached")
    assert len(player.text.input_value()) == 73


@pytest.mark.slow
def test_the_plot_and_its_samples(run, servers, new_visitor, tmp_path, capsys):
    (tmp_path / "text.txt").write_text(TEXT)
    command = ["score", str(tmp_path / "text.txt"), "--model", str(run), "--trust-code", "--json"]
    with ThreadPoolExecutor() as elsewhere:  # Playwright has this thread's event loop
        assert elsewhere.submit(main, command).result() == 0
    scores = json.loads(capsys.readouterr().out)["scores"]
    assert [score["model"] for score in scores] == [f"my-run@{step}" for step in (30, 60, 90, 120)]
    with closing(load(run / "step_60.pt", trust_code=True)) as engine:
        sample = text_of(engine.stream("The", Sampling(seed=7, max_tokens=20)))

    url, _ = servers.enter_context(serving_sources(run, trust_code=True))
    visitor = new_visitor(viewport={"width": 360, "height": 740})
    visitor.page.goto(f"{url}?tab=workshop&model=my-run&prompt=猫")
    desk = visitor.page.locator(".desk.for-run")
    desk.get_by_label("Seed").fill("7")
    desk.get_by_label("New tokens").fill("20")
    visitor.button("Plot").click()
    expect(desk.locator(".steps").get_by_role("alert")).to_have_text([re.compile("has no '猫'")])

    desk.get_by_label("Text to score at each step").fill(TEXT)
    visitor.button("Plot").click()
    expect(desk.locator(".steps b")).to_have_text([f"{score['bits_per_byte']:.3f}" for score in scores])
    expect(visitor.button("Plot")).to_be_visible()
    assert desk.locator(".sample").nth(1).text_content() == f"The{sample}"
    dots = [dot.bounding_box() for dot in desk.locator(".axes i").all()]
    assert sorted(dots, key=lambda dot: dot["x"]) == dots
    lowest_first = sorted(range(4), key=lambda index: -dots[index]["y"])
    assert lowest_first == sorted(range(4), key=lambda index: scores[index]["bits_per_byte"])

    tabs = [tab.bounding_box() for tab in visitor.page.locator("#tabs > .tab-wrapper").get_by_role("tab").all()]
    assert (len(tabs), len({tab["y"] for tab in tabs})) == (6, 1)
    assert tabs[-1]["x"] + tabs[-1]["width"] <= 360
    assert visitor.page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.slow
def test_the_checkup_names_a_planted_fault(tmp_path, servers, new_visitor):
    folder = copy_run(tmp_path, ("is_causal=not past", "is_causal=False"))
    url, _ = servers.enter_context(serving_sources(folder, trust_code=True))
    visitor = new_visitor()
    visitor.page.goto(f"{url}?tab=workshop")
    desk = visitor.page.locator(".desk.for-checkup")
    desk.get_by_label("Text to check on").fill(f"<b>bold</b> {TEXT}")
    visitor.button("Check").click()
    expect(desk.get_by_role("heading", level=3)).to_have_text("my-run failed: Future tokens")
    expect(desk.locator("[data-status=fail]")).to_contain_text("no causal mask")
    expect(desk.locator("[data-status=fail] .advice")).to_be_visible()
    expect(desk.locator(".sample")).to_contain_text("<b>bold<")
    assert str(tmp_path) not in visitor.page.content()


def test_a_research_model_comes_from_the_hub_and_chats(hub, servers, new_visitor):
    hub.repositories = published("qed")
    url, _ = servers.enter_context(serving_sources("qed-base-v2", load_options=LoadOptions(precision="float32")))
    golden = expected("qed")
    visitor = new_visitor().open(f"{url}?temperature=0&repetition_penalty=1&max_tokens={len(golden['greedy_ids'])}")
    expect(visitor.card).to_contain_text("Parameters")
    visitor.ask(golden["prompt"])
    assert visitor.copy() == golden["greedy_text"]
    assert sorted(hub.downloads) == ["QED-Base-v2.pt", "config.json", "tok.model"]


@pytest.mark.slow
def test_the_card_says_what_was_loaded_and_what_is_in_doubt(new_visitor, tmp_path):
    train = layouts.net() + "import os\nmodel = Net(256, 16, 2, 2, 50.0)\nmodel.blocks[0].base = 9" + layouts.TRAINING
    run = layouts.write(tmp_path / "run", {"<b>.py": train, "out/ckpt.pt": layouts.trained_net().state_dict()})
    with serving_sources(run, trust_code=True, load_options=LoadOptions(compile=False)) as (url, _):
        visitor = new_visitor().open(url)
        expect(visitor.card.get_by_role("status")).to_contain_text("sets `base`")
        visitor.card.get_by_text("What was loaded").click()
        rows = visitor.card.get_by_role("listitem")
        expect(rows.first).to_have_text("CodeNet inferredfrom <b>.py in the folder run")
        expect(rows.filter(has_text="Checkpoint")).to_have_text("Checkpointout/ckpt.pt in the folder run")
        assert str(tmp_path) not in visitor.page.content()

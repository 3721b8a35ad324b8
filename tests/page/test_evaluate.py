"""The Evaluate tab in a browser. One server serves every test, and each visitor chooses models with a link."""

import csv
import io
import json
import math
import re

import pytest
from playwright.sync_api import expect

from engines import SourceError
from tests.page.site import Model, serving
from tests.page.visitor import wait_until
from ui.kit.links import Link

AWKWARD = [
    "<think>hm</think> a <unk> List<int> <think>unclosed",
    "Tea is $3 and cake is $5\n    2*3*4  __init__",
    '<img src="/fetched.png"> ![a](/fetched.png) <form><input></form> ${7*7} {{value}}',
    "=1+1 猫",
]
FLOOD = "".join(f"{number} " for number in range(600))[:2000]


def refuse_to_load(report, reserve):
    raise SourceError("The files are missing.")


MODELS = {
    "echo": Model(lambda prompt: prompt, {"kind": "base"}),
    "says a": Model("a" * 3000),
    "says b": Model("b" * 3000),
    "broken": Model(on_load=refuse_to_load),
    "slow": Model(lambda prompt: "done" if "quick" in prompt else "z" * 2000, {"seconds_per_step": 0.05}),
    "flood": Model(FLOOD, {"seconds_per_step": 0.002, "context_length": 4096}),
    "short": Model("ok", {"context_length": 256}),
}


@pytest.fixture(scope="module")
def url():
    with serving(MODELS) as page:
        yield page.local_url


class Desk:
    """The half of the tab that a link opens."""

    def __init__(self, visitor, url, models, settings):
        self.visitor, self.page = visitor, visitor.page
        query = Link(tab="evaluate", models=models, prompt="linked").query()
        self.page.goto(url + query + "".join(f"&{name}={value}" for name, value in settings.items()))
        self.root = self.page.locator(".desk.for-prompts" if settings else ".desk.for-score")
        self.field = self.root.locator("textarea")
        self.problem = self.root.locator(".outcome").get_by_role("alert")
        self.scores = self.root.locator(".chart tbody")
        self.cells = self.root.locator("td .text")
        self.start_button = self.button("Run" if settings else "Score")
        expect(self.field).to_have_value("linked")
        expect(self.field).to_be_visible()
        expect(self.page.locator("#evaluate-tab .model-list :checked")).to_have_count(len(models))

    def button(self, name):
        return self.root.get_by_role("button", name=name, exact=True)

    def start(self, text=None):
        if text is not None:
            self.field.fill(text)
        self.start_button.click()

    def run(self, text=None):
        self.start(text)
        expect(self.start_button).to_be_visible()

    def stop(self):
        self.button("Stop").click()
        expect(self.start_button).to_be_visible()

    def upload(self, name, data):
        with self.page.expect_file_chooser() as chooser:
            self.button("Upload").click()
        chooser.value.set_files({"name": name, "mimeType": "application/octet-stream", "buffer": data})

    def download(self, label):
        with self.page.expect_download() as download:
            self.button(f"Download {label}").click()
        return download.value.path().read_bytes()


@pytest.fixture
def desk(url, new_visitor):
    return lambda *models, **settings: Desk(new_visitor(), url, models, settings)


def test_scores_are_ranked_and_the_text_is_coloured_by_who_was_more_surprised(desk):
    scoring = desk("says a", "says b", "broken")
    scoring.upload("mine.txt", "xabbb".encode("utf-16"))
    expect(scoring.field).to_have_value("xabbb")
    scoring.run()

    first, miss = math.log2(258), 1000 / math.log(2)
    expect(scoring.scores).to_contain_text(
        [
            re.compile(f"says b.*Best.*{(first + miss) / 5:.3f}"),
            re.compile(f"says a.*{(first + 3 * miss) / 5:.3f}"),
            re.compile("broken.*The files are missing"),
        ]
    )
    bars = [bar.bounding_box()["width"] for bar in scoring.root.locator(".bar i").all()]
    assert bars[1] / bars[0] == pytest.approx(3, rel=0.03)

    spans = scoring.root.locator(".coloured span")
    a, b = (scoring.button(name).get_attribute("data-colour") for name in ("says a", "says b"))
    assert [span.get_attribute("data-colour") for span in spans.all()[1:]] == [b, a, a, a]
    spans.nth(1).hover()
    expect(scoring.root.locator(".readout")).to_contain_text(f"says b {miss:.1f} bits")
    scoring.button("says b").click()
    expect(spans.nth(1)).to_have_css("--strength", "0.00")

    scoring.page.reload()
    expect(scoring.field).to_have_value("xabbb")
    expect(scoring.scores.first).to_contain_text("Best")


@pytest.mark.slow
def test_scored_text_stays_text_and_a_bad_file_changes_nothing(desk):
    scoring, text = desk("echo"), "\n".join(AWKWARD)
    scoring.run(text)
    for name, data, cause in [
        ("a.pdf", b"%PDF-1.7", "a.pdf is a PDF"),
        ("long.txt", b"x" * 200_001, "limit is 200,000"),
        ("huge.txt", b"x" * 2_000_001, "huge.txt is over the limit"),
        ("empty.txt", b"", "empty.txt is empty"),
    ]:
        scoring.upload(name, data)
        expect(scoring.problem).to_contain_text(cause)
    expect(scoring.field).to_have_value(text)
    assert scoring.root.locator(".coloured").inner_text() == text
    assert not [request for request in scoring.visitor.requests if "fetched" in request]
    scoring.run("  ")
    expect(scoring.problem).to_have_text("There is no text to score.")


@pytest.mark.slow
def test_stop_ends_scoring_and_keeps_the_partial_score(desk):
    scoring = desk("slow", "short")
    scoring.start("z" * 150_000)
    expect(scoring.root.get_by_role("progressbar")).to_have_attribute("value", re.compile(r"0\.\d*[1-9]"))
    scoring.stop()
    expect(scoring.scores).to_contain_text([re.compile(r"Stopped at \d+%\d"), "Stopped at 0%"])
    wait_until(lambda: not MODELS["slow"].engine.scheduler.busy)
    scoring.run("zzz")
    expect(scoring.scores).to_contain_text(["Best", "short"])
    expect(scoring.problem).to_be_hidden()


@pytest.mark.slow
def test_replies_stay_text_and_download_exactly(desk):
    prompts = desk("echo", "broken", max_tokens=200)
    saved = "Title\r\n\r\nID;Prompt\r\n" + "".join(f'7;"{text.replace(chr(34), chr(34) * 2)}"\r\n' for text in AWKWARD)
    prompts.upload("set.csv", saved.encode("utf-8-sig"))
    expect(prompts.root).to_contain_text("set.csv: 4 prompts, read as CSV")
    prompts.run()
    expect(prompts.root.locator("thead")).to_contain_text("The files are missing.")

    before = prompts.field.input_value()
    prompts.upload("bad.jsonl", b'{"prompt": "a"}\n{"prompt": "b",}\n')
    expect(prompts.problem).to_contain_text("bad.jsonl, line 2")
    expect(prompts.field).to_have_value(before)

    assert prompts.cells.all_inner_texts()[::2] == AWKWARD
    assert not [request for request in prompts.visitor.requests if "fetched" in request]
    assert prompts.visitor.copy() == AWKWARD[-1]
    table, lines = prompts.download("CSV"), prompts.download("JSON Lines")
    assert table.startswith(b"\xef\xbb\xbf")
    assert [row["echo"] for row in csv.DictReader(io.StringIO(table.decode()))] == [*AWKWARD[:3], "'=1+1 猫"]
    assert [json.loads(line)["replies"][0]["text"] for line in lines.splitlines()] == AWKWARD

    prompts.upload("replies.jsonl", lines)
    expect(prompts.root).to_contain_text("replies.jsonl: 4 prompts")
    prompts.run()
    assert prompts.download("JSON Lines") == lines


@pytest.mark.slow
def test_visitors_never_see_or_stop_each_other(desk):
    a, b = desk("slow", max_tokens=2000), desk("slow", max_tokens=2000)
    a.start("my word is plum")
    expect(a.cells).to_contain_text("zzzzz")
    b.start("my word is pear")
    expect(b.cells).to_contain_text("zzzzz")
    b.stop()
    partial = b.cells.inner_text()
    expect(b.root.locator("td .status")).to_contain_text("Stopped")
    assert json.loads(b.download("JSON Lines"))["replies"][0]["text"] == partial
    assert b"plum" not in b.download("CSV") + b.page.content().encode()
    expect(a.cells).to_contain_text(a.cells.inner_text() + "z")

    b.run("be quick")
    expect(b.cells).to_have_text("done")
    expect(b.problem).to_be_hidden()
    a.page.close()
    wait_until(lambda: not MODELS["slow"].engine.scheduler.busy)


@pytest.mark.slow
def test_a_fast_reply_is_merged_and_a_cut_prompt_is_reported(desk):
    prompts = desk("flood", "short", max_tokens=2500, system="Mind")
    prompts.root.evaluate(
        """root => new MutationObserver((changes) => (window.changes = (window.changes ?? 0) + changes.length))
            .observe(root.querySelector("table"), { subtree: true, characterData: true })"""
    )
    prompts.run("x" * 300)
    assert prompts.cells.all_inner_texts() == [FLOOD, "ok"]
    assert prompts.page.evaluate("changes") < len(FLOOD) / 2
    expect(prompts.root.locator("td .note").last).to_contain_text("Left out to fit the context")
    assert "Mind" in MODELS["short"].prompts[-1]

    link = prompts.visitor.copy("Copy link")
    assert link.endswith(f"?tab=evaluate&model=flood&model=short&max_tokens=2500&system=Mind&prompt={'x' * 300}")

    prompts.run("a\n" * 201)
    expect(prompts.problem).to_contain_text("more than 200 prompts")
    prompts.page.locator("#evaluate-tab").get_by_label("Temperature").fill("9")
    prompts.run("a")
    expect(prompts.problem).to_contain_text("temperature must be a number from 0 to 2")

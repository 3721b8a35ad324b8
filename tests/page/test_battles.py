"""The rules of a battle, for a client that calls the page's handlers itself instead of using its buttons."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx
import pytest

from arena import battles
from arena.disguise import Disguise
from arena.ratings import Matchup
from arena.votes import VoteStore
from engines import Catalog, CatalogEntry, SourceError
from tests.page.caller import Caller
from tests.page.site import Model, serving
from ui.compare.leaderboard import leaderboard_html


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    attempts = []

    def cannot_load(report, reserve):
        attempts.append(1)
        raise SourceError("No files.")

    models = {"ant": Model(), "bee": Model(), "gone": Model(on_load=cannot_load), "elk": Model()}
    folder = tmp_path_factory.mktemp("data")
    with serving(models, data_dir=folder) as page, httpx.Client(base_url=page.local_url, timeout=60) as http:
        yield http, VoteStore(folder), attempts


@pytest.fixture
def caller(site):
    return Caller(site[0])


def test_a_vote_cannot_be_forged_changed_or_repeated(site, caller):
    _, votes, _ = site
    before, token = len(list(votes)), caller.say()["battle"]
    for battle, outcome in (("made up", "a"), (None, "a"), ([token], "a"), (token, "ant"), (token, None)):
        assert caller.vote(battle, outcome).keys() - {"over"} == {"refusal"}
    assert len(list(votes)) == before

    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(lambda outcome: caller.vote(token, outcome, model_a="mine"), ["a", "b"] * 2))
    (vote,) = list(votes)[before:]
    assert {answer["outcome"] for answer in [*answers, caller.vote(token, "tie")]} == {vote.outcome}
    assert vote.a.model == answers[0]["sides"]["A"][0]["record"]["reply"]["model"] != "mine"
    assert "has had its vote" in caller.say("More", token, 1)["refusal"]
    assert token.encode() not in votes.path.read_bytes()


def test_pairs_are_drawn_from_the_models_that_load(site, caller):
    pairs = set()
    for _ in range(200):  # the chance of missing one of the six by luck is 1 in 10^15
        sides = caller.vote(caller.say()["battle"])["sides"]
        pairs.add(tuple(sides[side][0]["record"]["reply"]["model"] for side in "AB"))
        if len(pairs) == 6:
            break
    loading = ("ant", "bee", "elk")
    assert pairs == {(a, b) for a in loading for b in loading if a != b}
    assert len(site[2]) <= 1  # the one that fails is not tried again and again


def test_battles_are_bounded_in_number_age_and_length(caller, monkeypatch):
    monkeypatch.setattr(battles, "MAX_BATTLES", 2)
    used, idle = caller.say()["battle"], caller.say()["battle"]
    assert len(caller.say("Retried", used, 0)["turns"]) == 2
    caller.say()
    assert caller.vote(idle)["over"]
    assert [turn["record"]["message"] for turn in caller.call("resume", {"battle": used})["sides"]["A"]] == ["Retried"]

    assert "another window" in caller.say("Hi", used, 5)["refusal"]
    assert "the limit is 20,000" in caller.say("x" * 20_001, used, 1)["refusal"]
    for index in range(1, battles.MAX_MESSAGES):
        assert caller.say("Hi", used, index)["battle"] == used
    assert "at most 10 messages" in caller.say("Hi", used, battles.MAX_MESSAGES)["refusal"]

    monkeypatch.setattr(battles, "MAX_IDLE_SECONDS", 0)
    assert "no longer has this battle" in caller.vote(used)["refusal"]


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ({"setup": {"model": "../ant"}}, "There is no model"),
        ({"setup": {"max_tokens": 5000}}, "max_tokens must be a whole number from 1 to 4096"),
        ({"setup": {"top_k": 1.5}}, "whole number"),
        ({"setup": {"top-k": 1}}, "There is no setting"),
        ({"setup": {"system": "x" * 20_001}}, "system prompt has 20,001 characters"),
        ({"setup": dict.fromkeys(range(51), 1)}, "cannot read"),
        ({"conversation": {"version": 2}}, "cannot read"),
    ],
)
def test_a_reply_is_refused_for_what_the_controls_cannot_send(site, column, cause):
    assert cause in Caller(site[0]).reply(**column)["refusal"]


def test_a_stopped_battle_does_not_show_which_model_was_faster(tmp_path):
    models = {"hare": Model("=" * 400), "snail": Model("=" * 500, {"seconds_per_step": 0.02})}
    with serving(models, data_dir=tmp_path) as page, httpx.Client(base_url=page.local_url, timeout=60) as http:
        caller = Caller(http)
        turns = caller.say(on_line=lambda line: "==" in line and caller.stop())["turns"]
    first, second = (turns[side]["record"]["reply"] for side in "AB")
    assert first["text"] == second["text"] != ""
    assert first["ending"] == second["ending"] == "stopped"


def test_a_template_that_names_its_model_gets_a_plain_system_prompt(tmp_path):
    class Introduced(Model):
        def load(self, *arguments):
            engine = super().load(*arguments)
            engine.info = replace(engine.info, chat_template="{{ system or 'You are named Ant.' }}")
            return engine

    models = {"ant": Introduced(), "bee": Model()}
    with serving(models, data_dir=tmp_path) as page, httpx.Client(base_url=page.local_url, timeout=60) as http:
        Caller(http).say()
    assert ["system\nYou are a helpful assistant." in model.prompts[0] for model in models.values()] == [True, False]


def test_one_model_that_loads_is_not_a_battle(tmp_path):
    with serving({"ant": Model()}, data_dir=tmp_path) as page, httpx.Client(base_url=page.local_url) as http:
        assert "needs two models" in Caller(http).say()["refusal"]


def test_catalog_names_are_hidden_however_a_reply_is_cut():
    disguise = Disguise(Catalog.read())
    text = "Same here: I am SmolLM, not smollm2 135m instruct, gpt2, GPT 2 or QED-Base-v2. Julia has a small model."
    hidden = "Same here: I am #, not #, #, # or #. Julia has a small model.".replace("#", "[name hidden]")
    assert disguise.turn("A", "", text, "finished").reply.text == hidden
    for written in range(len(text)):
        safe = disguise.cut(text[:written], max(0, written - disguise.unsafe_characters))
        assert hidden.startswith(disguise.turn("A", "", safe, None).reply.text)


def test_a_run_of_many_checkpoints_is_hidden_by_its_own_names():
    def run(count):
        entries = [CatalogEntry(f"moss@{n}", f"Green Carpet, step {n}", "", run="moss", step=n) for n in range(count)]
        return Disguise([*entries[:-1], replace(entries[-1], aliases=("moss",))])

    assert run(500).turn("A", "", "I am Green Carpet, or moss.", None).reply.text == "I am #, or #.".replace(
        "#", "[name hidden]"
    )
    assert run(500)._pattern.pattern.count("|") == run(1)._pattern.pattern.count("|")


def test_battles_are_bounded_in_their_total_size(caller, monkeypatch):
    monkeypatch.setattr(battles, "MAX_CHARACTERS", 500)
    first, second = (caller.say("x" * 200)["battle"] for _ in range(2))
    assert ["sides" in caller.call("resume", {"battle": token}) for token in (first, second)] == [False, True]


def test_the_leaderboard_explains_separate_groups_and_escapes_names():
    catalog = Catalog([CatalogEntry("a", "<b>Ant</b>", "")])
    html = leaderboard_html([Matchup("a", "b", 30, 5), Matchup("<i>removed", "d", ties=1)], catalog)
    assert html.count("<table ") == 2
    assert "36 votes" in html
    assert "No battle links these 2 groups" in html
    assert html.count("do not show that any of these models is ahead") == 1
    assert "&lt;b&gt;Ant" in html
    assert "<i>" not in html

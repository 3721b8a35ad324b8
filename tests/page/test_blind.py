"""Blind battles, votes and the leaderboard, in Chromium."""

import re
import signal

import psutil
import pytest
from playwright.sync_api import expect

from arena.votes import VoteStore
from engines import Progress, Sampling, SourceError
from tests.page.comparer import Comparer
from tests.page.site import ROOT, Gate, Model, last_message, running_app


def test_nothing_gives_a_name_away_until_the_vote(serve, new_visitor, tmp_path):
    def cannot_load(report, reserve):
        raise SourceError("Wombat has no files.")

    def default_is_absent(report, reserve):
        raise SourceError("No files.")

    def says(name):
        def reply(prompt):
            return "So\0" if "break" in last_message(prompt) else f"Hello there, I am called {name}, at your service."

        return reply

    gate = Gate(Progress("downloading", "quokka.safetensors", 1, 7_654_321))
    quokka = {"context_length": 1357, "defaults": Sampling(temperature=0.6543), "seconds_per_step": 0.01}
    numbat = {"kind": "base", "context_length": 2468, "reasoning_markers": ("<ponder>", "</ponder>")}
    models = {
        "Default": Model(on_load=default_is_absent),  # the Chat tab reports on the default model, battle or not
        "Quokka-7": Model(says("quokka 7"), quokka, on_load=gate),
        "Wombat": Model(on_load=cannot_load),
        "Numbat": Model(lambda prompt: "They call me NUMBAT.", numbat),
    }
    visitor = Comparer(new_visitor(), serve(models, data_dir=tmp_path), "&show=blind&prompt=Who?", record=True)
    expect(visitor.box).to_have_value("Who?")
    expect(visitor.board).to_contain_text("A vote stores this conversation")
    visitor.take_received()  # the page itself lists every model

    visitor.button("Send").click()
    expect(visitor.a.turns).to_contain_text("Getting the model ready")
    expect(visitor.button("Tie")).to_be_disabled()
    gate.open()
    visitor.a.wait_for_end(1, "Finished")
    visitor.send("break")
    expect(visitor.refusal).to_contain_text("One of the two models could not answer")
    expect(visitor.box).to_have_value("break")
    visitor.ask("long " * 1000)  # more than either context holds

    received = visitor.take_received()
    assert "name hidden" in received
    give_aways = (
        r"(?i)quok|numb[a\"]|womb|ponder|0\.6543|\b(?:1,?357|2,?468)\b(?![.\d-])|downloading|tokens/s|left out|NaN"
    )
    received = re.sub(r'"(event_id|battle)":"[^"]*"|\d+\.\d{5,}', "", received)  # random ids, and Gradio's timings
    assert re.findall(give_aways, received + visitor.board.inner_html()) == []

    visitor.page.reload()
    expect(visitor.a.turns).to_have_count(2)
    expect(visitor.a.title).to_have_text("Model A")
    assert re.findall(give_aways, visitor.board.inner_html()) == []
    winner, column = ("A", visitor.a) if "service" in visitor.a.reply.inner_text() else ("B", visitor.b)
    visitor.button(f"{winner} is better").click()
    expect(column.title).to_have_text("Quokka-7")
    expect(column.reply).to_contain_text("called quokka 7")
    expect(column.root).to_contain_text("Left out to fit the 1,357-token context")
    expect(visitor.button("Tie")).to_be_hidden()

    visitor.button("See the leaderboard").click()
    expect(visitor.ratings).to_have_text(
        [re.compile(r"^1–2Quokka-7 few votes won all\d+ or more1100$"), re.compile(r"^1–2Numbat few votes lost all")]
    )
    expect(visitor.tab).to_contain_text("No votes yet: Default, Wombat")
    visitor.show("Blind battle")
    visitor.send("Another")
    expect(visitor.a.title).to_have_text("Model A")
    visitor.a.wait_for_end(1)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="fills the disk by limiting another process's files")
def test_a_vote_survives_a_full_disk_and_a_killed_server(new_visitor, tmp_path):
    catalog = tmp_path / "catalog.toml"
    tables = [
        f'[models.{name}]\nsource = "{ROOT / "tests/golden" / name}"\n' for name in ("qed", "juliaslm-dense", "missing")
    ]
    catalog.write_text("replace = true\n" + "".join(tables))
    arguments = ("--catalog", str(catalog), "--data-dir", str(tmp_path / "data"), "--backend", "torch")
    votes = VoteStore(tmp_path / "data")

    with running_app(*arguments) as (process, url):
        visitor = Comparer(new_visitor(), url, "&show=blind")
        visitor.send("the cat")
        expect(visitor.button("B is better")).to_be_enabled(timeout=120_000)

        server = psutil.Process(process.pid)
        roomy = server.rlimit(psutil.RLIMIT_FSIZE)
        server.rlimit(psutil.RLIMIT_FSIZE, (1000, roomy[1]))
        visitor.button("B is better").click()
        expect(visitor.refusal).to_contain_text("Your vote was not saved")
        expect(visitor.refusal).not_to_contain_text(tmp_path.name)
        expect(visitor.b.title).to_have_text("Model B")
        assert list(votes) == []

        server.rlimit(psutil.RLIMIT_FSIZE, roomy)
        visitor.button("B is better").click()
        expect(visitor.b.title).to_have_text(re.compile("qed|juliaslm-dense"))
        process.send_signal(signal.SIGKILL)
        winner, text = visitor.b.title.inner_text(), visitor.b.copy()

    (vote,) = votes
    assert (vote.outcome, vote.b.model) == ("b", winner)
    assert [message["content"] for message in vote.b.messages] == ["the cat", text]
    with running_app(*arguments) as (_, url):
        visitor = Comparer(visitor.visitor, url, "&show=leaderboard")
        expect(visitor.ratings.first).to_contain_text(f"{winner} few votes won all")

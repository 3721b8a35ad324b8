"""A vote that cannot be stored, in Chromium."""

import sqlite3
import threading

import pytest
from playwright.sync_api import expect

from arena.votes import Side, Vote, VoteStore
from tests.page.comparer import Comparer
from tests.page.site import Model, last_message


@pytest.mark.slow
def test_a_full_disk_fails_one_vote_and_nothing_else(serve, new_visitor, tmp_path, monkeypatch):
    full, connect = threading.Event(), sqlite3.connect

    def connect_to_a_small_disk(*arguments, **options):
        database = connect(*arguments, **options)
        if full.is_set():
            database.execute("PRAGMA max_page_count = 1")  # the file may not grow: SQLite's own "disk is full"
        return database

    monkeypatch.setattr(sqlite3, "connect", connect_to_a_small_disk)
    votes = VoteStore(tmp_path)
    votes.add(Vote("earlier", "a", Side("one", [], []), Side("two", [], [])))
    url = serve({"one": Model(last_message), "two": Model("Hello.")}, data_dir=tmp_path)
    voter = Comparer(new_visitor(), url, "&show=blind")
    voter.ask("long " * 600)

    full.set()
    voter.button("Tie").click()
    expect(voter.refusal).to_contain_text("Your vote was not saved: database or disk is full")
    expect(voter.a.title).to_have_text("Model A")
    other = new_visitor()
    expect(other.open(url).ask("still here")).to_have_text("still here")
    expect(Comparer(other, url, "&show=leaderboard").ratings).to_have_count(2)

    full.clear()
    voter.button("Tie").click()
    expect(voter.button("Tie")).to_be_hidden()
    assert [vote.outcome for vote in votes] == ["a", "tie"]

"""The store of votes, and `python app.py votes`."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from arena.ratings import Matchup
from arena.votes import Side, Vote, VoteStore, VoteStoreError
from cli import main

AWKWARD = '猫 \'); DROP TABLE votes; --\n"two"\u2028lines\0'


def side(model, *texts, ending="finished"):
    messages = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]
    return Side(model, messages, [ending] * (len(texts) // 2))


def vote(battle, outcome="a"):
    return Vote(str(battle), outcome, side("ant", "Hi", AWKWARD), side("bee", "Hi", "Buzz"))


@pytest.fixture
def store(tmp_path):
    return VoteStore(tmp_path / "not yet" / "data?#")


def export(store, *arguments):
    return main(["votes", "--data-dir", str(store.path.parent), *map(str, arguments)])


def test_reading_creates_nothing_and_votes_come_back_exact(store, tmp_path):
    assert (list(store), store.matchups(), list(tmp_path.iterdir())) == ([], [], [])
    votes = [vote(number, outcome) for number, outcome in enumerate(["a", "a", "b", "tie", "both_bad"])]
    for each in votes:
        store.add(each)
    reopened = VoteStore(store.path.parent)
    assert list(reopened) == votes
    assert reopened.matchups() == [Matchup("ant", "bee", 2, 1, 2)]
    assert store.path.stat().st_mode & 0o077 == 0


def test_votes_at_the_same_moment_are_all_kept_and_each_battle_has_one(store):
    ballots = [vote(number, outcome) for number in range(12) for outcome in ("a", "b")]
    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(store.add, ballots))
    kept = {each.battle: each.outcome for each in store}
    assert len(kept) == len(list(store)) == 12
    assert answers == [kept[ballot.battle] for ballot in ballots]


def test_a_paused_export_does_not_hold_up_a_vote(store, monkeypatch):
    monkeypatch.setattr("arena.votes._PAGE_ROWS", 2)
    for number in range(4):
        store.add(vote(number))
    reading = iter(store)
    next(reading)
    store.add(vote(4))
    assert [each.battle for each in reading] == ["1", "2", "3", "4"]


@pytest.mark.parametrize("damage", ["newer", "not a database"])
def test_a_file_that_cannot_be_read_is_named_and_left_alone(store, tmp_path, capsys, damage):
    store.add(vote(1))
    if damage == "newer":
        with closing(sqlite3.connect(store.path)) as database:
            database.execute("PRAGMA user_version = 2")
    else:
        store.path.write_text("notes " * 100)
    before, cause = store.path.read_bytes(), "format version 2" if damage == "newer" else damage
    with pytest.raises(VoteStoreError, match=cause):
        store.add(vote(2))

    (earlier := tmp_path / "pairs.jsonl").write_text("earlier")
    assert export(store, "--output", earlier) == 2
    assert cause in capsys.readouterr().err
    assert (store.path.read_bytes(), earlier.read_text()) == (before, "earlier")


def test_export_writes_a_pair_for_each_vote_with_a_winner(store, tmp_path, capsys):
    two_turns = side("ant", "Hi", "A1", "More", "A2"), side("bee", "Hi", "B1", "More", "B2", ending="stopped")
    alike = side("ant", "Hi", "Same"), side("bee", "Hi", "Same")
    for each in (vote(1), Vote("2", "b", *two_turns), vote(3, "tie"), vote(4, "both_bad"), Vote("5", "a", *alike)):
        store.add(each)

    assert export(store) == 0
    printed, report = capsys.readouterr()
    first, second = map(json.loads, printed.splitlines())
    assert first == {
        "prompt": [{"role": "user", "content": "Hi"}],
        "chosen": [{"role": "assistant", "content": AWKWARD}],
        "rejected": [{"role": "assistant", "content": "Buzz"}],
        "chosen_model": "ant",
        "rejected_model": "bee",
        "complete": True,
        "time": next(iter(store)).time,
        "version": 1,
    }
    assert second["prompt"] + second["chosen"] == two_turns[1].messages
    assert second["prompt"] + second["rejected"] == two_turns[0].messages
    assert (second["chosen_model"], second["complete"]) == ("bee", False)
    assert "Wrote 2 of 5 votes" in report

    assert export(store, "--output", path := tmp_path / "pairs.jsonl") == 0
    assert path.read_bytes() == printed.encode()
    assert export(store, "--records", "votes") == 0
    outcomes = [json.loads(line)["outcome"] for line in capsys.readouterr().out.splitlines()]
    assert outcomes == ["a", "b", "tie", "both_bad", "a"]


def test_export_explains_a_wrong_folder_or_output(store, tmp_path, capsys):
    assert export(store) == 2
    assert "There are no votes in" in capsys.readouterr().err
    store.add(vote(1))
    for output, cause in ((store.path, "holds the votes"), (tmp_path / "no" / "x", "No such"), (tmp_path, "directory")):
        assert export(store, "--output", output) == 2
        assert cause in capsys.readouterr().err
    assert len(list(store)) == 1

"""Bradley-Terry ratings, against simulated votes and known answers."""

import math
import random
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from arena.ratings import Matchup, rate

TRUE_POINTS = {"ant": 780, "bee": 900, "cat": 970, "dog": 1030, "elk": 1100, "fox": 1220}


def simulate(votes, seed):
    generator = random.Random(seed)
    for _ in range(votes):
        first, second = generator.sample(sorted(TRUE_POINTS), 2)
        won = generator.random() < 1 / (1 + 10 ** ((TRUE_POINTS[second] - TRUE_POINTS[first]) / 400))
        yield Matchup(first, second, int(won), int(not won))


@pytest.mark.parametrize("seed", range(3))
def test_simulated_votes_give_back_the_true_order_and_ratings(seed):
    (group,) = rate(simulate(6000, seed))
    assert [rating.model for rating in group] == sorted(TRUE_POINTS, key=TRUE_POINTS.get, reverse=True)
    assert {rating.model: rating.points for rating in group} == pytest.approx(TRUE_POINTS, abs=25)
    assert [(rating.best_rank, rating.worst_rank) for rating in group] == [(rank, rank) for rank in range(1, 7)]


@pytest.mark.parametrize(("votes", "highest"), [(12, 1), (60, 0.98), (300, 0.975)])
def test_intervals_hold_the_truth_about_95_times_in_100(votes, highest):
    boards = [rate(simulate(votes, seed))[0] for seed in range(150)]
    ratings = [rating for group in boards if len(group) == len(TRUE_POINTS) for rating in group]
    covered = sum(rating.low <= TRUE_POINTS[rating.model] <= rating.high for rating in ratings) / len(ratings)
    assert 0.93 <= covered <= highest


def test_two_models_match_the_closed_form():
    ((better, worse),) = rate([Matchup("a", "b", 7000, 2000, 1000)])
    assert better.points - worse.points == pytest.approx(400 * math.log10(3), abs=0.1)
    lead_error = 400 / math.log(10) / math.sqrt(10_000 * 0.75 * 0.25)
    assert better.high - better.points == pytest.approx(1.96 * lead_error / 2, rel=0.001)
    assert (better.wins, better.losses, better.ties, worse.wins) == (7000, 2000, 1000, 2000)


def test_beating_strong_models_counts_for_more_than_a_high_win_rate():
    (group,) = rate(
        [Matchup("giant", "weak", 99, 1), Matchup("bully", "weak", 80, 20), Matchup("rival", "giant", 45, 55)]
    )
    assert [rating.model for rating in group] == ["giant", "rival", "bully", "weak"]


def test_a_few_wins_settle_nothing_and_set_no_ceiling():
    for wins in (1, 3):
        ((winner, loser),) = rate([Matchup("a", "b", wins)])
        assert (winner.best_rank, winner.worst_rank) == (loser.best_rank, loser.worst_rank) == (1, 2)
        assert winner.low < 1000 < winner.points < winner.high == -loser.low == math.inf
    ((winner, loser),) = rate([Matchup("a", "b", 50)])
    assert (winner.worst_rank, loser.best_rank, winner.high) == (1, 2, math.inf)


def test_models_that_never_met_are_rated_apart():
    assert rate([]) == rate([Matchup("a", "b")]) == []
    groups = rate([Matchup("x", "y", 90, 10), Matchup("a", "b", 2, 1), Matchup("c", "b", ties=1)])
    assert [{rating.model for rating in group} for group in groups] == [{"a", "b", "c"}, {"x", "y"}]
    assert groups[1] == rate([Matchup("x", "y", 90, 10)])[0]


@given(st.lists(st.tuples(*[st.sampled_from([0, 0, 1, 7, 10**6])] * 3), min_size=10, max_size=10))
def test_lopsided_counts_still_reach_the_peak(counts):
    matchups = [Matchup(*pair, *results) for pair, results in zip(combinations("abcde", 2), counts, strict=True)]
    points = {rating.model: rating.points for group in rate(matchups) for rating in group}

    def log_posterior(points):
        total = -sum((value - 1000) ** 2 for value in points.values()) / (2 * 400**2)
        for pair in matchups:
            odds = 10 ** ((points.get(pair.first, 0) - points.get(pair.second, 0)) / 400)
            total -= (pair.first_wins + pair.ties / 2) * math.log1p(1 / odds)
            total -= (pair.second_wins + pair.ties / 2) * math.log1p(odds)
        return total

    for model, value in points.items():
        assert max(log_posterior(points | {model: value + nudge}) for nudge in (-1, 1)) < log_posterior(points)

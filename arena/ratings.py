"""Bradley-Terry ratings from counts of pairwise votes, on the Elo scale.

Plain maximum likelihood sends an unbeaten model to infinity, and a bootstrap of one vote has no spread at all. So each
rating has a wide normal prior, and its interval comes from the curvature of the posterior at its peak.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

CENTRE = 1000.0  # the mean rating of a group
POINTS_PER_LOGIT = 400 / math.log(10)  # a lead of 400 points is odds of ten to one
PRIOR_POINTS = 400.0  # the prior's standard deviation
_Z_95 = 1.959964
_PRIOR_PRECISION = (POINTS_PER_LOGIT / PRIOR_POINTS) ** 2


@dataclass(frozen=True)
class Matchup:
    """The results between two models. A pair may appear more than once, in either order."""

    first: str
    second: str
    first_wins: int = 0
    second_wins: int = 0
    ties: int = 0  # half a win for each


@dataclass(frozen=True)
class Rating:
    model: str
    points: float
    low: float  # of the 95% interval; -inf for a model that only ever lost, since the votes set no floor
    high: float  # +inf for one that only ever won
    best_rank: int  # 1 + the models that are ahead of it with 95% confidence
    worst_rank: int
    wins: int
    losses: int
    ties: int

    @property
    def votes(self) -> int:
        return self.wins + self.losses + self.ties


def rate(matchups: Iterable[Matchup]) -> list[list[Rating]]:
    """Ratings, best first, for each group of models that votes connect; the largest group first.

    Ratings from different groups cannot be compared.
    """
    played = [pair for pair in matchups if pair.first != pair.second]
    models = sorted({model for pair in played for model in (pair.first, pair.second)})
    position = {model: index for index, model in enumerate(models)}
    wins, ties = np.zeros((2, len(models), len(models)))  # wins[i, j]: how often i beat j
    for pair in played:
        first, second = position[pair.first], position[pair.second]
        wins[first, second] += pair.first_wins
        wins[second, first] += pair.second_wins
        ties[[first, second], [second, first]] += pair.ties
    groups = [
        _rate_group(
            [models[index] for index in members], wins[np.ix_(members, members)], ties[np.ix_(members, members)]
        )
        for members in _connected(wins + wins.T + ties > 0)
    ]
    return sorted(groups, key=lambda group: (-len(group), -sum(rating.votes for rating in group)))


def _connected(met: np.ndarray) -> Iterator[list[int]]:
    left = set(np.flatnonzero(met.any(axis=1)).tolist())
    while left:
        group, reached = set(), {min(left)}
        while reached:
            group |= reached
            reached = set(np.flatnonzero(met[list(reached)].any(axis=0)).tolist()) - group
        left -= group
        yield sorted(group)


def _rate_group(models: list[str], wins: np.ndarray, ties: np.ndarray) -> list[Rating]:
    strengths, covariance = _fit(wins + ties / 2)
    # Only differences are observed, so a rating's uncertainty is that of its distance from the group's mean.
    centring = np.eye(len(models)) - 1 / len(models)
    variances = np.diag(centring @ covariance @ centring)
    points, margins = CENTRE + strengths * POINTS_PER_LOGIT, _Z_95 * np.sqrt(variances) * POINTS_PER_LOGIT
    lead_variances = np.diag(covariance)[:, None] + np.diag(covariance) - 2 * covariance
    ahead = strengths[:, None] - strengths > _Z_95 * np.sqrt(np.maximum(lead_variances, 0))

    ratings = []
    for index, model in enumerate(models):
        won, lost, tied = int(wins[index].sum()), int(wins[:, index].sum()), int(ties[index].sum())
        ratings.append(
            Rating(
                model,
                points=float(points[index]),
                low=float(points[index] - margins[index]) if won or tied else -math.inf,
                high=float(points[index] + margins[index]) if lost or tied else math.inf,
                best_rank=1 + int(ahead[:, index].sum()),
                worst_rank=len(models) - int(ahead[index].sum()),
                wins=won,
                losses=lost,
                ties=tied,
            )
        )
    return sorted(ratings, key=lambda rating: -rating.points)


def _fit(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest strengths in logits, which sum to zero, and their covariance. Newton's method."""
    games = scores + scores.T
    strengths = np.zeros(len(scores))
    for _ in range(200):
        chances = (1 + np.tanh((strengths[:, None] - strengths) / 2)) / 2  # [i, j]: that i beats j
        gradient = (scores - games * chances).sum(axis=1) - _PRIOR_PRECISION * strengths
        weights = games * chances * chances.T
        curvature = np.diag(weights.sum(axis=1) + _PRIOR_PRECISION) - weights
        step = np.linalg.solve(curvature, gradient)
        spread = np.ptp(step)
        # The curvature changes by at most e^spread along a step, so a step this short always climbs.
        strengths += step * (math.log1p(spread) / spread if spread > 0 else 1)
        if spread < 1e-9:
            break
    return strengths, np.linalg.inv(curvature)

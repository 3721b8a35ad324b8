"""The ratings as a plot and a table. It reads counts of votes, never their conversations."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from html import escape

from arena.ratings import CENTRE, Matchup, Rating, rate
from arena.votes import VoteStore, VoteStoreError
from engines import Catalog
from ui.kit.channel import Call, Channel, Nothing, Updates
from ui.kit.status import error_html

log = logging.getLogger(__name__)

FEW_VOTES = 10
_HEADINGS = ("Rank", "Model", "Rating", "95% interval", "Votes", "Won", "Tied", "Lost")
_METHOD = (
    f"Bradley-Terry ratings from blind votes on this server. They average {CENTRE:.0f}, and a lead of 100 points means "
    "winning about 64% of battles. A rank is a range wherever the votes cannot tell models apart. "
    "“Both are bad” counts as a tie."
)


class Leaderboard:
    def __init__(self, channel: Channel, catalog: Catalog, votes: VoteStore) -> None:
        self._catalog, self._votes = catalog, votes
        channel.on("standings", Nothing, self._standings)

    async def _standings(self, call: Call[Nothing]) -> Updates:
        [html] = await call.gather(self._draw())
        yield {"html": html}

    def _draw(self) -> Iterator[str]:
        try:
            yield leaderboard_html(self._votes.matchups(), self._catalog)
        except VoteStoreError as error:
            log.error("%s cannot be read: %s", self._votes.path, error)
            yield error_html(f"The votes cannot be read: {error}.")


def leaderboard_html(matchups: Sequence[Matchup], catalog: Catalog) -> str:
    def name_of(model: str) -> str:
        return escape(catalog[model].name if model in catalog else model)

    groups = rate(matchups)
    if not groups:
        return (
            '<div class="no-votes"><h2 class="headline">No votes yet</h2>'
            '<p class="hint">Ratings appear here after the first blind vote.</p>'
            '<button type="button" class="choice" data-show="blind">Start a blind battle</button></div>'
        )
    rated = {rating.model: rating for group in groups for rating in group}
    total = sum(rating.votes for rating in rated.values()) // 2
    tally = f"{total:,} vote{'s' * (total != 1)}, {len(rated)} models"
    parts = [f'<header class="spread"><h2 class="headline">Leaderboard</h2><p class="hint">{tally}</p></header>']
    if len(groups) > 1:
        parts.append(
            f'<p class="note">No battle links these {len(groups)} groups yet, so a rating in one says nothing about '
            "a rating in another.</p>"
        )
    for number, group in enumerate(groups, 1):
        parts += [f"<h3>Group {number}</h3>"] if len(groups) > 1 else []
        if all(rating.best_rank == 1 for rating in group):
            parts.append('<p class="note">These votes do not show that any of these models is ahead of another.</p>')
        parts += [_plot(group, name_of), _table(group, name_of)]
    if unrated := [escape(entry.name) for entry in catalog if entry.id not in rated]:
        parts.append(f'<p class="hint">No votes yet: {", ".join(unrated)}.</p>')
    return "".join([*parts, f'<p class="hint">{_METHOD}</p>'])


def _plot(group: list[Rating], name_of: Callable[[str], str]) -> str:
    values = [value for rating in group for value in (rating.low, rating.points, rating.high) if math.isfinite(value)]
    reach = max(abs(value - CENTRE) for value in values)
    step = next((step for step in (10, 25, 50, 100, 200, 250, 500, 1000) if reach <= 2 * step), reach / 2)

    def percent(points: float) -> str:
        """The axis runs two steps each way, and a little further so that an open interval visibly leaves it."""
        return f"{50 + 50 * min(max((points - CENTRE) / (2.2 * step), -1), 1):.2f}%"

    ticks = "".join(
        f'<span style="left:{percent(tick)}">{tick:.0f}</span>' for tick in (CENTRE + step * n for n in range(-2, 3))
    )
    rows = []
    for rating in group:
        marks = {
            "few": rating.votes < FEW_VOTES,
            "no-floor": rating.low == -math.inf,
            "no-top": rating.high == math.inf,
        }
        rows.append(
            f'<span class="name">{name_of(rating.model)}</span>'
            f'<div class="track {" ".join(mark for mark, applies in marks.items() if applies)}" '
            f'style="--low:{percent(rating.low)};--points:{percent(rating.points)};--high:{percent(rating.high)}" '
            f'title="{rating.points:.0f} ({_interval(rating)})"></div>'
        )
    label = "Ratings with 95% intervals. The table has the figures."
    axis = f'<div class="axis caption">{ticks}</div>'
    return f'<div class="plot" role="img" aria-label="{label}">{"".join(rows)}{axis}</div>'


def _table(group: list[Rating], name_of: Callable[[str], str]) -> str:
    rows = []
    for rating in group:
        rank = "–".join(map(str, sorted({rating.best_rank, rating.worst_rank})))
        name = name_of(rating.model) + "".join(f' <span class="tag">{tag}</span>' for tag in _cautions(rating))
        counts = [f"{count:,}" for count in (rating.votes, rating.wins, rating.ties, rating.losses)]
        cells = "".join(f"<td>{cell}</td>" for cell in (rank, name, f"{rating.points:.0f}", _interval(rating), *counts))
        rows.append(f"<tr>{cells}</tr>")
    head = "".join(f'<th scope="col">{heading}</th>' for heading in _HEADINGS)
    table = f'<table class="data ledger"><thead><tr>{head}</tr></thead><tbody>{"".join(rows)}</tbody></table>'
    return f'<div class="table">{table}</div>'


def _interval(rating: Rating) -> str:
    if rating.high == math.inf:
        return f"{rating.low:.0f} or more"
    return f"{rating.high:.0f} or less" if rating.low == -math.inf else f"{rating.low:.0f} to {rating.high:.0f}"


def _cautions(rating: Rating) -> Iterator[str]:
    if rating.votes < FEW_VOTES:
        yield "few votes"
    if rating.wins == rating.votes:
        yield "won all"
    if rating.losses == rating.votes:
        yield "lost all"

"""The tab's frame. Side by side needs no call of its own: `static/side_by_side.js` uses those that Chat does."""

from arena.votes import VoteStore
from engines import ModelPool
from hosting.settings import Settings
from ui.compare.blind import Blind
from ui.compare.leaderboard import Leaderboard
from ui.kit.assets import view
from ui.kit.channel import Channel


def compare_tab(channel: Channel, pool: ModelPool, settings: Settings) -> None:
    votes = VoteStore(settings.data_dir)
    Blind(channel, pool, settings.limits, votes)
    Leaderboard(channel, pool.catalog, votes)
    view("compare/static/compare.js", '<div id="compare-tab"></div>')

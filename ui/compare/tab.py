"""The switch between the tab's three views, and the links that open them."""

from html import escape
from typing import Any

import gradio as gr

from arena.votes import VoteStore
from engines import ModelPool
from hosting.settings import Settings
from ui.compare.blind import Blind
from ui.compare.column_setup import MAX_COLUMNS, linked_columns
from ui.compare.leaderboard import Leaderboard
from ui.compare.side_by_side import SideBySide
from ui.compare.view import compare_view, own_assets
from ui.kit.assets import read_assets
from ui.kit.events import BACKGROUND
from ui.kit.links import read_link

VIEWS = {"side-by-side": "Side by side", "blind": "Blind battle", "leaderboard": "Leaderboard"}


class CompareTab:
    def __init__(self, page: gr.Blocks, pool: ModelPool, settings: Settings) -> None:
        self._pool = pool
        votes = VoteStore(settings.data_dir)
        style = f"<style>{own_assets('board.css', 'column_settings.css', 'leaderboard.css')}</style>"
        with gr.Column(elem_id="compare-tab"):
            script = read_assets("dom.js") + own_assets("switch.js")
            self._switch = compare_view("switch", script, head=style, given=VIEWS)
            self._side_by_side = SideBySide(pool, settings.limits).view
            self._blind = Blind(pool, settings.limits, votes).view
            Leaderboard(pool.catalog, votes)
        page.load(self._follow_link, None, [self._switch, self._side_by_side, self._blind], **BACKGROUND)

    async def _follow_link(self, request: gr.Request) -> Any:
        link = read_link(request, self._pool.catalog)
        if link.tab != "compare" or not request.request:
            return gr.skip()
        query = request.request.query_params
        shown, own_settings, problems = query.get("show"), query.getlist("column")[:MAX_COLUMNS], []
        if shown is not None and shown not in VIEWS:
            shown, problems = None, [f"show must be one of {', '.join(VIEWS)}."]

        updates: dict[gr.HTML, Any] = {}
        if shown == "blind":
            updates[self._blind] = {"linked": {"prompt": link.prompt}}
        elif shown != "leaderboard" and (link.asks_of("compare") or own_settings):
            columns, left_out = linked_columns(link, own_settings, self._pool.catalog)
            setup = {"columns": [column.model_dump() for column in columns], "prompt": link.prompt}
            shown, problems, updates[self._side_by_side] = "side-by-side", problems + left_out, {"linked": setup}
        if problems:
            gr.Warning("<br>".join(map(escape, problems)), None, title="Part of this link was left out")
        return {self._switch: shown, **updates} if shown else gr.skip()

"""The Status tab. The browser asks for each report, and only while the tab is on screen."""

from pathlib import Path

import gradio as gr

from engines import ModelPool
from hosting.counters import counters_of
from hosting.settings import Settings
from ui.kit.assets import read_assets
from ui.kit.model_lists import model_list
from ui.server_status.report import report_html


def _own(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


class StatusTab:
    def __init__(self, page: gr.Blocks, pool: ModelPool, settings: Settings) -> None:
        counters = counters_of(pool)

        async def report(*unused: object) -> str:
            return report_html(pool, counters)

        gr.HTML(
            html_template=f'<style>{_own("status.css")}</style><div class="server-status"></div>',
            js_on_load="\n".join((read_assets("dom.js"), _own("snippets.js"), _own("status.js"))),
            server_functions=[report, model_list(pool.catalog)],
            apply_default_css=False,
            default_model=pool.catalog.default.id,
            needs_key=bool(settings.api_key or settings.auth),
            has_key=settings.api_key is not None,
        )

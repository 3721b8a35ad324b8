"""The Status tab. The browser asks for each report, and only while the tab is on screen."""

from engines import ModelPool
from hosting.counters import counters_of
from hosting.settings import Settings
from ui.kit.assets import view
from ui.kit.channel import Call, Channel, Nothing, Updates
from ui.server_status.report import report_html


def status_tab(channel: Channel, pool: ModelPool, settings: Settings) -> None:
    counters = counters_of(pool)

    async def report(call: Call[Nothing]) -> Updates:
        yield {"html": report_html(pool, counters)}

    channel.on("report", Nothing, report)
    keys = {"needsKey": bool(settings.api_key or settings.auth), "hasKey": settings.api_key is not None}
    view("server_status/status.js", '<div class="server-status"></div>', given=keys)

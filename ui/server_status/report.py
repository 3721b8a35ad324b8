"""The server's present state as HTML."""

import time
from html import escape

from engines import CatalogEntry, ModelInfo, ModelPool, ModelStatus, format_bytes
from hosting.counters import Counters, Totals
from ui.server_status.plot import plot_html
from ui.server_status.replicas import memory_figure, replicas_html
from ui.server_status.table import row_html, table_html

_MEASURES = ("Memory", "Running", "Waiting", "Requests", "Tokens")


def report_html(pool: ModelPool, counters: Counters) -> str:
    statuses, totals = {entry.id: pool.status(entry.id) for entry in pool.catalog}, counters.totals()
    return f"""
        <div class="figures">{_figures(pool, counters, list(statuses.values()), list(totals.values()))}</div>
        <section class="card" aria-label="Speed">{plot_html(counters.history())}</section>
        <section class="card" aria-label="Models">{_models(pool, statuses, totals)}</section>
        {replicas_html(pool)}"""


def _figures(pool: ModelPool, counters: Counters, statuses: list[ModelStatus], totals: list[Totals]) -> str:
    running = sum(status.activity.running for status in statuses if status.activity)
    waiting = counters.queued + sum(status.activity.waiting for status in statuses if status.activity)
    refused = sum(counters.refusals.values())
    failed, stopped = (sum(model.outcomes[outcome] for model in totals) for outcome in ("failed", "cancelled"))
    figures = {
        "Requests": (f"{sum(model.requests for model in totals):,}", f"{stopped:,} stopped, {failed:,} failed"),
        "Tokens": (f"{sum(model.generated_tokens for model in totals):,}", "page and API together"),
        "Queue": (f"{running:,} running", f"{waiting:,} waiting" + (f", {refused:,} refused" if refused else "")),
        "Memory": memory_figure(pool),
        "Uptime": (
            _duration(counters.uptime),
            time.strftime("since %d %b, %H:%M UTC", time.gmtime(counters.started_at)),
        ),
    }
    return "".join(
        f'<div class="card" role="group" aria-label="{name}"><dl><dt>{name}</dt>'
        f'<dd class="headline">{value}</dd><dd class="caption">{note}</dd></dl></div>'
        for name, (value, note) in figures.items()
    )


def _models(pool: ModelPool, statuses: dict[str, ModelStatus], totals: dict[str, Totals]) -> str:
    active = [entry for entry in pool.catalog if statuses[entry.id].state != "unloaded" or entry.id in totals]
    rows = "".join(
        _row(entry, pool.info(entry.id), statuses[entry.id], totals.get(entry.id, Totals())) for entry in active
    )
    shown = {entry.id for entry in active}
    table = table_html("Model", _MEASURES, rows)
    idle = " ".join(f'<code class="tag">{escape(each.id)}</code>' for each in pool.catalog if each.id not in shown)
    reserved = sum(status.reserved_bytes for status in statuses.values())
    return f"""
        <header class="spread wrapping"><h2>Models</h2><p class="caption">
          <meter aria-label="Memory budget used" value="{reserved}" max="{pool.memory_budget}"></meter>
          {format_bytes(reserved)} of the {format_bytes(pool.memory_budget)} budget
        </p></header>
        {table if active else ""}{f'<p class="idle caption">Loaded on first use: {idle}</p>' if idle else ""}"""


def _row(entry: CatalogEntry, info: ModelInfo | None, status: ModelStatus, totals: Totals) -> str:
    details = f" · {info.device.upper()}, {info.backend}, {info.precision}" if info else ""
    if info and info.remote:
        details = f" · remote, {info.backend}"
    now = status.activity
    cells = (
        format_bytes(status.reserved_bytes) if status.reserved_bytes else "–",
        now.running if now else "–",
        now.waiting if now else "–",
        f"{totals.requests:,}",
        f"{totals.generated_tokens:,}",
    )
    return row_html(entry.name, entry.id + details, status.state, status.state.title(), _MEASURES, cells)


def _duration(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    if days:
        return f"{days} d {hour} h"
    return f"{hour} h {minute} min" if hour else f"{minute} min {second} s"

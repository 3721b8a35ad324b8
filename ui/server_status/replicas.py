"""What a cluster adds to the report. Visitors read it, so it names no machine."""

import psutil

from engines import ClusterPool, ModelPool, ReplicaReport, format_bytes
from ui.server_status.table import row_html, table_html

_MEASURES = ("Memory", "Running", "Waiting", "Requests")


def memory_figure(pool: ModelPool) -> tuple[str, str]:
    own = psutil.Process().memory_info().rss
    if not isinstance(pool, ClusterPool):
        return format_bytes(own), "the whole server"
    return format_bytes(own + sum(report.memory_bytes for report in pool.cluster.reports)), "server and replicas"


def replicas_html(pool: ModelPool) -> str:
    if not isinstance(pool, ClusterPool):
        return ""
    reports, options = pool.cluster.reports, pool.cluster.options
    summary = f"{len(reports)} of {options.replicas} running"
    if options.most_replicas > options.replicas:
        summary = f"{len(reports)} running, of {options.replicas} to {options.most_replicas} as the load needs"
    table = table_html("Replica", _MEASURES, "".join(map(_row, reports))) if reports else ""
    missing = options.replicas - len(reports)
    note = f'<p class="idle caption">Ray is starting {missing} more.</p>' if missing > 0 else ""
    return f"""<section class="card" aria-label="Replicas">
        <header class="spread wrapping"><h2>Replicas</h2><p class="caption">{summary}</p></header>
        {table}{note}</section>"""


def _row(report: ReplicaReport) -> str:
    activities = [status.activity for status in report.models.values() if status.activity]
    cells = (
        format_bytes(report.memory_bytes),
        sum(activity.running for activity in activities),
        sum(activity.waiting for activity in activities),
        f"{report.requests:,}",
    )
    state, label = ("loading", "Loading") if len(activities) < len(report.models) else ("loaded", "Ready")
    return row_html(report.id, ", ".join(report.models) or "no model yet", state, label, _MEASURES, cells)

"""Puts the page and the API on one port."""

import os
import sys

import gradio as gr

from api import add_gradio_endpoints
from api.routes import build_routes
from engines import ModelPool
from hosting.host_paths import discreet
from hosting.public_address import PublicAddress
from hosting.settings import Settings
from server import gradio_internals, tunnel
from server.access import ApiAccess, PageAccess
from server.addresses import known_proxies
from server.guard import Guard
from server.pipeline import Pipeline
from ui import appearance, build_page, login_page

_LAST_UPDATE_SECONDS = 2


def launch(settings: Settings, pool: ModelPool) -> gr.Blocks:
    """Start serving on a background thread. The caller closes the result. Raises `OSError` if no port is free."""
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    # Even with monitoring off, Gradio would summarise its event log with pandas after every event.
    os.environ["GRADIO_ANALYTICS_CACHE_FREQUENCY"] = str(sys.maxsize)
    os.environ["FORWARDED_ALLOW_IPS"] = ",".join(known_proxies(settings))  # or uvicorn believes every loopback peer
    pool.loader = discreet(pool.loader)
    sharing = settings.share and not settings.on_space
    address, guard = PublicAddress(settings.public_url, "opening" if sharing else "settled"), Guard(settings)
    page, api = build_page(pool, settings, address), build_routes(pool, settings)
    add_gradio_endpoints(page, pool, settings)
    pipeline = Pipeline(api, ApiAccess(settings, guard), PageAccess(settings, guard, address, login_page))
    page.launch(
        server_name=f"[{settings.host}]" if ":" in settings.host else settings.host,
        server_port=settings.port,
        share=False,  # whatever GRADIO_SHARE says; the link is opened below
        prevent_thread_lock=True,
        quiet=True,
        ssr_mode=False,
        run_history=False,
        enable_monitoring=False,
        mcp_server=False,
        pwa=False,
        num_workers=0,  # they would serve files on ports of their own, past the pipeline
        max_file_size=settings.limits.upload_bytes,
        max_threads=settings.limits.running_events,  # also caps async handlers, which use no thread
        state_session_capacity=settings.limits.page_sessions,
        app_kwargs={"lifespan": pipeline.lifespan},
        **gradio_internals.LAUNCH_OPTIONS,
        **appearance(),
    )
    page.app.state.pipeline = pipeline
    gradio_internals.after_launch(page, api.state.admission)
    if sharing:
        tunnel.share(settings.host, page.server_port, address)
    return page


def close(page: gr.Blocks) -> None:
    """Call it once the pool has shut down, so that visitors learn why their replies end."""
    page.app.state.pipeline.stop()
    gradio_internals.send_last_updates(page, _LAST_UPDATE_SECONDS)
    page.close(verbose=False)  # which waits for API responses

"""Puts the page and the API on one port, and tells the host where."""

from __future__ import annotations

import os
import socket
import sys
from typing import TYPE_CHECKING

from cli.options import UsageError
from engines import ModelPool
from hosting.settings import Settings

if TYPE_CHECKING:
    import gradio as gr

QUEUE_POLL_SECONDS = 0.02  # at Gradio's own millisecond, an idle queue takes time from a compute thread


def launch(settings: Settings, pool: ModelPool) -> gr.Blocks:
    """Start serving on a background thread. The caller closes the result."""
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    # Even with monitoring off, Gradio would summarise its event log with pandas after every event.
    os.environ["GRADIO_ANALYTICS_CACHE_FREQUENCY"] = str(sys.maxsize)
    # Gradio takes seconds to import, which --help and a mistyped flag should not wait for.
    from starlette.middleware import Middleware

    from api import add_gradio_endpoints, create_api, in_front_of_page
    from hosting.content_policy import ContentPolicy
    from hosting.fresh_catalog import RefreshWithPage
    from ui import appearance, build_page

    page = build_page(pool, settings)
    add_gradio_endpoints(page, pool, settings)
    page._queue.sleep_when_free = QUEUE_POLL_SECONDS
    try:
        page.launch(
            server_name=f"[{settings.host}]" if ":" in settings.host else settings.host,
            server_port=settings.port,
            share=settings.share,
            prevent_thread_lock=True,
            quiet=True,
            ssr_mode=False,
            run_history=False,
            enable_monitoring=False,
            mcp_server=False,
            max_file_size=settings.limits.upload_bytes,
            max_threads=settings.limits.running_events,  # also caps async handlers, which use no thread
            app_kwargs={
                "middleware": [
                    Middleware(ContentPolicy, shared=settings.share),
                    Middleware(RefreshWithPage, catalog=pool.catalog),
                ],
                "lifespan": in_front_of_page(create_api(pool, settings)),
            },
            **appearance(),
        )
    except OSError as error:
        raise UsageError(f"No free port was found on {settings.host}. Choose one with --port.") from error
    return page


def announce(page: gr.Blocks, settings: Settings) -> None:
    print(f"Terrarium is at {page.local_url} (Ctrl-C stops it)", flush=True)
    if settings.api_key:
        print("The API needs the key. The page is still open: anyone who can reach it can use every model.", flush=True)


def check_address(host: str, port: int | None) -> None:
    """Gradio reports every such failure as a busy port, and only after trying up to a hundred of them."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for trial_port, place, flag in ((0, host, "--host"), (port or 0, f"port {port}", "--port")):
        try:
            with socket.socket(family) as trial:
                if os.name == "posix":  # as the server does, so that a port just given up counts as free
                    trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                trial.bind((host, trial_port))
        except OSError as error:
            raise UsageError(f"Cannot listen on {place}: {error.strerror}. Choose another with {flag}.") from None

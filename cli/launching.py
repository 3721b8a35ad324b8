"""Puts the page and the API on one port, and tells the host where."""

from __future__ import annotations

import os
import socket
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from cli.options import UsageError
from engines import ModelPool
from hosting.host_paths import discreet
from hosting.privacy import is_loopback
from hosting.public_address import PublicAddress
from hosting.settings import Settings
from server.addresses import known_proxies

if TYPE_CHECKING:
    import gradio as gr

QUEUE_POLL_SECONDS = 0.02  # at Gradio's own millisecond, an idle queue takes time from a compute thread


def launch(settings: Settings, pool: ModelPool) -> gr.Blocks:
    """Start serving on a background thread. The caller closes the result."""
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    # Even with monitoring off, Gradio would summarise its event log with pandas after every event.
    os.environ["GRADIO_ANALYTICS_CACHE_FREQUENCY"] = str(sys.maxsize)
    os.environ["FORWARDED_ALLOW_IPS"] = ",".join(known_proxies(settings))  # or uvicorn believes every loopback peer
    # Gradio takes seconds to import, which --help and a mistyped flag should not wait for.
    from starlette.middleware import Middleware

    from api import Door, Guard, add_gradio_endpoints, create_api, in_front_of_page
    from hosting.content_policy import ContentPolicy
    from hosting.fresh_catalog import RefreshWithPage
    from server.tunnel import share
    from ui import appearance, build_page, login_page

    pool.loader = discreet(pool.loader)
    sharing = settings.share and not settings.on_space
    address, guard = PublicAddress(settings.public_url, "opening" if sharing else "settled"), Guard(settings)
    page = build_page(pool, settings, address)
    add_gradio_endpoints(page, pool, settings)
    page._queue.sleep_when_free = QUEUE_POLL_SECONDS
    try:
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
            _frontend=False,  # or Gradio gives up, and advises a share link, if its first page takes three seconds
            num_workers=0,  # they would serve files on ports of their own, past the door
            max_file_size=settings.limits.upload_bytes,
            max_threads=settings.limits.running_events,  # also caps async handlers, which use no thread
            state_session_capacity=settings.limits.page_sessions,
            app_kwargs={
                "middleware": [
                    Middleware(ContentPolicy, private=settings.private, allowed_origins=settings.allowed_origins),
                    Middleware(Door, settings=settings, guard=guard, address=address, login_page=login_page),
                    Middleware(RefreshWithPage, catalog=pool.catalog),
                ],
                "lifespan": in_front_of_page(create_api(pool, settings, guard)),
            },
            **appearance(),
        )
    except OSError as error:
        raise UsageError(f"No free port was found on {settings.host}. Choose one with --port.") from error
    page.config["space_id"] = None  # or the page would ask the hub for a header to float over ours
    if sharing:
        share(settings.host, page.server_port, address)
    return page


def announce(page: gr.Blocks, settings: Settings) -> None:
    lines = [f"Terrarium is at {page.local_url} (Ctrl-C stops it)", *_notices(settings)]
    print("".join(f"{line}\n" for line in lines), end="", flush=True)  # in one write: the share link prints too


def _notices(settings: Settings) -> Iterator[str]:
    if settings.auth:
        key = "the key" if settings.api_key else "USER:PASSWORD as its key"
        yield f"The page needs the login. The API needs {key}."
    elif settings.api_key:
        yield (
            "The API needs the key. The page is still open: anyone who can reach it can use every model without the "
            "key, also from a program, through the page's own handlers. --auth USER:PASSWORD closes it."
        )
    elif not settings.private:
        yield "Anyone who can reach this server can use every model. --auth USER:PASSWORD asks them to log in."
    if settings.auth and not (is_loopback(settings.host) or settings.on_space or settings.public_url):
        yield "The password crosses the network unencrypted, unless a proxy in front of this server adds HTTPS."
    if settings.public_url:
        yield f"Its public address is {settings.public_url}"
        if not settings.trusted_proxies:
            yield "Until --trusted-proxy names the proxy, all of its visitors count as one in the limits."
    if settings.share and settings.on_space:
        yield "--share is ignored: a Space has a public address of its own."
    elif not settings.share and os.environ.get("GRADIO_SHARE", "").lower() == "true":
        yield "GRADIO_SHARE is ignored. Only --share opens a public link."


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

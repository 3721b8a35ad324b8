"""The default command: serve the page until interrupted."""

import gc
import logging
import os
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from cli.options import UsageError
from cli.server_options import OPTIONS, read_settings
from engines import ModelPool, ZeroGpu, is_zero_gpu
from engines.machine import switch_threads_often
from hosting.privacy import is_loopback
from hosting.quiet_log import without_words
from hosting.settings import Settings
from server.stopping import Lifetime

if TYPE_CHECKING:
    import gradio as gr

__all__ = ["OPTIONS", "launch", "main", "read_settings"]


def main(arguments: Sequence[str]) -> None:
    settings = read_settings(arguments, os.environ)
    check_address(settings.host, settings.port)
    if settings.threads:
        os.environ["TERRARIUM_THREADS"] = str(settings.threads)
    logging.basicConfig(format="%(levelname)s %(name)s: %(message)s")
    logging.getLogger("engines.loading").setLevel(logging.INFO)  # it says what was loaded

    # A tunnel that outlived the server would publish whatever next took its port.
    with Lifetime(without_fail=_close_tunnels) as lifetime:
        lifetime.at_end((after_pool := ExitStack()).close)
        if zero_gpu := ZeroGpu(settings.load_options) if is_zero_gpu(os.environ) else None:
            if settings.cluster and zero_gpu.loader:
                raise UsageError("ZeroGPU lends no GPU to Ray's replicas. Leave out --ray or --device cuda.")
            lifetime.at_end(zero_gpu.close)
            settings = replace(settings, load_options=zero_gpu.options)
        pool = settings.model_pool(zero_gpu.loader if zero_gpu else None)
        lifetime.at_end(pool.shut_down)

        switch_threads_often()
        # Start-up makes a great many objects that live for good. Collecting would only walk them, now and in mid-reply.
        gc.disable()
        try:
            if not settings.log_details:
                _keep_prompts_out()
            page = launch(settings, pool)
            after_pool.callback(_close, page)
        finally:
            gc.freeze()
            gc.enable()
        announce(str(page.local_url), settings)
        # Only now, because the first load imports torch, which would hold the page back by seconds.
        pool.lease(pool.catalog.default.id).release()
        lifetime.wait()


def launch(settings: Settings, pool: ModelPool) -> "gr.Blocks":
    """Gradio takes seconds to import, which --help and a mistyped flag should not wait for."""
    from server.launch import launch

    try:
        return launch(settings, pool)
    except OSError as error:
        raise UsageError(f"No free port was found on {settings.host}. Choose one with --port.") from error


def _close(page: "gr.Blocks") -> None:
    from server.launch import close

    close(page)


def _keep_prompts_out() -> None:
    from server.gradio_internals import log_failures

    log_failures()
    for outlet in (*logging.getLogger().handlers, logging.getLogger("uvicorn.error")):
        outlet.addFilter(without_words)


def _close_tunnels() -> None:
    for tunnel in getattr(sys.modules.get("server.gradio_internals"), "tunnels", list)():
        tunnel.kill()


def announce(url: str, settings: Settings) -> None:
    lines = [f"Terrarium is at {url} (Ctrl-C stops it)", *_notices(settings)]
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

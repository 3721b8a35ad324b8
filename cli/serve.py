"""The default command: serve the page until interrupted."""

from __future__ import annotations

import gc
import logging
import os
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from cli.launching import announce, check_address, launch
from cli.options import UsageError
from cli.quiet_log import keep_prompts_out
from cli.server_options import OPTIONS, read_settings
from engines.machine import switch_threads_often
from hosting.zerogpu import ZeroGpu, is_zero_gpu
from server.stopping import Lifetime

if TYPE_CHECKING:
    import gradio as gr

__all__ = ["OPTIONS", "launch", "main", "read_settings"]

_LAST_UPDATE_SECONDS = 2


def main(arguments: Sequence[str]) -> None:
    settings = read_settings(arguments, os.environ)
    check_address(settings.host, settings.port)
    if settings.threads:
        os.environ["TERRARIUM_THREADS"] = str(settings.threads)
    logging.basicConfig(format="%(levelname)s %(name)s: %(message)s")
    logging.getLogger("engines.loading").setLevel(logging.INFO)  # it says what was loaded

    # A tunnel that outlived the server would publish whatever next took its port.
    with Lifetime(without_fail=_close_tunnels) as lifetime:
        page: gr.Blocks | None = None
        lifetime.at_end(lambda: _close(page))  # after the pool, so that visitors learn why their replies end
        if zero_gpu := ZeroGpu(settings.load_options) if is_zero_gpu(os.environ) else None:
            if settings.cluster and zero_gpu.loader:
                raise UsageError("ZeroGPU lends no card to Ray's replicas. Leave out --ray or --device cuda.")
            lifetime.at_end(zero_gpu.close)
            settings = replace(settings, load_options=zero_gpu.options)
        pool = settings.model_pool(zero_gpu.loader if zero_gpu else None)
        lifetime.at_end(pool.shut_down)

        switch_threads_often()
        # Start-up makes a great many objects that live for good. Collecting would only walk them, now and in mid-reply.
        gc.disable()
        try:
            if not settings.log_details:
                keep_prompts_out()
            page = launch(settings, pool)
        finally:
            gc.freeze()
            gc.enable()
        if zero_gpu:
            zero_gpu.page = page
        announce(page, settings)
        # Only now, because the first load imports torch, which would hold the page back by seconds.
        pool.lease(pool.catalog.default.id).release()
        lifetime.wait()


def _close(page: gr.Blocks | None) -> None:
    """Gradio drops the updates that it has not yet sent, so they get a moment. It waits for API responses itself."""
    if page is None:
        return
    deadline = time.monotonic() + _LAST_UPDATE_SECONDS
    while any(list(page._queue.pending_event_ids_session.values())) and time.monotonic() < deadline:
        time.sleep(0.02)
    page.close(verbose=False)


def _close_tunnels() -> None:
    for tunnel in getattr(sys.modules.get("gradio.tunneling"), "CURRENT_TUNNELS", ()):
        tunnel.kill()

"""The default command: serve the page until interrupted."""

from __future__ import annotations

import gc
import logging
import os
import signal
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn

from cli.launching import announce, check_address, launch
from cli.server_options import OPTIONS, read_settings

if TYPE_CHECKING:
    import gradio as gr

__all__ = ["OPTIONS", "launch", "main", "read_settings"]


def main(arguments: Sequence[str]) -> None:
    settings = read_settings(arguments, os.environ)
    pool = settings.model_pool()
    check_address(settings.host, settings.port)
    if settings.threads:
        os.environ["TERRARIUM_THREADS"] = str(settings.threads)
    logging.basicConfig(format="%(levelname)s %(name)s: %(message)s")
    sys.setswitchinterval(0.0005)  # between steps, the decode thread waits this long at most for the GIL
    for stop in (signal.SIGINT, signal.SIGTERM):  # a script's background job starts with SIGINT ignored
        signal.signal(stop, signal.default_int_handler)

    # Start-up makes a great many objects that live for good. Collecting would only walk them, now and in mid-reply.
    gc.disable()
    try:
        page = launch(settings, pool)
    finally:
        gc.freeze()
        gc.enable()
    try:
        announce(page, settings)
        # Only now, because the first load imports torch, which would hold the page back by seconds.
        pool.lease(pool.catalog.default.id).release()
        while True:
            time.sleep(3600)
    except KeyboardInterrupt:
        _exit(page)


def _exit(page: gr.Blocks) -> NoReturn:
    """Skips Python's own shutdown: a load cannot be interrupted, and tearing down a thread inside torch aborts."""
    from gradio.tunneling import CURRENT_TUNNELS

    try:
        for tunnel in CURRENT_TUNNELS:
            tunnel.kill()
        page.close(verbose=False)
        sys.stdout.flush()
    finally:
        os._exit(0)

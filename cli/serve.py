"""The default command: serve the page until interrupted."""

from __future__ import annotations

import gc
import logging
import os
import re
import signal
import socket
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from cli.options import Option, UsageError, matching, one_of, read_options, size, switch, whole_number
from engines import BACKENDS, PRECISIONS, LoadOptions, ModelPool
from hosting.limits import Limits
from hosting.settings import LOOPBACK, Settings, default_data_dir

if TYPE_CHECKING:
    import gradio as gr


def _origin(text: str) -> str:
    """As browsers send it: in lower case, with no default port and no closing slash."""
    origin = text.lower().removesuffix("/")
    if not re.fullmatch(r"\*|null|[a-z][a-z0-9+.-]*://[a-z0-9_.:\[\]-]+", origin):
        raise ValueError("an origin such as https://example.com, with no path, or *")
    return origin.removesuffix({"http": ":80", "https": ":443"}.get(origin.partition(":")[0], ""))


def _api_key(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text):  # not a ValueError, whose message would repeat the key
        raise UsageError("The API key must be ASCII letters, digits or punctuation, with no spaces, and not empty.")
    return text


QUEUE_POLL_SECONDS = 0.02  # at Gradio's own millisecond, an idle queue takes time from a compute thread

OPTIONS = (
    Option(
        "--model",
        "SOURCE",
        str,
        "a catalog id, owner/repo, owner/repo:file, folder or file; repeatable, and the first is the default",
        repeatable=True,
    ),
    Option("--catalog", "FILE", Path, "a TOML file that adds to the built-in models or replaces them"),
    Option("--trust-code", None, switch, "let the model.py and pickles of the sources in --model and --catalog run"),
    Option(
        "--host",
        "ADDRESS",
        matching(r"[\w.:\[\]-]+", "a host name or an IP address"),
        "where to listen (default: 127.0.0.1; on a Space, 0.0.0.0)",
    ),
    Option(
        "--port", "PORT", whole_number(65535), "default: PORT, else the first free from 7860", fallback_variable="PORT"
    ),
    Option("--share", None, switch, "open a public link through Gradio's relay"),
    Option("--api-key", "KEY", _api_key, "required by every API route except /health; the page stays open"),
    Option(
        "--allow-origin",
        "ORIGIN",
        _origin,
        "a site whose pages may call the API, or * for any; repeatable (default: this server and localhost)",
        repeatable=True,
    ),
    Option("--any-model-name", None, switch, "answer API requests for an unknown model with the default one"),
    Option("--trim-prompts", None, switch, "cut overlong prompts on the OpenAI routes instead of refusing them"),
    Option(
        "--device",
        "DEVICE",
        matching(r"auto|cpu|mps|cuda(:[0-9]+)?", "auto, cpu, mps, cuda or cuda:N"),
        "auto (default), cpu, mps, cuda or cuda:N",
    ),
    Option("--precision", "TYPE", one_of(PRECISIONS), f"{', '.join(PRECISIONS)} (default: auto)"),
    Option("--backend", "NAME", one_of(BACKENDS), f"{', '.join(BACKENDS)} (default: auto)"),
    Option("--memory-budget", "SIZE", size, "memory for loaded models, such as 4GB (default: 60% of the machine's)"),
    Option("--data-dir", "FOLDER", Path, "where votes are kept (default: .terrarium in the home folder)"),
    Option("--threads", "N", whole_number(1024), "compute threads (default: the cores this process may use)"),
    Option(
        "--message-limit",
        "N",
        whole_number(Limits.history_characters),
        f"most characters in a message or a system prompt (default: {Limits.message_characters})",
    ),
)


def main(arguments: Sequence[str]) -> None:
    settings = read_settings(arguments, os.environ)
    pool = settings.model_pool()
    _check_address(settings.host, settings.port)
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
        print(f"Terrarium is at {page.local_url} (Ctrl-C stops it)", flush=True)
        if settings.api_key:
            print(
                "The API needs the key. The page is still open: anyone who can reach it can use every model.",
                flush=True,
            )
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


def read_settings(arguments: Sequence[str], environment: Mapping[str, str]) -> Settings:
    given = read_options(OPTIONS, arguments, environment, description="Chat with small language models in a browser.")
    on_space = bool(environment.get("SPACE_ID"))
    return Settings(
        models=given.get("model", ()),
        catalog=given.get("catalog"),
        trust_code=given.get("trust_code", False),
        on_space=on_space,
        host=given.get("host", "0.0.0.0" if on_space else LOOPBACK).strip("[]"),
        port=given.get("port"),
        share=given.get("share", False),
        load_options=LoadOptions(**{name: given[name] for name in ("device", "precision", "backend") if name in given}),
        memory_budget=given.get("memory_budget"),
        data_dir=given.get("data_dir", default_data_dir()).expanduser(),
        threads=given.get("threads"),
        api_key=given.get("api_key"),
        allowed_origins=given.get("allow_origin", ()),
        any_model_name=given.get("any_model_name", False),
        trim_prompts=given.get("trim_prompts", False),
        limits=Limits(message_characters=given.get("message_limit", Limits.message_characters)),
    )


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


def _check_address(host: str, port: int | None) -> None:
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

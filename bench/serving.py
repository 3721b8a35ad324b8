"""What the server adds: its cost in speed, its memory and its start-up, on loopback."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import reduce
from pathlib import Path
from statistics import median
from typing import Any

import httpx
import psutil

from bench.contenders import STORY, Terrarium
from bench.isolation import Isolated
from bench.measures import Measure, in_turns
from bench.page_calls import patched

MODEL, _TOKENS = "smollm2-135m", 200
APP = [str(Path(__file__).parents[1] / "app.py"), "--model", MODEL]
_BARE = ["-c", "import gradio as gr; gr.Interface(str, 'text', 'text').launch(ssr_mode=False)"]


@contextmanager
def running_app(arguments: list[str]) -> Iterator[tuple[httpx.Client, psutil.Process, float]]:
    """Yields once the page is served, with the moment at which the process was started."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with (
        tempfile.TemporaryDirectory() as data,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120) as client,
    ):
        variables = {"GRADIO_ANALYTICS_ENABLED": "False", "GRADIO_SERVER_PORT": str(port), "TERRARIUM_DATA_DIR": data}
        started = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, *arguments], env=os.environ | variables, stdout=subprocess.DEVNULL
        ) as app:
            try:
                while not _serves_page(client):
                    if app.poll() is not None or time.perf_counter() - started > 120:
                        raise SystemExit("The server did not start.")
                    time.sleep(0.05)
                yield client, psutil.Process(app.pid), started
            finally:
                app.kill()


def _serves_page(client: httpx.Client) -> bool:
    with suppress(httpx.TransportError):
        return client.get("/").is_success
    return False


def events(response: httpx.Response) -> Iterator[Any]:
    lines = response.raise_for_status().iter_lines()
    return (json.loads(line[5:]) for line in lines if line.startswith("data: {"))


def _api_rate(client: httpx.Client, tokens: int = _TOKENS) -> float:
    body = {"messages": STORY, "max_tokens": tokens, "stream": True, "stream_options": {"include_usage": True}}
    with client.stream("POST", "/v1/chat/completions", json=body) as response:
        chunks = [(time.perf_counter(), event) for event in events(response)]
    first = next(at for at, event in chunks if event["choices"][0]["delta"].get("content"))
    return (chunks[-1][1]["usage"]["completion_tokens"] - 1) / (chunks[-1][0] - first)


def page_rate(client: httpx.Client, tokens: int = _TOKENS, settings: Mapping[str, float] = {}) -> float:
    """Makes the call that the Chat tab makes, and reads its updates. No browser takes a share of the cores."""
    column = {"setup": {"max_tokens": tokens, **settings}, "conversation": {}, "message": STORY[0]["content"]}
    started = time.perf_counter()
    with client.stream("POST", "/page/reply", json={"columns": {"A": column}}) as response:
        patches = (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))
        last: Any = reduce(patched, patches, None)
    seconds, figures = time.perf_counter() - started, last["turns"]["A"]["record"]["reply"]["statistics"]
    return (figures["reply_tokens"] - 1) / (seconds - figures["first_token_seconds"])


def through_the_server(rounds: int) -> Iterator[Measure]:
    with running_app(APP) as (client, process, _), closing(Isolated(Terrarium, MODEL)) as library:
        _api_rate(client, 8)
        takers = {"library": lambda: library.call("chat_rate", _TOKENS)}
        rates = in_turns(rounds, {**takers, "API": lambda: _api_rate(client)})
        yield Measure("one stream through the API", rates["API"], rates["library"], "the library", "tokens/s", 0.9)

        def resident_after(tokens: int) -> float:
            client.post("/v1/completions", json={"prompt": [tokens] * tokens, "max_tokens": 4}).raise_for_status()
            return process.memory_info().rss / 1e6

        def cache() -> float:
            lines = client.get("/metrics").text.splitlines()
            return sum(float(line.split()[-1]) for line in lines if "cache_bytes{" in line) / 1e6

        short, cache_before = resident_after(400), cache()
        yield Measure("resident memory, app with 135M", short, 800, "the target", "MB", 1, at_most=True)
        grown = resident_after(4000) - short
        name = "more memory for 4,000 tokens after 400"
        yield Measure(name, grown, cache() - cache_before, "their cache", "MB", 1.1, at_most=True)


def start_up(rounds: int) -> Iterator[Measure]:
    bare, page, token = [], [], []
    for _ in range(rounds):
        with running_app(_BARE) as (_, _, started):
            bare.append(time.perf_counter() - started)
        with running_app(APP) as (client, _, started):
            page.append(time.perf_counter() - started)
            client.post("/v1/chat/completions", json={"messages": STORY, "max_tokens": 1}).raise_for_status()
            token.append(time.perf_counter() - started)
    for name, seconds, target in (("start to first page", page, 1.3), ("start to first token", token, 3)):
        yield Measure(name, median(seconds), median(bare), "a bare Gradio app's page", "s", target, at_most=True)

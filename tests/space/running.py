"""A Space's files, started as the platform starts them, on loopback."""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import openai
import pytest

from engines import load
from tests.page.site import free_port
from tests.page.visitor import wait_until
from tests.support.models import greedy, text_of

PLATFORM = Path(__file__).with_name("platform")
_MESSAGES = [{"role": "user", "content": "Name a fern."}]
_NO_END = {"256": -100, "257": -100}  # the tiny models' end tokens


def greedy_reply(folder):
    """What `Server.reply` should get from the model in this folder."""
    return text_of(load(folder, backend="torch").stream(_MESSAGES, greedy(12, logit_bias=_NO_END)))


def unpack(files, folder):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


class Server:
    """A process that serves Terrarium. `log` grows as it prints."""

    def __init__(self, process, port):
        self.process, self.url, self.log = process, f"http://127.0.0.1:{port}/", []
        self.client = openai.OpenAI(base_url=f"{self.url}v1", api_key="none", max_retries=0, timeout=240)
        self._reader = threading.Thread(target=lambda: [self.log.append(line) for line in process.stdout], daemon=True)
        self._reader.start()
        wait_until(lambda: "Terrarium is at" in "".join(self.log) or not self._reader.is_alive(), 240)
        assert self._reader.is_alive(), "".join(self.log)

    def stream(self, model, max_tokens=12):
        return self.client.chat.completions.create(
            model=model, messages=_MESSAGES, temperature=0, max_tokens=max_tokens, logit_bias=_NO_END, stream=True
        )

    def reply(self, model):
        return "".join(chunk.choices[0].delta.content or "" for chunk in self.stream(model))

    def admit(self, visitor):
        """Opens the page. A request to any other server is recorded, and never sent."""
        visitor.page.route(lambda url: not url.startswith(self.url), lambda route: route.abort())
        return visitor.open(self.url)

    def stop(self):
        """Returns its exit status and its log."""
        self.process.terminate()
        status = self.process.wait(60)
        self._reader.join(60)
        return status, "".join(self.log)


@contextmanager
def running(command, folder, **variables):
    """With none of the developer's settings, and no way to a hub."""
    port = free_port()
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("TERRARIUM_", "PYTHON"))}
    environment |= {"TERRARIUM_HOST": "127.0.0.1", "GRADIO_SERVER_PORT": str(port), "HF_HUB_OFFLINE": "1"}
    environment |= {"TERRARIUM_DATA_DIR": str(folder / "votes"), "TERRARIUM_THREADS": "1", **variables}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=folder, env=environment, **output) as process:
        try:
            yield Server(process, port)
        finally:
            process.terminate()  # not a kill, which would leave ZeroGPU's workers behind


def running_space(folder, python=sys.executable, **variables):
    if find_spec("spaces") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)('A Space has the spaces package: install ".[zerogpu]".')
    platform = {"SYSTEM": "spaces", "SPACE_ID": "ada/zoo", "SPACE_HOST": "ada-zoo.invalid", "CPU_CORES": "2"}
    platform |= {"GRADIO_SSR_MODE": "true", "PYTHONPATH": str(PLATFORM), "PYTHONUNBUFFERED": "1"}
    return running([python, "app.py"], folder, **platform | variables)


class Cards(ThreadingHTTPServer):
    """A stand-in for ZeroGPU's device service. `calls` has the path and the query of each request."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _CardsHandler)
        self.calls, self.quota_spent = [], False
        url = f"http://127.0.0.1:{self.server_port}"
        self.variables = {"SPACES_ZERO_GPU": "true", "SPACES_ZERO_DEVICE_API_URL": url}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def asked(self, path):
        return [query for called, query in self.calls if called == path]

    @property
    def all_returned(self):
        return len(self.asked("/release")) == len([query for query in self.asked("/schedule") if query["lent"]])


class _CardsHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        cards, address = self.server, urlsplit(self.path)
        refused = cards.quota_spent and address.path == "/schedule"
        cards.calls.append((address.path, {**dict(parse_qsl(address.query)), "lent": not refused}))
        card = {"idle": True, "nvidiaIndex": 0, "nvidiaUUID": "card", "allowToken": "token"}
        body = json.dumps({"left": 0, "wait": 3600} if refused else card).encode()
        self.send_response(429 if refused else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass

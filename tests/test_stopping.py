"""Ctrl-C and SIGTERM, at each moment of a server's life. test_cli.py has the one that comes inside torch."""

import json
import signal
import socket
import subprocess
import sys
import threading

import httpx
import pytest
from playwright.sync_api import expect

from tests.page.conftest import browser, new_visitor, servers  # noqa: F401
from tests.page.site import ROOT, free_port, running_app
from tests.page.visitor import wait_until

# One model that never stops writing, and one that never finishes loading.
ENDLESS = """
import sys, threading
import cli
from hosting.settings import Settings
from tests.page.site import Model, pool_of

def hang(report, reserve):
    print("loading", flush=True)
    threading.Event().wait()

models = {"writer": Model("on and " * 280, {"seconds_per_step": 0.2}), "loader": Model(on_load=hang)}
Settings.model_pool = lambda settings, loader=None: pool_of(models)
sys.exit(cli.main())
"""

# Start-up and clean-up that wait for a signal, and report each step.
STEPS = """
import sys, time
from types import SimpleNamespace
import cli, cli.serve
from engines import ModelPool

def pause(step):
    print(step, flush=True)
    time.sleep(120)

def launch(settings, pool):
    try:
        pause("starting")
    except KeyboardInterrupt:
        if "import" in sys.argv:
            raise ImportError("as a C extension reports an interrupted import") from None
        if "swallow" not in sys.argv:
            raise
    return SimpleNamespace(local_url="")

cli.serve._close = lambda page: None
cli.serve.launch, cli.serve.announce, ModelPool.lease = launch, lambda *_: None, lambda *_: Lease()
ModelPool.shut_down = lambda pool: pause("cleaning") if "stuck" in sys.argv else print("cleaned")
Lease = type("Lease", (), {"release": lambda lease: None})
if "shared" in sys.argv:
    tunnel = SimpleNamespace(kill=lambda: print("unshared"))
    sys.modules["server.gradio_internals"] = SimpleNamespace(tunnels=lambda: [tunnel])
sys.exit(cli.main(["--host", "127.0.0.1", "--port", sys.argv[1], "--log-details"]))
"""


def events(response):
    return (line.removeprefix("data: ") for line in response.iter_lines() if line.startswith("data: "))


@pytest.mark.slow
def test_replies_and_waits_for_a_load_end_with_a_reason(new_visitor):  # noqa: F811
    request = {"messages": [{"role": "user", "content": "Go on"}], "stream": True}
    with running_app(command=("-c", ENDLESS)) as (process, url), httpx.Client(base_url=url, timeout=60) as client:
        visitor, waited = new_visitor().open(url), []
        visitor.send("Go on")
        expect(visitor.replies).to_contain_text("on and")
        waiter = threading.Thread(
            target=lambda: waited.append(client.post("v1/chat/completions", json={**request, "model": "loader"}))
        )
        waiter.start()
        assert "loading\n" in process.stdout
        whole = {**request, "model": "writer", "stream": False}
        others = [
            threading.Thread(target=lambda: waited.append(client.post("v1/chat/completions", json=whole))) for _ in "ab"
        ]
        for other in others:
            other.start()
        wait_until(lambda: 'terrarium_requests_running{model="writer"} 3' in client.get("metrics").text)
        with client.stream("POST", "v1/chat/completions", json={**request, "model": "writer"}) as response:
            stream = events(response)
            assert any(json.loads(event)["choices"][0]["delta"].get("content") for event in stream)
            process.send_signal(signal.SIGTERM)
            *_, failure, end = stream
        for thread in (waiter, *others):
            thread.join(60)

        assert ("stopping" in json.loads(failure)["error"]["message"], end) == (True, "[DONE]")
        assert json.loads(failure)["error"]["code"] == "server_busy"
        assert [(reply.status_code, "stopping" in reply.text) for reply in waited] == [(503, True)] * 3
        assert process.wait(60) == 0
        assert "Traceback" not in process.stdout.read()
        visitor.wait_for_end(1, "Failed")
        expect(visitor.turns).to_contain_text("the server is stopping")
        expect(visitor.replies).to_contain_text("on and")
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", httpx.URL(url).port))


@pytest.fixture
def start():
    processes = []

    def start(*words):
        command = [sys.executable, "-c", STEPS, str(free_port()), *words]
        processes.append(
            subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        )
        assert processes[-1].stdout.readline() == "starting\n"
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.mark.parametrize(
    ("ending", "library"),
    [(signal.SIGINT, "plain"), (signal.SIGTERM, "plain"), (signal.SIGTERM, "swallow"), (signal.SIGINT, "import")],
)
def test_a_signal_during_start_up_cleans_up_whatever_a_library_makes_of_it(start, ending, library):
    process = start(library)
    process.send_signal(ending)
    assert (process.wait(60), process.stdout.read()) == (0, "cleaned\n")


def test_a_second_signal_skips_the_clean_up_but_ends_the_tunnel(start):
    process = start("stuck", "shared")
    process.send_signal(signal.SIGINT)
    assert process.stdout.readline() == "cleaning\n"
    process.send_signal(signal.SIGINT)
    assert (process.wait(60), process.stdout.read()) == (130, "unshared\n")

"""`python app.py --ray …` as a host runs it: its start, its refusals and its end."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from tests.page.site import ROOT, free_port, running_app
from tests.page.visitor import wait_until

QED = str(ROOT / "tests/golden/qed")


def commands():
    """Of the other live processes. This namespace holds only what these tests started."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid not in (1, os.getpid()) and process.status() != psutil.STATUS_ZOMBIE:
                found.append(" ".join(process.cmdline()))
    return found


def replicas():
    return sum("ServeReplica" in command for command in commands())


def tokens_from(url):
    body = {"prompt": "The red", "max_tokens": 5, "temperature": 0}
    return httpx.post(f"{url.rstrip('/')}/v1/completions", json=body, timeout=120).json()["usage"]["completion_tokens"]


@contextmanager
def ray_node(*arguments):
    command = [Path(sys.executable).with_name("ray"), "start", "--block", "--disable-usage-stats", *arguments]
    command += ["--node-ip-address=127.0.0.1", "--num-cpus=1", "--object-store-memory=100000000"]
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as node:
        try:
            assert any("Ray runtime started" in line for line in node.stdout)
            yield
        finally:
            node.terminate()


def test_an_unreachable_cluster_is_one_line():
    address = f"127.0.0.1:{free_port()}"
    run = subprocess.run([sys.executable, "app.py", "--ray", address], cwd=ROOT, capture_output=True, text=True)
    assert (run.returncode, run.stderr.count("\n")) == (2, 1)
    assert f"The Ray cluster at {address} cannot be reached (Connection refused)" in run.stderr


def test_a_port_that_is_not_rays_does_not_hang():
    program = "import sys, cli, engines.cluster.connection as c; c.JOIN_SECONDS = 2; sys.exit(cli.main())"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        command = [sys.executable, "-c", program, "--ray", f"127.0.0.1:{silent.getsockname()[1]}"]
        run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert (run.returncode, "did not answer as Ray" in run.stderr) == (2, True), run.stderr


def test_sigterm_leaves_no_process_of_a_local_ray():
    with running_app("--ray", "local", "--model", QED) as (app, url):
        assert (tokens_from(url), replicas()) == (5, 1)
        app.terminate()
        assert app.wait(60) == 0
    wait_until(lambda: commands() == [])


def test_ctrl_c_during_the_start_leaves_none_either():
    command = [sys.executable, "app.py", "--ray", "local", "--model", QED]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as app:
        wait_until(lambda: any("ServeController" in command for command in commands()), 120)
        app.send_signal(signal.SIGINT)
        assert "Traceback" not in app.communicate(timeout=60)[1]
    wait_until(lambda: commands() == [])


def test_a_cluster_of_two_nodes_is_joined_and_left_as_it_was():
    port = free_port()
    with ExitStack() as nodes:
        nodes.enter_context(ray_node("--head", f"--port={port}", "--include-dashboard=false"))
        nodes.enter_context(ray_node(f"--address=127.0.0.1:{port}"))
        flags = "--ray", f"127.0.0.1:{port}", "--threads", "1", "--model", QED
        impatient = "import sys, cli, engines.cluster.deployment as d; d.START_SECONDS = 1; sys.exit(cli.main())"
        command = [sys.executable, "-c", impatient, *flags, "--threads", "8"]
        too_large = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
        assert (too_large.returncode, "Each needs 8 CPUs free" in too_large.stderr) == (2, True), too_large.stderr

        with running_app(*flags):  # which ends by killing it
            pass
        assert replicas() == 1
        # There is room for these two only if the abandoned one is removed.
        with running_app(*flags, "--replicas", "2") as (app, url):
            assert (tokens_from(url), replicas()) == (5, 2)
            app.send_signal(signal.SIGINT)
            assert app.wait(60) == 0
        wait_until(lambda: replicas() == 0)
        assert sum("raylet/raylet" in command.partition(" ")[0] for command in commands()) == 2

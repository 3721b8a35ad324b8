"""Flags, variables, and starting and stopping the server."""

import signal
import socket
from pathlib import Path

import httpx
import pytest

from cli import main
from cli.serve import OPTIONS, read_settings
from engines import LoadOptions
from hosting.limits import Limits
from hosting.settings import Settings
from tests.page.site import ROOT, running_app

VALUES = {
    "catalog": "mine.toml",
    "host": "::1",
    "port": "8123",
    "device": "cuda:1",
    "precision": "int8",
    "backend": "torch",
    "memory-budget": "1.5GB",
    "threads": "3",
    "message-limit": "99",
    "data-dir": "kept",
    "api-key": "s3cret",
    "allow-origin": "HTTPS://App.example:443/",
}
EXPECTED = Settings(
    models=("a", "b/c"),
    catalog=Path("mine.toml"),
    trust_code=True,
    host="::1",
    port=8123,
    share=True,
    load_options=LoadOptions("cuda:1", "int8", "torch", compile=False),
    memory_budget=1_500_000_000,
    threads=3,
    data_dir=Path("kept"),
    api_key="s3cret",
    allowed_origins=("https://app.example",),
    any_model_name=True,
    trim_prompts=True,
    limits=Limits(message_characters=99),
)

# Stands in for the first load: reports what it finds at that moment, then keeps a thread busy inside torch.
PROBE = """
import os, sys, threading, urllib.request
from unittest.mock import Mock
import cli, engines

def lease(pool, model_id):
    page = urllib.request.urlopen(f"http://127.0.0.1:{sys.argv[sys.argv.index('--port') + 1]}/").read().decode()
    heavy = sorted({"torch", "numba"} & sys.modules.keys())
    print(model_id, "<gradio-app" in page, heavy, os.environ["TERRARIUM_THREADS"], flush=True)
    threading.Thread(target=load, daemon=True).start()
    return Mock()

def load():
    import torch
    torch.set_num_threads(1)
    print("loading", flush=True)
    while True:
        torch.rand(200, 200).exp()

engines.ModelPool.lease = lease
sys.exit(cli.main())
"""


def test_every_flag_has_a_variable_that_means_the_same():
    switches = ["--share", "--any-model-name", "--trim-prompts", "--trust-code", "--no-compile"]
    flags = ["--model", "a", "--model", "b/c", *switches, *(f"--{name}={value}" for name, value in VALUES.items())]
    variables = {f"TERRARIUM_{name.upper().replace('-', '_')}": value for name, value in VALUES.items()}
    variables |= {"TERRARIUM_ANY_MODEL_NAME": "1", "TERRARIUM_TRIM_PROMPTS": "yes", "TERRARIUM_TRUST_CODE": "on"}
    variables |= {"TERRARIUM_NO_COMPILE": "true"}
    assert read_settings(flags, {}) == EXPECTED
    assert read_settings([], {**variables, "TERRARIUM_MODEL": "a, b/c", "TERRARIUM_SHARE": "True"}) == EXPECTED


def test_defaults_and_precedence():
    assert read_settings([], {"TERRARIUM_PORT": "", "TERRARIUM_SHARE": "0"}) == Settings(host="127.0.0.1")
    assert read_settings([], {"SPACE_ID": "a/b", "PORT": "81"}) == Settings(host="0.0.0.0", port=81, on_space=True)
    assert read_settings([], {"TERRARIUM_PORT": "82", "PORT": "81"}).port == 82
    overridden = read_settings(["--port", "83", "--model", "a"], {"TERRARIUM_PORT": "bad", "TERRARIUM_MODEL": "b"})
    assert (overridden.port, overridden.models) == (83, ("a",))


@pytest.mark.parametrize(
    ("text", "count"), [("4GB", 4 * 10**9), ("512 mb", 512 * 10**6), ("2GiB", 2**31), ("1g", 10**9)]
)
def test_sizes(text, count):
    assert read_settings(["--memory-budget", text], {}).model_pool().memory_budget == count


def test_models_go_ahead_of_the_hosts_catalog(tmp_path):
    (catalog := tmp_path / "catalog.toml").write_text('replace = true\n[models.mine]\nsource = "owner/repo"')
    (folder := tmp_path / "my-run").mkdir()
    pool = read_settings(["--catalog", str(catalog), "--model", str(folder)], {}).model_pool()
    assert [entry.id for entry in pool.catalog] == ["my-run", "mine"]


def refusal(arguments, capsys):
    assert main(arguments) == 2
    [line] = capsys.readouterr().err.splitlines()
    return line


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--port", "70000"], "--port must be a whole number from 1 to 65535, not '70000'"),
        (["serve", "--threads", "0"], "--threads must be a whole number"),
        (["--memory-budget", "4"], "a size such as 4GB"),
        (["--memory-budget", "0GB"], "a size such as 4GB"),
        (["--precision", "int4"], "one of auto, float32, bfloat16, int8"),
        (["--device", "gpu"], "cuda"),
        (["--host", "http://x"], "a host name or an IP address"),
        (["--host", "a..b"], "--host"),
        (["--model", "no such model"], "smollm2-135m"),
        (["--catalog", "missing.toml"], "missing.toml cannot be read"),
        (["--allow-origin", "https://app.example/page"], "with no path"),
        (["--api-key", ""], "not empty"),
        (["--model"], "expected one argument"),
        (["--sahre"], "unrecognized arguments: --sahre"),
    ],
)
def test_a_bad_flag_gets_one_line(arguments, cause, capsys):
    assert cause in refusal(arguments, capsys)


def test_a_bad_variable_is_named(monkeypatch, capsys):
    monkeypatch.setenv("TERRARIUM_SHARE", "maybe")
    assert "TERRARIUM_SHARE must be true or false" in refusal([], capsys)


def test_the_key_is_never_repeated(capsys):
    assert "s3cret" not in refusal(["--api-key", "s3cret key"], capsys) + repr(EXPECTED)


def test_a_busy_port_gets_one_line(capsys):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert f"Cannot listen on port {port}" in refusal(["--port", str(port)], capsys)


def test_help_and_docs_list_every_option(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    docs = "".join((ROOT / "docs" / name).read_text("utf-8") for name in ("settings.md", "limits.md"))
    for text in (capsys.readouterr().out, docs):
        assert [option.flag for option in OPTIONS if option.flag not in text or option.variable not in text] == []


@pytest.mark.parametrize("ending", [pytest.param(signal.SIGINT, marks=pytest.mark.slow), signal.SIGTERM])
def test_the_page_is_up_before_torch_and_a_signal_ends_it_during_the_load(ending):
    arguments = ("--model", "smollm2-135m", "--threads", "1", "--api-key", "s3cret")
    with running_app(*arguments, command=("-c", PROBE)) as (process, url):
        assert "The page is still open" in process.stdout.readline()
        assert process.stdout.readline() == "smollm2-135m True [] 1\n"
        assert process.stdout.readline() == "loading\n"
        assert httpx.get(f"{url}config", timeout=60).is_success
        # Python's own shutdown used to abort here, with "terminate called without an active exception".
        process.send_signal(ending)
        assert (process.wait(60), process.stdout.read()) == (0, "")

"""What the server exposes: to other sites' pages, to visitors, and in its log."""

import logging
import re
import tempfile
import time
import uuid
from dataclasses import replace
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from cli.options import UsageError
from cli.serve import read_settings
from engines import Catalog, CheckpointError, Finding, Progress
from hosting.host_paths import without_paths
from tests.api.server import HELLO
from tests.page.site import ROOT, Gate, Model, running_app, serving

SECRET_FOLDER = "/srv/Jane Doe/models"


def gradio_routes(page):
    """Every (method, path) that Gradio has, with 1 for each parameter."""
    found = set()

    def collect(routes):
        for route in routes:
            if inner := getattr(route, "original_router", None):
                collect(inner.routes)
            else:
                found.update((method, re.sub(r"\{.*?\}", "1", route.path)) for method in route.methods - {"HEAD"})

    collect(page.app.routes)
    return sorted(found)


@pytest.fixture(scope="module")
def private():
    with serving({"chat": (model := Model())}) as page, httpx.Client(base_url=page.local_url) as client:
        yield page, client, model


def test_nothing_is_tracked_or_uploaded(private):
    _, client, _ = private
    config = client.get("config").json()
    assert (config["analytics_enabled"], config["run_history"], config["show_error"]) == (False, False, False)
    assert client.get("monitoring/summary").status_code == 403
    assert client.post("gradio_api/upload", files={"files": ("small.txt", b"x")}).status_code == 413


def test_gradios_file_routes_are_closed_even_for_its_own_folders(private):
    page, client, _ = private
    (cache := Path(page.app.uploaded_file_dir)).mkdir(exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=cache, suffix=".txt") as file:  # as another Gradio app's upload lies there
        for path in (f"file={file.name}", f"file/{file.name}", f"file={ROOT / 'app.py'}"):
            assert client.get(f"gradio_api/{path}").status_code == 403
    unused = re.compile("proxy|stream|deep_link|recording|vibe|reload|progress|custom_component|token")
    routes = [route for route in gradio_routes(page) if unused.search(route[1])]
    assert len(routes) > 15
    assert {client.request(*route).json()["detail"] for route in routes} == {"This route of Gradio's is closed."}
    assert client.get("static/..%2F..%2F..%2Froutes.py").status_code in (403, 404)


@pytest.mark.parametrize("path", ["", "config", "v1/models", "health"])
def test_a_private_server_answers_only_to_local_names(private, path):
    _, client, _ = private
    for name in ("localhost:1", "127.0.0.1", "[::1]:7860", "lab.localhost", "host.docker.internal:7860"):
        assert client.get(path, headers={"Host": name}).is_success
    for name in ("other.test", "localhost.test", "127.0.0.1.test:7860", "["):
        # A page that has pointed its own name at this machine may add any header.
        refusal = client.get(path, headers={"Host": name, "X-Forwarded-Host": "localhost"})
        assert (refusal.status_code, "--public-url" in refusal.text) == (403, True)


def test_another_sites_page_cannot_use_or_frame_a_private_server(private, new_visitor):
    page, client, model = private
    [index] = [event["id"] for event in client.get("config").json()["dependencies"] if event["api_name"] == "chat"]
    visitor, statuses = new_visitor(), []
    visitor.page.on("response", lambda response: response.request.method == "POST" and statuses.append(response.status))
    # The API's refusal of a strange name serves as the other site: it has no content policy.
    assert visitor.page.goto(f"http://other.test:{page.server_port}/health").status == 403

    event = {"fn_index": index, "data": ["hi", None, None, None, None], "session_hash": uuid.uuid4().hex}
    for path, body in (("gradio_api/queue/join", event), ("v1/chat/completions", {"model": "chat", "messages": HELLO})):
        visitor.page.evaluate(
            "([url, body]) => fetch(url, {method: 'POST', mode: 'no-cors', body: new Blob([JSON.stringify(body)])})",
            [page.local_url + path, body],
        )
    assert (statuses, model.prompts) == ([403, 403], [])
    with visitor.page.expect_console_message(lambda message: "frame-ancestors" in message.text):
        visitor.page.set_content(f'<iframe src="{page.local_url}"></iframe>')


def test_a_slow_first_page_does_not_end_the_start(serve, monkeypatch):
    refresh = Catalog.refresh

    def on_a_slow_disk(catalog):
        if hasattr(catalog, "_entries"):  # not while it is being made
            time.sleep(3.2)
        refresh(catalog)

    monkeypatch.setattr(Catalog, "refresh", on_a_slow_disk)
    assert httpx.get(f"{serve({'chat': Model()})}config", timeout=30).is_success


def test_a_proxy_makes_a_server_public():
    for arguments in (["--public-url", "https://a.test"], ["--trusted-proxy", "127.0.0.1"]):
        assert not read_settings(arguments, {}).private
    assert read_settings(["--public-url", "HTTPS://A.test:443/Lab/"], {}).public_url == "https://a.test/Lab"
    for notebook in ("https://a.test/user/ada+1@b.test/proxy/7860", "https://a.test/user/ada%20l/proxy/7860"):
        assert read_settings(["--public-url", f"{notebook}/"], {}).public_url == notebook
    for arguments in (["a.test"], ["https://a.test/?x"], ["https://u:p@a.test"], ["https://a.test", "--share"]):
        with pytest.raises(UsageError, match="--public-url"):
            read_settings(["--public-url", *arguments], {})


def test_the_page_takes_its_address_from_the_name_that_it_was_asked_under(serve):
    url = serve({"chat": Model()}, public_url="https://a.test/lab")
    asked = ({"Host": "a.test"}, {"X-Forwarded-Host": "a.test"}, {})
    roots = [httpx.get(f"{url}config", headers=headers).json()["root"] for headers in asked]
    assert roots == ["https://a.test/lab", "https://a.test/lab", url.rstrip("/")]


def test_an_undeclared_proxy_is_pointed_out_once(private, caplog):
    _, client, _ = private
    with caplog.at_level(logging.WARNING):
        for _ in range(2):
            assert client.get("config", headers={"X-Forwarded-For": "203.0.113.1"}).is_success
    assert caplog.text.count("--public-url") == 1


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("No such file: '/home/jane/run/model.pt'", "No such file: 'model.pt'"),
        ("cannot open /Users/Jane Doe/My Runs/a.h5: bad header", "cannot open a.h5: bad header"),
        (r"open (name = 'C:\\Users\\jane\\a.h5') or D:\runs\b.pt", "open (name = 'a.h5') or b.pt"),
        (r"\\nas\jane\a.pt, ~/runs/b.pt, path=/srv/c.pt, file:///srv/d.pt", "a.pt, b.pt, path=c.pt, file://d.pt"),
        (f"{Path.home()} is full", "~ is full"),
        ('Traceback (most recent call last):\n  File "/a/b.py", line 1\n    f()\nKeyError: 3', "KeyError: 3"),
        *(
            (same, same)
            for same in ("owner/repo:dir/a.pt", "https://huggingface.co/a/b", "GET /v1/models", "1/2 or / 3")
        ),
    ],
)
def test_paths_are_cut_to_their_last_part(text, shown):
    assert without_paths(text) == shown


@pytest.mark.slow
def test_a_visitor_sees_no_path_in_a_load_a_card_or_a_checkup(serve, new_visitor, monkeypatch, caplog):
    class Noted(Model):
        def load(self, *arguments):
            engine = super().load(*arguments)
            engine.info = replace(engine.info, notes=(f"Numba cannot run here ({SECRET_FOLDER}/llvm.so).",))
            return engine

    def damaged(report, reserve):
        raise CheckpointError(f"It cannot be read: '{SECRET_FOLDER}/weights.h5'")

    def checks(engine, entry, text):
        yield Finding("int8", "Drift at int8", "warn", "It could not be finished.", f"{SECRET_FOLDER}/copy.pt is gone")

    monkeypatch.setattr("evaluation.checkups.check_engine", checks)
    gate = Gate(Progress("loading", f"{SECRET_FOLDER}/part.bin"))
    url = serve({"noted": Noted(on_load=gate), "damaged": Model(on_load=damaged)})
    visitor = new_visitor().open(url)
    expect(visitor.card).to_contain_text("Loading the model part.bin")
    gate.open()
    expect(visitor.card).to_contain_text("Numba cannot run here (llvm.so).")
    visitor.choose("damaged")
    expect(visitor.card).to_contain_text("It cannot be read: 'weights.h5'")
    visitor.page.get_by_role("tab", name="Workshop").click()
    visitor.page.locator(".desk.for-checkup").get_by_role("button", name="Check").click()
    expect(visitor.page.locator(".advice")).to_have_text("Next: copy.pt is gone")

    refusal = httpx.post(f"{url}v1/chat/completions", json={"model": "damaged", "messages": HELLO})
    assert refusal.json()["error"]["message"] == "It cannot be read: 'weights.h5'"
    assert f"{SECRET_FOLDER}/weights.h5" in caplog.text


# The real command, over a model and a model's own code that each quote the prompt as they fail.
FAILING = """
import pathlib, sys
import cli, hosting.settings
from engines import GenerationError
from engines.foreign.user_code import blamed
from tests.page.site import Model, pool_of

def fail(prompt):
    try:
        {}[prompt]
    except KeyError as error:
        raise RuntimeError(prompt) from error

def own_code(prompt):
    with blamed(pathlib.Path("nowhere"), GenerationError):
        fail(prompt)

pool = pool_of({"step": Model(fail), "own": Model(own_code)})
hosting.settings.Settings.model_pool = lambda *unused, **more: pool
sys.exit(cli.main())
"""


@pytest.mark.slow
@pytest.mark.parametrize("details", [False, True])
def test_no_prompt_reaches_the_log_and_no_traceback_a_visitor(details):
    flags, word = ["--log-details"] * details, uuid.uuid4().hex
    with (
        running_app(*flags, command=("-c", FAILING)) as (process, url),
        httpx.Client(base_url=url, timeout=60) as client,
    ):
        messages = [{"role": "user", "content": word}]
        answers = [
            client.post("v1/chat/completions", json={"model": name, "messages": messages}) for name in ("step", "own")
        ]
        # Gradio quotes the inputs of an event that has too few, and the name of a page that it lacks.
        [index] = [event["id"] for event in client.get("config").json()["dependencies"] if event["api_name"] == "chat"]
        client.post("gradio_api/queue/join", json={"fn_index": index, "data": [word], "session_hash": "a"})
        answers.append(client.get("gradio_api/queue/data", params={"session_hash": "a"}))
        answers.append(httpx.get(url, params={"page": word}, timeout=60))  # this failure closes its connection
        assert [answer.status_code for answer in answers] == [500, 500, 200, 500]
        answers += [client.get(path) for path in ("", "config", "gradio_api/info", "v1/models", "stats", "metrics")]
        process.terminate()
        log = process.stdout.read()
    assert [answer.url for answer in answers if "Traceback" in answer.text or str(ROOT) in answer.text] == []
    for expected in ("A step failed", "in fail", "KeyError", "RuntimeError", "code failed", "ValueError", "ASGI"):
        assert expected in log
    assert (word in log, "--log-details" in log) == (details, not details)

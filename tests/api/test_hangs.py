"""A user's model that hangs is given up and reported, the others go on, and it loads again once mended."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from engines import CatalogEntry, LoadOptions, Sampling, StuckError
from hosting.counters import counters_of
from hosting.limits import Limits
from tests.api.server import running_server
from tests.api.test_operations import metric
from tests.page.site import Model, last_message
from tests.page.visitor import wait_until
from ui.server_status.report import report_html

CODE = """
import threading, torch

def trouble():
    {trouble}

class Net(torch.nn.Module):
    context_length = 16

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(4, 4)

    def forward(self, ids):
        if {in_forward}:
            trouble()
        return self.table(ids)

def build(folder):
    if {in_build}:
        trouble()
    return Net()
"""
WAITS, SPINS = "torch.released.wait()", "while True: pass"
POISON = "dadada"
ON_POISON = "ids.tolist() == [[3, 0, 3, 0, 3, 0]]"


def write(folder, trouble="pass", in_build=False, in_forward=False):
    if not folder.exists():
        folder.mkdir()
        torch.save({"table.weight": torch.eye(4)}, folder / "ckpt.pt")
        (folder / "chars.json").write_text(json.dumps(list("abcd")))
    (folder / "model.py").write_text(CODE.format(trouble=trouble, in_build=in_build, in_forward=in_forward))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def released_afterwards():
    """A load that never ended would keep its modules' stand-ins in `sys.modules`, for later tests to find."""
    before = set(threading.enumerate())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "released", threading.Event(), raising=False)
        yield
        torch.released.set()
        wait_until(lambda: not any(t.name == "terrarium-load" for t in set(threading.enumerate()) - before))


@pytest.fixture(scope="module")
def host(models, released_afterwards):
    names = [
        "sound",
        "build-waits",
        "build-spins",
        "load-forward",
        "step-waits",
        "step-spins",
        "crowd",
        "raises",
        "busy",
        "twice",
    ]
    own = [CatalogEntry(name, name, str(models / name), trusted=True) for name in names]
    with running_server({"parrot": Model(last_message)}, own, limits=Limits(running_requests=2)) as server:
        server.pool.options = LoadOptions(compile=False)
        write(models / "sound")
        assert ask(server, "sound").is_success  # which also imports all that a load needs
        server.pool.options = LoadOptions(compile=False, stuck_seconds=0.5)
        yield server


def ask(server, model, prompt="ab"):
    return server.http.post("/v1/completions", json={"model": model, "prompt": prompt, "max_tokens": 2})


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("build-waits", {"trouble": WAITS, "in_build": True}),
        ("build-spins", {"trouble": SPINS, "in_build": True}),
        ("load-forward", {"trouble": WAITS, "in_forward": True}),
        ("step-waits", {"trouble": WAITS, "in_forward": ON_POISON}),
        ("step-spins", {"trouble": SPINS, "in_forward": ON_POISON}),
    ],
)
def test_a_hung_model_is_reported_and_loads_again_once_mended(host, models, caplog, name, fault):
    write(models / name, **fault)
    before = set(threading.enumerate())
    response = ask(host, name, POISON)
    assert (response.status_code, response.json()["error"]["code"]) == (503, "model_unavailable")
    assert f"{name} is stuck" in response.text
    assert "model.py, line 5" in response.text
    assert str(models) not in response.text
    assert str(models / name / "model.py") in caplog.text
    assert (host.pool.status(name).state, metric(host, "model_stuck", model=name)) == ("stuck", 1)
    assert metric(host, "requests_total", model=name, outcome="failed") == 1
    assert 'data-state="stuck"' in report_html(host.pool, counters_of(host.pool))
    if name == "build-spins":  # and so takes no core for good
        wait_until(lambda: not any(t.name == "terrarium-load" for t in set(threading.enumerate()) - before))

    host.pool.unload("sound")
    assert ask(host, "sound").is_success
    write(models / name)
    assert ask(host, name, POISON).is_success
    assert (host.pool.status(name).state, metric(host, "model_stuck", model=name)) == ("loaded", 0)


def test_a_hung_model_keeps_no_slot_from_the_others_and_is_not_tried_again_at_once(host, models, monkeypatch):
    write(models / "crowd", WAITS, in_forward=ON_POISON)
    monkeypatch.setattr(host.pool, "options", LoadOptions(compile=False, stuck_seconds=4))
    assert ask(host, "crowd").is_success
    with ThreadPoolExecutor() as clients:
        many = {"model": "crowd", "prompt": [POISON] * 8, "n": 16}
        hung = [clients.submit(host.http.post, "/v1/completions", json=many) for _ in range(2)]
        wait_until(lambda: counters_of(host.pool).queued and host.pool.status("crowd").activity.running)
        assert host.chat("meanwhile").choices[0].message.content == "meanwhile"
        assert host.pool.status("crowd").state == "loaded"
        assert [reply.result().status_code for reply in hung] == [503, 503]
    assert "is stuck" in ask(host, "crowd").text


def test_a_step_of_many_passes_is_no_hang_and_no_loop_is_left_spinning(host, models):
    write(models / "busy", "threading.Event().wait(0.1)", in_forward=ON_POISON)
    write(models / "twice", SPINS, in_forward=ON_POISON)
    assert len(list(host.engine("busy").stream_many([POISON] * 16, Sampling(max_tokens=1)))) == 16
    with pytest.raises(StuckError):
        list(host.engine("twice").stream_many([POISON] * 3))
    spinning = str(models / "twice" / "model.py")
    wait_until(lambda: all(frame.f_code.co_filename != spinning for frame in sys._current_frames().values()))


@pytest.mark.parametrize("raised", ["KeyboardInterrupt", "SystemExit", "GeneratorExit", "StopIteration", "MemoryError"])
def test_whatever_a_model_raises_fails_one_request(host, models, raised):
    write(models / "raises", f"raise {raised}", in_build=True)
    assert ask(host, "raises").status_code == 503
    write(models / "raises", f"raise {raised}", in_forward=ON_POISON)
    assert ask(host, "raises", POISON).status_code in (500, 503)
    assert ask(host, "raises").is_success
    wait_until(lambda: host.pool.unload("raises") or host.pool.status("raises").state == "unloaded")

"""Only what `deploy` uploaded, run as a Space."""

import time

import httpx
import pytest
from playwright.sync_api import expect

from tests.page.visitor import wait_until
from tests.space.running import Cards, greedy_reply, running_space, unpack
from tests.support.models import save_transformers_model

pytestmark = pytest.mark.slow


def test_it_chats_and_streams_on_the_cpu_of_either_free_kind(deploy, hub, new_visitor, tmp_path):
    """One test, so that the copy compiles its kernels once."""
    save_transformers_model(model := tmp_path / "fern", "llama")
    wanted = greedy_reply(model)
    deploy("--model", model)
    model.rename(tmp_path / "gone")
    folder = unpack(hub.spaces["ada/zoo"].files, tmp_path / "space")

    with running_space(folder) as cpu_basic:
        use(cpu_basic, new_visitor(), wanted)
    assert (folder / "engines/__pycache__").is_dir()  # it ran its own copy of the code

    with Cards() as cards, running_space(folder, **cards.variables) as zero_gpu:
        use(zero_gpu, new_visitor(), wanted)
    assert [path for path, _ in cards.calls] == ["/startup-report"]


def use(space, visitor, wanted):
    # Nobody has asked for the default model. The metrics start no load.
    with httpx.Client(base_url=space.url, timeout=60) as client:
        wait_until(lambda: time.sleep(0.5) or 'model_loaded{model="fern"} 1' in client.get("metrics").text, 400)
    assert space.reply("fern") == wanted

    space.admit(visitor).ask("Name a fern.")
    expect(visitor.statistics).not_to_contain_text("Failed")
    expect(visitor.card).to_contain_text("CPU, native")
    expect(visitor.notice).to_be_empty()  # ZeroGPU makes Gradio's queue one event long, unless told otherwise
    assert [url for url in visitor.requests if not url.startswith((space.url, "data:", "blob:"))] == []

    status, log = space.stop()
    assert (status, "Traceback" in log) == (0, False), log

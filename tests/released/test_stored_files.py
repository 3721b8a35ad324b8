"""What earlier releases stored or documented still opens whole. The files beside this one must never be edited."""

import json
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from arena.votes import Side, Vote, VoteStore
from cli import main
from engines import Catalog, load
from tests.api.server import HELLO, running_server
from tests.page.conftest import browser, new_visitor, serve, servers  # noqa: F401
from tests.page.site import Model
from tests.support.layouts import assert_predicts_as, keywords, net, trained_net, write
from tests.support.models import copy_fixture
from tests.support.scripted import byte_tokenizer

HERE = Path(__file__).parent
EXPORTS = {"OpenAI messages": "name-a-fern.jsonl", "ShareGPT": "name-a-fern.json", "Markdown": "name-a-fern.md"}


def stored(name):
    return (HERE / name).read_bytes().decode()


def test_the_votes_export_as_they_did_and_take_one_more(tmp_path):
    shutil.copy(HERE / "votes.sqlite3", tmp_path)

    def export():
        assert (
            main(["votes", "--data-dir", str(tmp_path), "--records", "votes", "--output", str(tmp_path / "out")]) == 0
        )
        return (tmp_path / "out").read_bytes().decode()

    assert export() == stored("votes.jsonl")
    messages = [*HELLO, {"role": "assistant", "content": "Hi"}]
    VoteStore(tmp_path).add(Vote("new", "b", Side("ant", messages, ["finished"]), Side("bee", messages, ["finished"])))
    assert json.loads(export().removeprefix(stored("votes.jsonl")))["battle"] == "new"


@pytest.mark.slow
def test_the_saved_chats_open_and_export_as_they_did_and_the_exports_import(serve, new_visitor):  # noqa: F811
    url, visitor = serve({name: Model() for name in ("smollm2-135m", "smollm2-360m", "gpt2")}), new_visitor()
    chats = {path.stem: stored(path.name) for path in sorted(HERE.glob("terrarium.chats.*.json"), reverse=True)}
    visitor.open(url).page.evaluate("chats => Object.assign(localStorage, chats)", chats)
    visitor.page.reload()
    expect(visitor.chats).to_have_count(2)
    for turns in (json.loads(chat)["turns"] for chat in chats.values()):
        visitor.on_chat(turns[0]["message"][:12])
        expect(visitor.messages).to_have_text([turn["message"] for turn in turns])
        expect(visitor.replies).to_contain_text([turn["reply"]["text"].split()[-1] for turn in turns])
    assert [visitor.export(format) for format in EXPORTS] == [[stored(name)] for name in EXPORTS.values()]

    for name, format in (("name-a-fern.jsonl", "OpenAI messages"), ("name-a-fern.json", "Markdown")):
        count = visitor.chats.count()
        visitor.import_file(stored(name).encode())
        expect(visitor.chats).to_have_count(count + 1)
        assert visitor.export(format) == [stored(EXPORTS[format])]  # Markdown also names each reply's model


def test_every_route_answers():
    bodies = {
        "chat": {"messages": HELLO},
        "chat/completions": {"model": "fern", "messages": HELLO},
        "completions": {"model": "fern", "prompt": "Hi"},
        "generate": {"prompt": "Hi"},
        "tokenize": {"prompt": "Hi"},
        "detokenize": {"tokens": [72]},
        "decode": {"token_ids": [72]},
        "decode/batch": {"batches": [[72]]},
    }
    routes, statuses = json.loads(stored("routes.json")), {}
    with running_server({"fern": Model()}) as server:
        for route in routes:
            body = bodies.get(route.removeprefix("/models/{model}").removeprefix("/v1").lstrip("/"))
            response = server.http.request("POST" if body else "GET", route.format(model="fern"), json=body)
            statuses[route] = response.status_code, "html" in response.headers["content-type"]
    assert statuses == dict.fromkeys(routes, (200, False))


def test_a_catalog_with_every_documented_key(tmp_path, monkeypatch):
    monkeypatch.setenv("GPU_BOX_KEY", "unused")
    (tmp_path / "runs").mkdir()
    copy_fixture("qed", tmp_path).rename(tmp_path / "runs/final")
    catalog = Catalog.read(shutil.copy(HERE / "models.toml", tmp_path))
    mine, remote = catalog["my-old-id"], catalog["large"].remote
    assert (mine, len(catalog)) == (catalog.default, len(Catalog.read()) + 2)
    assert (mine.source, mine.family, mine.tokenizer) == (str(tmp_path / "runs/final"), "llama", "owner/repo")
    assert (mine.name, mine.description) == ("My model", "Shown on its card.")
    assert (mine.reasoning_markers, mine.sampling.max_tokens) == (("<think>", "</think>"), 256)
    assert (remote.model, remote.key(), remote.context_length) == ("Qwen/Qwen3-32B", "unused", 8192)


def test_a_manifest_with_every_documented_key(tmp_path):
    source = net(keywords().replace("256", "258")) + "\ndef build(folder):\n    return Net()\n"
    module = trained_net(vocab=258)
    write(tmp_path, {"model.py": source, "ckpt.pt": module.state_dict(), "step_9.pt": trained_net().state_dict()})
    byte_tokenizer().save(str(tmp_path / "tokenizer.json"))
    shutil.copy(HERE / "terrarium.toml", tmp_path)
    engine = load(tmp_path, trust_code=True, compile=False)
    assert_predicts_as(engine, module)
    assert engine.decode(engine.prompt_ids(HELLO)) == "user: Hello\nassistant:"
    defaults = engine.info.defaults
    assert (engine.info.context_length, defaults.temperature, defaults.top_k, defaults.max_tokens) == (
        256,
        0.8,
        40,
        256,
    )

"""The SAM-Z-1 worker's routes."""

import pytest

from engines import Progress, Sampling, SourceError
from tests.api.server import GOLDEN, HELLO, running_server
from tests.page.site import Gate, Model
from tests.page.visitor import wait_until


def test_generate_and_chat(server):
    reply = server.post("/generate", prompt="Hello", model="owner/base")
    assert list(reply) == ["text", "tokens", "time", "tokens_per_second"]
    assert (reply["text"], reply["tokens"]) == (" world", 7)
    assert reply["tokens_per_second"] == pytest.approx(7 / reply["time"])

    reply = server.post("/chat", messages=[{"role": "user", "content": " Hi \n"}])
    assert list(reply) == ["message", "tokens", "time", "tokens_per_second"]
    assert reply["message"] == {"role": "assistant", "content": "Hi"}


@pytest.mark.parametrize(
    ("path", "body", "new", "so_far"),
    [("/generate", {"prompt": "Hi"}, "text", "total"), ("/chat", {"messages": HELLO}, "delta", "content")],
)
def test_events(server, path, body, new, so_far):
    *texts, last = server.events(path, **body, model="owner/base", max_tokens=2)
    assert texts == [{new: " ", so_far: " "}, {new: "w", so_far: " w"}]
    assert (list(last), last["done"], last["tokens"]) == (["done", "tokens", "time"], True, 2)

    *tokens, last = server.events(path, **body, model="owner/base", max_tokens=2, return_token_ids=True)
    assert (tokens, last["done"]) == ([{"token_id": 32}, {"token_id": 119}], True)

    reply = server.post(path, **body, model="owner/base", max_tokens=2, return_token_ids=True)
    assert (reply["token_ids"], reply.get("message", reply).get(so_far, reply.get("text"))) == ([32, 119], "")

    *texts, last = server.events(path, **body, model="broken")
    assert (texts[-1][so_far], list(last)) == ("ab", ["error"])
    assert "NaN" in last["error"]


def test_the_defaults_are_the_workers_not_the_models(server):
    def direct(penalty):
        deltas = server.engine("qed").stream("The red", Sampling(temperature=0, repetition_penalty=penalty))
        return "".join(delta.text for delta in deltas)

    assert server.post("/generate", prompt="The red", model="qed", temperature=0)["text"] == direct(1.1) != direct(1)


@pytest.mark.parametrize("model", GOLDEN)
@pytest.mark.parametrize("path", ["/generate", "/chat"])
def test_streamed_ids_decode_to_the_streamed_text(server, model, path):
    body = {"prompt": "The red", "messages": HELLO, "model": model, "temperature": 0, "max_tokens": 40}
    text = "".join(event.get("text", event.get("delta", "")) for event in server.events(path, **body))
    ids = [event["token_id"] for event in server.events(path, **body, return_token_ids=True)[:-1]]
    decoded = server.post("/decode", token_ids=ids, model=model)["text"]
    assert text
    assert text in (decoded, " " + decoded) if model == "qed" else text == decoded


def test_an_overlong_prompt_keeps_its_tail_and_a_reply_ends_with_the_context(server):
    prompts = server.models["short"].prompts
    reply = server.post("/generate", prompt="a" * 100_000 + "tail", model="short")
    assert (reply["truncated"], reply["tokens"], prompts[-1]) == (True, 128, "a" * 124 + "tail")

    reply = server.post("/generate", prompt="a" * 250, model="short")
    assert ("truncated" in reply, reply["tokens"]) == (False, 6)

    turns = [{"role": ("user", "assistant")[index % 2], "content": f"turn {index}"} for index in range(41)]
    for system, kept in (("Be brief.", True), ("Be long. " * 50, False)):
        messages = [{"role": "system", "content": system}, *turns]
        assert server.events("/chat", messages=messages, model="short", max_tokens=9)[-1]["truncated"] is True
        assert (system in prompts[-1], "turn 40" in prompts[-1], "turn 0" in prompts[-1]) == (kept, True, False)


def test_decode_and_stats(server):
    before = server.http.get("/stats").json()
    assert server.post("/decode", token_ids=[256, 72, 105, 257]) == {"text": "Hi"}
    assert server.post("/decode/batch", batches=[[72], [], [105]]) == {"texts": ["H", "", "i"]}
    server.post("/chat", messages=HELLO)
    server.chat("ab", n=2)
    after = server.http.get("/stats").json()
    assert list(after) == ["total_requests", "total_tokens", "decode_requests", "uptime", "tokens_per_second"]
    assert [after[name] - before[name] for name in list(after)[:3]] == [3, 6 + 2 * 3, 4]
    assert after["tokens_per_second"] == pytest.approx(after["total_tokens"] / after["uptime"])


def test_a_model_that_cannot_be_had(server):
    response = server.http.post("/generate", json={"prompt": "a", "model": "missing"})
    assert (response.status_code, response.json()) == (503, {"detail": "The hub does not answer."})


def test_health_starts_the_load_and_tries_again_after_a_failure(monkeypatch):
    gate, loads = Gate(Progress("loading")), []

    def fail_once(report, reserve):
        loads.append(gate(report, reserve))
        if len(loads) == 1:
            raise SourceError("/home/host/secret is missing.")

    monkeypatch.setattr("api.health.RETRY_SECONDS", 0.2)
    with running_server({"only": Model(on_load=fail_once)}) as server:
        assert server.http.get("/health").json() == {"status": "loading", "model_loaded": False}
        assert server.pool.status("only").state == "loading"
        gate.open()
        while (failed := server.http.get("/health")).is_success:
            assert failed.json()["status"] == "loading"
        assert (failed.status_code, failed.json()["model_loaded"], "secret" in failed.text) == (503, False, False)
        wait_until(lambda: server.http.get("/health").json() == {"status": "healthy", "model_loaded": True})
        assert len(loads) == 2

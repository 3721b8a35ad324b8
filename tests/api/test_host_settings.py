"""The key, browser origins, and standing in for a single-model server."""

import gradio_client
import httpx
import openai
import pytest
from gradio_client.exceptions import AppError

from tests.api.server import HELLO, running_server, scripted_models

KEY, SITE = "s3cret-key", "https://app.example"


@pytest.fixture(scope="module")
def guarded():
    settings = {"api_key": KEY, "allowed_origins": (SITE,), "any_model_name": True, "trim_prompts": True}
    with running_server(scripted_models(), **settings) as server:
        yield server


def test_the_key_guards_every_route_but_health(guarded):
    paths = guarded.http.get("/openapi.json").json()["paths"]
    routes = [(method, path.format(model="parrot")) for path, methods in paths.items() for method in methods]
    assert len(routes) > 15
    with httpx.Client(base_url=guarded.url) as stranger:
        answers = {
            path: stranger.request(method, path).status_code for method, path in [*routes, ("get", "/openapi.json")]
        }
    assert {path: status for path, status in answers.items() if status != 401} == {"/health": 200}
    assert [path for method, path in routes if guarded.http.request(method, path).status_code in (401, 404, 405)] == []


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": f"bearer {KEY}"}, 200),
        ({"Authorization": "Bearer hf_token", "X-API-Key": KEY}, 200),
        ({"Authorization": f"Bearer {KEY[:-1]}"}, 401),
        ({"Authorization": f"Basic {KEY}"}, 401),
        ({"X-API-Key": "clé".encode()}, 401),
    ],
)
def test_ways_to_send_the_key(guarded, headers, status):
    assert httpx.get(f"{guarded.url}/stats", headers=headers).status_code == status


def test_both_clients_need_the_key_and_the_page_never_holds_it(guarded):
    assert guarded.chat().choices[0].message.content == "Hello"
    with pytest.raises(openai.AuthenticationError, match="key is wrong"):
        guarded.openai.with_options(api_key="wrong").models.list()

    def ask(**headers):
        client = gradio_client.Client(guarded.url, headers=headers, verbose=False, analytics_enabled=False)
        return client.predict("Hello", api_name="/chat")

    assert ask(**{"X-API-Key": KEY}) == "Hello"
    with pytest.raises(AppError, match="needs an API key"):
        ask()
    assert [path for path in ("/", "/config", "/metrics") if KEY in guarded.http.get(path).text] == []


@pytest.mark.parametrize("origin", [SITE, "http://localhost:5173"])
def test_an_allowed_origin_passes_the_preflight_without_a_key_and_can_read_errors(guarded, origin):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    preflight = httpx.options(f"{guarded.url}/v1/chat/completions", headers={"Origin": origin, **asking})
    assert (preflight.status_code, preflight.headers["access-control-allow-headers"]) == (204, "authorization")
    unauthorised = httpx.get(f"{guarded.url}/v1/models", headers={"Origin": origin})
    for response in (preflight, unauthorised, guarded.http.get("/stats", headers={"Origin": origin})):
        assert response.headers["access-control-allow-origin"] == origin


@pytest.mark.parametrize(
    "origin", ["https://other.example", f"{SITE}.other.example", "http://localhost.example", "null"]
)
def test_another_origin_starts_no_work(guarded, origin):
    before = len(guarded.models["parrot"].prompts)
    response = guarded.http.post("/chat", json={"messages": HELLO}, headers={"Origin": origin, "Host": "ours.example"})
    assert (response.status_code, "access-control-allow-origin" in response.headers) == (403, False)
    assert "--allow-origin" in response.json()["detail"]
    assert len(guarded.models["parrot"].prompts) == before


def test_our_own_page_may_call_under_any_name(guarded):
    assert guarded.http.get("/stats", headers={"Origin": "https://ours.example", "Host": "ours.example"}).is_success


def test_a_star_allows_any_origin():
    with running_server(scripted_models(), allowed_origins=("*",)) as server:
        assert server.http.get("/stats", headers={"Origin": SITE}).headers["access-control-allow-origin"] == SITE


def test_any_name_means_the_default_and_known_names_still_count(guarded):
    assert (guarded.chat(model="gpt-4o").model, guarded.chat(model="short").model) == ("parrot", "short")


def test_overlong_prompts_are_trimmed_and_marked(guarded):
    reply = guarded.chat("a" * 300 + "tail", model="short", max_tokens=10)
    assert (reply.truncated, reply.usage.total_tokens) == (True, 256)
    assert "tail" in guarded.models["short"].prompts[-1]

    reply = guarded.post("/v1/completions", model="short", prompt=[65] * 300 + [66], echo=True, max_tokens=6)
    assert (reply["truncated"], reply["choices"][0]["text"]) == (True, "A" * 249 + "B" + "x" * 6)
    assert "truncated" not in guarded.post("/v1/completions", model="short", prompt="a")


@pytest.mark.parametrize("route", ["run/chat", "run/complete/", "api/chat", "call/chat", "call/v2/complete"])
def test_gradios_endpoints_need_the_key(guarded, route):
    assert httpx.post(f"{guarded.url}/gradio_api/{route}", json={"data": ["Hi", *[None] * 4]}).status_code == 401

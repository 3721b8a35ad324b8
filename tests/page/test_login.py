"""--auth: the page, every route of Gradio's, and ours."""

import re
import time
from types import SimpleNamespace

import gradio_client
import httpx
import pytest
from gradio_client.exceptions import AuthenticationError
from playwright.sync_api import expect

from cli.options import UsageError
from cli.serve import announce, read_settings
from hosting.settings import Settings
from server.guard import LOGIN_SECONDS, WRONG_PASSWORD_SECONDS, WRONG_PASSWORDS
from tests.page.site import Model, last_message, serving
from tests.page.test_serving import gradio_routes

USER, PASSWORD = LOGIN = ("zoë", "pa:ss wörd")
FORM = {"username": USER, "password": PASSWORD}


@pytest.fixture(scope="module")
def page():
    with serving({"parrot": Model(last_message)}, auth=LOGIN, trusted_proxies=("127.0.0.1",)) as page:
        yield page


@pytest.fixture
def client(page):
    with httpx.Client(base_url=page.local_url) as client:
        yield client


@pytest.fixture
def clock(monkeypatch):
    """The guard's alone. Add to `ahead` to move it."""
    clock = SimpleNamespace(ahead=0, time=lambda: time.time() + clock.ahead, monotonic=lambda: clock.ahead)
    monkeypatch.setattr("server.guard.time", clock)
    return clock


def test_the_flag_and_its_variable():
    assert read_settings(["--auth", f"{USER}:{PASSWORD}"], {}).auth == LOGIN
    assert PASSWORD not in repr(settings := read_settings([], {"TERRARIUM_AUTH": f"{USER}:{PASSWORD}"}))
    assert settings.auth == LOGIN


@pytest.mark.parametrize("text", ["s3cret", "s3cret:", ":s3cret", " :s3cret", "a:s3cret\nb", ""])
def test_bad_credentials_are_refused_and_not_repeated(text):
    with pytest.raises(UsageError, match="USER:PASSWORD") as caught:
        read_settings(["--auth", text], {})
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    ("arguments", "notice"),
    [
        (["--api-key", "s3cret"], "without the key, also from a program, through the page's own handlers. --auth"),
        (["--share"], "Anyone who can reach this server can use every model"),
        (["--auth", "a:s3cret"], "The API needs USER:PASSWORD as its key"),
        (["--auth", "a:s3cret", "--api-key", "s3cret"], "The page needs the login. The API needs the key"),
        (["--auth", "a:s3cret", "--host", "0.0.0.0"], "unencrypted"),
    ],
)
def test_the_host_is_told_what_is_open(arguments, notice, page, capsys):
    announce(page.local_url, read_settings(arguments, {}))
    assert notice in (printed := capsys.readouterr().out)
    assert "s3cret" not in printed


def test_a_private_server_only_says_where_it_is(page, capsys):
    announce(page.local_url, Settings())
    assert capsys.readouterr().out == f"Terrarium is at {page.local_url} (Ctrl-C stops it)\n"


def test_a_stranger_gets_only_the_login_page_its_files_and_health(page, client):
    ours = client.get("openapi.json", auth=LOGIN).json()["paths"]
    routes = [(method, re.sub(r"\{.*?\}", "parrot", path)) for path, methods in ours.items() for method in methods]
    routes += [("get", "/openapi.json"), *gradio_routes(page)]
    assert len(routes) > 80
    answers = {(method, path): client.request(method, path) for method, path in routes}
    assert {path: answer.status_code for (_, path), answer in answers.items() if answer.status_code != 401} == {
        **dict.fromkeys(("/", "/health", "/theme.css", "/favicon.ico", "/robots.txt", "/manifest.json"), 200),
        **dict.fromkeys(("/assets/1", "/static/1", "/svelte/1"), 404),
        "/gradio_api/startup-events": 200,
        "/gradio_api/upload": 413,
        "/logout": 303,
    }
    assert [route for route, answer in answers.items() if "parrot" in answer.text] == []


@pytest.mark.parametrize("path", ["v1/models", "config"])
def test_ways_to_send_the_password(client, path):
    both = f"{USER}:{PASSWORD}"
    assert client.get(path, auth=LOGIN).is_success
    assert client.get(path, auth=("zoe\N{COMBINING DIAERESIS}", PASSWORD)).is_success
    assert client.get(path, headers={"Authorization": f"Bearer {both}".encode()}).is_success
    assert client.get(
        path, headers={"Authorization": "Bearer hf_token", "X-API-Key": both.encode("latin-1")}
    ).is_success
    assert client.get(path, auth=(USER, PASSWORD[:-1])).status_code == 401
    for malformed in (b"Basic", b"Basic a", b"Basic \xff", b"Bearer " + PASSWORD[3:].encode()):
        assert client.get(path, headers={"Authorization": malformed}).status_code == 401


def test_the_cookie_counts_only_from_our_page_and_for_a_week(client, clock):
    assert client.post("login", data=FORM).is_success
    for path in ("v1/models", "config"):
        assert client.get(path, headers={"Origin": str(client.base_url).rstrip("/")}).is_success
        assert client.get(path, headers={"Origin": "http://localhost:1"}).status_code == 401
    assert client.post("login", data=FORM, headers={"Origin": "https://other.test"}).status_code == 403
    clock.ahead += LOGIN_SECONDS + 1
    assert client.get("config").status_code == 401


@pytest.mark.parametrize("query", ["//other.test", "https://other.test/", "a\r\nSet-Cookie: b", '"><script>x</script>'])
def test_the_form_leads_only_to_our_page(client, query):
    response = client.post("login", data=FORM | {"next": query})
    assert re.fullmatch(r"\./\?[\w%.=-]+", response.headers["location"])


def test_an_overlong_form_is_refused(client):
    assert client.post("login", data={"username": "x" * 40_000}).status_code == 413


def test_gradios_client_logs_in(page):
    options = {"verbose": False, "analytics_enabled": False}
    assert gradio_client.Client(page.local_url, auth=LOGIN, **options).predict("hi", api_name="/chat") == "hi"
    for auth in (None, (USER, "wrong")):
        with pytest.raises(AuthenticationError):
            gradio_client.Client(page.local_url, auth=auth, **options)


def test_guessing_is_slowed_for_the_guesser_alone(client, clock):
    guesser = {"X-Forwarded-For": "203.0.113.1"}
    logged_in = dict(client.post("login", data=FORM, headers=guesser).cookies)
    client.cookies.clear()
    for turn in range(WRONG_PASSWORDS // 2):  # the page and the API keep one count
        assert client.post("login", data=FORM | {"password": turn}, headers=guesser).status_code == 401
        assert client.get("v1/models", auth=(USER, str(turn)), headers=guesser).status_code == 401
    for refusal in (client.post("login", data=FORM, headers=guesser), client.get("stats", auth=LOGIN, headers=guesser)):
        assert (refusal.status_code, refusal.headers["retry-after"]) == (429, str(WRONG_PASSWORD_SECONDS))
        assert "Too many wrong passwords" in refusal.text

    assert client.get("v1/models", auth=LOGIN, headers={"X-Forwarded-For": "203.0.113.2"}).is_success
    assert httpx.get(client.base_url.join("config"), cookies=logged_in, headers=guesser).is_success
    clock.ahead += WRONG_PASSWORD_SECONDS
    assert client.get("v1/models", auth=LOGIN, headers=guesser).is_success


def test_with_a_key_as_well_the_api_takes_only_the_key(serve):
    url, key = serve({"parrot": Model(last_message)}, auth=LOGIN, api_key="s3cret"), {"X-API-Key": "s3cret"}
    statuses = [
        httpx.get(url + path, **how).status_code
        for path in ("v1/models", "config")
        for how in ({}, {"auth": LOGIN}, {"headers": key})
    ]
    assert statuses == [401, 401, 200, 401, 200, 200]
    client = gradio_client.Client(url, headers=key, verbose=False, analytics_enabled=False)
    assert client.predict("hi", api_name="/chat") == "hi"


@pytest.mark.slow
def test_a_wrong_password_and_then_the_right_one_still_follow_the_link(page, new_visitor):
    visitor, typed = new_visitor(), '"><b>$user</b>'
    visitor.page.goto(f"{page.local_url}?prompt=Once+upon")
    name, password = visitor.page.get_by_label("User name"), visitor.page.get_by_label("Password")
    name.fill(typed)
    password.fill("wrong")
    password.press("Enter")
    expect(visitor.page.get_by_role("alert")).to_have_text("The user name or the password is wrong.")
    expect(name).to_have_value(typed)

    name.fill(f"{USER} ")  # as a phone's keyboard completes a word
    password.fill(PASSWORD)
    password.press("Enter")
    expect(visitor.box).to_have_value("Once upon")
    expect(visitor.ask("hi")).to_have_text("hi")
    visitor.page.get_by_role("tab", name="Status").click()
    expect(visitor.page.locator(".connect")).to_contain_text("USER:PASSWORD")
    assert "pa:ss" not in visitor.page.content()

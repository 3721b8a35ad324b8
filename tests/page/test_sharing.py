"""The share link and a host's own proxy. A loopback proxy stands in for the relay: no test opens a real link."""

import subprocess
import sys
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import openai
import pytest
from gradio import tunneling
from gradio.exceptions import ChecksumMismatchError
from playwright.sync_api import expect

from cli.serve import announce
from hosting.settings import Settings
from tests.api.server import HELLO
from tests.page.site import Model, last_message, serving
from tests.page.visitor import wait_until
from tests.support.proxy import make_certificate, resolve_to_loopback, running_proxy

LOGIN = ("ada", "open sesame")


def models():
    return {
        "parrot": Model(last_message),
        "endless": Model("la " * 30_000, {"seconds_per_step": 0.2, "context_length": 200_000}),
    }


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture(autouse=True)
def no_real_link(monkeypatch, tmp_path):
    monkeypatch.setattr("gradio.networking.setup_tunnel", lambda **unused: pytest.fail("a link was asked for"))
    monkeypatch.setattr(tunneling, "BINARY_PATH", str(tmp_path / "frpc"))
    monkeypatch.setattr(tunneling, "CURRENT_TUNNELS", [])
    resolve_to_loopback(monkeypatch)


@pytest.fixture
def output(capsys):
    """Waits for a text on the terminal, and returns all that has been printed."""
    pieces = []

    def printed(text):
        wait_until(lambda: pieces.append(capsys.readouterr().out) or text in "".join(pieces))
        return "".join(pieces)

    return printed


@pytest.fixture
def share(servers, certificate, monkeypatch):
    """Starts a server with --share. Its link opens once `answer` is set."""

    def start(answer=None, **settings):
        proxy, offered = servers.enter_context(running_proxy(certificate)), models()

        def setup_tunnel(local_host, local_port, **relay):
            assert local_host == "127.0.0.1"
            assert answer is None or answer.wait(120)
            proxy.target_port = local_port
            return proxy.url

        monkeypatch.setattr("gradio.networking.setup_tunnel", setup_tunnel)
        page = servers.enter_context(serving(offered, share=True, **settings))
        return SimpleNamespace(proxy=proxy, local_url=page.local_url, endless=offered["endless"])

    return start


def log_in(visitor, url):
    visitor.page.goto(url)
    visitor.page.get_by_label("User name").fill(LOGIN[0])
    visitor.page.get_by_label("Password").fill(LOGIN[1])
    visitor.button("Log in").click()


def outside_requests(visitor, url):
    return [request for request in visitor.requests if not request.startswith((url, "data:", "blob:"))]


@pytest.mark.slow
def test_the_page_streams_through_the_link_and_asks_nothing_of_other_servers(share, new_visitor, output):
    shared = share()
    output(f"The public link is {shared.proxy.url} ")
    visitor = new_visitor(ignore_https_errors=True).open(f"{shared.proxy.url}/?model=endless&max_tokens=1000")
    visitor.send("sing")
    expect(visitor.replies.last).to_contain_text("la l")
    assert shared.endless.engine.activity().running == 1
    visitor.button("Stop").click()
    wait_until(lambda: shared.endless.engine.activity().running == 0)

    visitor.page.get_by_role("tab", name="Workshop").click()
    expect(visitor.page.get_by_text("Training run", exact=True).first).to_be_visible()
    expect(visitor.page.get_by_text("Add a model")).to_have_count(0)
    assert outside_requests(visitor, shared.proxy.url) == []

    # The same server under another name is another origin.
    for attempt, directive in (("new Image().src = url", "img-src"), ("fetch(url).catch(() => {})", "connect-src")):
        blocked = visitor.page.evaluate(
            f"""url => new Promise((resolve) => {{
                document.addEventListener("securitypolicyviolation", (event) => resolve(event.effectiveDirective));
                setTimeout(resolve, 20000);
                {attempt};
            }})""",
            f"{shared.local_url}favicon.ico",
        )
        assert blocked == directive


def test_the_api_streams_through_the_link_and_the_login_holds_there(share, output):
    shared = share(auth=LOGIN)
    output(f"{shared.proxy.url}/v1")
    with openai.OpenAI(
        base_url=f"{shared.proxy.url}/v1", api_key=":".join(LOGIN), http_client=shared.proxy.client(), max_retries=0
    ) as client:
        chunks = client.chat.completions.create(model="parrot", messages=HELLO, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Hello"
        with client.chat.completions.create(model="endless", messages=HELLO, max_tokens=1000, stream=True) as chunks:
            assert next(text for chunk in chunks if (text := chunk.choices[0].delta.content)).startswith("l")
            assert shared.endless.engine.activity().running == 1
        wait_until(lambda: shared.endless.engine.activity().running == 0)
        with pytest.raises(openai.AuthenticationError, match="needs a login"):
            client.with_options(api_key="unused").models.list()


@pytest.mark.slow
def test_the_hosts_page_shows_the_link_when_it_opens_and_hands_it_out(share, new_visitor):
    shared = share(answer := threading.Event())
    visitor, url = new_visitor().open(shared.local_url), shared.proxy.url
    place = visitor.page.get_by_role("group", name="Public address")
    expect(place).to_have_text("Opening the public link…")
    visitor.page.get_by_role("tab", name="Status").click()
    expect(code := visitor.page.locator(".connect code")).to_contain_text(f"{shared.local_url}v1")

    answer.set()
    expect(place.get_by_role("link")).to_have_attribute("href", url)
    expect(code).to_contain_text(f"{url}/v1")
    assert visitor.copy("Copy the public address") == url
    for tab in ("Chat", "Compare"):
        visitor.page.get_by_role("tab", name=tab).click()
        expect(visitor.page.get_by_role("tab", name=tab)).to_have_attribute("aria-selected", "true")
        assert visitor.copy("Copy link").startswith(f"{url}/?tab={tab.lower()}&model=parrot")
    assert outside_requests(visitor, shared.local_url) == []


def unreachable(**unused):
    raise RuntimeError("Could not get share link from Gradio API Server.") from httpx.ConnectError("Name not known")


@pytest.mark.slow
def test_a_failed_link_leaves_the_local_page_up(visit, monkeypatch, output):
    monkeypatch.setattr("gradio.networking.setup_tunnel", unreachable)
    visitor = visit(models(), share=True)
    assert "Gradio API Server. Name not known." in output("still served locally")
    expect(visitor.page.get_by_role("group", name="Public address")).to_have_text("No public link")
    expect(visitor.ask("hi")).to_have_text("hi")
    assert visitor.copy("Copy link").startswith(visitor.page.url)


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        (ValueError("Could not create share URL:\nlogin to server failed: i/o timeout"), "failed: i/o timeout."),
        (httpx.ConnectTimeout(""), f"could not be fetched: ConnectTimeout. Save {tunneling.BINARY_URL} as"),
        (ChecksumMismatchError(), "wrong checksum"),
        (None, "did not answer within"),
    ],
)
def test_the_host_is_told_why_a_link_failed(failure, cause, serve, monkeypatch, output, tmp_path):
    (binary := tmp_path / "frpc").touch()
    with ExitStack() as cleanup:
        cleanup.callback((over := threading.Event()).set)

        def setup_tunnel(**unused):
            if failure is None:
                over.wait(120)
            raise failure or ValueError

        monkeypatch.setattr("gradio.networking.setup_tunnel", setup_tunnel)
        if failure is None:
            monkeypatch.setattr("server.tunnel.OPENING_SECONDS", 0.1)
        url = serve(models(), share=True)
        assert cause in output("still served locally")
    assert httpx.get(f"{url}v1/models").json()["data"][0]["id"] == "parrot"
    assert binary.exists() != isinstance(failure, ChecksumMismatchError)


def test_the_host_is_told_when_the_tunnel_ends(serve, monkeypatch, output):
    with subprocess.Popen([sys.executable, "-c", "input(); exit(3)"], stdin=subprocess.PIPE) as process:

        def setup_tunnel(local_port, **unused):
            tunneling.CURRENT_TUNNELS.append(SimpleNamespace(local_port=local_port, proc=process))
            return "http://relay.test"

        monkeypatch.setattr("gradio.networking.setup_tunnel", setup_tunnel)
        serve(models(), share=True)
        output("The public link is https://relay.test ")
        process.communicate(b"\n")
    output("The public link has closed: frpc ended with status 3.")


@pytest.mark.parametrize(
    ("arguments", "notice"),
    [({}, "GRADIO_SHARE is ignored"), ({"share": True, "on_space": True}, "--share is ignored")],
)
def test_only_the_flag_shares_and_never_on_a_space(arguments, notice, servers, monkeypatch, output):
    asked = []
    monkeypatch.setenv("GRADIO_SHARE", "true")
    monkeypatch.setattr("gradio.networking.setup_tunnel", lambda **tunnel: asked.append(tunnel))
    monkeypatch.setattr("server.tunnel.share", lambda *target: asked.append(target))
    announce(servers.enter_context(serving(models(), **arguments)), Settings(**arguments))
    output(notice)
    assert asked == []


@pytest.mark.slow
def test_a_hosts_own_proxy_with_a_path_prefix_and_a_login(servers, certificate, new_visitor):
    proxy = servers.enter_context(running_proxy(certificate, prefix="/lab/models"))
    settings = {"public_url": proxy.url, "trusted_proxies": ("127.0.0.1",), "auth": LOGIN}
    proxy.target_port = servers.enter_context(serving(models(), **settings)).server_port

    visitor = new_visitor(ignore_https_errors=True)
    log_in(visitor, f"{proxy.url}/?prompt=a%26b%20%E7%8C%AB")
    expect(visitor.box).to_have_value("a&b 猫")
    expect(visitor.ask("hi")).to_have_text("hi")
    assert visitor.copy("Copy link").startswith(f"{proxy.url}/?tab=chat")
    [cookie] = visitor.page.context.cookies()
    assert (cookie["secure"], cookie["httpOnly"], cookie["sameSite"]) == (True, True, "Lax")

    visitor.button("Log out").click()
    expect(visitor.button("Log in")).to_be_visible()
    assert visitor.page.url == f"{proxy.url}/"
    with proxy.client(cookies={cookie["name"]: cookie["value"]}) as client:
        assert client.get("config").status_code == 401


@pytest.mark.slow
def test_a_space_in_another_sites_frame_logs_in_and_asks_nothing_of_the_hub(
    servers, certificate, new_visitor, monkeypatch
):
    monkeypatch.setattr("gradio.utils.get_space", lambda: "owner/name")
    monkeypatch.setattr("gradio.http_server.get_space", lambda: None)  # it would start a reloading service
    proxy = servers.enter_context(running_proxy(certificate, name="owner-name.hf.space"))
    proxy.target_port = servers.enter_context(serving(models(), on_space=True, auth=LOGIN)).server_port

    visitor, outer = new_visitor(ignore_https_errors=True), "https://hub.test/"
    visitor.page.context.grant_permissions(["local-network-access"])  # unlike a real Space, this one is on loopback
    visitor.page.route(lambda url: not url.startswith(proxy.url), lambda route: route.abort())
    framing = f'<iframe src="{proxy.url}" width="1200" height="700"></iframe>'
    visitor.page.route(outer, lambda route: route.fulfill(content_type="text/html", body=framing))
    visitor.page.goto(outer)
    frame = visitor.page.frame_locator("iframe")
    frame.get_by_label("User name").fill(LOGIN[0])
    frame.get_by_label("Password").fill(LOGIN[1])
    frame.get_by_role("button", name="Log in").click()
    frame.get_by_label("Message", exact=True).fill("hi")
    frame.get_by_label("Message", exact=True).press("Enter")
    expect(frame.locator(".reply .text")).to_have_text("hi")
    assert outside_requests(visitor, proxy.url) == [outer]

"""What the server exposes, and the share link."""

import re
from pathlib import Path

import gradio
import httpx
import pytest
from playwright.sync_api import expect

from hosting.content_policy import GRADIO_BUCKET
from hosting.limits import Limits
from tests.page.site import Model, serving

FRONTEND = Path(gradio.__file__).with_name("templates") / "frontend"


@pytest.fixture
def tunnels(monkeypatch):
    """No test may open a real link."""
    opened = []

    def setup_tunnel(local_host, local_port, **relay):
        opened.append((local_host, local_port))
        return "https://stand-in.invalid"

    monkeypatch.setattr("gradio.networking.setup_tunnel", setup_tunnel)
    return opened


def test_nothing_is_shared_tracked_or_uploaded_by_default(serve, tunnels, monkeypatch):
    monkeypatch.setenv("GRADIO_SHARE", "true")
    with httpx.Client(base_url=serve({"chat": Model()})) as client:
        config = client.get("config").json()
        assert (config["analytics_enabled"], config["run_history"]) == (False, False)
        assert client.get("monitoring/summary").status_code == 403
        assert (
            client.post("gradio_api/upload", files={"files": ("big.txt", b"x" * (Limits.upload_bytes + 1))}).status_code
            == 413
        )
    assert tunnels == []


def test_a_shared_page_works_and_still_blocks_outside_images(servers, new_visitor, tunnels, capsys):
    page = servers.enter_context(serving({"chat": Model()}, share=True))
    assert tunnels == [("127.0.0.1", page.server_port)]
    assert "https://stand-in.invalid" in capsys.readouterr().out

    def from_installed_files(route):
        """A shared page asks Gradio's bucket for its scripts. This answers in the browser, with no network."""
        path = route.request.url.removeprefix(f"{GRADIO_BUCKET}/").removeprefix(f"{gradio.__version__}/")
        headers = {"access-control-allow-origin": "*"}
        if path != "gradio.js":
            return route.fulfill(path=FRONTEND / path, headers=headers)
        entry = re.search(r'src="(\./assets/index[^"]+)"', (FRONTEND / "index.html").read_text())[1]
        return route.fulfill(body=f'import "{entry}";', content_type="text/javascript", headers=headers)

    visitor = new_visitor()
    visitor.page.route(lambda url: not url.startswith(page.local_url), lambda route: route.abort())
    visitor.page.route(f"{GRADIO_BUCKET}/**", from_installed_files)
    expect(visitor.open(page.local_url).ask("hi")).to_have_text("Hello.")
    assert any(request.startswith(GRADIO_BUCKET) for request in visitor.requests)

    # The same server under another name is another origin.
    blocked = visitor.page.evaluate(
        """address => new Promise((resolve) => {
            document.addEventListener("securitypolicyviolation", (event) => resolve(event.effectiveDirective));
            setTimeout(resolve, 20000);
            new Image().src = address;
        })""",
        f"http://localhost:{page.server_port}/favicon.ico",
    )
    assert blocked == "img-src"


def test_a_failed_tunnel_leaves_the_local_page_up(serve, monkeypatch, capsys):
    def setup_tunnel(**arguments):
        raise ValueError("no relay")

    monkeypatch.setattr("gradio.networking.setup_tunnel", setup_tunnel)
    response = httpx.get(serve({"chat": Model()}, share=True))
    assert "Could not create share link" in capsys.readouterr().out
    assert "Terrarium" in response.text

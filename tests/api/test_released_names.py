"""Programs that were written against the released `api` and `Engine` keep working."""

import os
from contextlib import closing

import gradio as gr
import httpx
from starlette.middleware import Middleware

from api import Door, Guard, add_gradio_endpoints, create_api, in_front_of_page
from engines import Catalog, CatalogEntry, ModelPool
from hosting.public_address import PublicAddress
from hosting.settings import Settings
from tests.support.scripted import scripted_engine
from ui import login_page


class OwnEngine:
    """It has the methods of `Engine`, and none of our base class."""

    def __init__(self, *unused):
        self._engine = scripted_engine("own", "Hello.")

    def __getattr__(self, name):
        assert name not in ("prepare", "current_step", "fail")
        return getattr(self._engine, name)


def test_the_api_in_front_of_a_page_and_an_engine_of_ones_own():
    assert os.environ["GRADIO_ANALYTICS_ENABLED"] == "False"
    pool, settings = ModelPool(Catalog([CatalogEntry("own", "own", "")]), loader=OwnEngine), Settings(auth=("a", "b"))
    guard, page = Guard(settings), gr.Blocks(title="A page of my own")
    add_gradio_endpoints(page, pool, settings)
    door = Middleware(Door, settings=settings, guard=guard, address=PublicAddress(), login_page=login_page)
    options = {"middleware": [door], "lifespan": in_front_of_page(create_api(pool, settings, guard))}
    page.launch(server_name="127.0.0.1", prevent_thread_lock=True, quiet=True, ssr_mode=False, app_kwargs=options)
    with closing(pool), closing(page), httpx.Client(base_url=page.local_url, timeout=60) as http:
        assert [http.get(path).status_code for path in ("config", "v1/models", "health")] == [401, 401, 200]
        assert http.post("login", data={"username": "a", "password": "b"}).is_success
        assert http.get("config").json()["title"] == "A page of my own"
        assert http.post("generate", json={"prompt": "Hi"}).json()["text"] == "Hello."
        scored = http.post("v1/completions", json={"prompt": "abc", "echo": True, "logprobs": 0, "max_tokens": 0})
        assert scored.json()["choices"][0]["logprobs"]["tokens"] == list("abc")

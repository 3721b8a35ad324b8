"""The Status tab."""

import os
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.api.server import running_server
from tests.page.site import Model, last_message

KEY = "s3cret-key"
AWKWARD_ID = "it's <b>${7*7}"


@pytest.fixture
def server(servers):
    models = {"parrot": Model(last_message), AWKWARD_ID: Model("Quoted well.")}
    return servers.enter_context(running_server(models, api_key=KEY))


@pytest.mark.slow
def test_it_counts_page_and_api_and_asks_only_while_it_is_shown(server, new_visitor):
    visitor = new_visitor()
    page = visitor.page
    page.clock.install()

    def reports_after_a_minute():
        page.clock.run_for(60_000)
        page.evaluate("fetch('health')")  # any report that came due was sent before this
        return sum("page/report" in url for url in visitor.requests)

    def figure(name):
        return page.get_by_role("group", name=name, exact=True).locator("dd").first

    visitor.open(server.url).ask("four")
    assert reports_after_a_minute() == 0

    page.get_by_role("tab", name="Status").click()
    expect(figure("Requests")).to_have_text("1")
    server.chat(model=AWKWARD_ID)
    expect(figure("Requests")).to_have_text("2")
    expect(figure("Tokens")).to_have_text(str(5 + 13))
    expect(page.get_by_role("row").last).to_contain_text(AWKWARD_ID)
    expect(page.get_by_role("row").last).to_contain_text("Loaded")
    expect(page.get_by_role("region", name="Speed")).to_contain_text("Peak")
    assert KEY not in page.content()

    page.route("**/page/report", lambda route: route.abort())
    expect(page.get_by_text("The server does not answer")).to_be_visible()
    page.unroute("**/page/report")
    expect(page.get_by_text("The server does not answer")).to_be_hidden()

    page.get_by_role("tab", name="Chat").click()
    visitor.ask("back")
    assert reports_after_a_minute() == reports_after_a_minute()


@pytest.mark.slow
def test_the_copied_examples_run(server, new_visitor):
    visitor = new_visitor()
    visitor.page.goto(f"{server.url}/?tab=status")
    visitor.page.get_by_label("Model in the example").select_option(AWKWARD_ID)
    environment = {**os.environ, "TERRARIUM_API_KEY": KEY}
    for client, program in {"Python": sys.executable, "Gradio": sys.executable, "curl": "sh", "Worker": "sh"}.items():
        visitor.page.get_by_role("radio", name=client).check()
        run = subprocess.run(
            [program, "-c", visitor.copy("Copy code")], env=environment, capture_output=True, text=True
        )
        assert "Quoted well." in run.stdout, run.stderr

    visitor.page.get_by_role("radio", name="JavaScript").check()
    script = visitor.copy("Copy code")
    as_in_node = (
        f"async (process) => {{ let out; const console = {{ log: (text) => (out = text) }}; {script} return out }}"
    )
    assert visitor.page.evaluate(as_in_node, {"env": {"TERRARIUM_API_KEY": KEY}}) == "Quoted well."

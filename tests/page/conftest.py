from contextlib import ExitStack, closing

import pytest

from tests.page.line import Line
from tests.page.site import serving
from tests.page.visitor import Visitor


@pytest.fixture(scope="module", autouse=True)
def quick_launches(without_spare_apps):
    pass


@pytest.fixture(scope="module")
def browser(chromium):
    with chromium() as browser:
        yield browser


@pytest.fixture
def servers():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(servers):
    """Starts a server over scripted models, and returns its address."""
    return lambda models, **settings: servers.enter_context(serving(models, **settings)).local_url


@pytest.fixture
def line_to(servers):
    return lambda url: servers.enter_context(closing(Line(url)))


@pytest.fixture
def new_visitor(browser, servers):
    """Each visitor has a browser profile of their own. They leave before the servers stop."""
    visitors = []

    def create(**options):
        options.setdefault("reduced_motion", "reduce")  # with no GPU, an animation keeps a core busy
        visitors.append(Visitor(browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options)))
        return visitors[-1]

    yield create
    for visitor in visitors:
        visitor.page.context.close()
    assert [error for visitor in visitors for error in visitor.script_errors] == []


@pytest.fixture
def visit(serve, new_visitor):
    """Starts a server, and opens its page."""
    return lambda models, **settings: new_visitor().open(serve(models, **settings))

from tests.page.conftest import browser, new_visitor, servers

__all__ = ["browser", "new_visitor", "servers"]

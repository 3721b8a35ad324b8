"""The Status tab: what the server is doing, and how to call it from code."""

from ui.server_status.tab import status_tab

__all__ = ["status_tab"]

"""The Chat tab."""

from ui.chat.tab import ChatTab

__all__ = ["ChatTab"]

"""The Chat tab."""

from ui.chat.tab import chat_tab

__all__ = ["chat_tab"]

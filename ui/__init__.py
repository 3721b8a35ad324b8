"""The page. One file per tab; the other modules are parts that tabs share."""

from ui.login import login_page
from ui.page import build_page
from ui.theme import appearance

__all__ = ["appearance", "build_page", "login_page"]

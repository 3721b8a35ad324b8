"""The page. One folder per tab, and `kit` for what they share."""

from ui.login import login_page
from ui.page import build_page
from ui.theme import appearance

__all__ = ["appearance", "build_page", "login_page"]

"""The Compare tab: models side by side, blind battles, and the leaderboard that their votes make."""

from ui.compare.tab import compare_tab

__all__ = ["compare_tab"]

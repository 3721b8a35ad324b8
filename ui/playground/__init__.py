"""The Playground tab: a text that the model continues, and what it thought of each token."""

from ui.playground.tab import playground_tab

__all__ = ["playground_tab"]

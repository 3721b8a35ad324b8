"""The Evaluate tab: score a text, or run a prompt set, on several models."""

from ui.evaluate.tab import EvaluateTab

__all__ = ["EvaluateTab"]

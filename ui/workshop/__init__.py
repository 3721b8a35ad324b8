"""The Workshop tab: follow a training run, check a model, or add one."""

from ui.workshop.tab import workshop_tab

__all__ = ["workshop_tab"]

"""The Workshop tab: follow a training run, check a model, or add one."""

from ui.workshop.tab import WorkshopTab

__all__ = ["WorkshopTab"]

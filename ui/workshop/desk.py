"""A desk of this tab. Its settings are fields of its own, so that its lists can follow the catalog."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from evaluation.runs import Run
from ui.evaluate.desk import Desk
from ui.kit.model_lists import model_list

STATIC = Path(__file__).with_name("static")


class WorkshopDesk(Desk[Run]):
    folder = STATIC

    def _server_functions(self) -> list[Callable[..., Any]]:
        return [model_list(self._pool.catalog)]

"""What the tab's views share."""

from pathlib import Path
from typing import Any

import gradio as gr

from ui.kit.assets import read_assets, scripted_view


def own_assets(*names: str) -> str:
    return read_assets(*(Path(__file__).with_name("static") / name for name in names))


def compare_view(name: str, script: str, **options: Any) -> gr.HTML:
    return scripted_view('<div class="view"></div>', script, elem_id=f"compare-{name}", **options)


def board_script(*names: str) -> str:
    """The script of a view that has conversations in columns, and one message box."""
    return read_assets("dom.js", "transcript.js", "composer.js") + own_assets("exchange.js", "board.js", *names)

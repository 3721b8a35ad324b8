"""Sends every failure that the server prints through the filter in `hosting.quiet_log`."""

import logging
import traceback
from types import SimpleNamespace

from hosting.quiet_log import without_words


def keep_prompts_out() -> None:
    """For the whole process. Call it once logging is configured."""
    from gradio import queueing, routes

    for outlet in (*logging.getLogger().handlers, logging.getLogger("uvicorn.error")):
        outlet.addFilter(without_words)
    # Gradio prints a handler's failure itself, and a refused input is quoted in it.
    logged = SimpleNamespace(
        **vars(traceback) | {"print_exc": lambda: logging.getLogger("gradio").exception("A page event failed")}
    )
    for module in (queueing, routes):
        vars(module)["traceback"] = logged

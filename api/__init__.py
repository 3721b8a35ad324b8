"""The routes for programs, on the page's port: OpenAI's, the worker's, a tokenizer's and Prometheus's."""

from importlib import import_module
from typing import Any

from api.gradio_endpoints import add_gradio_endpoints

__all__ = ["Door", "Guard", "add_gradio_endpoints", "create_api", "in_front_of_page"]


def __getattr__(name: str) -> Any:
    """These names were released here, and live in `server`. Nothing in Terrarium reaches them this way."""
    if name not in __all__:
        raise AttributeError(f"module 'api' has no attribute {name!r}")
    return getattr(import_module("server.released"), name)

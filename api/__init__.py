"""The routes for programs, on the page's port: OpenAI's, the worker's, a tokenizer's and Prometheus's."""

from api.app import create_api, in_front_of_page
from api.door import Door
from api.gradio_endpoints import add_gradio_endpoints
from api.guard import Guard

__all__ = ["Door", "Guard", "add_gradio_endpoints", "create_api", "in_front_of_page"]

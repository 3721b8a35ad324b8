"""The routes for programs, on the page's port: OpenAI's, the worker's, a tokenizer's and Prometheus's."""

from api.app import create_api, in_front_of_page

__all__ = ["create_api", "in_front_of_page"]

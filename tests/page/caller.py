"""A client that makes the page's calls itself, as its scripts would."""

import json
from contextlib import contextmanager
from uuid import uuid4

import httpx

from bench.page_calls import patched


class Caller:
    def __init__(self, http):
        self._http, self._id = http, uuid4().hex

    @classmethod
    @contextmanager
    def at(cls, url):
        with httpx.Client(base_url=url, timeout=60) as http:
            yield cls(http)

    def call(self, name, data, on_line=lambda line: None, headers=None):
        """Returns the last update."""
        state, headers = None, {"X-Call": self._id, **(headers or {})}
        with self._http.stream("POST", f"page/{name}", content=json.dumps(data), headers=headers) as stream:
            for line in stream.raise_for_status().iter_lines():
                if line == "event: end":
                    return state
                if line.startswith("data:"):
                    state = patched(state, json.loads(line.removeprefix("data:")))
                on_line(line)
        raise AssertionError("the stream ended early")

    def stop(self):
        self._http.post("page/stop", json={"call": self._id}).raise_for_status()

    def reply(self, **column):
        return self.call("reply", {"columns": {"A": {"conversation": {}, "message": "Hi"} | column}})

    def say(self, message="Hi", battle=None, index=0, **options):
        return self.call("battle", {"battle": battle, "index": index, "message": message}, **options)

    def vote(self, battle, outcome="a", **extra):
        return self.call("vote", {"battle": battle, "outcome": outcome, **extra})

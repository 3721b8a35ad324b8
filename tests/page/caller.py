"""A client that calls a view's handlers itself, as its script would."""

import json
from uuid import uuid4


class Caller:
    def __init__(self, http, view):
        self._http, self._session, config = http, uuid4().hex, http.get("config").json()
        self._values = {part["id"]: part["props"].get("value") for part in config["components"]}
        self._view = next(part["id"] for part in config["components"] if part["props"].get("elem_id") == view)
        self._handlers = {
            event: handler
            for handler in config["dependencies"]
            for target, event in handler["targets"]
            if target == self._view
        }

    def call(self, name, data):
        body = {"session_hash": self._session, "component_id": self._view, "fn_name": name, "data": data}
        return self._http.post("gradio_api/component_server/", json=body).raise_for_status().json()

    def trigger(self, event, data, route="queue/join"):
        handler = self._handlers[event]
        values = [self._values[component] for component in handler["inputs"]]
        body = {"session_hash": self._session, "fn_index": handler["id"], "data": values, "event_data": data}
        self._http.post(f"gradio_api/{route}", json=body).raise_for_status()

    def submit(self, data, on_line=lambda line: None):
        """Returns the last update."""
        self.trigger("submit", data)
        with self._http.stream("GET", "gradio_api/queue/data", params={"session_hash": self._session}) as stream:
            for line in stream.iter_lines():
                if "process_completed" in line:
                    return json.loads(line.removeprefix("data:"))["output"]["data"][0]
                on_line(line)
        raise AssertionError("the stream ended early")

    def say(self, message="Hi", battle=None, index=0, **options):
        return self.submit({"battle": battle, "index": index, "message": message}, **options)

    def vote(self, battle, outcome="a", **extra):
        return self.call("vote", {"battle": battle, "outcome": outcome, **extra})

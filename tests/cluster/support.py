"""What the tests on a real Ray cluster share. They run in a pytest of their own, inside a loopback-only namespace."""

import json
import os
from pathlib import Path

from bench.loopback_only import is_confined

INSIDE_VARIABLE = "CLUSTER_TESTS_INSIDE"
INSIDE = bool(os.environ.get(INSIDE_VARIABLE))
assert not INSIDE or is_confined(), "Ray must not start where it can reach a network."


class SharedList:
    """Stands in for a scripted model's list of prompts, which a replica writes and a test reads."""

    def __init__(self, path):
        self._path = Path(path)
        self._path.touch()

    def append(self, item):
        with self._path.open("a") as file:
            file.write(json.dumps(item) + "\n")

    def __getitem__(self, index):
        return json.loads(self._path.read_text().splitlines()[index])

    def __len__(self):
        return len(self._path.read_text().splitlines())

"""A model's configuration file, with values that are checked as they are read."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from engines.errors import CheckpointError
from engines.files.text import read_text


class Config:
    """A key set to null counts as absent. A getter without a default demands its key."""

    def __init__(self, name: str, values: Mapping[str, Any]) -> None:
        self.name = name
        self.values = {key: value for key, value in values.items() if value is not None}
        self.nulls = values.keys() - self.values.keys()  # for the rare key whose absence means something else

    def get(self, key: str, default: Any = None) -> Any:
        return self.values.get(key, default)

    def integer(self, key: str, default: int | None = None) -> int:
        value = self.number(key, default)
        if value != int(value):
            raise self.invalid(key, "a whole number")
        return int(value)

    def number(self, key: str, default: float | None = None) -> float:
        if (value := self.get(key, default)) is None:
            raise CheckpointError(f"{self.name} has no `{key}`. Add it, as it was in training.")
        try:
            number = math.nan if isinstance(value, bool) else float(value)  # YAML reads 1e-6 as text
        except (TypeError, ValueError):
            number = math.nan
        if not 0 < number < math.inf:
            raise self.invalid(key, "a number above zero")
        return number

    def flag(self, key: str, default: bool = False) -> bool:
        if (value := self.get(key, default)) not in (True, False):
            raise self.invalid(key, "true or false")
        return bool(value)

    def token_ids(self, key: str) -> list[int]:
        value = self.get(key, [])
        ids = value if isinstance(value, list) else [value]
        if not all(isinstance(token, int) for token in ids):
            raise self.invalid(key, "a token id or a list of them")
        return ids

    def section(self, key: str) -> "Config":
        if not isinstance(value := self.get(key, {}), Mapping):
            raise self.invalid(key, "a table of keys and values")
        return Config(f"`{key}` of {self.name}", value)

    def invalid(self, key: str, expected: str) -> CheckpointError:
        return CheckpointError(f"`{key}` in {self.name} must be {expected}, not {self.get(key)!r:.80}. Correct it.")


def parse_config(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        values = json.loads(text) if path.suffix == ".json" else yaml.safe_load(text)
    except yaml.MarkedYAMLError as error:
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ValueError(f"{error.problem}{line}") from error
    if not isinstance(values, dict):
        raise ValueError("it is not a table of keys and values")
    return values

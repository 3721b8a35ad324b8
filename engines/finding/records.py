"""The settings that training recorded, in its checkpoint or in the files beside it."""

import posixpath
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import torch

from engines.errors import LoadError
from engines.files.checkpoint_names import step_of
from engines.files.config import parse_config
from engines.files.model_files import ModelFiles
from engines.files.text import read_text
from engines.finding import names

_SETTINGS_FILE = re.compile(r".*\.(json|ya?ml|toml)", re.IGNORECASE)
_RECORD = re.compile(r"((model|train|training|run)[_-])?(config|cfg|hparams|hyperparam\w*s|params|args|meta|settings)")
_OF_THE_MODEL = re.compile(
    r"arch|net|gpt|lm$|transformer|att|conf|cfg|arg|param|setting|opts?$|options|meta|size", re.I
)
_OTHER_FILE = re.compile(r"tokenizer|vocab|token.*map|generation|trainer_state|index|terrarium|pyproject|adapter")
_LARGEST, _MOST_FILES, _DEEPEST = 100_000, 60, 4


@dataclass(frozen=True)
class Value:
    value: Any
    source: str
    overridable: bool = False  # such as a flag's default: training may have been given another, and left no record
    shared: bool = False  # from a file at the top of the project, which another run may have written


Values = dict[str, Value]


class Records:
    """`values` has each name once. The checkpoint comes first, and a table that is called the model's before others."""

    def __init__(self, files: ModelFiles) -> None:
        self._source = files.source
        self.values: Values = {}
        self.keywords: set[str] = set()  # those that were recorded as a constructor's
        self._faults: dict[str, str] = {}
        self.files = {name: self._table(name) for name in _beside(files)}
        self.unreadable = " ".join(self._faults.values())  # why any of those could not be read
        checkpoint = files.origin.rpartition("/")[2]
        for file, table in ((checkpoint, files.weights.extras), *self.files.items()):
            for path, inner in by_relevance(table):
                source = f"`{path}` in {file}" if path else file
                of_model = not path or all(map(_OF_THE_MODEL.search, path.split("."))) or "model" in path
                kept = {name: value for name, value in inner.items() if of_model or name in (*names.CONTEXT, "dataset")}
                shared = file != checkpoint and step_of(file) is None and "/" not in file
                self.values = {name: Value(value, source, shared=shared) for name, value in kept.items()} | self.values
                self.keywords |= inner.keys() if re.fullmatch(r"hyper_parameters|model_\w*args", path) else set()

    def get(self, name: str) -> Value | None:
        found = self.values.get(name) or self.values.get(name.lower())
        found = found or next((value for key, value in self.values.items() if names.same_setting(name, key)), None)
        return None if found and found.value is None and names.VOCABULARY.fullmatch(name) else found

    def presets(self) -> Iterator[tuple[str, Values]]:
        """The tables of the folder's other settings files, of which training may have used any one."""
        others = [name for name in self._source.names if _is_settings(name) and name not in self.files]
        for file in [name for name in others if step_of(name) is None or "conf" in name][:_MOST_FILES]:
            for _, table in by_relevance(self._table(file)):
                yield file, {name: Value(value, file) for name, value in table.items()}

    def _table(self, name: str) -> Mapping[str, Any]:
        try:
            if self._source.path(name).stat().st_size <= _LARGEST:
                return self._source.read(name, _parse)
        except (LoadError, OSError) as error:  # they are the training script's, in whatever form it likes
            self._faults[name] = str(error)
        return {}


def as_table(value: Any) -> Mapping[str, Any] | None:
    """Of a dictionary, or of an object that holds settings."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif not isinstance(value, Mapping | torch.nn.Module | torch.Tensor | type) and not callable(value):
        value = getattr(value, "__dict__", None) and {**vars(type(value)), **vars(value)}
    if not isinstance(value, Mapping):
        return None
    return {
        key: item for key, item in value.items() if isinstance(key, str) and not key.startswith("_") and _is_data(item)
    }


def by_relevance(outer: Mapping[str, Any]) -> list[tuple[str, Mapping[str, Any]]]:
    """A table and those within it, each with its path."""
    tables, waiting = [], [("", as_table(outer) or {})]
    for path, table in waiting:
        tables.append((path, table))
        for key, value in table.items() if path.count(".") < _DEEPEST else ():
            if (inner := as_table(value)) and not re.search(r"callback|loop|logg", key):
                waiting.append((f"{path}.{key}".lstrip("."), inner))
    return sorted(tables, key=lambda pair: not re.search(r"model|arch", pair[0].rpartition(".")[2]))


def _is_data(value: Any) -> bool:
    return (
        not isinstance(value, torch.Tensor | property | classmethod | staticmethod)
        and type(value).__name__ != "function"
    )


def _is_settings(name: str) -> bool:
    return bool(_SETTINGS_FILE.fullmatch(name)) and not _OTHER_FILE.search(name.rpartition("/")[2].lower())


def _beside(files: ModelFiles) -> list[str]:
    """From the checkpoint's folder upwards. A file that is named for another step is another checkpoint's."""
    folder, _, checkpoint = files.origin.rpartition("/")
    stem, step, folders = checkpoint.partition(".")[0], step_of(checkpoint), [folder]
    while folders[-1]:
        folders.append(posixpath.dirname(folders[-1]))
    found = []
    for name in filter(_is_settings, files.source.names):
        inner, _, base = name.replace(".hydra/", "").rpartition("/")
        suffix = base.removeprefix(stem).lstrip("_-").partition(".")[0] if base.startswith(stem) else "?"
        own = inner == folder and bool(not suffix or _RECORD.fullmatch(suffix) or step_of(base) == (step or -1))
        if own or (inner in folders and _RECORD.fullmatch(base.partition(".")[0].lower())):
            found.append((folders.index(inner), not own, name))
    return [name for *_, name in sorted(found)]


def _parse(path: Path) -> dict[str, Any]:
    whole = tomllib.loads(read_text(path)) if path.suffix.lower() == ".toml" else parse_config(path)

    def resolved(value: Any) -> Any:
        """A number may be text, as 1e4 is to YAML, and OmegaConf writes ${a.b} for another key's value."""
        if isinstance(value, dict):
            return {key: resolved(item) for key, item in value.items()}
        if isinstance(value, str) and (match := re.fullmatch(r"\$\{([\w.]+)\}", value)):
            with suppress(LookupError, TypeError, RecursionError):
                return resolved(reduce(getitem, match[1].split("."), whole))
        if isinstance(value, str) and re.fullmatch(r"\d{1,18}(\.\d*)?([eE][+-]?\d+)?", value):
            return int(value) if value.isdecimal() else float(value)
        return value

    return resolved(whole)

"""Opens a tokenizer file of any kind."""

import json
import pickle
import re
from collections.abc import Sequence
from fnmatch import filter as filter_names
from pathlib import Path

from engines.errors import CheckpointError, UnsupportedError
from engines.files.config import parse_config
from engines.files.sources import Source
from engines.files.text import read_text
from engines.files.tiktoken_files import PickledEncoding, has_ranks, read_ranks
from engines.scripts.reading import Code
from engines.text.hub_tokenizer import HubTokenizer
from engines.text.sentencepiece_tokenizer import SentencePieceTokenizer
from engines.text.table_tokenizers import table_tokenizer
from engines.text.tokenizer import Tokenizer

#: Where to look, in this order, when a family names no file of its own.
ANY_TOKENIZER = (
    *("tokenizer.json", "tokenizer/tokenizer.json", "tokenizer.model", "*.model", "vocab.json", "*-vocab.json"),
    *("char*.json", "stoi.json", "meta.json", "meta.pkl"),
)
#: What else a training script may have left, at any depth.
TRAINING_TOKENIZERS = (
    *("*tokenizer*.json", "*tokenizer*.pkl", "*.tiktoken", "*.model", "*vocab*.json", "*vocab*.pkl", "*vocab*.txt"),
    *(
        "*meta.pkl",
        "*char*.json",
        "*char*.pkl",
        "*stoi.*",
        "*map*.pkl",
        "*itos.json",
        "*word*.json",
        "*word*.pkl",
        "*words.txt",
        "*dict*.json",
    ),
)


def tokenizer_names(source: Source, patterns: Sequence[str]) -> list[str]:
    names = [name for name in source.names if not name.endswith(("_config.json", "_map.json"))]
    names.sort(key=lambda name: (name.count("/"), name))
    return list(dict.fromkeys(name for pattern in patterns for name in filter_names(names, pattern)))


def find_tokenizer(source: Source, patterns: Sequence[str]) -> str | None:
    return next(iter(tokenizer_names(source, patterns)), None)


def read_tokenizer(source: Source, name: str, label: str, extra_special: Sequence[str], add_start: bool) -> Tokenizer:
    if name.endswith(".tiktoken") or (name.endswith(".model") and source.read(name, has_ranks)):
        return source.read(name, lambda path: read_ranks(path, label, Code(source)))
    if name.endswith(".model") and source.read(name, _is_text):
        raise UnsupportedError(f"{label} is of an unknown kind. Write a tokenizer(folder) in model.py that loads it.")
    if name.endswith(".model"):
        return source.read(name, lambda path: SentencePieceTokenizer(label, path, add_start=add_start))
    if name.endswith(".pkl"):
        return source.read(name, lambda path: _read_pickle(path, label))
    if name.endswith(".txt"):
        return source.read(name, lambda path: table_tokenizer(label, _first_words(read_text(path))))
    if name.endswith("vocab.json"):
        merges = name.removesuffix("vocab.json") + "merges.txt"
        if merges in source.names or source.read(name, _has_words):
            vocab = source.read(name, parse_config)
            return source.read(merges, lambda path: HubTokenizer.from_merges(label, vocab, path, extra_special))

    def read_json(path: Path) -> Tokenizer:
        text = read_text(path)
        if '"model"' in text and '"added_tokens"' in text:
            return HubTokenizer.from_json(label, text, extra_special)
        return table_tokenizer(label, json.loads(text))

    return source.read(name, read_json)


def _has_words(path: Path) -> bool:
    """Whether a vocabulary is BPE's. Its sign for a space is not one that a character table would have."""
    table = json.loads(read_text(path))
    return isinstance(table, dict) and "Ġ" in table and " " not in table


def _is_text(path: Path) -> bool:
    """SentencePiece's file has control bytes from the start."""
    with path.open("rb") as file:
        return bool(re.match(rb"[ -~]+\r?\n[ -~\r\n]{8}", file.read(200)))


def _first_words(text: str) -> list[str]:
    """One word a line, which its count may follow."""
    return [next(iter(line.split()), line) for line in text.split("\n") if line.strip() or line == " "]


class _PlainUnpickler(pickle.Unpickler):
    """With no class or function of its own choosing to call, a pickle can run no code."""

    def find_class(self, module: str, name: str) -> type:
        if (module, name) == ("tiktoken.core", "Encoding"):
            return PickledEncoding
        raise CheckpointError(
            f"holds a Python object, {module}.{name}, instead of a plain table. To use it, write a tokenizer(folder) "
            "in model.py that loads it, and add --trust-code."
        )


def _read_pickle(path: Path, label: str) -> Tokenizer:
    try:
        with path.open("rb") as file:
            content = _PlainUnpickler(file).load()
    except CheckpointError as error:
        raise CheckpointError(f"{label} {error}") from None
    return content.tokenizer(label) if isinstance(content, PickledEncoding) else table_tokenizer(label, content)

"""Opens a tokenizer file of any kind."""

import json
import pickle
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NoReturn

from engines.files.config import parse_config
from engines.files.sources import Source
from engines.files.text import read_text
from engines.text.character_tokenizer import CharacterTokenizer
from engines.text.hub_tokenizer import HubTokenizer
from engines.text.sentencepiece_tokenizer import SentencePieceTokenizer
from engines.text.tokenizer import Tokenizer

#: Where to look, in this order, when a family names no file of its own.
ANY_TOKENIZER = (
    *("tokenizer.json", "tokenizer/tokenizer.json", "tokenizer.model", "*.model", "vocab.json", "*-vocab.json"),
    *("char*.json", "stoi.json", "meta.json", "meta.pkl"),
)


def find_tokenizer(source: Source, patterns: Sequence[str]) -> str | None:
    names = sorted(source.names, key=lambda name: (name.count("/"), name))
    return next((name for pattern in patterns for name in names if fnmatch(name, pattern)), None)


def read_tokenizer(source: Source, name: str, label: str, extra_special: Sequence[str], add_start: bool) -> Tokenizer:
    if name.endswith(".model"):
        return source.read(name, lambda path: SentencePieceTokenizer(label, path, add_start=add_start))
    if name.endswith(".pkl"):
        return source.read(name, lambda path: CharacterTokenizer(label, _plain_pickle(path)))
    if name.endswith("vocab.json"):
        merges = name.removesuffix("vocab.json") + "merges.txt"
        if merges in source.names or source.read(name, _has_words):
            vocab = source.read(name, parse_config)
            return source.read(merges, lambda path: HubTokenizer.from_merges(label, vocab, path, extra_special))

    def read_json(path: Path) -> Tokenizer:
        text = read_text(path)
        if '"model"' in text and '"added_tokens"' in text:
            return HubTokenizer.from_json(label, text, extra_special)
        return CharacterTokenizer(label, json.loads(text))

    return source.read(name, read_json)


def _has_words(path: Path) -> bool:
    """Whether a vocabulary is BPE's. Its sign for a space is not one that a character table would have."""
    table = json.loads(read_text(path))
    return isinstance(table, dict) and "Ġ" in table and " " not in table


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it holds a Python object, {module}.{name}, instead of a plain table")


def _plain_pickle(path: Path) -> Any:
    """nanoGPT's `meta.pkl`. With no class or function to call, a pickle can run no code."""
    with path.open("rb") as file:
        return _PlainUnpickler(file).load()

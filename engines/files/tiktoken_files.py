"""tiktoken's two forms. A pickle has everything. A file of ranks leaves the rest to the code that opens it."""

import ast
import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from engines.files.text import read_text
from engines.scripts.reading import Code
from engines.scripts.slices import last_name
from engines.text.tiktoken_tokenizer import TiktokenTokenizer

_GPT2_RULE = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_GPT4_RULE = (  # also Llama 3's
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
#: The published vocabularies, by their number of ranks.
_KNOWN = {
    50_256: (_GPT2_RULE, {"<|endoftext|>": 50_256}),
    100_256: (_GPT4_RULE, {"<|endoftext|>": 100_257}),
    128_000: (
        _GPT4_RULE,
        {"<|begin_of_text|>": 128_000, "<|end_of_text|>": 128_001, "<|eot_id|>": 128_009}
        | {"<|start_header_id|>": 128_006, "<|end_header_id|>": 128_007},
    ),
}
_SPECIAL = re.compile(r"<\|?[^\s<>]+\|?>")


class PickledEncoding:
    """Stands in for `tiktoken.Encoding`, so that reading its pickle runs nothing."""

    def __setstate__(self, state: Any) -> None:
        if not isinstance(state, dict):
            raise ValueError(f"it has only the name of tiktoken's {state}, not its vocabulary")
        self.state = state

    def tokenizer(self, label: str) -> TiktokenTokenizer:
        return TiktokenTokenizer(label, *(self.state[key] for key in ("mergeable_ranks", "pat_str", "special_tokens")))


def has_ranks(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(re.match(rb"(\xef\xbb\xbf)?[\w+/]+=* \d+\s", file.read(100)))


def read_ranks(path: Path, label: str, code: Code) -> TiktokenTokenizer:
    lines = filter(None, map(str.split, read_text(path).splitlines()))
    ranks = {base64.b64decode(token, validate=True): int(rank) for token, rank in lines}
    known_rule, special = _KNOWN.get(len(ranks), ("", {}))
    rules = {rule: file for file, rule in code.words() if r"\p{L}" in rule and "|" in rule and "\n\n" not in rule}
    special = next(_special_tokens(code, len(ranks)), special)
    rule = next(iter(rules)) if len(rules) == 1 else known_rule
    tokenizer = TiktokenTokenizer(label, ranks, rule or _GPT4_RULE, special)
    if not rule:
        tokenizer.doubt = (
            f"{label} does not say how text is split before it is encoded, and the code has {len(rules) or 'no'} such "
            "patterns, so GPT-4's is used. If training used another, write a tokenizer(folder) in model.py."
        )
    return tokenizer


def _special_tokens(code: Code, first_id: int) -> Iterator[dict[str, int]]:
    """A dictionary of them with their ids, or a list of them, which then follow the ranks."""
    for node in (node for nodes in code.nodes.values() for node in nodes):
        if isinstance(node, ast.Dict) and node.keys and all(map(_is_special, node.keys)):
            with suppress(Exception):  # an id may be written as a sum, or as len(ranks) + 1
                sums = (re.sub(r"len\([\w.]+\)", str(first_id), ast.unparse(value)) for value in node.values)
                ids = [sum(map(int, text.split("+"))) for text in sums]
                if min(ids) >= first_id:
                    yield {ast.literal_eval(key): token for key, token in zip(node.keys, ids, strict=True) if key}
        elif isinstance(node, ast.Assign) and "special" in last_name(node.targets[0]).lower():
            items = getattr(getattr(node.value, "left", node.value), "elts", ())
            if items and all(map(_is_special, items)):
                yield {item.value: token for token, item in enumerate(items, first_id)}


def _is_special(node: ast.AST | None) -> bool:
    return isinstance(node, ast.Constant) and bool(_SPECIAL.fullmatch(str(node.value)))

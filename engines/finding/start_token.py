"""Tells from a folder's code whether training put a start token before each text."""

import ast
import re

from engines.files.model_files import ModelFiles
from engines.files.named_tokens import NamedTokens
from engines.scripts.reading import Code, words_in
from engines.text.tiktoken_tokenizer import TiktokenTokenizer
from engines.text.tokenizer import Tokenizer

_START_TOKENS = ("<|bos|>", "<|begin_of_text|>", "<|startoftext|>", "<bos>", "<s>", "[BOS]", "<sos>", "<BOS>", "<SOS>")
_START = re.compile(r"(\w+_)?(bos|sos)(_\w+)?|<\|?(bos|sos|s|begin_of_text|startoftext)\|?> ?", re.IGNORECASE)


def infer_start(files: ModelFiles, tokenizer: Tokenizer, has_build: bool) -> None:
    named = next((tokenizer.special[text] for text in _START_TOKENS if text in tokenizer.special), tokenizer.start_id)
    if not tokenizer.start and named is not None and "tokenizer_config.json" not in files.source.names:
        # A tokenizer may name a start token that training never used, so the code decides where there is any.
        users = _files_that_start_texts(files.code, named)
        silent = not any(word in ("sentencepiece", "tiktoken") for _, word in files.code.words())
        is_believed = isinstance(tokenizer, TiktokenTokenizer) or (tokenizer.start_id is not None and not has_build)
        if users:
            tokenizer.start_with([named], f"{tokenizer.name}, as {users[0]} uses it", inferred=True)
        elif users is None and silent and is_believed:
            tokenizer.start_with([named], tokenizer.name, inferred=True)


def start_as_training_did(files: ModelFiles, tokenizer: Tokenizer) -> None:
    """A script may prepend the start token that its tokenizer's settings name, and tell the tokenizer not to."""
    named = tokenizer.special.get(NamedTokens(files, {}).spellings.get("bos_token", ""))
    if not tokenizer.start and named is not None and (users := _files_that_start_texts(files.code, named)):
        tokenizer.start_with([named], f"{tokenizer.name}, as {users[0]} uses it", inferred=True)


def _files_that_start_texts(code: Code, token: int) -> list[str] | None:
    """None if the code says nothing of a start token. A switch for one counts only where it is turned on."""
    switches: list[tuple[str, ast.expr | None]] = []
    for file, nodes in code.nodes.items():
        for node in nodes:
            pairs = [(node.arg, node.value)] if isinstance(node, ast.keyword) else []
            if isinstance(node, ast.arguments):
                pairs += zip((each.arg for each in reversed(node.args)), reversed(node.defaults), strict=False)
            switches += [(file, value) for name, value in pairs if name in ("bos", "add_bos")]
    if switches:
        return [file for file, value in switches if getattr(value, "value", None) is True]
    found = [file for file, nodes in code.nodes.items() if any(_prepends(node, token) for node in nodes)]
    return sorted(found, key=lambda file: file not in code.training_files) or None


def _prepends(node: ast.AST, token: int) -> bool:
    """As in `[bos] + ids`, `[bos, *ids]`, `ids.insert(0, bos)`, `prepend=bos` or f"<s>{text}"."""
    first: ast.AST
    match node:
        case ast.BinOp(op=ast.Add(), left=ast.List(elts=[ast.Constant(value=int(number))]), right=rest):
            return number == token and "encode" in words_in(ast.walk(rest))
        case ast.BinOp(op=ast.Add(), left=ast.List(elts=[first])) | ast.List(elts=[first, ast.Starred(), *_]):
            pass
        case ast.BinOp(op=ast.Add(), left=ast.Attribute() | ast.Name() | ast.Constant() as first):
            pass
        case ast.Call(func=ast.Attribute(attr="insert"), args=[ast.Constant(value=0), first]):
            pass
        case ast.keyword(arg="prepend", value=first) | ast.JoinedStr(values=[first, _, *_]):
            pass
        case _:
            return False
    return any(map(_START.fullmatch, words_in(ast.walk(first))))

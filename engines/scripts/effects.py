"""Tells, from their names alone, the calls that train or write. It errs towards saying that they do."""

import ast
import re
from collections.abc import Callable, Iterable

from engines.scripts.slices import last_name

# Methods that many classes have, and so say nothing of whose they are.
_COMMON_METHODS = ("train", "fit", "eval", "forward", "step", "__init__", "__call__", "load", "update", "get", "encode")
_WRITERS = re.compile(
    r"save(_pretrained|_model|_file|fig|z|txt)?|write(_text|_bytes|lines)?|dump|tofile|to_(csv|json)|mkdir|makedirs"
    r"|rmtree|unlink|rename|copyfile|urlretrieve|system|FileHandler|basicConfig|SummaryWriter|train_from_\w+|Train"
)


def trains(call: ast.Call) -> bool:
    name = last_name(call.func)
    owner = (
        ast.unparse(call.func.value).lower()
        if isinstance(call.func, ast.Attribute) and name in ("fit", "train")
        else ""
    )
    return name == "backward" or "train" in owner or (name == "fit" and bool(re.search(r"model|learn|net", owner)))


def writes(call: ast.Call) -> bool:
    name, given = last_name(call.func), (*call.args, *(each.value for each in call.keywords))
    modes = (each.value for each in given if isinstance(each, ast.Constant) and isinstance(each.value, str))
    opens_to_write = name == "open" and any(re.fullmatch(r"[wax][bt+]*|r[bt]?\+b?", mode) for mode in modes)
    return opens_to_write or bool(_WRITERS.fullmatch(name)) or (name == "train" and bool(given))


class Reach:
    """The calls of one kind, and the functions that lead to them."""

    def __init__(self, files: Iterable[list[ast.AST]], is_one: Callable[[ast.Call], bool]) -> None:
        self._is_one = is_one
        self._names: set[str] = set()
        calls = [
            (node.name, [inner for part in _parts(node) for inner in ast.walk(part) if isinstance(inner, ast.Call)])
            for nodes in files
            for node in nodes
            if isinstance(node, ast.FunctionDef | ast.ClassDef)
        ]
        while more := {name for name, made in calls if name not in self._names and self.within(made)}:
            self._names |= more

    def within(self, nodes: Iterable[ast.AST]) -> bool:
        return any(self._is_one(node) or self._leads_on(node) for node in nodes if isinstance(node, ast.Call))

    def _leads_on(self, call: ast.Call) -> bool:
        name = last_name(call.func)
        return name in self._names and not (isinstance(call.func, ast.Attribute) and name in _COMMON_METHODS)


def _parts(node: ast.FunctionDef | ast.ClassDef) -> list[ast.stmt]:
    """What a call of it runs. Making an object counts as calling its `train`, unless it is a model or a tokenizer."""
    if isinstance(node, ast.FunctionDef):
        return node.body
    methods = {each.name: each for each in node.body if isinstance(each, ast.FunctionDef)}
    working = () if methods.keys() & {"forward", "training_step", "encode"} else ("train", "fit")
    return [methods[name] for name in ("__init__", "__post_init__", *working) if name in methods]

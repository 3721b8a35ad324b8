"""What can be known of a folder's Python files without running any of them."""

import ast
import posixpath
import re
import warnings
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from engines.scripts.slices import DEFINITIONS, is_main_guard, last_name

if TYPE_CHECKING:
    from engines.files.sources import Source

_MOST_FILES, _LARGEST_FILE = 400, 1_000_000
# Methods that every model has, and so say nothing of whose they are.
_COMMON_METHODS = ("train", "eval", "forward", "step", "__init__", "__call__", "load", "save", "update", "get")


class Code:
    def __init__(self, source: "Source") -> None:
        self.source = source
        self.broken: dict[str, str] = {}  # why a file could not be parsed
        self._trees: dict[str, ast.Module] = {}
        names = sorted((name for name in source.names if name.endswith(".py")), key=lambda n: (n.count("/"), n))
        self.names, self._searched = set(names), names[:_MOST_FILES]

    def tree(self, name: str) -> ast.Module:
        if name not in self._trees:
            try:
                with self.source.path(name).open("rb") as file, warnings.catch_warnings(action="ignore"):
                    self._trees[name] = ast.parse(file.read(_LARGEST_FILE), name)
            except (OSError, SyntaxError, ValueError, RecursionError) as error:
                self._trees[name], self.broken[name] = ast.Module([], []), getattr(error, "strerror", "") or str(error)
        return self._trees[name]

    @cached_property
    def nodes(self) -> dict[str, list[ast.AST]]:
        """Every node of every file."""
        return {name: list(ast.walk(self.tree(name))) for name in self._searched}

    def words(self) -> Iterator[tuple[str, str]]:
        """Each identifier and string, with its file."""
        return ((name, word) for name, nodes in self.nodes.items() for word in words_in(nodes))

    def locate(self, importer: str, module: str, level: int = 0) -> str | None:
        """The file, or the folder of a package without `__init__.py`, that an import in `importer` means."""
        folders, stem = [posixpath.dirname(importer)], module.replace(".", "/")
        while folders[-1]:
            folders.append(posixpath.dirname(folders[-1]))
        for folder in folders[level - 1 : level] if level else (*folders, "src"):
            place = posixpath.join(folder, stem).rstrip("/")
            for name in (posixpath.join(place, "__init__.py"), f"{place}.py"):
                if name in self.names:
                    return name
            if any(name.startswith(f"{place}/") for name in self.names) or not place:
                return f"{place}/".lstrip("/")
        return None

    def trains(self, nodes: Iterable[ast.AST]) -> bool:
        """Whether running these statements would train. Those of a definition do not run."""
        return any(_calls(_run_now(node), self._training_functions) for node in nodes)

    def trains_when_imported(self, name: str) -> bool:
        return self.trains(node for node in self.tree(name).body if not is_main_guard(node))

    @cached_property
    def training_files(self) -> set[str]:
        return {name for name, nodes in self.nodes.items() if _calls(nodes, self._training_functions)}

    @cached_property
    def _training_functions(self) -> set[str]:
        """By name alone, which errs towards calling a statement training."""
        calls = [
            (node.name, [inner for inner in ast.walk(node) if isinstance(inner, ast.Call)])
            for nodes in self.nodes.values()
            for node in nodes
            if isinstance(node, ast.FunctionDef)
        ]
        found = {"backward", "fit"}
        while more := {name for name, made in calls if name not in found and _calls(made, found)}:
            found |= more
        return found


def offers_tokenizer(code: Code) -> bool:
    """Whether model.py has `tokenizer(folder)`. A function of that name which takes a text is the script's own."""
    return "model.py" in code.names and any(
        isinstance(node, ast.FunctionDef)
        and node.name == "tokenizer"
        and any(re.search(r"folder|path|dir|root|run|^_$", each.arg) for each in node.args.args[:1])
        for node in code.tree("model.py").body
    )


def words_in(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        match node:
            case ast.Constant(value=str(word)) | ast.keyword(arg=str(word)) | ast.alias(name=word) | ast.arg(arg=word):
                yield word
            case ast.Name(id=word) | ast.Attribute(attr=word) | ast.ImportFrom(module=str(word)):
                yield word


def _run_now(node: ast.AST) -> Iterator[ast.AST]:
    if not isinstance(node, (*DEFINITIONS, ast.Lambda)):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _run_now(child)


def _calls(nodes: Iterable[ast.AST], functions: set[str]) -> bool:
    for node in nodes:
        if isinstance(node, ast.Call):
            name = last_name(node.func)
            if isinstance(node.func, ast.Attribute) and name in _COMMON_METHODS:
                if name == "train" and "train" in ast.unparse(node.func.value).lower():
                    return True
            elif name in functions:
                return True
    return False

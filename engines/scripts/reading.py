"""What can be known of a folder's Python files without running any of them."""

import ast
import posixpath
import re
import warnings
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from engines.scripts.effects import Reach, trains, writes
from engines.scripts.slices import DEFINITIONS, is_main_guard

if TYPE_CHECKING:
    from engines.files.sources import Source

_MOST_FILES, _LARGEST_FILE = 400, 1_000_000
_TEST = re.compile(r"(^|/)(tests?/|test_|tests\.py)")
_NOTEBOOK_COMMAND = re.compile(rb"^([ \t]*)[%!][%\w].*", re.MULTILINE)


class Code:
    def __init__(self, source: "Source") -> None:
        self.source = source
        self.broken: dict[str, str] = {}  # why a file could not be parsed
        self._trees: dict[str, ast.Module] = {}
        names = sorted((name for name in source.names if name.endswith(".py")), key=lambda n: (n.count("/"), n))
        self.names, self._searched = set(names), [name for name in names if not _TEST.search(name)][:_MOST_FILES]

    def tree(self, name: str) -> ast.Module:
        if name not in self._trees:
            try:
                with self.source.path(name).open("rb") as file, warnings.catch_warnings(action="ignore"):
                    self._trees[name] = _parse(file.read(_LARGEST_FILE), name)
            except (OSError, SyntaxError, ValueError, RecursionError) as error:
                self._trees[name], self.broken[name] = ast.Module([], []), getattr(error, "strerror", "") or str(error)
        return self._trees[name]

    @cached_property
    def nodes(self) -> dict[str, list[ast.AST]]:
        """Every node of every file, apart from tests, whose sizes are not those of training."""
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
        return any(self._training.within(_run_now(node)) for node in nodes)

    def has_effects(self, nodes: Iterable[ast.AST]) -> bool:
        """Whether they would train or write a file."""
        return any(self._effects.within(_run_now(node)) for node in nodes)

    def trains_when_imported(self, name: str) -> bool:
        return self.trains(node for node in self.tree(name).body if not is_main_guard(node))

    @cached_property
    def training_files(self) -> set[str]:
        return {name for name, nodes in self.nodes.items() if self._training.within(nodes)}

    @cached_property
    def _training(self) -> Reach:
        return Reach(self.nodes.values(), trains)

    @cached_property
    def _effects(self) -> Reach:
        return Reach(self.nodes.values(), lambda call: trains(call) or writes(call))


def offers_tokenizer(code: Code) -> bool:
    """Whether model.py has `tokenizer(folder)`. One that takes anything else is the script's own."""
    return "model.py" in code.names and any(
        isinstance(node, ast.FunctionDef)
        and node.name == "tokenizer"
        and any(re.search(r"folder|dir|root|run|^_$", each.arg) for each in node.args.args[:1])
        for node in code.tree("model.py").body
    )


def words_in(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        match node:
            case ast.Constant(value=str(word)) | ast.keyword(arg=str(word)) | ast.alias(name=word) | ast.arg(arg=word):
                yield word
            case ast.Name(id=word) | ast.Attribute(attr=word) | ast.ImportFrom(module=str(word)):
                yield word


def _parse(source: bytes, name: str) -> ast.Module:
    try:
        return ast.parse(source, name)
    except SyntaxError:  # an exported notebook keeps lines such as `!pip install`
        return ast.parse(_NOTEBOOK_COMMAND.sub(rb"\1pass", source), name)


def _run_now(node: ast.AST) -> Iterator[ast.AST]:
    if not isinstance(node, (*DEFINITIONS, ast.Lambda)):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _run_now(child)

"""The classes whose attributes are named as a checkpoint's tensors are. Nothing is run to find them."""

import ast
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from engines.files.shapes import prefixes
from engines.scripts.reading import Code, words_in
from engines.scripts.slices import last_name, simple_statements

_CONTAINERS = {"Sequential", "ModuleList", "ModuleDict"}


@dataclass(frozen=True)
class Candidate:
    file: str
    name: str
    prefix: str = ""  # what a wrapper put before each key

    def __str__(self) -> str:
        return f"{self.name} in {self.file}"

    @property
    def key(self) -> str:
        """As `model` in terrarium.toml."""
        return f"{self.file}:{self.name}"


def candidates(code: Code, keys: Collection[str]) -> list[Candidate]:
    """Those with the shortest prefix come first."""
    definitions = list(definitions_in(code))
    classes = {node.name: node for _, node in definitions if isinstance(node, ast.ClassDef)}
    words = [(file, node.name, _words(node, classes)) for file, node in definitions]
    found = []
    for prefix in prefixes(keys):
        heads = {key.removeprefix(prefix).partition(".")[0] for key in keys}
        named = {head for head in heads if not head.isdecimal()}
        for file, name, known in words:
            spelled = all(head in known or head.rstrip("0123456789") in known for head in named)
            if spelled and known & {"forward", *_CONTAINERS} and (named == heads or known & _CONTAINERS):
                found.append(Candidate(file, name, prefix))
    return found


def definitions_in(code: Code) -> Iterator[tuple[str, ast.ClassDef | ast.FunctionDef]]:
    """Classes, and the functions that put a model together from torch's containers."""
    for file in code.nodes:
        for node in simple_statements(code.tree(file).body):
            is_factory = isinstance(node, ast.FunctionDef) and "Sequential" in words_in(ast.walk(node))
            if isinstance(node, ast.ClassDef) or (
                isinstance(node, ast.FunctionDef) and is_factory and not code.trains(node.body)
            ):
                yield file, node


def _words(node: ast.ClassDef | ast.FunctionDef, classes: dict[str, ast.ClassDef]) -> set[str]:
    lineage = [node]
    for each in lineage:
        bases = (classes.get(last_name(base)) for base in getattr(each, "bases", ()))
        lineage += [base for base in bases if base and base not in lineage]
    nodes = [inner for each in lineage for inner in ast.walk(each)]
    words = {*words_in(nodes), *(inner.name for inner in nodes if isinstance(inner, ast.FunctionDef))}
    return words | ({"forward"} if any(word.endswith("Module") for word in words) else set())

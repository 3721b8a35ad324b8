"""Cuts a script down to the statements that give one name its value."""

import ast
import copy
from collections.abc import Iterator, Sequence

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)
_COMPOUND = (ast.If, ast.With, ast.For, ast.Try)
_MUTATORS = ("update", "append", "extend", "insert", "setdefault", "add", "pop", "remove", "sort", "set_defaults")


def is_main_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) in ("__name__ == '__main__'", "'__main__' == __name__")


def without_guards(body: Sequence[ast.stmt]) -> list[ast.stmt]:
    """The statements as they run when the file is the main program."""
    return [inner for node in body for inner in (node.body if is_main_guard(node) else [node])]  # type: ignore[attr-defined]


def last_name(node: ast.AST) -> str:
    """`heads` for `heads`, `args.heads` and `config["heads"]`."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.Subscript(slice=ast.Constant(value=str(name))):
            return name
    return ""


def imported_as(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def bound_by(node: ast.AST) -> Iterator[str]:
    """The names that a simple statement sets, or whose value it changes in place."""
    match node:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name) | ast.Name(id=name):
            yield name
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            yield from map(imported_as, aliases)
        case ast.Assign(targets=parts) | ast.Tuple(elts=parts) | ast.List(elts=parts):
            for part in parts:
                yield from bound_by(part)
        case ast.AnnAssign(target=part, value=ast.expr()) | ast.AugAssign(target=part):
            yield from bound_by(part)
        case ast.Attribute(value=part) | ast.Subscript(value=part) | ast.Starred(value=part):
            yield from bound_by(part)
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=part, attr=method))):
            if method in _MUTATORS or method.startswith("add_"):
                yield from bound_by(part)


def simple_statements(body: Sequence[ast.AST]) -> Iterator[ast.stmt]:
    """Those of one scope, from within its branches and loops too."""
    for node in body:
        if isinstance(node, (*_COMPOUND, ast.While, ast.ExceptHandler)):
            yield from simple_statements(list(ast.iter_child_nodes(node)))
        elif isinstance(node, ast.stmt):
            yield node


def slice_of(body: Sequence[ast.stmt], name: str) -> list[ast.stmt]:
    """Branches and `for` loops keep only what concerns the name. A `while` could then run for ever, and is left out."""
    kept: list[ast.stmt] = []
    for node in body:
        if isinstance(node, ast.While) or not any(name in bound_by(each) for each in simple_statements([node])):
            continue
        node = copy.copy(node)
        if isinstance(node, IMPORTS):
            node.names = [alias for alias in node.names if imported_as(alias) == name]
        elif isinstance(node, ast.If | ast.With | ast.For):  # a `try` stays whole, since any line may pick its branch
            node.body = slice_of(node.body, name) or [ast.copy_location(ast.Pass(), node)]
            if not isinstance(node, ast.With):
                node.orelse = slice_of(node.orelse, name)
        if isinstance(node, ast.With) and not _uses_what_it_opens(node):
            kept += node.body
        else:
            kept.append(node)
    return kept


def _uses_what_it_opens(node: ast.With) -> bool:
    opened = {name for item in node.items if item.optional_vars for name in bound_by(item.optional_vars)}
    return any(isinstance(inner, ast.Name) and inner.id in opened for each in node.body for inner in ast.walk(each))

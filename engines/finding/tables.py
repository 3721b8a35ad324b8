"""The values that the code gives a model: the arguments of its calls, and its dictionaries of settings."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from engines.finding.expressions import UNKNOWN, Expressions, Place, entries_of
from engines.finding.records import Value, Values
from engines.scripts.reading import words_in
from engines.scripts.slices import bound_by, last_name


@dataclass
class Table:
    file: str
    values: Values = field(default_factory=dict)
    variable: str = ""  # that it is assigned to
    passes: set[str] = field(default_factory=set)  # the variables among a call's arguments
    open: bool = False  # it has `**settings` that could not be read


class Tables(Expressions):
    def calls(self, target: Any, parameters: Sequence[str]) -> Iterator[Table]:
        spellings = {target.__name__} | {
            node.asname
            for nodes in self._code.nodes.values()
            for node in nodes
            if isinstance(node, ast.alias) and node.name == target.__name__
        }
        for node, place in self._found:
            if isinstance(node, ast.Call):
                skipped = last_name(node.func) == "partial" and bool(node.args)
                called = node.args[0] if skipped else node.func
                if last_name(called) in spellings and self._means(called, place, target):
                    yield self._table(
                        node,
                        place,
                        ["*"] * skipped + list(parameters),
                        is_model=hasattr(target, "forward") or not isinstance(target, type),
                    )

    def rivals(self, name: str, value: Any) -> Iterator[Any]:
        """The other values that training may have given this setting, in a way that was not followed."""
        yield from (
            each.value
            for key, each in self.records.values.items()
            if key.startswith(f"{name}_") and type(each.value) is type(value) and each.value != value
        )
        yield from (
            values[name].value for _, values in self.records.presets() if name in values and values[name].value != value
        )
        training = self._code.training_files
        imported = {word for file in training for word in words_in(self._code.nodes[file])}
        for file, nodes in self._code.nodes.items():
            if file not in training and file.rpartition("/")[2].removesuffix(".py") not in imported:
                continue
            in_layers = {
                id(inner)
                for node in nodes
                if isinstance(node, ast.FunctionDef) and node.name in ("__init__", "forward")
                for inner in ast.walk(node)
            }
            for node in nodes:
                for given in () if id(node) in in_layers else _values_given(node, name):
                    if given.value != value if isinstance(given, ast.Constant) else file in training:
                        yield given.value if isinstance(given, ast.Constant) else UNKNOWN

    def dictionaries(self, wanted: set[str]) -> Iterator[Table]:
        """Those with at least two of these keys."""
        for node, place in self._found:
            if _is_table(node) and len(wanted & entries_of(node).keys()) > 1:
                yield self._table(node, place)

    def constants(self, name: str) -> Iterator[Value]:
        """What the training files set a flag or a constant of this name to, in any case of letters."""
        for file in sorted(self._code.training_files, key=lambda file: (file.count("/"), file)):
            set_here = {each for node in self._statements(Place(file)) for each in bound_by(node)}
            for spelling in sorted(each for each in (*set_here, *self._flags(file)) if each.lower() == name):
                node = ast.Name(spelling) if spelling in set_here else ast.Attribute(ast.Name("args"), spelling)
                yield self._value(node, Place(file))

    def _means(self, name: ast.expr, place: Place, target: Any) -> bool:
        """Two files may each have a class of this name. Where it is not clear which is meant, both are."""
        meant = self._scripts.module(place.file)
        try:
            for part in ast.unparse(name).split("."):
                meant = getattr(meant, part)
        except AttributeError:
            return True
        except Exception:
            return False
        return meant is target

    def _table(
        self, node: ast.Call | ast.Dict, place: Place, parameters: Sequence[str] = (), is_model: bool = False
    ) -> Table:
        entries, table = entries_of(node, parameters), Table(place.file)
        entries.pop("*", None)
        table.open = any(isinstance(each, ast.Starred) for each in getattr(node, "args", ()))
        table.passes = {last_name(value) for value in entries.values()}
        for key, value in entries.items():
            if not key.startswith("**"):
                table.values[key] = self._value(value, place)
                continue
            given = [
                each.value for each in self._binders(last_name(value), place)[0][:1] if isinstance(each, ast.Assign)
            ]
            given = given if isinstance(value, ast.Name) and node not in given else []
            inner = next((pair for pair in self._found if pair[0] in (value, *given) and _is_table(pair[0])), None)
            spread = self._value(value, place)
            if inner:
                table.values |= self._table(*inner).values
            elif isinstance(spread.value, dict):
                table.values |= {name: Value(item, spread.source) for name, item in spread.value.items()}
            else:
                table.open = True
        if not is_model:
            self._follow_changes(node, place, table)
        return table

    def _follow_changes(self, node: ast.AST, place: Place, table: Table) -> None:
        """Such as `config.heads = 4` on the next line. One that depends on a branch makes the value unknown."""
        certain = self._body(place)
        for statement in self._statements(place):
            if getattr(statement, "value", None) is node:
                table.variable = next(bound_by(statement), "")
            elif table.variable and table.variable in bound_by(statement):
                match statement:
                    case ast.Assign(
                        targets=[ast.Attribute(value=ast.Name()) | ast.Subscript(value=ast.Name()) as target],
                        value=value,
                    ) if last_name(target):
                        changes = {last_name(target): value}
                    case ast.Expr(value=ast.Call(args=[ast.Dict() as given]) | (ast.Call(args=[]) as given)):
                        changes = entries_of(given)
                    case ast.Expr() | ast.Assign(targets=[ast.Subscript() | ast.Attribute()]):
                        table.open, changes = True, {}
                    case _:
                        return
                for key, value in changes.items():
                    known = statement in certain
                    table.values[key] = self._value(value, place) if known else Value(UNKNOWN, place.file)


def _is_table(node: ast.Call | ast.Dict) -> bool:
    return isinstance(node, ast.Dict) or last_name(node.func) in ("dict", "Namespace", "SimpleNamespace")


def _values_given(node: ast.AST, name: str) -> list[ast.AST]:
    """As a keyword, an entry, an attribute or a flag."""
    match node:
        case ast.Call(args=[ast.Constant(value=str(flag)), *_]) if (
            flag.lstrip("-").replace("-", "_") == name and flag != name
        ):
            return [node]
        case ast.Call() | ast.Dict():
            return [value for key, value in entries_of(node).items() if key == name]
        case (
            ast.Assign(targets=[ast.Attribute() | ast.Subscript() as target], value=value)
            | ast.AnnAssign(target=target, value=ast.expr() as value)
        ):
            return [value] if last_name(target) == name else []
    return []

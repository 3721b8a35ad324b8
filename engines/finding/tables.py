"""The values that the code gives a model: the arguments of its calls, and its dictionaries of settings.

An expression is worked out only if that takes no more than arithmetic. Anything else, such as the size of a tokenizer
that is yet to be trained, is unknown.
"""

import ast
import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from engines.finding import names
from engines.finding.records import Records, Value, Values
from engines.scripts.reading import words_in
from engines.scripts.running import Scripts
from engines.scripts.slices import DEFINITIONS, IMPORTS, bound_by, last_name, simple_statements, without_guards

UNKNOWN: Any = type("Unknown", (), {"__repr__": lambda self: "?"})()
_PLAIN_CALLS = ("int", "float", "bool", "str", "len", "min", "max", "round", "dict", "list", "tuple", "ceil", "sqrt")
_DEEPEST = 12


@dataclass(frozen=True)
class Place:
    file: str
    functions: tuple[ast.FunctionDef, ...] = ()  # that enclose it, innermost first


@dataclass
class Table:
    file: str
    values: Values = field(default_factory=dict)
    variable: str = ""  # that it is assigned to
    passes: set[str] = field(default_factory=set)  # the variables among a call's arguments
    open: bool = False  # it has `**settings` that could not be read


class _NotPlain(Exception):
    pass


class Tables:
    def __init__(self, scripts: Scripts, records: Records) -> None:
        self._scripts, self._code, self.records = scripts, scripts.code, records
        self._found = [
            pair for file in self._code.nodes for pair in _calls_and_dicts(self._code.tree(file), Place(file))
        ]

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
            if _is_table(node) and len(wanted & _entries(node).keys()) > 1:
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
        entries, table = _entries(node, parameters), Table(place.file)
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
                        changes = _entries(given)
                    case ast.Expr() | ast.Assign(targets=[ast.Subscript() | ast.Attribute()]):
                        table.open, changes = True, {}
                    case _:
                        return
                for key, value in changes.items():
                    known = statement in certain
                    table.values[key] = self._value(value, place) if known else Value(UNKNOWN, place.file)

    def _value(self, node: ast.expr, place: Place) -> Value:
        used: list[Value] = []
        try:
            value = self._evaluate(node, place, used, 0)
        except Exception:
            return Value(UNKNOWN, place.file)
        return Value(
            value,
            *next(((v.source, v.overridable) for v in sorted(used, key=lambda v: not v.overridable)), (place.file,)),
        )

    def _evaluate(self, node: ast.expr, place: Place, used: list[Value], depth: int) -> Any:
        """Each name in the expression is replaced by its value, and Python does the arithmetic."""
        known: dict[str, Any] = {}

        def replaced(inner: Any) -> Any:
            if isinstance(inner, ast.Call) and not _is_plain_call(inner.func):
                raise _NotPlain
            if last_name(inner) and (found := self._named(inner, place, used, depth + 1)):
                known[key := f"_{len(known)}"] = found[0]
                return ast.Name(key, ast.Load())
            inner = copy.copy(inner)
            for name, part in ast.iter_fields(inner):
                if isinstance(part, list):
                    setattr(inner, name, [replaced(each) if isinstance(each, ast.AST) else each for each in part])
                elif isinstance(part, ast.AST):
                    setattr(inner, name, replaced(part))
            return inner

        if depth > _DEEPEST:
            raise _NotPlain
        return eval(compile(ast.fix_missing_locations(ast.Expression(replaced(node))), place.file, "eval"), known)

    def _named(self, node: ast.expr, place: Place, used: list[Value], depth: int) -> list[Any]:
        """The value of a name, alone in a list. For an attribute or an item, the list may be empty."""
        name = last_name(node)
        if (recorded := self.records.values.get(name)) and isinstance(recorded.value, int | float | str):
            used.append(recorded)
            return [recorded.value]
        if isinstance(node, ast.Attribute) and names.CONFIG.fullmatch(last_name(node.value)):
            for file in (place.file, *sorted(self._code.training_files)):
                if default := self._flags(file).get(name):
                    used.append(Value(None, f"the flags' defaults in {file}", overridable=True))
                    return [self._evaluate(default, Place(file), used, depth)]
        if not isinstance(node, ast.Name):
            return []
        binders, home = self._binders(name, place)
        match binders:
            case [] if home.functions:
                return [self._argument(name, home, used, depth)]
            case [ast.Assign(targets=[ast.Name()], value=value) | ast.AnnAssign(value=ast.expr() as value)]:
                if any(isinstance(n, ast.Call) and last_name(n.func) == "exec" for n in self._code.nodes[home.file]):
                    used.append(Value(None, f"the constants of {home.file}", overridable=True))
                return [self._evaluate(value, home, used, depth)]
            case [ast.ImportFrom(module=module, level=level, names=aliases)] if (
                file := self._code.locate(home.file, module or "", level) or ""
            ) in self._code.nodes:
                original = next(alias.name for alias in aliases if (alias.asname or alias.name) == name)
                if self._binders(original, Place(file))[0]:
                    return [self._evaluate(ast.Name(original), Place(file), used, depth)]
        if home.functions or not all(isinstance(each, (*DEFINITIONS, *IMPORTS)) for each in binders):
            raise _NotPlain
        return [getattr(self._scripts.module(home.file), name)]

    def _argument(self, name: str, place: Place, used: list[Value], depth: int) -> Any:
        """What a function's one caller passes, or else its default, which a command line may have replaced."""
        function = place.functions[0]
        positional = [each.arg for each in function.args.args]
        callers = [(n, p) for n, p in self._found if isinstance(n, ast.Call) and last_name(n.func) == function.name]
        callers = [pair for pair in callers if pair[1].file == place.file] or callers
        passed = [(entries[name], p) for n, p in callers if name in (entries := _entries(n, positional))]
        if len(passed) == 1 and "self" not in positional:
            return self._evaluate(*passed[0], used, depth)
        defaults = dict(zip(reversed(positional), reversed(function.args.defaults), strict=False))
        if passed or "self" in positional or name not in defaults:
            raise _NotPlain
        used.append(Value(None, f"the defaults of {function.name}() in {place.file}", overridable=True))
        return self._evaluate(defaults[name], Place(place.file), used, depth)

    def _binders(self, name: str, place: Place) -> tuple[list[ast.stmt], Place]:
        """The statements that set a name, and their scope. A parameter has none."""
        for count in range(len(place.functions) + 1):
            home = Place(place.file, place.functions[count:])
            binders = [node for node in self._statements(home) if name in bound_by(node)]
            if home.functions and name in (n.arg for n in ast.walk(home.functions[0].args) if isinstance(n, ast.arg)):
                return binders * 2, home  # set again, it has two values
            if binders:
                break
        return binders, home

    def _body(self, place: Place) -> list[ast.stmt]:
        return place.functions[0].body if place.functions else without_guards(self._code.tree(place.file).body)

    def _statements(self, place: Place) -> Iterator[ast.stmt]:
        return simple_statements(self._body(place))

    def _flags(self, file: str) -> dict[str, ast.expr]:
        """The defaults of argparse's flags."""
        flags: dict[str, ast.expr] = {}
        for node, place in self._found:
            if place.file == file and isinstance(node, ast.Call) and last_name(node.func) == "add_argument":
                given = _entries(node)
                spellings = [each.value for each in (*node.args, given.get("dest")) if isinstance(each, ast.Constant)]
                action = getattr(given.get("action"), "value", "")
                implied = ast.Constant(action == "store_false") if action in ("store_true", "store_false") else None
                if spellings and (default := given.get("default", implied)):
                    flags[str(spellings[-1]).lstrip("-").replace("-", "_")] = default
        return flags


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
            return [value for key, value in _entries(node).items() if key == name]
        case (
            ast.Assign(targets=[ast.Attribute() | ast.Subscript() as target], value=value)
            | ast.AnnAssign(target=target, value=ast.expr() as value)
        ):
            return [value] if last_name(target) == name else []
    return []


def _is_plain_call(called: ast.expr) -> bool:
    """Arithmetic, a configuration, or a layer such as an activation."""
    name, is_layer = last_name(called), isinstance(called, ast.Attribute) and last_name(called.value) == "nn"
    return name in _PLAIN_CALLS or is_layer or bool(names.CONFIG_CLASS.fullmatch(name) and name[0].isupper())


def _entries(node: ast.Call | ast.Dict, parameters: Sequence[str] = ()) -> dict[str, ast.expr]:
    """A `**spread` gets a key that starts with its stars."""
    if isinstance(node, ast.Dict):
        pairs = [
            (getattr(key, "value", ...), value) if key else (None, value)
            for key, value in zip(node.keys, node.values, strict=True)
        ]
    else:
        plain = takewhile(lambda each: not isinstance(each, ast.Starred), node.args)
        pairs = [*zip(parameters, plain, strict=False), *((each.arg, each.value) for each in node.keywords)]
    return {key or f"**{at}": value for at, (key, value) in enumerate(pairs) if isinstance(key, str | None)}


def _calls_and_dicts(node: ast.AST, place: Place) -> Iterator[tuple[ast.Call | ast.Dict, Place]]:
    if isinstance(node, ast.Call | ast.Dict):
        yield node, place
    if isinstance(node, ast.FunctionDef):
        place = Place(place.file, (node, *place.functions))
    for child in ast.iter_child_nodes(node):
        yield from _calls_and_dicts(child, place)

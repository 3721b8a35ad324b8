"""Works out an expression of the code, if that takes no more than arithmetic.

Anything else, such as the size of a tokenizer that is yet to be trained, is unknown.
"""

import ast
import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from engines.finding import names
from engines.finding.records import Records, Value
from engines.scripts.running import Scripts
from engines.scripts.slices import DEFINITIONS, IMPORTS, bound_by, last_name, simple_statements, without_guards

UNKNOWN: Any = type("Unknown", (), {"__repr__": lambda self: "?"})()
_PLAIN_CALLS = ("int", "float", "bool", "str", "len", "min", "max", "round", "dict", "list", "tuple", "ceil", "sqrt")
_DEEPEST = 12


@dataclass(frozen=True)
class Place:
    file: str
    functions: tuple[ast.FunctionDef, ...] = ()  # that enclose it, innermost first


class _NotPlain(Exception):
    pass


class Expressions:
    def __init__(self, scripts: Scripts, records: Records) -> None:
        self._scripts, self._code, self.records = scripts, scripts.code, records
        self._found = [
            pair for file in self._code.nodes for pair in _calls_and_dicts(self._code.tree(file), Place(file))
        ]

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
        passed = [(entries[name], p) for n, p in callers if name in (entries := entries_of(n, positional))]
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
                given = entries_of(node)
                spellings = [each.value for each in (*node.args, given.get("dest")) if isinstance(each, ast.Constant)]
                action = getattr(given.get("action"), "value", "")
                implied = ast.Constant(action == "store_false") if action in ("store_true", "store_false") else None
                if spellings and (default := given.get("default", implied)):
                    flags[str(spellings[-1]).lstrip("-").replace("-", "_")] = default
        return flags


def _is_plain_call(called: ast.expr) -> bool:
    """Arithmetic, a configuration, or a layer such as an activation."""
    name, is_layer = last_name(called), isinstance(called, ast.Attribute) and last_name(called.value) == "nn"
    return name in _PLAIN_CALLS or is_layer or bool(names.CONFIG_CLASS.fullmatch(name) and name[0].isupper())


def entries_of(node: ast.Call | ast.Dict, parameters: Sequence[str] = ()) -> dict[str, ast.expr]:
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

"""Runs a script's definitions and never its training.

A script starts as an empty module. When a name is first looked up, the statements that set it are run, and they look up
more. So a model's class brings its layers, constants and imports with it, and nothing else runs.
"""

import argparse
import ast
import builtins
import copy
import hashlib
import posixpath
import re
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any

from engines.backends import choose_device
from engines.errors import UnsupportedError
from engines.scripts.effects import writes
from engines.scripts.importing import import_installed, is_folders
from engines.scripts.reading import Code, words_in
from engines.scripts.slices import (
    DEFINITIONS,
    IMPORTS,
    bound_by,
    is_main_guard,
    last_name,
    simple_statements,
    slice_of,
    without_guards,
)
from engines.scripts.stand_ins import is_installed

_DATA_FILE = re.compile(r"[^\0\n]{1,200}\.(txt|json|jsonl|ya?ml|toml|csv|pkl|model|tiktoken|npy|npz|pt|bin|gz)")
_PREFIX, _FLAGS = "terrarium_code_", "_terrarium_flags"


class Scripts:
    """The folder's modules import each other here, apart from `sys.path`, so their names can be anything."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self.stated: Mapping[str, Any] = {}  # by the user; they stand for a global of that name, however it is set
        self.recorded: Mapping[str, Any] = {}  # by training; they stand for globals and flags, in any case of letters
        self.spare: Callable[[str], Any] = lambda name: None  # for a global whose statements cannot be run
        self.overridden: set[str] = set()  # the names that took one of those values
        self.unsure: dict[
            str, tuple[Any, str]
        ] = {}  # globals and flags that training may have set otherwise, with files
        self.packages: set[str] = set()  # imported from elsewhere
        self.opened: dict[str, Script] = {}
        self.used_files: set[str] = set()  # that were imported, defined something, or may have been read
        self.import_other: Callable[..., ModuleType] = import_installed  # for what is not in the folder
        self.quiet = False  # while a class is built at size after size
        self.lock = threading.RLock()
        self.prefix = _PREFIX + hashlib.sha256(bytes(code.source.root)).hexdigest()[:8]

    def module(self, name: str) -> ModuleType:
        with self.lock:
            if name not in self.opened:
                self.opened[name] = Script(self, name)
            return self.opened[name].view

    def find_class(self, module: str, name: str) -> Any:
        """What a pickle means by this name, or None. Its `__main__` was the training script."""
        module = re.sub(rf"^{_PREFIX}\w+:", "", module).replace("/", ".")  # as `deploy` saves it again
        if module != "__main__" and (file := self.code.locate("", module)) and file.endswith(".py"):
            files = [file]
        elif module == "__main__" or not is_installed(module.partition(".")[0]):
            files = [f for f in self.code.nodes if module == "__main__" or f.endswith(f"/{module.split('.')[-1]}.py")]
        else:
            return None
        versions = {
            ast.dump(node): file
            for file in sorted(files, key=lambda file: file in self.code.training_files)
            for node in slice_of(without_guards(self.code.tree(file).body), name)[-1:]
            if isinstance(node, DEFINITIONS) or len(files) == 1
        }
        chosen = [file for file in versions.values() if file in self.code.training_files] or list(versions.values())
        found = [getattr(self.module(file), name) for file in chosen]
        if len(found) > 1 and hasattr(found[0], "forward"):
            raise UnsupportedError(
                f"The checkpoint holds a {name}, which {' and '.join(chosen)} define differently. "
                "Move the file that training did not use out of the folder."
            )
        return found[0] if found else None


class Script:
    def __init__(self, scripts: Scripts, name: str) -> None:
        self._scripts, self._code, self.name = scripts, scripts.code, name
        self._body = self._code.tree(name).body if name.endswith(".py") else []
        if name in self._code.broken:
            raise UnsupportedError(f"{name} is not valid Python: {self._code.broken[name]}. Correct it.")
        self._names = {each for node in simple_statements(self._body) for each in bound_by(node)}
        self._defined: set[str] = set()
        self._path = self._code.source.path(name) if name.endswith(".py") else self._code.source.root / name

        module = ModuleType(f"{scripts.prefix}:{name.removesuffix('.py')}")
        self.values = vars(module)
        outer = _Builtins({key: value for key, value in vars(builtins).items() if key not in self._names})
        outer.script, outer["__import__"], outer[_FLAGS] = self, self._import, self._flags
        outer["print"] = self._print
        self.values.update(__file__=str(self._path), __builtins__=outer)
        sys.modules[module.__name__] = module  # where dataclasses look; the folder's next load replaces it
        self.view = ModuleType(module.__name__)
        vars(self.view).update(__getattr__=self._attribute, __file__=str(self._path))

    def look_up(self, name: str) -> Any:
        """Raises KeyError for a name that the script does not have."""
        with self._scripts.lock:
            if name in self._names and name not in self._defined:
                self._define(name)
            if name in self.values:
                return self.values[name]
            if hasattr(builtins, name):
                return getattr(builtins, name)
            for node in simple_statements(self._body):
                if isinstance(node, ast.ImportFrom) and node.names[0].name == "*" and not name.startswith("_"):
                    module = self._import(node.module or "", fromlist=["*"], level=node.level)
                    if hasattr(module, name):
                        return self.values.setdefault(name, getattr(module, name))
        raise KeyError(name)

    def _attribute(self, name: str) -> Any:
        if self.name.endswith(("__init__.py", "/")) or not self.name:
            inner = self._code.locate(posixpath.join(posixpath.dirname(self.name), "_"), name, 1)
            if inner is not None and (name not in self._names or name in self._defined - self.values.keys()):
                self._scripts.used_files.add(inner)
                return self._scripts.module(inner)
        try:
            return self.look_up(name)
        except KeyError as error:
            if error.args != (name,):
                raise
            raise AttributeError(f"{self.name} has no {name}") from None

    def _define(self, name: str) -> None:
        scripts, (statements, settled) = self._scripts, self._statements(name)
        is_setting = not any(isinstance(node, (*DEFINITIONS, *IMPORTS)) for node in simple_statements(statements))
        recorded = scripts.recorded.get(name, scripts.recorded.get(name.lower()))
        given = (
            scripts.stated.get(name, recorded if isinstance(recorded, int | float) else None) if is_setting else None
        )
        if given is None:
            try:
                self._compute(name, statements)
            except Exception as error:
                given = scripts.spare(name) if is_setting else None
                if given is None and is_setting and isinstance(error, _OutOfReach):  # ask for what the model reads
                    raise _OutOfReach.of(name, self.name) from None
                if given is None:
                    raise
        if given is not None:
            self.values[name] = given
            self._defined.add(name)
            scripts.overridden.add(name)
        elif not settled or (is_setting and self._set_from_outside(name, statements)):
            scripts.unsure[name] = self.values.get(name), self.name

    def _statements(self, name: str) -> tuple[list[ast.stmt], bool]:
        """Those that had set a name when training ran, and whether no others come after a training."""
        unguarded = [node for node in self._body if not is_main_guard(node)]
        as_main = without_guards(self._body)
        was_main = self.name in self._code.training_files and len(self._code.training_files) == 1
        body = as_main if was_main or not slice_of(unguarded, name) else unguarded
        trainings = [at for at, node in enumerate(body) if self._code.trains([node])] or [len(body)]
        statements = slice_of(body[: trainings[-1]], name) or slice_of(body, name)
        is_definition = any(isinstance(node, DEFINITIONS) for node in statements)
        rivals = slice_of(as_main if self.name in self._code.training_files else body, name)
        first = slice_of(body[: trainings[0]], name)
        return statements, len(first) in (0, len(rivals)) or (
            len(first) == len(statements) and not is_definition and body is as_main
        )

    def _set_from_outside(self, name: str, statements: list[ast.stmt]) -> bool:
        """By the environment, a `global` statement, another module or `exec`."""
        if {"environ", "getenv", "argv"} & set(words_in(node for each in statements for node in ast.walk(each))):
            return True
        own = self._code.nodes.get(self.name, [])
        if any(isinstance(node, ast.Call) and last_name(node.func) in ("exec", "globals") for node in own):
            return True
        stem = posixpath.basename(self.name).removesuffix(".py")
        return any(isinstance(node, ast.Global) and name in node.names for node in own) or any(
            isinstance(node, ast.Attribute)
            and isinstance(node.ctx, ast.Store)
            and node.attr == name
            and last_name(node.value) != "self"
            for file in self._code.training_files
            if stem in words_in(self._code.nodes[file])
            for node in self._code.nodes[file]
        )

    def _compute(self, name: str, statements: list[ast.stmt]) -> None:
        if self._code.has_effects(statements):
            raise _OutOfReach.of(name, self.name)
        if not all(isinstance(node, IMPORTS) for node in statements):
            self._scripts.used_files.add(self.name)
        before = set(self.values)
        self._defined.add(name)
        try:
            for node in statements:
                self._run(node)
        except BaseException:
            self._defined.discard(name)
            self.values.pop(name, None)
            raise
        finally:  # a name that was set along the way may have statements of its own
            for other in (self.values.keys() & self._names) - before - self._defined:
                del self.values[other]

    def _run(self, node: ast.stmt) -> None:
        if isinstance(node, DEFINITIONS) and "jit" in ast.unparse(node):  # TorchScript reads the module's own names
            for word in set(words_in(ast.walk(node))):
                if any(isinstance(each, (*DEFINITIONS, *IMPORTS)) for each in slice_of(self._body, word)):
                    with suppress(KeyError):
                        self.look_up(word)
        futures = [each for each in self._body if isinstance(each, ast.ImportFrom) and each.module == "__future__"]
        program = ast.Module([*futures, _Adapter(self).visit(copy.deepcopy(node))], [])
        exec(compile(ast.fix_missing_locations(program), self._path, "exec", dont_inherit=True), self.values)

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] | None = (), level: int = 0
    ) -> ModuleType:
        top = name.partition(".")[0]
        place = self._code.locate(self.name, name, level)
        if place is not None and (level or is_folders(place, top)):
            self._scripts.used_files.add(place)
            return self._scripts.module(place if fromlist else self._code.locate(self.name, top) or place)
        module = self._scripts.import_other("." * level + name, fromlist=fromlist)
        self._scripts.packages |= {top} - sys.stdlib_module_names
        return module

    def _print(self, *values: object, **options: Any) -> None:
        """Standard output may be a command's JSON."""
        if not self._scripts.quiet:
            print(*values, **{"file": sys.stderr, **options})

    def _flags(self, parser: Any, method: str) -> Any:
        """What `parse_args` gave in training, as far as that is known. The command line here is Terrarium's."""
        if not isinstance(parser, argparse.ArgumentParser):
            return getattr(parser, method)([])
        defaults = {action.dest: parser.get_default(action.dest) for action in parser._actions}
        known = {**self._scripts.recorded, **self._scripts.stated}
        scripts, file = self._scripts, self.name

        class Flags(argparse.Namespace):
            def __getattribute__(self, name: str) -> Any:
                if name in defaults and name not in known:
                    scripts.unsure[name] = defaults[name], file
                return super().__getattribute__(name)

        flags = Flags(**{name: known.get(name, default) for name, default in defaults.items()})
        scripts.overridden |= defaults.keys() & known.keys()
        return flags if method == "parse_args" else (flags, [])

    def file_named(self, text: str) -> str | None:
        """A relative path meant the folder in which training ran, and the server runs in another."""
        if not _DATA_FILE.fullmatch(text):
            return None
        for folder in (posixpath.dirname(self.name), ""):
            if (name := posixpath.normpath(posixpath.join(folder, text))) in self._code.source.names:
                self._scripts.used_files.add(name)
                return str(self._code.source.path(name))
        return None


class _OutOfReach(UnsupportedError):
    @classmethod
    def of(cls, name: str, file: str) -> "_OutOfReach":
        return cls(
            f"The model needs `{name}`, which {file} gets only by training or by writing files. If it is a number, "
            f"add this line to terrarium.toml, with N as it was in training: sizes = {{ {name} = N }}"
        )


class _Builtins(dict[str, Any]):
    """Python looks here for every name that a module lacks."""

    script: Script

    def __missing__(self, name: str) -> Any:
        return self.script.look_up(name)


class _Adapter(ast.NodeTransformer):
    def __init__(self, script: Script) -> None:
        self._script = script

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if not writes(node):  # which must never reach the user's files
            self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and last_name(node.func) in ("parse_args", "parse_known_args"):
            return ast.copy_location(
                ast.Call(ast.Name(_FLAGS, ast.Load()), [node.func.value, ast.Constant(node.func.attr)], []), node
            )
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """A constant that is compared names no file or device to use."""
        return node

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if node.value in ("cuda", "cuda:0") and choose_device("auto").type == "cpu":
            return ast.copy_location(ast.Constant("cpu"), node)
        path = isinstance(node.value, str) and self._script.file_named(node.value)
        return ast.copy_location(ast.Constant(path), node) if path else node

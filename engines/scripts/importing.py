"""Imports a folder's modules apart from `sys.path` and `sys.modules`, so that no load waits for another or sees it.

Pickle and dataclasses look modules up by name. For them a stand-in in `sys.modules` answers the loading thread only.
"""

import builtins
import importlib
import site
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar
from functools import partial
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, FileFinder, ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec, resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

from engines.scripts.blame import is_own
from engines.scripts.reading import Code

#: Terrarium's plain top-level names, which a folder may use for its own modules.
OURS = ("api", "app", "arena", "cli", "evaluation", "hosting", "server", "ui")
_loading: ContextVar["Modules | None"] = ContextVar("loading", default=None)
_loads: list["Modules"] = []
_counting = threading.Lock()  # never held while a folder's code runs


class Modules:
    """Files run whole, as in Python. One that would train gives its `definitions` instead."""

    def __init__(self, code: Code, definitions: Callable[[str], ModuleType]) -> None:
        self._code, self._definitions, self.root = code, definitions, code.source.root.resolve()
        self.opened: dict[str, ModuleType] = {}
        self._builtins = vars(builtins) | {"__import__": self._import}
        self._importlib = ModuleType("importlib")
        vars(self._importlib).update(__getattr__=partial(getattr, importlib), import_module=self.import_module)

    def file_of(self, name: str) -> str | None:
        """In the folder, or in an inner one that its code has put on `sys.path`."""
        root, top = self.root, name.partition(".")[0]
        if name == "model" or top in ("", "engines"):  # the entry point, even beside a `model/`; and our layers
            return "model.py" if name == "model" else None
        inner = [Path(each).resolve() for each in sys.path if root.name in str(each)]
        for folder in ("", *(each.relative_to(root).as_posix() + "/" for each in inner if root in each.parents)):
            if is_folders(place := self._code.locate(folder, name, 1), top):
                return place
        return None

    def import_module(self, name: str, package: str | None = None) -> ModuleType:
        name = resolve_name(name, package)
        if not (file := self.file_of(name)):
            import_installed(name)
            return sys.modules[name]
        outer, _, last = name.rpartition(".")
        parent = self.import_module(outer) if outer else None
        if name not in self.opened:
            with self.answering():
                self._run(name, file)
            if parent:
                setattr(parent, last, self.opened[name])
        return self.opened[name]

    @contextmanager
    def answering(self) -> Iterator[None]:
        with _counting:
            _loads.append(self)
            sys.meta_path[:0] = [] if _Finder in sys.meta_path else [_Finder]
        token, before = _loading.set(self), set(sys.modules)
        try:
            tops = {name.partition("/")[0].removesuffix(".py") for name in self._code.names}
            for name in [*sys.modules, "arena", "evaluation", "server"]:  # our others would import Gradio
                if name.partition(".")[0] in tops and self.file_of(name) and not _is_library(name):
                    _stand_in(name)
            yield
        finally:
            _loading.reset(token)
            for name in list(filter(self._is_stray, set(sys.modules) - before)):
                sys.modules.pop(name, None)
            with _counting:
                _loads.remove(self)
                for name in filter(_is_stand_in, [] if _loads else list(sys.modules)):
                    del sys.modules[name]

    def _is_stray(self, name: str) -> bool:
        """Whether it was imported by way of a folder above. The next load would then miss an edit to it."""
        own = vars(module) if type(module := sys.modules.get(name)) is ModuleType else {}
        return any(is_own(place, self._code.source.root) for place in (own.get("__file__"), *own.get("__path__", ())))

    def _run(self, name: str, file: str) -> None:
        is_code, is_package = file.endswith(".py"), file.endswith(("/", "/__init__.py"))
        if not _is_library(name):
            _stand_in(name)
        if is_code and self._code.trains_when_imported(file):
            self.opened[name] = self._definitions(file)
            return
        path = self._code.source.path(file) if is_code else self.root / file
        # Dataclasses need some module of a class's `__module__`, and a library's name gets no stand-in.
        module = self.opened[name] = ModuleType("builtins" if _is_library(name) and name not in sys.modules else name)
        vars(module).update(__builtins__=self._builtins, __package__=name if is_package else name.rpartition(".")[0])
        vars(module).update({"__path__": [str(path.parent if is_code else path)]} if is_package else {})
        try:
            if is_code:  # from its source, never from stale bytecode
                module.__file__ = str(path)
                exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del self.opened[name]
            raise

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] | None = (), level: int = 0
    ) -> ModuleType:
        name = resolve_name("." * level + name, (globals or {}).get("__package__"))
        if not self.file_of(name):
            module = import_installed(name, fromlist)
            return self._importlib if module is importlib else module
        module = self.import_module(name)
        for inner in getattr(module, "__all__", ()) if "*" in (fromlist or ()) else fromlist or ():
            if self.file_of(f"{name}.{inner}") and not hasattr(module, inner):
                setattr(module, inner, self.import_module(f"{name}.{inner}"))
        return module if fromlist else self.import_module(name.partition(".")[0])


def is_folders(place: str | None, package: str) -> bool:
    """As in Python, a folder without `__init__.py` gives way to an installed package."""
    return place is not None and (place.endswith(".py") or not is_installed(package))


def import_installed(name: str, fromlist: Sequence[str] | None = ()) -> ModuleType:
    if _is_stand_in(name):  # another folder's
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    return builtins.__import__(name, fromlist=fromlist or ())


def _stand_in(name: str) -> None:
    """A module that is there already, such as Terrarium's `server`, stays as it is for every other thread."""
    if name in OURS:
        Context().run(importlib.import_module, name)
    if name in sys.modules or not _is_ours(name):
        with suppress(TypeError):  # not everything there is a module
            sys.modules.setdefault(name, module_from_spec(_Finder.spec(name))).__class__ = _StandIn


def _is_stand_in(name: str) -> bool:
    return type(module := sys.modules.get(name)) is _StandIn and module.__loader__ is _Finder


def _is_library(name: str) -> bool:
    """No stand-in takes such a name, since other threads may need it."""
    if (top := name.partition(".")[0]) in OURS:
        return False
    spec = PathFinder.find_spec(top, [*site.getsitepackages(), site.getusersitepackages()])
    return top in ("engines", "__main__") or top in sys.stdlib_module_names or bool(spec and spec.origin)


def is_installed(package: str) -> bool:
    if package in OURS or _is_stand_in(package):
        return False
    return package in sys.modules or bool((spec := Context().run(find_spec, package)) and spec.origin)


def _is_ours(name: str) -> bool:
    package = sys.modules.get(name.rpartition(".")[0])
    inner = name.partition(".")[0] in OURS and PathFinder.find_spec(name, getattr(package, "__path__", []))
    return name in OURS or bool(inner)


class _StandIn(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        own = super().__getattribute__
        if modules := _loading.get():
            module = own("__name__")
            # Some libraries ask every module for its file, which must not run one that nothing imports.
            wanted = not name.startswith("__") or (name in ("__dict__", "__file__") and module in modules.opened)
            if wanted and modules.file_of(module) and (real := modules.import_module(module)) is not self:
                return getattr(real, name)
        return own(name)


class _Finder:
    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not (modules := _loading.get()) or _is_library(name) or _is_ours(name):
            return None
        if modules.file_of(name):
            return cls.spec(name)
        folder = str(modules.root.joinpath(*name.split(".")[:-1]))
        found = FileFinder(folder, (ExtensionFileLoader, EXTENSION_SUFFIXES)).find_spec(name)
        return found if found and found.origin else None  # a compiled extension

    @classmethod
    def spec(cls, name: str) -> ModuleSpec:
        return ModuleSpec(name, cls, is_package=True)  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: ModuleSpec) -> ModuleType:
        return _StandIn(spec.name)

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        """Nothing may run here, under Python's lock for this name."""

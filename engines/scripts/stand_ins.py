"""Lets libraries find a folder's private modules by name, as pickle and dataclasses must.

A stand-in in the real `sys.modules` answers the loading thread only.
"""

import importlib
import site
import sys
from contextlib import suppress
from contextvars import Context, ContextVar
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

#: Terrarium's plain top-level names, which a folder may use for its own modules.
OURS = ("api", "app", "arena", "cli", "evaluation", "hosting", "server", "ui")
loading: ContextVar["Importer | None"] = ContextVar("loading", default=None)


class Importer(Protocol):
    """A folder's modules."""

    opened: dict[str, Any]
    builtins: Any

    def has(self, name: str) -> bool: ...

    def find(self, name: str) -> ModuleSpec | None: ...

    def import_module(self, name: str) -> Any: ...

    def import_statement(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any: ...

    def run(self, spec: ModuleSpec, module: ModuleType) -> None: ...


def stand_in(name: str) -> None:
    """A module that is there already, such as Terrarium's `server`, stays as it is for every other thread."""
    if name in OURS:
        Context().run(importlib.import_module, name)
    if name in sys.modules or not _is_ours(name):
        with suppress(TypeError):  # not everything there is a module
            sys.modules.setdefault(name, module_from_spec(Finder.spec(name))).__class__ = _StandIn


def is_stand_in(name: str) -> bool:
    return type(module := sys.modules.get(name)) is _StandIn and _own(module).get("__loader__") is Finder


def is_library(name: str) -> bool:
    """No stand-in takes such a name, since other threads may need it."""
    if (top := name.partition(".")[0]) in OURS:
        return False
    spec = PathFinder.find_spec(top, [*site.getsitepackages(), site.getusersitepackages()])
    return top in ("engines", "__main__") or top in sys.stdlib_module_names or bool(spec and spec.origin)


def is_installed(package: str) -> bool:
    if package in OURS or is_stand_in(package):
        return False
    return package in sys.modules or bool((spec := Context().run(find_spec, package)) and spec.origin)


def _is_ours(name: str) -> bool:
    package = sys.modules.get(name.rpartition(".")[0])
    inner = name.partition(".")[0] in OURS and PathFinder.find_spec(name, getattr(package, "__path__", []))
    return name in OURS or bool(inner)


def _own(module: Any) -> dict[str, Any]:
    return object.__getattribute__(module, "__dict__")


class _StandIn(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        module = _own(self)["__name__"]
        if name != "__class__" and (modules := _answerer(self)):
            # Some libraries ask every module for its file, which must not run one that nothing imports.
            if module in modules.opened or not name.startswith("__") or name == "__all__":
                if (real := modules.import_module(module)) is not self:
                    return getattr(real, name)
            elif name in ("__spec__", "__file__", "__path__") and (spec := modules.find(module)):
                return getattr(module_from_spec(spec), name)
        return super().__getattribute__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not (modules := _answerer(self)) or name == "__class__":
            if type(value) is not _StandIn or _own(value)["__loader__"] is not Finder:
                super().__setattr__(name, value)
        elif type(value) is not _StandIn:  # Python sets each module that it imports on its package
            setattr(modules.import_module(_own(self)["__name__"]), name, value)


def _answerer(stand_in: _StandIn) -> Importer | None:
    """The folder that is loading. A stand-in that is kept after loads goes on answering, if only one folder used it."""
    own, modules = _own(stand_in), loading.get()
    users = own.setdefault("__users__", set()) if own["__loader__"] is Finder else set()
    if sys.modules.get(own["__name__"]) is not stand_in:
        return next(iter(users)) if len(users) == 1 else None
    if not modules or not modules.has(own["__name__"]):
        return None
    users.add(modules if users <= {modules} else None)  # a hung load must not keep every later one in memory
    return modules


class Finder:
    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not (modules := loading.get()) or is_library(name) or _is_ours(name) or not modules.has(name):
            return None
        found = modules.find(name)
        return found if found and isinstance(found.loader, ExtensionFileLoader) else cls.spec(name, found)

    @classmethod
    def spec(cls, name: str, found: ModuleSpec | None = None) -> ModuleSpec:
        return ModuleSpec(name, cls, origin=found and found.origin, is_package=True)  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: ModuleSpec) -> None: ...

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        modules, name = loading.get(), module.__name__
        if sys.modules.get(name) is module:  # nothing may run now, under Python's lock for this name
            module.__class__ = _StandIn
            _answerer(module)  # type: ignore[arg-type]
        elif modules and (spec := modules.find(name)):  # the folder's code runs what `find_spec` gave it
            vars(module).update(vars(module_from_spec(spec)))
            modules.run(spec, module)

    @staticmethod
    def get_data(path: str) -> bytes:
        return Path(path).read_bytes()

"""Gives a folder's code a `sys.path` and `sys.modules` of its own, so that no load waits for another or sees it."""

import builtins
import importlib
import os
import pkgutil
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from contextvars import Context
from functools import partial
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec, resolve_name, spec_from_file_location
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any

from engines.scripts.blame import is_own
from engines.scripts.reading import Code
from engines.scripts.stand_ins import OURS, Finder, is_installed, is_library, is_stand_in, loading, stand_in

_loads: list["Modules"] = []
_counting = threading.Lock()  # never held while a folder's code runs
_STANDARD = str(Path(os.__file__).parent)
_python_import, _python_import_module = builtins.__import__, importlib.import_module


class Modules:
    """Files run whole, as in Python. One that would train gives its `definitions` instead."""

    def __init__(self, code: Code, definitions: Callable[[str], ModuleType]) -> None:
        self._code, self._definitions, self.root = code, definitions, code.source.root
        self._entry = code.source.path("model.py")  # which may lie in an inner folder
        self.opened: dict[str, Any] = {}
        self.builtins = _Builtins(vars(builtins), __import__=self.import_statement)
        self._host_path = sys.path[:]
        self._installed = {"", "engines", "__main__"}
        self._views = {
            "sys": _view(sys, path=[str(self._entry.parent), *sys.path], modules=_Table(self.opened)),
            "importlib": _view(importlib, import_module=self.import_module, reload=self._reload),
        }

    def has(self, name: str) -> bool:
        return name in self.opened or self.find(name) is not None

    def find(self, name: str) -> ModuleSpec | None:
        """In the folder, or wherever its code has added to `sys.path`. None for what is installed. No code runs."""
        if outer := name.rpartition(".")[0]:
            places = getattr(self.opened.get(outer), "__path__", _NamespacePath())
            if isinstance(places, _NamespacePath) and (parent := self.find(outer)):
                places = parent.submodule_search_locations or ()
            return _search(name, places)
        if name == "model":  # the entry point, even beside a `model/`
            return spec_from_file_location(name, self._entry)
        if name in self._installed or (name in sys.modules and name in sys.stdlib_module_names):
            return None
        path = self._path()
        added = [each for each in path if path.count(each) > self._host_path.count(each) and not _is_site(each)]
        if not (spec := _search(name, added)):
            return None
        if not spec.origin:
            return None if is_installed(name) else spec
        if name in sys.modules and is_library(name) and not is_own(spec.origin, self.root):
            return None
        return spec if name in OURS or spec.origin == (_search(name, path) or spec).origin else None

    def _path(self) -> list[str]:
        """The folder's `sys.path`, after what a library such as `torch.hub` has put first on the real one for it."""
        path = [each for each in self._views["sys"].path if isinstance(each, str)]
        for at, each in enumerate(path):
            if _is_site(each) and each not in sys.path:  # compiled libraries can be imported only once, so are shared
                sys.path.insert(at, each)
        others = [load.root for load in _loads[:] if not self.root.is_relative_to(load.root)]
        first = takewhile(lambda each: sys.path.count(each) > self._host_path.count(each), sys.path[:])
        is_loading = loading.get() is self
        return [each for each in first if is_loading and not any(is_own(each, root) for root in others)] + path

    def import_module(self, name: str, package: str | None = None) -> Any:
        name = resolve_name(name, package)
        if name in self.opened:
            return self.opened[name]
        if not self.has(top := name.partition(".")[0]):
            import_installed(name)
            self._installed.add(top)
            return self._views.get(name) or sys.modules[name]
        outer, _, last = name.rpartition(".")
        parent = self.import_module(outer) if outer else None
        if name not in self.opened:
            if not (spec := self.find(name)):
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)
            try:
                self.run(spec)
            except BaseException:
                self.opened.pop(name, None)
                raise
            if parent:
                setattr(parent, last, self.opened[name])
        return self.opened[name]

    def import_statement(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] | None = (), level: int = 0
    ) -> Any:
        name = resolve_name("." * level + name, (globals or {}).get("__package__"))
        module, top = self.import_module(name), name.partition(".")[0]
        if not fromlist:
            return self.import_module(top)
        if top not in self.opened and name not in self.opened:
            import_installed(name, fromlist)
        elif hasattr(module, "__path__") or name == "model":
            for inner in getattr(module, "__all__", ()) if "*" in fromlist else fromlist:
                if not hasattr(module, inner) and self.has(f"{name}.{inner}"):
                    setattr(module, inner, self.import_module(f"{name}.{inner}"))
        return module

    @contextmanager
    def answering(self) -> Iterator[None]:
        with _counting:
            _loads.append(self)
            if Finder not in sys.meta_path:
                sys.meta_path.insert(0, Finder)
                builtins.__import__, importlib.import_module = _import, _import_module
        token, before = loading.set(self), set(sys.modules)
        try:
            tops = {name.partition("/")[0].removesuffix(".py") for name in self._code.names}
            for name in [*sys.modules, "arena", "evaluation", "server"]:  # our others would import Gradio
                if name.partition(".")[0] in tops and self.has(name) and not is_library(name):
                    stand_in(name)
            yield
        finally:
            loading.reset(token)
            for name in list(filter(self._is_stray, set(sys.modules) - before)):
                sys.modules.pop(name, None)
            with _counting:
                _loads.remove(self)
                for name in filter(is_stand_in, [] if _loads else list(sys.modules)):
                    del sys.modules[name]

    def _is_stray(self, name: str) -> bool:
        """Whether it was imported by way of the host's own path. The next load would then miss an edit to it."""
        own = vars(module) if type(module := sys.modules.get(name)) is ModuleType else {}
        return any(is_own(place, self.root) for place in (own.get("__file__"), *own.get("__path__", ())))

    def run(self, spec: ModuleSpec, module: ModuleType | None = None) -> None:
        name, path = spec.name, Path(spec.origin or "")
        alike = sorted((each for each in self._code.names if each.rpartition("/")[2] == path.name), key=len)
        file = next((each for each in alike if self._code.source.path(each).resolve() == path.resolve()), None)
        with self.answering():
            if not is_library(name):
                stand_in(name)
            if file and self._code.trains_when_imported(file):
                self.opened[name] = self._definitions(file)
                return
            module = self.opened[name] = module or module_from_spec(spec)
            vars(module)["__builtins__"] = self.builtins
            if name not in sys.modules:  # a library's name has no stand-in, which dataclasses need
                module.__name__ = f"own:{name.replace('.', '/')}"
                self._views["sys"].modules[module.__name__] = module
            alias = module.__name__
            if isinstance(spec.loader, SourceFileLoader):  # from its source, never from stale bytecode
                exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
            elif spec.loader:
                spec.loader.exec_module(module)
            self.opened[name] = self.opened.get(alias, module)

    def _reload(self, module: ModuleType) -> ModuleType:
        if not (spec := module.__spec__) or self.opened.get(spec.name) is not module:
            return module if module in self.opened.values() else importlib.reload(module)
        self.run(spec, module)
        return module


def _import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
    """Python's `__import__`, which differs only on a loading thread. A file that is run by its path joins the load."""
    if (modules := loading.get()) and isinstance(globals, dict) and _is_run_by_path(globals):
        globals["__builtins__"] = modules.builtins
        return modules.import_statement(name, globals, locals, fromlist, level)
    module = _python_import(name, globals, locals, fromlist, level)
    is_folders = modules and not level and is_stand_in(name) and modules.has(name)
    return modules.import_statement(name, fromlist=fromlist) if modules and is_folders else module


def _import_module(name: str, package: str | None = None) -> Any:
    """A library may import a folder's module only for what running it does, which a stand-in would put off."""
    module, modules = _python_import_module(name, package), loading.get()
    if modules and is_stand_in(name := resolve_name(name, package)) and modules.has(name):
        return modules.import_module(name)
    return module


def _is_site(place: str) -> bool:
    return "site-packages" in str(place)


def _is_run_by_path(names: dict[str, Any]) -> bool:
    file, top = str(names.get("__file__") or ""), str(names.get("__name__")).partition(".")[0]
    if not file or _is_site(file) or file.startswith(_STANDARD):
        return False
    own = {} if is_stand_in(top) else Context().run(getattr, sys.modules.get(top), "__dict__", {})
    return not file.startswith((own.get("__file__") or "\0", *own.get("__path__", ())))


def _search(name: str, places: Iterable[str]) -> ModuleSpec | None:
    """As `PathFinder`, which would look for a package's parent in `sys.modules`."""
    portions = _NamespacePath()
    for place in map(os.path.abspath, places):
        sys.path_importer_cache.pop(place, None)  # its list of files may be older than an edit
        if (finder := pkgutil.get_importer(place)) and (spec := finder.find_spec(name)):
            if spec.loader:
                return spec
            portions += spec.submodule_search_locations or ()
    spec = ModuleSpec(name, None)
    spec.submodule_search_locations = portions
    return spec if portions else None


class _Builtins(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        return vars(builtins)[name]


class _NamespacePath(list[str]):
    def __repr__(self) -> str:
        return f"_NamespacePath({list(self)})"  # by which `importlib.resources` knows one


def _view(module: ModuleType, **own: Any) -> ModuleType:
    """The module, with a few attributes that are the folder's own."""

    class View(ModuleType):
        def __setattr__(self, name: str, value: Any) -> None:
            vars(self if name in own else module)[name] = value

    vars(view := View(module.__name__)).update(own, __getattr__=partial(getattr, module))
    return view


class _Table(MutableMapping[str, Any]):
    """A folder's `sys.modules`. What it puts under a library's name is meant for libraries too."""

    def __init__(self, opened: dict[str, Any]) -> None:
        self._opened = opened

    def __getitem__(self, name: str) -> Any:
        return (self._opened if name in self._opened or is_stand_in(name) else sys.modules)[name]

    def __setitem__(self, name: str, module: Any) -> None:
        is_shared = is_library(name) or (module is None and name not in self._opened)
        (sys.modules if is_shared and name not in self._opened else self._opened)[name] = module
        if not is_shared and loading.get():
            stand_in(name)

    def __delitem__(self, name: str) -> None:
        if name in self._opened or name not in OURS:
            del (self._opened if name in self._opened or is_stand_in(name) else sys.modules)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self.copy())

    def copy(self) -> dict[str, Any]:
        return {name: each for name, each in sys.modules.copy().items() if not is_stand_in(name)} | self._opened


def is_folders(place: str | None, package: str) -> bool:
    """As in Python, a folder without `__init__.py` gives way to an installed package."""
    return place is not None and (place.endswith(".py") or not is_installed(package))


def import_installed(name: str, fromlist: Sequence[str] | None = ()) -> ModuleType:
    if is_stand_in(name):  # another folder's
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    return _python_import(name, fromlist=fromlist or ())

"""Finds and runs a folder's `model.py` that has `build` or `family`."""

import ast
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType

from engines.errors import LoadError, UnsupportedError
from engines.files.model_files import ModelFiles
from engines.machine import compute_threads
from engines.scripts.blame import blamed, is_own

NAME = "model.py"
_ENTRY_POINTS = ("family", "build")
_importing = threading.Lock()


def _unlock_importing() -> None:
    """ZeroGPU may fork in the middle of a load, and its worker has no thread to finish that."""
    global _importing
    _importing = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_importing)


def entry_point(files: ModelFiles) -> str | None:
    """Which function `model.py` offers, found without running it. A training script's own `model.py` offers none."""
    if files.entry.family or NAME not in files.source.names:
        return None
    source = files.source.path(NAME).read_bytes()
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError) as error:
        if not any(f"def {name}(".encode() in source for name in _ENTRY_POINTS):
            return None
        raise LoadError(f"{files.source.describe(NAME)} is not valid Python: {error}. Correct it.") from error
    defined = set()
    for statement in statements:
        if isinstance(statement, ast.FunctionDef) and not _takes_settings(statement):
            defined.add(statement.name)
        elif isinstance(statement, ast.ImportFrom):
            defined |= {alias.asname or alias.name for alias in statement.names}
        elif isinstance(statement, ast.Assign):
            defined |= {target.id for target in statement.targets if isinstance(target, ast.Name)}
    found = next((name for name in _ENTRY_POINTS if name in defined), None)
    if found and not files.entry.trusted:
        raise UnsupportedError(
            f"{files.source.describe(NAME)} is code, and code runs only with the host's consent. If you trust it, "
            "start Terrarium with --model for this source and add --trust-code."
        )
    return found


def _takes_settings(function: ast.FunctionDef) -> bool:
    """A script's own `build(config)` or `build(vocab, width)` is not ours to call."""
    required = function.args.args[: len(function.args.args) - len(function.args.defaults)]
    used = {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
    return len(required) > 1 or any(each.arg in used & {"cfg", "config", "args", "hparams"} for each in required)


@contextmanager
def imported(files: ModelFiles) -> Iterator[ModuleType]:
    """While this is open the folder's modules can be imported. Then they are forgotten, as the next run has its own."""
    for name in files.source.names:
        if name.endswith(".py"):
            files.source.path(name)
    path = files.source.path(NAME)
    # In case it imports Keras. TensorFlow would otherwise take the host's cores and all of a GPU's memory.
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(compute_threads()))
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    with _importing:
        before, displaced = set(sys.modules), sys.modules.pop("model", None)
        sys.path.insert(0, str(path.parent))
        sys.meta_path.insert(0, guard := _TrainingGuard(files))
        try:
            module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("model", path))  # type: ignore[arg-type]
            sys.modules["model"] = module
            with blamed(path.parent, LoadError):
                if files.code.trains_when_imported(NAME):
                    module = sys.modules["model"] = files.scripts.module(NAME)
                else:  # from its source, never from stale bytecode
                    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
                yield module
        finally:
            sys.meta_path.remove(guard)
            new = {
                name: getattr(sys.modules.get(name), "__dict__", {}) for name in set(sys.modules) - before | {"model"}
            }
            # A folder without __init__.py has a path but no file.
            places = {name: [own.get("__file__"), *own.get("__path__", ())] for name, own in new.items()}
            for name in places:
                if any(is_own(place, path.parent) for place in places[name]):
                    del sys.modules[name]
            sys.path.remove(str(path.parent))
            if displaced:
                sys.modules["model"] = displaced


class _TrainingGuard:
    """An import hook, by which a script that would train when imported gives its definitions alone."""

    def __init__(self, files: ModelFiles) -> None:
        self._files, self._thread = files, threading.current_thread()

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        code, file = self._files.code, f"{name.replace('.', '/')}.py"
        if threading.current_thread() is self._thread and file in code.names and code.trains_when_imported(file):
            return ModuleSpec(name, self, origin=file)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self._files.scripts.module(str(spec.origin))

    def exec_module(self, module: ModuleType) -> None:
        """Each definition runs when it is first looked up."""

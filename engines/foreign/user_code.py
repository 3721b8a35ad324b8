"""Finds and runs a folder's `model.py`, and points its failures back at the user's own lines."""

import ast
import importlib.util
import logging
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from engines.decoding.scheduler import is_out_of_memory
from engines.errors import EngineError, LoadError, UnsupportedError
from engines.files.model_files import ModelFiles
from engines.machine import compute_threads

log = logging.getLogger(__name__)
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
        if isinstance(statement, ast.FunctionDef):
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
        try:
            module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("model", path))  # type: ignore[arg-type]
            sys.modules["model"] = module
            with blamed(path.parent, LoadError):
                exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))  # never stale bytecode
                yield module
        finally:
            new = {
                name: getattr(sys.modules.get(name), "__dict__", {}) for name in set(sys.modules) - before | {"model"}
            }
            # A folder without __init__.py has a path but no file.
            places = {name: [own.get("__file__"), *own.get("__path__", ())] for name, own in new.items()}
            for name in places:
                if any(_is_own(place, path.parent) for place in places[name]):
                    del sys.modules[name]
            sys.path.remove(str(path.parent))
            if displaced:
                sys.modules["model"] = displaced


@contextmanager
def blamed(folder: Path, kind: type[EngineError]) -> Iterator[None]:
    """Visitors are told the file and line. The host's log also gets the code and the exception's own words."""
    try:
        yield
    except EngineError:
        raise
    except (Exception, SystemExit) as error:
        if is_out_of_memory(error):
            raise
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if _is_own(frame.filename, folder)]
        words = "".join(traceback.format_exception_only(error)).rstrip()
        lines = "".join(traceback.format_list(own or frames[-3:]))
        marks = {} if kind is LoadError else {"may_quote_prompt": words.removeprefix(f"{type(error).__name__}: ")}
        log.error("The model's code failed:\n%s%s", lines, words, extra=marks)
        where = f" in {Path(own[-1].filename).name}, line {own[-1].lineno}" if own else ""
        missing = f" (no module {error.name})" if isinstance(error, ModuleNotFoundError) else ""
        if isinstance(error, ModuleNotFoundError) and any(folder.glob(f"{error.name}*")):
            missing = f" (import {error.name} at the top of the file, not within a function)"
        raise kind(
            f"The model's code raised {type(error).__name__}{missing}{where}. The host's log has the details."
        ) from error


def _is_own(file: object, folder: Path) -> bool:
    """A project's folder often holds its virtual environment, or even Terrarium itself."""
    if not isinstance(file, str) or not (path := Path(file)).is_relative_to(folder):
        return False
    return "site-packages" not in path.relative_to(folder).parts and not path.is_relative_to(Path(__file__).parents[1])

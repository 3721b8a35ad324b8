"""Finds and runs a folder's `model.py` that has `build` or `family`."""

import ast
import os
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from engines.errors import LoadError, UnsupportedError
from engines.files.model_files import ModelFiles
from engines.machine import compute_threads
from engines.scripts.blame import blamed
from engines.scripts.importing import Modules

NAME = "model.py"
_ENTRY_POINTS = ("family", "build")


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
    """While this is open, pickles that this thread reads get their classes from the folder."""
    for name in files.source.names:
        if name.endswith(".py"):
            files.source.path(name)
    # In case it imports Keras. TensorFlow would otherwise take the host's cores and all of a GPU's memory.
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(compute_threads()))
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    modules = Modules(files.code, files.scripts.module)
    files.scripts.import_other = modules.import_statement
    with modules.answering(), blamed(files.source.root, LoadError):
        yield modules.import_module("model")

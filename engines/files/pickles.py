"""Torch's pickles. Only a trusted source's may run code."""

import argparse
import io
import pickle
import re
import sys
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from types import SimpleNamespace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch

from engines.errors import UnsupportedError
from engines.files.sources import require_memory

FindClass = Callable[[str, str], Any]  # from a module's name and a class's; None if it is not the folder's own
_LARGEST_BUFFER = 1 << 16  # that torch reads a zip file's directory or a compressed record with

# A script's parsed flags and its loss as a NumPy number are often saved with its weights, and hold only data.
_NUMBERS: list[Any] = [
    np.dtype,
    np.float64(0).__reduce__()[0],
    *(type(np.dtype(kind)) for kind in ("f4", "f8", "i4", "i8")),
]
torch.serialization.add_safe_globals([argparse.Namespace, *_NUMBERS])


def is_training_state(key: object) -> bool:
    return bool(re.search(r"optim|^opt(_|\d*$)|^adam|^muon|scheduler|scaler", str(key), re.IGNORECASE))


def unpickle(path: Path, trusted: bool, find_class: FindClass | None = None) -> Any:
    """An optimizer's state is left unread, and comes back empty."""
    with path.open("rb") as file:
        if re.match(rb"\x80[\x03-\x05](?!(\x95.{8})?\x8a)", file.read(16), re.DOTALL):
            raise UnsupportedError(f"{path.name} is a plain pickle. Save the weights with torch.save instead.")
    unneeded = _only_for_training(path)
    require_memory(path.name, path.stat().st_size - sum(unneeded.values()))

    class Skipping(io.BufferedReader):
        def readinto(self, buffer: Any) -> int:  # memory that is never written takes no room
            skips = len(buffer) > _LARGEST_BUFFER and unneeded.get(self.tell()) == len(buffer)
            return len(buffer) if skips else super().readinto(buffer)

    def load(**options: Any) -> Any:
        with Skipping(io.FileIO(path)) as file:
            return _emptied(torch.load(file, map_location="cpu", mmap=False, **options))

    try:
        return load(weights_only=True)
    except pickle.UnpicklingError as error:
        found = re.search(r"GLOBAL (\S+)", str(error))
        if not found and not zipfile.is_zipfile(path):
            raise ValueError("it is not a PyTorch checkpoint") from error
        if not trusted:
            raise UnsupportedError(
                f"{path.name} holds Python objects{f' ({found[1]})' if found else ''}, and loading those could run "
                "code. If you trust it, name it with --model and add --trust-code. Or save the weights alone, from "
                "model.state_dict()."
            ) from error

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if module.startswith("pathlib"):  # one system cannot make another's paths
                return PurePath
            try:
                return (find_class and find_class(module, name)) or super().find_class(module, name)
            except (ImportError, AttributeError):
                return getattr(sys.modules.get("model"), name, None) or type(
                    name, (Placeholder,), {"__module__": module}
                )

    lenient = SimpleNamespace(__name__="pickle", Unpickler=Unpickler, load=pickle.load)
    return load(weights_only=False, pickle_module=lenient)


def _emptied(content: Any) -> Any:
    if type(content) in (tuple, list):
        return [{} if isinstance(item, dict) and "param_groups" in item else item for item in content]
    if type(content) is dict:
        return {key: {} if is_training_state(key) and isinstance(x, dict | list) else x for key, x in content.items()}
    return content


def _only_for_training(path: Path) -> dict[int, int]:
    """By offset, the size of each tensor that nothing holds once the optimizer's state is gone. No code runs."""
    held: WeakValueDictionary[str, _Holder] = WeakValueDictionary()

    class Outliner(pickle._Unpickler):  # the one in C allocates a table as long as any index that the file names
        def find_class(self, module: str, name: str) -> Any:
            return _Holder

        def persistent_load(self, saved: Any) -> Any:
            return held.setdefault(f"data/{saved[2]}", _Holder())

    with suppress(Exception), zipfile.ZipFile(path) as archive:  # torch then reads it all, or says what is wrong
        reader = torch._C.PyTorchFileReader(str(path))
        _kept = _emptied(Outliner(io.BytesIO(reader.get_record("data.pkl"))).load())
        sizes = {each.filename.partition("/")[2]: each.file_size for each in archive.infolist()}
        unneeded = [name for name in sizes if name.startswith("data/") and name not in held]
        return {reader.get_record_offset(name): sizes[name] for name in unneeded}  # type: ignore[attr-defined]
    return {}


class _Holder:
    """Stands for any class or function in a pickle, and keeps alive whatever it is given."""

    parts: list[Any]

    def __new__(cls, *parts: Any, **named: Any) -> "_Holder":
        self = super().__new__(cls)
        self.parts = [parts, named]
        return self

    def append(self, *parts: Any) -> None:
        self.parts.append(parts)

    __setitem__ = __setstate__ = append


def without_training_state(path: Path, copy: Path, trusted: bool, find_class: FindClass | None) -> bool:
    """Write the checkpoint again without its optimizer's state, and say whether it had any."""
    content = unpickle(path, trusted, find_class)
    if not isinstance(content, dict):
        return False
    dropped = [
        key
        for key, value in content.items()
        if is_training_state(key) and isinstance(value, dict | list | torch.optim.Optimizer)
    ]
    if dropped:
        torch.save({key: value for key, value in content.items() if key not in dropped}, copy)
    return bool(dropped)


class Placeholder(dict[str, Any]):
    """An object whose class is out of reach, as a table of its attributes."""

    def __init__(self, *arguments: Any, **options: Any) -> None: ...

    def extend(self, items: Any) -> None: ...

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return argparse.Namespace, (), {str(key): value for key, value in self.items()}

    def __setstate__(self, state: Any) -> None:
        for part in state if isinstance(state, tuple) else [state]:
            self.update(part if isinstance(part, Mapping) else {})

"""Torch's pickles. Only a trusted source's may run code."""

import argparse
import pickle
import re
import sys
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from engines.errors import UnsupportedError

FindClass = Callable[[str, str], Any]  # from a module's name and a class's; None if it is not the folder's own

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
    # Mapping the file leaves optimizer state unread. Only the zip format can be mapped.
    with path.open("rb") as file:
        if re.match(rb"\x80[\x03-\x05](?!(\x95.{8})?\x8a)", file.read(16), re.DOTALL):
            raise UnsupportedError(f"{path.name} is a plain pickle. Save the weights with torch.save instead.")
    options: dict[str, Any] = {"map_location": "cpu", "mmap": zipfile.is_zipfile(path)}
    try:
        return torch.load(path, weights_only=True, **options)
    except pickle.UnpicklingError as error:
        found = re.search(r"GLOBAL (\S+)", str(error))
        if not found and not options["mmap"]:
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
    return torch.load(path, weights_only=False, pickle_module=lenient, **options)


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

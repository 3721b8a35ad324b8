"""Reads each checkpoint format into named tensors. Only a trusted source's pickles may run code."""

import argparse
import io
import pickle
import re
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path, PurePath
from types import SimpleNamespace
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from engines.errors import UnsupportedError

Tensors = dict[str, Tensor]
_WRAPPERS = ("model_state_dict", "state_dict", "model", "model_state", "module", "net", "weights")

# A script's parsed flags and its loss as a NumPy number are often saved with its weights, and hold only data.
_NUMBERS: list[Any] = [
    np.dtype,
    np.float64(0).__reduce__()[0],
    *(type(np.dtype(kind)) for kind in ("f4", "f8", "i4", "i8")),
]
torch.serialization.add_safe_globals([argparse.Namespace, *_NUMBERS])


class Checkpoint(NamedTuple):
    tensors: Tensors
    extras: Mapping[str, Any]  # what was saved beside the weights, such as the model's arguments


def read_checkpoint(path: Path, trusted: bool = False) -> Checkpoint:
    suffix = path.suffix.lower()
    extras: dict[str, Any] = {}
    if suffix == ".safetensors":
        tensors = load_file(path)
    elif suffix == ".npz":
        tensors = _read_npz(path)
    elif suffix == ".h5":
        tensors = _read_hdf5(path)
    elif suffix == ".keras":
        with zipfile.ZipFile(path) as archive:
            tensors = _read_hdf5(io.BytesIO(archive.read("model.weights.h5")))
    else:
        tensors, extras = _unwrap(_unpickle(path, trusted))
    return Checkpoint({plain_key(key): tensor for key, tensor in tensors.items()}, extras)


def plain_key(key: str) -> str:
    """Without what compiling and distributed training add."""
    return key.replace("_orig_mod.", "").removeprefix("module.")


def _unpickle(path: Path, trusted: bool) -> Any:
    # Mapping the file leaves optimizer state unread. Only the zip format can be mapped.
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
    lenient = SimpleNamespace(__name__="pickle", Unpickler=_LenientUnpickler, load=pickle.load)
    return torch.load(path, weights_only=False, pickle_module=lenient, **options)


class _LenientUnpickler(pickle.Unpickler):
    """A training script's own classes are out of reach here, and only the weights matter."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("pathlib"):  # one system cannot make another's paths
            return PurePath
        try:
            return super().find_class(module, name)
        except (ImportError, AttributeError):
            return getattr(sys.modules.get("model"), name, None) or type(name, (_Placeholder,), {})


class _Placeholder(dict):
    def __init__(self, *arguments: Any, **options: Any) -> None: ...

    def extend(self, items: Any) -> None: ...

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __setstate__(self, state: Any) -> None: ...


def _unwrap(content: Any) -> tuple[Tensors, dict[str, Any]]:
    def state_of(value: Any) -> Mapping[Any, Any]:
        return value.state_dict() if isinstance(value, torch.nn.Module) else value if isinstance(value, Mapping) else {}

    def tensors_of(value: Any) -> Tensors:
        return {str(key): item.detach() for key, item in state_of(value).items() if isinstance(item, Tensor)}

    if not (outer := state_of(content)):
        raise ValueError(f"it holds {type(content).__name__}, not a dictionary of tensors")
    nested = [key for key in outer if tensors_of(outer[key])]
    wrapper = next((key for key in _WRAPPERS if key in nested), nested[0] if len(nested) == 1 else None)
    if wrapper is None or len(tensors_of(outer)) > len(
        outer[wrapper] if isinstance(outer[wrapper], Mapping) else outer
    ):
        return tensors_of(outer), {}
    extras = {key: value for key, value in outer.items() if key != wrapper and "optim" not in str(key)}
    return tensors_of(outer[wrapper]), extras


def _read_npz(path: Path) -> Tensors:
    with path.open("rb") as stream, np.load(stream, allow_pickle=False) as archive:
        arrays = {key: archive[key] for key in archive.files}
    return {key: _from_numpy(array) for key, array in arrays.items() if array.dtype.kind in "fiu"}


def _read_hdf5(file: Path | IO[bytes]) -> Tensors:
    import h5py

    tensors: Tensors = {}

    def visit(name: str, node: object) -> None:
        if isinstance(node, h5py.Dataset) and not name.startswith(("optimizer/", "metrics/")):
            array = np.asarray(node[()])
            is_bfloat16 = array.dtype.kind == "V" and array.itemsize == 2  # which HDF5 stores as opaque bytes
            tensors[name] = _from_numpy(array.view("<i2")).view(torch.bfloat16) if is_bfloat16 else _from_numpy(array)

    with h5py.File(file, "r") as archive:
        archive.visititems(visit)
    return tensors


def _from_numpy(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False))

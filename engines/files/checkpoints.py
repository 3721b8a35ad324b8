"""Reads each checkpoint format into named tensors, without running any code from the file."""

import io
import pickle
import re
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from engines.errors import CheckpointError

Tensors = dict[str, Tensor]
_WRAPPERS = ("model_state_dict", "state_dict", "model")


def read_checkpoint(path: Path) -> Tensors:
    return READERS[path.suffix.lower()](path)


def _read_safetensors(path: Path) -> Tensors:
    return load_file(path)


def _read_torch(path: Path) -> Tensors:
    try:
        # Mapping the file leaves optimizer state unread. Only the zip format can be mapped.
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        if not (found := re.search(r"GLOBAL (\S+)", str(error))):
            raise ValueError("it is not a PyTorch checkpoint") from error
        raise CheckpointError(
            f"{path.name} holds a Python object ({found[1]}), and loading that could run code. "
            "Save the weights alone: torch.save(model.state_dict(), path)."
        ) from error
    if not isinstance(content, Mapping):
        raise ValueError(f"it holds a {type(content).__name__}, not a dictionary of tensors")
    content = next((content[key] for key in _WRAPPERS if isinstance(content.get(key), Mapping)), content)
    tensors = {str(key): value.detach() for key, value in content.items() if isinstance(value, Tensor)}
    return {key.replace("_orig_mod.", "").removeprefix("module."): value for key, value in tensors.items()}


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


def _read_keras(path: Path) -> Tensors:
    with zipfile.ZipFile(path) as archive:
        return _read_hdf5(io.BytesIO(archive.read("model.weights.h5")))


def _from_numpy(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False))


READERS: dict[str, Callable[[Path], Tensors]] = {
    ".safetensors": _read_safetensors,
    ".pt": _read_torch,
    ".pth": _read_torch,
    ".bin": _read_torch,
    ".ckpt": _read_torch,
    ".npz": _read_npz,
    ".h5": _read_hdf5,
    ".keras": _read_keras,
}

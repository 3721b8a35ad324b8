"""Reads each checkpoint format into named tensors. Only a trusted source's pickles may run code."""

import io
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from engines.errors import UnsupportedError
from engines.files.checkpoint_names import AVERAGED
from engines.files.pickles import FindClass, Placeholder, is_training_state, unpickle
from engines.files.unread import Guarded, outline

Tensors = dict[str, Tensor]
_WRAPPERS = ("model_state_dict", "state_dict", "model", "model_state", "module", "net", "weights")


class Checkpoint(NamedTuple):
    tensors: Tensors
    extras: Mapping[str, Any]  # what was saved beside the weights, such as the model's arguments
    module: torch.nn.Module | None = None  # if the whole model was pickled
    choice: str = ""  # which weights were taken, if it holds several sets


def read_checkpoint(
    path: Path, trusted: bool = False, find_class: FindClass | None = None, later: Guarded | None = None
) -> Checkpoint:
    """With `later`, a safetensors file's matrices are read through it when they are used."""
    suffix = path.suffix.lower()
    if suffix == ".safetensors":
        found = Checkpoint(outline(path, later) if later else load_file(path, backend="pread"), {})
    elif suffix == ".npz":
        found = Checkpoint(_read_npz(path), {})
    elif suffix == ".h5":
        found = Checkpoint(_read_hdf5(path), {})
    elif suffix == ".keras":
        with zipfile.ZipFile(path) as archive:
            found = Checkpoint(_read_hdf5(io.BytesIO(archive.read("model.weights.h5"))), {})
    else:
        found = _unwrap(unpickle(path, trusted, find_class))
    tensors = {plain_key(key): tensor for key, tensor in found.tensors.items() if key != "n_averaged"}
    averages = {key for key in tensors if AVERAGED.search(key.partition(".")[0]) and "." in key}
    if len(tensors) > len(averages) > len(tensors) / 3:  # a whole second copy, not one layer that is called so
        found = found._replace(choice=f"the weights as trained, not `{min(averages).partition('.')[0]}`")
        tensors = {key: tensor for key, tensor in tensors.items() if key not in averages}
    elif "n_averaged" in found.tensors:
        found = found._replace(choice=found.choice or "averaged weights")
    return found._replace(tensors=tensors)


def plain_key(key: str) -> str:
    """Without what compiling, activation checkpointing and distributed training add."""
    return re.sub(r"(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.", "", key).removeprefix("module.")


def _unwrap(content: Any) -> Checkpoint:
    def state_of(value: Any) -> Mapping[Any, Any]:
        if isinstance(value, Placeholder) and "_modules" in value:
            raise UnsupportedError(
                f"The checkpoint is a whole pickled {type(value).__name__}, but no Python file in its folder defines "
                f"that class. Put the file of the module `{type(value).__module__}` there."
            )
        return value.state_dict() if isinstance(value, torch.nn.Module) else value if isinstance(value, Mapping) else {}

    def tensors_of(value: Any) -> Tensors:
        return {str(key): item.detach() for key, item in state_of(value).items() if isinstance(item, Tensor)}

    def whole(value: Any) -> torch.nn.Module | None:
        return value if isinstance(value, torch.nn.Module) else None

    if isinstance(content, tuple | list):  # such as the weights and the optimizer's state
        content = {str(at): item for at, item in enumerate(content)}
    if not (outer := state_of(content)):
        raise UnsupportedError(f"The file holds {type(content).__name__}, not a model's weights. Name the checkpoint.")
    nested = [key for key in outer if not is_training_state(key) and tensors_of(outer[key])]
    plain = [key for key in nested if not AVERAGED.search(str(key))] or nested
    wrapper = next((key for key in _WRAPPERS if key in nested), plain[0] if len(plain) == 1 else None)
    if wrapper is None or len(tensors_of(outer)) > len(state_of(outer[wrapper])):
        return Checkpoint(tensors_of(outer), {}, whole(content))
    extras = {key: value for key, value in outer.items() if key != wrapper and not is_training_state(key)}
    others = [f"`{key}`" for key in nested if key != wrapper and len(tensors_of(outer[key])) > 1]
    choice = f"the weights under `{wrapper}`, not {' or '.join(others)}" if others else ""
    return Checkpoint(tensors_of(outer[wrapper]), extras, whole(outer[wrapper]), choice)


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

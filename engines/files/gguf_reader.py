"""Reads a GGUF file's metadata and its list of tensors, through the `gguf` package."""

import struct
from pathlib import Path
from typing import Any, BinaryIO

import gguf
import numpy as np
from gguf import GGUFValueType

from engines.errors import UnsupportedError


class Reader(gguf.GGUFReader):
    """Reads where the package would map the file. A tensor's `data` gives only its shape and type."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size, self.data_offset = file, file.seek(0, 2), None
        super().__init__(file.name)
        del self.data

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> np.ndarray:
        kind = np.dtype(dtype).newbyteorder(override_order or self.byte_order)
        if offset + (size := kind.itemsize * int(count)) > self._size:
            raise ValueError("it ends before its tensors do" if self.data_offset else "it ends within its metadata")
        if self.data_offset:
            return np.broadcast_to(np.zeros((), kind), int(count))
        self._file.seek(offset)
        return np.frombuffer(self._file.read(size), kind)

    def _get_field_parts(self, start: int, kind: int) -> tuple[int, list[Any], list[int], list[GGUFValueType]]:
        """The package makes NumPy objects for every token and merge, which is slow and large for a vocabulary."""
        if kind != GGUFValueType.ARRAY or self.endianess != gguf.GGUFEndian.LITTLE:
            return super()._get_field_parts(start, kind)
        self._file.seek(start)
        item, count = struct.unpack("<IQ", self._file.read(12))
        if count > self._size:
            raise ValueError("a list is longer than the file")
        if item == GGUFValueType.STRING:
            lengths = (struct.unpack("<Q", self._file.read(8))[0] for _ in range(count))
            parts: list[Any] = [memoryview(self._file.read(min(length, self._size))) for length in lengths]
        elif dtype := self.gguf_scalar_to_np.get(item):
            parts = [self._get(start + 12, dtype, count)]
        else:
            return super()._get_field_parts(start, kind)
        return self._file.tell() - start, parts, list(range(len(parts))), [GGUFValueType.ARRAY, GGUFValueType(item)]


def read_gguf(path: Path) -> tuple[dict[str, Any], list[gguf.ReaderTensor]]:
    try:
        with path.open("rb") as file:
            reader = Reader(file)
    except struct.error as error:
        raise ValueError("it ends within its metadata") from error
    except ValueError as error:
        if "GGMLQuantizationType" in str(error) or "version" in str(error):
            raise UnsupportedError(
                f"{path.name} is of a GGUF version or a quantisation that the gguf package cannot read ({error}). "
                "Use another file of this model, such as its Q8_0."
            ) from error
        raise
    if reader.endianess != gguf.GGUFEndian.LITTLE:
        raise UnsupportedError(f"{path.name} is big-endian. Convert it with gguf-convert-endian.")
    metadata = {key: field.contents() for key, field in reader.fields.items()}
    if metadata.get("split.count", 1) > 1:
        raise split_refusal(path.name)
    return metadata, reader.tensors


def read_tensor(tensor: gguf.ReaderTensor, path: Path) -> np.ndarray:
    return np.fromfile(path, tensor.data.dtype, tensor.data.size, offset=tensor.data_offset).reshape(tensor.data.shape)


def is_whole_gguf(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            Reader(file)
    except (ValueError, LookupError, struct.error):
        return False
    return True


def split_refusal(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"{name} is one part of a split GGUF file, and those are not read. Join the parts with "
        "`llama-gguf-split --merge FIRST_PART OUTPUT`."
    )

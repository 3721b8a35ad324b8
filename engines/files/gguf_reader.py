"""Reads a GGUF file's metadata and maps its tensors, through the `gguf` package."""

import re
import struct
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGUFValueType

from engines.errors import UnsupportedError


class Reader(gguf.GGUFReader):
    """The package makes NumPy objects for every token and merge, which is slow and large for a whole vocabulary."""

    def _get_field_parts(self, start: int, kind: int) -> tuple[int, list[Any], list[int], list[GGUFValueType]]:
        if kind != GGUFValueType.ARRAY or self.endianess != gguf.GGUFEndian.LITTLE:
            return super()._get_field_parts(start, kind)
        data, end = memoryview(self.data), start + 12
        item, count = struct.unpack_from("<IQ", data, start)
        if count > len(data):
            raise ValueError("a list is longer than the file")
        parts: list[Any] = []
        if item == GGUFValueType.STRING:
            for _ in range(count):
                (length,) = struct.unpack_from("<Q", data, end)
                end += 8 + length
                parts.append(data[end - length : end])
        elif dtype := self.gguf_scalar_to_np.get(item):
            parts.append(np.frombuffer(data, dtype, count, end))
            end += parts[0].nbytes
        else:
            return super()._get_field_parts(start, kind)
        return end - start, parts, list(range(len(parts))), [GGUFValueType.ARRAY, GGUFValueType(item)]


def read_gguf(path: Path) -> tuple[dict[str, Any], list[gguf.ReaderTensor]]:
    try:
        reader = Reader(path, "c")  # torch wants memory that it could write to
    except struct.error as error:
        raise ValueError("it ends within its metadata") from error
    except ValueError as error:
        if "GGMLQuantizationType" in str(error) or "version" in str(error):
            raise UnsupportedError(
                f"{path.name} is of a GGUF version or a quantisation that the gguf package cannot read ({error}). "
                "Use another file of this model, such as its Q8_0."
            ) from error
        raise ValueError(
            "it ends before its tensors do" if re.search("reshape|divisor", str(error)) else error
        ) from error
    if reader.endianess != gguf.GGUFEndian.LITTLE:
        raise UnsupportedError(f"{path.name} is big-endian. Convert it with gguf-convert-endian.")
    metadata = {key: field.contents() for key, field in reader.fields.items()}
    if metadata.get("split.count", 1) > 1:
        raise split_refusal(path.name)
    return metadata, reader.tensors


def is_whole_gguf(path: Path) -> bool:
    try:
        Reader(path)
    except (ValueError, LookupError, struct.error):
        return False
    return True


def split_refusal(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"{name} is one part of a split GGUF file, and those are not read. Join the parts with "
        "`llama-gguf-split --merge FIRST_PART OUTPUT`."
    )

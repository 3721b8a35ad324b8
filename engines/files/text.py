"""Text files as editors and spreadsheets really save them."""

import codecs
import io
import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from charset_normalizer import from_bytes

_BLOCK = 16_384


def read_text(path: Path) -> str:
    return "".join(text_pieces(io.BytesIO(path.read_bytes())))


def text_pieces(file: BinaryIO, *, allow_nul: bool = True) -> Iterator[str]:
    """A seekable file of any size, without a byte-order mark and with every line end as `\\n`.

    All of it is checked first: `UnicodeError` says that it is not UTF-8, UTF-16, UTF-32 or Windows-1252. Unmarked
    UTF-16 is often valid UTF-8 that holds NULs, and is then recognised only without `allow_nul`.
    """
    for encoding in _encodings(file):
        with suppress(UnicodeError):
            if all(allow_nul or "\0" not in piece for piece in _pieces(file, encoding)):
                return _pieces(file, encoding)
    raise UnicodeError("it is not text, or not in UTF-8")


def _encodings(file: BinaryIO) -> Iterator[str]:
    yield "utf-8-sig"  # not left to the library, which takes a list of merges or symbols for noise
    sample = next((block for block in _blocks(file) if b"\0" in block or not block.isascii()), b"")
    wide = b"\0" in sample
    pages = ["utf_8", "utf_16", "utf_32", *(["utf_16_le", "utf_16_be"] if wide else [])]
    if not wide and sample.decode(errors="ignore").isascii():  # else it is UTF-8 with a stray byte
        pages.append("cp1252")
    for part in (sample, sample[:-2]) if wide else [sample]:  # it may end within a surrogate pair
        match = from_bytes(part, cp_isolation=pages, threshold=math.inf if wide else 0.4).best()
        # Almost any bytes pass for UTF-16, but those of another kind give no spaces.
        if match and (match.bom or not wide or {" ", "\n"} & set(str(match))):
            yield match.encoding
            return


def _pieces(file: BinaryIO, encoding: str) -> Iterator[str]:
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    yield from filter(None, map(decoder.decode, _blocks(file)))
    yield from filter(None, [decoder.decode(b"", final=True)])


def _blocks(file: BinaryIO) -> Iterator[bytes]:
    position = file.seek(0)
    while block := file.read(_BLOCK):
        yield block
        position = file.seek(position + len(block))  # so that several readers can share one file

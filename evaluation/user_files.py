"""Reading the files that people hand us, as editors and spreadsheets really save them."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

_PIECE = 16_384
# JSON allows these unescaped, but many readers end a line at them.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_OTHER_FORMATS = {
    b"PK\x03\x04": "a ZIP archive or an Office document",
    b"\xd0\xcf\x11\xe0": "an Office document",
    b"%PDF-": "a PDF",
    b"{\\rtf": "a rich text document",
    b"\x1f\x8b": "a gzip archive",
}
# Tabs, line ends, form feeds, terminal colours and DOS's end mark all occur in text.
_CONTROL = re.compile(r"[\x00-\x06\x0e-\x19\x1c-\x1f]")
# What other code pages look like when read as Windows-1252: whole words of accents (Cyrillic, Greek, CJK),
# a symbol or a capital within a word (Central European, Mac Roman), or UTF-8's own pairs of bytes.
_NOT_WESTERN = re.compile(
    r"[À-ÿ]{4}|[^\x00-\x7f]{6}|[a-z][¡-¬¯-³¶¸¹¼-¿ƒ†‡ˆ‰˜][a-z]|[a-z][À-ÖØ-ÞŠŒŽŸ]|[ÂÃ][\xa1-\xbf]|â€",
)


class UserFileError(ValueError):
    """A file cannot be used. The message names the file and the cause, and is safe to show to a visitor."""


def decode_text(data: bytes, name: str) -> str:
    """The text of a file, without a byte-order mark and with every line end as `\\n`.

    Reads UTF-8, UTF-16, UTF-32 with a mark, and Windows-1252. Other legacy encodings cannot be told apart
    reliably, so they are refused along with binary files.
    """
    return "".join(read_pieces(io.BytesIO(data), name))


def read_pieces(file: BinaryIO, name: str) -> Iterator[str]:
    """`decode_text` a piece at a time, for a seekable file of any size. All of it is checked before the first piece."""
    return _pieces(file, _encoding_of(file, name))


def read_json_lines(text: str, name: str) -> list[tuple[int, Any]]:
    """The value on each line that is not blank, as (line number, value). Lines count from 1."""
    values = []
    # Not splitlines(): JSON strings may hold U+2028 and other breaks unescaped.
    for number, line in enumerate(text.split("\n"), start=1):
        if line := line.lstrip("\ufeff").rstrip():  # files joined with `cat` keep a mark each
            values.append((number, read_json(line, name, first_line=number)))
    return values


def json_line(record: Any) -> str:
    return json.dumps(record, ensure_ascii=False).translate(_LINE_BREAKS) + "\n"


def read_json(text: str, name: str, *, first_line: int = 1) -> Any:
    """One JSON value. `first_line` is where `text` begins in its file."""
    try:
        value = json.loads(text)
        json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        cause = "a stray comma" if _at_stray_comma(error) else error.msg.removesuffix(" at").lower()
        raise UserFileError(f"{name}, line {line}: not valid JSON ({cause} at column {error.colno}).") from None
    except UnicodeEncodeError:
        raise UserFileError(f"{name}, line {first_line}: a \\u escape holds only half of a character.") from None
    except (RecursionError, ValueError):
        raise UserFileError(f"{name}, line {first_line}: the JSON is nested too deeply or has a huge number.") from None
    return value


def _at_stray_comma(error: json.JSONDecodeError) -> bool:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    return after.startswith(",") or (before.endswith(",") and after.startswith(("}", "]")))


def _encoding_of(file: BinaryIO, name: str) -> str:
    file.seek(0)
    head = file.read(_PIECE)
    for signature, kind in _OTHER_FORMATS.items():
        if head.startswith(signature):
            raise UserFileError(f"{name} is {kind}, not plain text. Save it as text or CSV in UTF-8.")
    declared = next((encoding for mark, encoding in _MARKS if head.startswith(mark)), None)
    if declared is None and b"\0" in head:  # the zero half of UTF-16's spaces, digits and line ends
        declared = "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"

    for encoding in [declared] if declared else ["utf-8", "cp1252"]:
        try:
            if all(_is_plausible(piece, encoding, name) for piece in _pieces(file, encoding)):
                return encoding
        except UnicodeError:
            continue
    if declared or _CONTROL.search(head.decode("latin-1")):
        raise UserFileError(f"{name} is not a text file, or is damaged: it holds NUL or other stray bytes.")
    raise UserFileError(f"{name} is not in UTF-8, and its encoding cannot be told for certain. Save it as UTF-8.")


def _is_plausible(piece: str, encoding: str, name: str) -> bool:
    if "\0" in piece or len(_CONTROL.findall(piece)) > 2 + len(piece) // 100:
        raise UserFileError(f"{name} is not a text file: it holds binary data.")
    return encoding != "cp1252" or not _NOT_WESTERN.search(piece)


def _pieces(file: BinaryIO, encoding: str) -> Iterator[str]:
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    position = 0
    while True:
        file.seek(position)  # so that several readers can share one file
        data = file.read(_PIECE)
        position += len(data)
        if piece := decoder.decode(data, final=not data):
            yield piece
        if not data:
            return

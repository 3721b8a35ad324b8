"""Files as people save them read like clean ones, or are refused with the cause."""

import codecs
import io
import random

import pytest

from evaluation.user_files import UserFileError, decode_text, read_json_lines, read_pieces

TEXT = "Café “olé” costs €3\n\nSecond line\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_every_encoding_and_line_end_reads_alike(encoding, line_end):
    assert decode_text(TEXT.replace("\n", line_end).encode(encoding), "a.txt") == TEXT


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
def test_pieces_split_neither_a_character_nor_a_line_end(encoding):
    pieces = list(read_pieces(io.BytesIO(("🦊猫\r\n" * 20_000).encode(encoding)), "a.txt"))
    assert len(pieces) > 5
    assert "".join(pieces) == "🦊猫\n" * 20_000


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"PK\x03\x04\x14\x00", "Office document"),
        (b"%PDF-1.7\n", "a PDF"),
        (random.Random(0).randbytes(4000), "not a text file"),
        (bytes(100), "not a text file"),
        (codecs.BOM_UTF16_LE + b"a\x00b", "damaged"),
        ("Привет, как дела?".encode("cp1251"), "Save it as UTF-8"),
        ("こんにちは、世界".encode("shift_jis"), "Save it as UTF-8"),
        ("Mały żółw".encode("cp1250"), "Save it as UTF-8"),
        ("un café noir".encode("mac_roman"), "Save it as UTF-8"),
        ("café ".encode() + b"\xe9", "Save it as UTF-8"),
    ],
    ids=range(10),
)
def test_what_cannot_be_read_for_certain_is_refused(data, cause):
    with pytest.raises(UserFileError, match=f"^mine.txt .*{cause}"):
        decode_text(data, "mine.txt")


def test_json_lines_keep_their_line_numbers():
    assert read_json_lines('{"a": "x\u2028y"}\n\n  \n\ufeff[2]\n', "a.jsonl") == [(1, {"a": "x\u2028y"}), (4, [2])]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"a": 1,}', "a stray comma"),
        ('{"a": 1},', "a stray comma"),
        ('{"a": "b', "unterminated string"),
        ('"\\ud83e"', "half of a character"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=range(5),
)
def test_a_bad_json_line_is_named(line, cause):
    with pytest.raises(UserFileError, match=rf"^a\.jsonl, line 2: .*{cause}"):
        read_json_lines(f"1\n{line}\n3\n", "a.jsonl")

"""Files as people save them read like clean ones, or are refused with the cause."""

import codecs
import io
import random
import tracemalloc

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from engines import text_pieces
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


@given(st.text(st.characters(codec="utf-8", exclude_characters="\r\ufeff")))
@example("# coding: cp1252\né")
@example("Ġ t\nÃ ©\nâĢ Ļ\n" * 3000)
@example("a\0 \0b\0")
def test_valid_utf_8_is_read_as_that_whatever_it_holds(text):
    assert "".join(text_pieces(io.BytesIO(text.encode()))) == text


@pytest.mark.parametrize("text", ["Où est l'été? À Noël.", "¿Qué tal? ¡Olé!", "Grüße aus Köln"])
def test_short_windows_text_with_many_accents(text):
    assert decode_text(text.encode("cp1252"), "a.txt") == text


@pytest.mark.parametrize("padding", range(8186, 8194))
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_a_wide_character_may_lie_anywhere(encoding, padding):
    text = ("a fern\n" * 2000)[:padding] + "🦊 and moss"
    assert decode_text(text.encode(encoding), "a.txt") == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_large_file_with_its_first_accent_at_the_end_takes_little_memory(encoding):
    file = io.BytesIO(("The fern unrolls.\n" * 200_000 + TEXT).encode(encoding))
    tracemalloc.start()
    try:
        accents = sum(piece.count("é") for piece in read_pieces(file, "a.txt"))
        assert (accents, tracemalloc.get_traced_memory()[1] < 1_500_000) == (2, True)
    finally:
        tracemalloc.stop()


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
        ("Zażółć gęślą jaźń, to jest długie zdanie".encode("cp1250"), "Save it as UTF-8"),
        ("It’s a “test” of the café".encode("mac_roman"), "Save it as UTF-8"),
        (b"hello\0world!", "not a text file"),
        (("The café is open. " * 2000).encode() + b"\xe9", "damaged"),
        (codecs.BOM_UTF8 + "The café is open.".encode("cp1252"), "damaged"),
        ("café ".encode() + b"\xe9", "Save it as UTF-8"),
    ],
    ids=range(13),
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

"""Between text and ids: tokenizers, chat formats and the text of a reply as it streams."""

from pathlib import Path

#: Ordinary English, for trying a model out.
SAMPLE = Path(__file__).with_name("sample.txt")

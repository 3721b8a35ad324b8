"""A long text is tokenized in windows, to bound its memory, and gets the ids that it would get whole."""

import random

import pytest
import tokenizers
from tokenizers import models, normalizers, pre_tokenizers, trainers

from engines.text import SAMPLE, hub_tokenizer
from engines.text.hub_tokenizer import HubTokenizer

WINDOW = 4000
PIECES = [
    "3,14,159,",
    "1",
    "7391",
    " ",
    "\n",
    "a",
    "ab",
    "猫",
    "🦊",
    "e\u0301",
    "=",
    *SAMPLE.read_text("utf-8").split("."),
]
CORPUS = [piece * count for piece in PIECES for count in (1, 3, 7, 16)]


def byte_level():
    inner = tokenizers.Tokenizer(models.BPE())
    inner.normalizer = normalizers.NFC()
    digits = pre_tokenizers.Split(tokenizers.Regex(r"\p{N}{1,3}"), "isolated")
    inner.pre_tokenizer = pre_tokenizers.Sequence([digits, pre_tokenizers.ByteLevel(add_prefix_space=False)])
    return inner, trainers.BpeTrainer(vocab_size=500, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())


def one_word():
    inner = tokenizers.Tokenizer(models.BPE())
    inner.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    return inner, trainers.BpeTrainer(vocab_size=300, max_token_length=8)


def unigram():
    inner = tokenizers.Tokenizer(models.Unigram())
    inner.pre_tokenizer = pre_tokenizers.Metaspace()
    return inner, trainers.UnigramTrainer(vocab_size=200, unk_token="<unk>")


@pytest.mark.parametrize("kind", [byte_level, one_word, unigram])
def test_windows_give_the_ids_of_the_whole_text(monkeypatch, kind):
    monkeypatch.setattr(hub_tokenizer, "_WINDOW", WINDOW)
    inner, trainer = kind()
    inner.train_from_iterator(CORPUS, trainer)
    inner = tokenizers.Tokenizer.from_str(inner.to_str())  # which rounds the scores
    ours, draw = HubTokenizer.from_json("test", inner.to_str()), random.Random(0)
    for _ in range(5):
        text = "".join(
            (piece := draw.choice(PIECES)) * max(1, draw.choice((1, 9, 1500, 5000)) // max(1, len(piece)))
            for _ in range(20)
        )
        assert len(text) > 3 * WINDOW
        assert ours.encode(text) == inner.encode(text).ids


@pytest.mark.parametrize("piece", ["3,14,159,", "1", "The fern "])
def test_the_library_is_never_given_much_more_than_a_window(monkeypatch, piece):
    monkeypatch.setattr(hub_tokenizer, "_WINDOW", WINDOW)
    inner, trainer = byte_level()
    inner.train_from_iterator(CORPUS, trainer)
    ours, sizes = HubTokenizer.from_json("test", inner.to_str()), []

    class Watched:
        model = inner.model

        def encode_batch(self, texts, **options):
            sizes.append(len(texts[0]))
            return inner.encode_batch(texts, **options)

    monkeypatch.setattr(ours, "_inner", Watched())
    text = piece * (10 * WINDOW // len(piece))
    assert ours.encode(text) == inner.encode(text).ids
    assert max(sizes) == WINDOW

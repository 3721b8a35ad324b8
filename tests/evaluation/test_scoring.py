"""Every model pays for the same bytes, once."""

import math
import random
from functools import cache

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from engines import SourceError, load
from evaluation.scoring import DETAIL_BYTES, Score, Text
from evaluation.surprise import shared_spans
from evaluation.tokens import BLOCK, encode_blocks
from tests.evaluation.support import GOLDEN, complete, guessing_engine, pool_over
from tests.support.scripted import START, byte_tokenizer, scripted_engine

BYTE_BITS = math.log2(258)  # what a guess among the byte tokenizer's ids costs


@cache
def golden(name):
    return load(GOLDEN / name)


def score(text, window=None, watch=lambda evaluation: None, **engines):
    return complete(pool_over(**engines), lambda entry: Score(entry, Text.measure(lambda: [text]), window), watch)


def prose(words, choices=("the", "fox", "ran", "over", "a", "log,", "then", "slept.")):
    return " ".join(random.Random(0).choices(choices, k=words))


def word_tokenizer(*words):
    inner = Tokenizer(models.WordLevel({word: index for index, word in enumerate(["<unk>", *words])}, "<unk>"))
    inner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return inner


@pytest.mark.parametrize("start", [None, START])
@pytest.mark.parametrize("length", [1, 2, 6, 7, 8, 11, 12, 3 * BLOCK])
def test_each_byte_is_paid_for_once_with_or_without_a_start_token(start, length):
    context = 7 if length < BLOCK else 511
    (result,) = score("x" * length, a=guessing_engine(byte_tokenizer(), start_token_id=start, context_length=context))
    assert (result.state, result.tokens, result.bytes) == ("finished", length, length)
    assert result.bits_per_byte == pytest.approx(BYTE_BITS)
    assert result.perplexity == pytest.approx(258, rel=1e-4)


@pytest.mark.parametrize(
    ("adds_start", "windows"),
    [(False, ["^abcdef", "defghij", "hijkl"]), (True, ["^abcdef", "^efghij", "^ijkl"])],
)
def test_windows_overlap_by_half_and_keep_a_start_token_that_the_tokenizer_adds(adds_start, windows):
    inner = byte_tokenizer()
    if adds_start:
        inner.post_processor = processors.TemplateProcessing("<|im_start|> $A", None, [("<|im_start|>", START)])
    engine = guessing_engine(inner, start_token_id=START)
    score("abcdefghijklm", window=8, a=engine)
    fed = [engine.decode(state.ids, keep_special=True) for state in engine.scheduler.runner.states]
    assert [text.replace("<|im_start|>", "^") for text in fed] == windows  # a window's last token is only predicted


@pytest.mark.parametrize("name", ["qed", "symbio"])
def test_a_real_model_matches_its_own_logits_token_by_token(name):
    engine, text = golden(name), prose(120)
    assert engine.info.start_token_id is None
    ids, half = engine.encode(text, add_start=False), engine.info.context_length // 2
    bits = math.log2(engine.info.vocab_size)
    for at in range(1, len(ids)):
        row = engine.logits(ids[max(0, at // half - 1) * half : at])[-1].astype(float)
        bits += (np.logaddexp.reduce(row) - row[ids[at]]) / math.log(2)
    assert len(ids) > 4 * half
    assert score(text, a=engine)[0].bits_per_byte == pytest.approx(bits / len(text), rel=1e-4)


@pytest.mark.parametrize("name", ["qed", "symbio", "sam-weights", "vocabfusion"])
@pytest.mark.parametrize(
    "text",
    [prose(3000), prose(3000).replace(" ", ""), prose(3000, ["猫🦊", "é", "\n\n", "  ", "the", "12"]), "the" * 3000],
    ids=["prose", "no spaces", "mixed", "one word"],
)
def test_blocks_hold_the_tokens_of_the_whole_text(name, text):
    engine = golden(name)
    blocks = list(encode_blocks(engine, (text[at : at + 777] for at in range(0, len(text), 777))))
    assert len(blocks) > 3
    assert [token for block in blocks for token in block.ids] == engine.encode(text, add_start=False)
    ends = [end for block in blocks for end in block.ends]
    assert ends == sorted(ends)
    assert ends[-1] == len(text.encode())


def test_the_spelling_of_a_special_token_is_scored_as_text():
    text = "a <|im_end|> b"
    (result,) = score(text, a=guessing_engine(byte_tokenizer()))
    assert (result.tokens, result.comparable) == (len(text), True)


@pytest.mark.parametrize("text", ["the fox", prose(1500)], ids=["short", "long"])
def test_the_space_that_a_tokenizer_puts_first_is_no_change(text):
    inner = byte_tokenizer()
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    assert [result.warning for result in score(text, a=golden("qed"), b=guessing_engine(inner))] == [None, None]


@pytest.mark.parametrize(
    ("normalizer", "changed", "example"),
    [
        (normalizers.Replace("猫", ""), 3, "'猫' is dropped"),
        (normalizers.Lowercase(), 3, "'The' becomes 'the'"),
        (normalizers.NFKC(), 5, "'ﬁne' becomes 'fine'"),
        (normalizers.Strip(), 2, r"'\n\n' is dropped"),
    ],
)
def test_a_tokenizer_that_drops_or_changes_text_is_flagged(normalizer, changed, example):
    inner, text = byte_tokenizer(), f"{prose(900)} The ﬁne 猫 {prose(900)}\n\n"
    inner.normalizer = normalizer
    lossy, exact = score(text, lossy=guessing_engine(inner), exact=guessing_engine(byte_tokenizer()))
    assert (lossy.changed_bytes, lossy.comparable, exact.comparable) == (changed, False, True)
    assert example in lossy.warning
    assert lossy.bytes == exact.bytes == len(text.encode())
    assert "".join(span.text for span in shared_spans(text, [lossy, exact])) == text


def test_unknown_words_are_flagged():
    (result,) = score("the fox met a 猫", a=guessing_engine(word_tokenizer("the", "fox", "met", "a")))
    assert "'猫' becomes '<unk>'" in result.warning


def test_a_tokenizer_that_drops_everything_fails():
    inner = Tokenizer(models.BPE({"a": 0, "b": 1}, []))
    inner.decoder = decoders.Fuse()
    assert "drops the whole text" in score("猫猫", a=guessing_engine(inner))[0].error


def test_spans_split_neither_a_character_nor_any_models_token():
    text = "fox 猫 ran"
    scores = score(text, a=guessing_engine(byte_tokenizer()), b=guessing_engine(word_tokenizer("fox", "猫", "ran")))
    assert [span.text for span in shared_spans(text, scores[:1])] == list(text)
    spans = shared_spans(text, scores)
    assert [span.text for span in spans] == ["fox", " 猫", " ran"]
    assert [bits for span in spans for bits in span.bits] == pytest.approx(
        [3 * BYTE_BITS, 2, 4 * BYTE_BITS, 2, 4 * BYTE_BITS, 2]
    )


def test_only_the_start_of_a_long_text_is_kept_in_detail():
    text = "word " * (DETAIL_BYTES // 2) + "word"
    (result,) = score(text, a=guessing_engine(word_tokenizer("word")))
    assert result.bytes == len(text)
    assert "".join(span.text for span in shared_spans(text, [result])) == text[: DETAIL_BYTES - 1]


def test_a_model_that_fails_leaves_the_others():
    broken = {"missing": SourceError("No such files."), "nan": scripted_engine("nan", "ab\0")}
    missing, nan, sound = score("some text", **broken, sound=guessing_engine(byte_tokenizer()))
    assert (missing.state, missing.error) == ("failed", "No such files.")
    assert (nan.state, nan.record()["bits_per_byte"]) == ("failed", None)
    assert sound.bits_per_byte == pytest.approx(BYTE_BITS)


def test_stop_keeps_what_is_done_and_does_not_rank_it():
    slow = guessing_engine(byte_tokenizer(), seconds_per_step=0.01, context_length=16)
    first, second = score(
        "x" * 100_000, watch=lambda evaluation: evaluation.runs[0].tokens > 5 and evaluation.stop(), a=slow, b=slow
    )
    assert (first.state, first.comparable, second.state, second.bits_per_byte) == ("stopped", False, "stopped", None)
    assert first.bits_per_byte == pytest.approx(BYTE_BITS)
    assert 0 < first.share_done < 1

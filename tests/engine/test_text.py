"""Deltas join to the one-shot text, with every kind of tokenizer."""

import io
from functools import cache

import pytest
import sentencepiece
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import decoders, normalizers, pre_tokenizers, processors

from engines import Sampling
from engines.text.chat_formats import Continuation, Template
from engines.text.hub_tokenizer import HubTokenizer
from engines.text.sentencepiece_tokenizer import SentencePieceTokenizer
from tests.support.models import GOLDEN, text_of
from tests.support.scripted import ScriptedRunner, engine_over, scripted_engine

WORDS = ["▁The", "▁red", "▁fox", "▁ran", "Hi", "\n", "Us", "er:"]
KINDS = ["byte-level", "llama", "metaspace", "sentencepiece"]


def llama_style(metaspace):
    """A SentencePiece vocabulary as `tokenizer.json` has it, in its older and newer forms. It adds a start token."""
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", *WORDS]
    inner = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], 0, True))
    inner.add_special_tokens(pieces[:3])
    if metaspace:
        inner.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    else:
        inner.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    inner.decoder = decoders.Sequence(steps)
    inner.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return inner


class InMemory(io.BytesIO):
    read_bytes = io.BytesIO.getvalue


@cache
def pair(kind):
    """Our tokenizer, and the library's own encode and decode."""
    if kind == "sentencepiece":
        model = InMemory()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(["The red fox ran"] * 9),
            model_writer=model,
            model_type="bpe",
            vocab_size=300,
            hard_vocab_limit=False,
            byte_fallback=True,
            minloglevel=2,
        )
        library = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
        return SentencePieceTokenizer("test", model), library.encode, library.decode
    if kind == "byte-level":
        library = tokenizers.Tokenizer.from_file(str(GOLDEN / "aetheris/tokenizer.json"))
    else:
        library = llama_style(kind == "metaspace")
    ours = HubTokenizer("test", tokenizers.Tokenizer.from_str(library.to_str()))
    return ours, lambda text: library.encode(text).ids, library.decode


def saying(kind, ids, formats=None):
    tokenizer = pair(kind)[0]
    runner = ScriptedRunner(lambda prompt: ids, tokenizer.size, end=None)
    return engine_over(runner, tokenizer, formats or {"continue": Continuation()}, width=tokenizer.size)


def spelled(kind, *pieces):
    return [pair(kind)[0].token_id(piece) for piece in pieces]


def test_a_character_split_over_tokens_arrives_whole():
    deltas = list(scripted_engine("bytes", "a🦊猫").stream("hi"))
    assert [delta.text for delta in deltas if delta.text] == ["a", "🦊", "猫"]


def test_a_reply_can_finish_the_prompts_last_character():
    engine = saying("sentencepiece", spelled("sentencepiece", "<0xAB>"))
    assert text_of(engine.stream(spelled("sentencepiece", "<0xE7>", "<0x8C>"), Sampling(max_tokens=1))) == "猫"


@pytest.mark.parametrize("kind", KINDS[1:])
def test_a_continuation_keeps_its_first_space_and_a_chat_reply_does_not(kind):
    engine = saying(kind, spelled(kind, "▁fox", "▁ran"), {"template": Template("{{ messages[0].content }}", "test")})
    assert text_of(engine.stream("The red", Sampling(max_tokens=2))) == " fox ran"
    assert text_of(engine.stream([{"role": "user", "content": "The red"}], Sampling(max_tokens=2))) == "fox ran"


def test_a_stop_string_over_several_tokens_is_never_sent():
    engine = saying("llama", spelled("llama", "Hi", "\n", "Us", "er:", "Hi"))
    deltas = list(engine.stream("The", Sampling(stop="\nUser:")))
    assert ([delta.text for delta in deltas], deltas[-1].finish_reason) == (["Hi", "", "", ""], "stop")
    cut_short = list(engine.stream("The", Sampling(stop="\nUser:", max_tokens=3)))
    assert (text_of(cut_short), cut_short[-1].finish_reason) == ("Hi\nUs", "length")


def test_a_transcript_ends_where_the_user_would_speak():
    engine = scripted_engine("base", " Hello.\nUser: more", kind="base")
    assert text_of(engine.stream([{"role": "user", "content": "hi"}], chat_format="transcript")) == " Hello."


@given(st.text("ab猫", min_size=1, max_size=20), st.lists(st.text("ab猫", min_size=1, max_size=4), max_size=3))
def test_text_ends_at_the_first_stop_string_to_be_completed(reply, stops):
    end = next((at for at in range(len(reply) + 1) if any(stop in reply[:at] for stop in stops)), len(reply))
    want = reply[: min([reply[:end].find(stop) for stop in stops if stop in reply[:end]], default=end)]
    assert text_of(scripted_engine("bytes", reply).stream("hi", Sampling(stop=stops))) == want


@pytest.mark.parametrize("kind", KINDS)
@given(st.data())
def test_any_ids_stream_as_they_decode(kind, data):
    ids = data.draw(st.lists(st.integers(0, pair(kind)[0].size - 1), min_size=1, max_size=12))
    engine = saying(kind, ids)
    prompt = engine.encode("The red")
    assert "The red" + text_of(engine.stream(prompt, Sampling(max_tokens=len(ids)))) == engine.decode(prompt + ids)


@pytest.mark.parametrize("kind", KINDS)
@given(
    st.lists(st.text(max_size=5) | st.sampled_from(["The", " red", " ", "\n", "</s>", "<|endoftext|>"])).map("".join)
)
def test_encoding_and_decoding_are_the_librarys(kind, text):
    ours, encode, decode = pair(kind)
    ids = ours.encode(text, parse_special=kind != "sentencepiece")
    assert ids == encode(text)
    assert ours.decode(ids) == decode(ids)


def test_a_template_that_begins_with_the_start_token_gives_exactly_one():
    template = Template("{{ bos_token }}{{ messages[0].content }}", "test", {"bos_token": "<s>"})
    engine = saying("metaspace", [], {"template": template})
    assert engine.prompt_ids([{"role": "user", "content": " fox"}]) == spelled("metaspace", "<s>", "▁fox")
    assert engine.encode("fox") == spelled("metaspace", "<s>", "▁fox")
    assert engine.encode("fox", add_start=False) == spelled("metaspace", "▁fox")


def test_an_older_llama_file_can_drop_the_space_after_special_tokens():
    older, newer = (HubTokenizer("test", llama_style(metaspace)) for metaspace in (False, True))
    assert older.encode("The</s>Hi") != newer.encode("The</s>Hi")
    older.place_spaces(None, after_special=False)
    assert older.encode("The</s>Hi") == newer.encode("The</s>Hi")


def test_end_of_word_marks_become_spaces():
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({"r": 0, "ed</w>": 1, "fox</w>": 2}, []))
    inner.decoder = decoders.BPEDecoder()
    assert HubTokenizer("test", inner).decode([0, 1, 2]).split() == ["red", "fox"]

"""A folder in the hub's format means what it means to transformers, but for the departures that the docs state."""

import io
import json
import pickle
import shutil
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import sentencepiece
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import AddedToken, decoders, normalizers, pre_tokenizers, processors
from transformers.tokenization_utils_base import generate_merges

from engines import CatalogEntry, CheckpointError, EngineError, load
from engines.files import transformers_layout as layout
from engines.files.model_files import ModelFiles
from engines.text import SAMPLE
from engines.text.table_tokenizers import CharacterTokenizer
from tests.support.models import edit_json, greedy, ids_of, save_transformers_model, text_of

SIZE = 400  # of each vocabulary, before any added tokens
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|over|>{{ eos_token }} {% endfor %}"
    "{{ pad_token }}{{ image_token }}{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
CHAT = [{"role": role, "content": text} for role, text in [("user", "the  猫"), ("assistant", " a "), ("user", "2024")]]
TEXTS = ["the fern", " the", "  a\n\n b 2024", "a</s>the", "<s>the </s> a", "a <|turn|> the<|over|>the <|over|>  a"]
TEXTS += ["<|endoftext|>the [PAD] <unk>", "cafe\u0301 (the"]
ENDS = {"bos_token": "<s>", "eos_token": "</s>"}
TURNS = {"<|turn|>": SIZE, "<|over|>": SIZE + 1}
LLAMA, GPT2 = {"tokenizer_class": "LlamaTokenizer"}, {"tokenizer_class": "GPT2Tokenizer"}


def listed(**flags):
    return {"added_tokens_decoder": {at: {"content": text, "special": True, **flags} for text, at in TURNS.items()}}


@cache
def sentencepiece_model(**options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SAMPLE.read_text("utf-8").splitlines()),
        model_writer=model,
        model_type="bpe",
        vocab_size=SIZE,
        byte_fallback=True,
        minloglevel=2,
        **{"normalization_rule_name": "identity", "remove_extra_whitespaces": False} | options,
    )
    return model.getvalue()


def pieces(older=False, around="<s> $A", normalized=False):
    """The SentencePiece model as a tokenizer.json."""
    model = sentencepiece.SentencePieceProcessor(model_proto=sentencepiece_model())
    vocab = {model.id_to_piece(token): token for token in range(SIZE)}
    inner = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, generate_merges(vocab), byte_fallback=True))
    if older:
        inner.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        inner.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    inner.decoder = decoders.Sequence(steps)
    inner.add_special_tokens([AddedToken(text, normalized=normalized) for text in ("<unk>", "<s>", "</s>")])
    inner.post_processor = processors.TemplateProcessing(single=around, special_tokens=[("<s>", 1), ("</s>", 2)])
    return inner


@cache
def byte_level():
    inner = tokenizers.ByteLevelBPETokenizer()
    texts = [SAMPLE.read_text("utf-8"), "2024 " * 99]
    inner.train_from_iterator(texts, SIZE, 1, special_tokens=["<|endoftext|>", "<s>", "</s>"], show_progress=False)
    return inner


VOCABULARIES = {
    "pieces": lambda folder: pieces().save(str(folder / "tokenizer.json")),
    "older pieces": lambda folder: pieces(older=True).save(str(folder / "tokenizer.json")),
    "sentencepiece": lambda folder: (folder / "tokenizer.model").write_bytes(sentencepiece_model()),
    "bytes": lambda folder: byte_level().save(str(folder / "tokenizer.json")),
    "merges": lambda folder: byte_level().save_model(str(folder)),
}


@pytest.fixture(scope="module")
def networks(tmp_path_factory):
    @cache
    def network(model_type):
        folder = tmp_path_factory.mktemp(model_type)
        save_transformers_model(folder, model_type, vocab_size=SIZE + 8, bos_token_id=None, eos_token_id=None)
        return folder

    return network


@pytest.fixture
def folder_of(networks, tmp_path):
    """Each keyword is a JSON file."""

    def write(vocabulary, settings, model_type="llama", **files):
        shutil.copytree(networks(model_type), tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("tok*"))
        VOCABULARIES[vocabulary](tmp_path)
        for name, content in {"tokenizer_config": {"chat_template": TEMPLATE, **settings}, **files}.items():
            (tmp_path / f"{name}.json").write_text(json.dumps(content))
        return tmp_path

    return write


def opened(folder, **options):
    return load(folder, device="cpu", backend="torch", **options)


def stops_at(engine, token):
    return ids_of(engine.stream(CHAT, greedy(2, logit_bias={token: 100}))) == [token]


def case(vocabulary, settings, model_type="llama", **files):
    return vocabulary, settings, model_type, files


STRIPPING = {"content": "</s>", "lstrip": True, "rstrip": True, "normalized": False}
ALIKE = {
    "ends only in the map": case("pieces", {}, special_tokens_map=ENDS),
    "the map outranks the settings": case("bytes", ENDS, special_tokens_map={"eos_token": "<|endoftext|>"}),
    "but not their list of tokens": case("bytes", ENDS | listed(), special_tokens_map={"eos_token": "<|endoftext|>"}),
    "tokens as tables": case("merges", GPT2, special_tokens_map={"eos_token": STRIPPING}),
    "typed tables": case("merges", GPT2 | {"eos_token": STRIPPING | {"__type": "AddedToken"}}),
    "a class's tokens": case("pieces", LLAMA),
    "one of them switched off": case("pieces", LLAMA | {"bos_token": None}),
    "an architecture's tokens": case("bytes", {}, "gpt2"),
    "an architecture overrules the class": case("older pieces", LLAMA | {"legacy": False}, "mistral"),
    "Llama's class over bytes": case("bytes", LLAMA | {"add_prefix_space": True}),
    "tokens without ids": case("bytes", ENDS | {"pad_token": "[PAD]", "additional_special_tokens": list(TURNS)}),
    "a model's own roles": case("bytes", {"extra_special_tokens": {"image_token": "<|turn|>"}}),
    "a role as a key": case("bytes", {"image_token": "<|over|>"}),
    "a letter pads": case("bytes", {"pad_token": "e"}),
    "listed tokens": case("pieces", LLAMA | listed()),
    "listed tokens that strip": case("bytes", listed(lstrip=True, rstrip=True)),
    "listed tokens that are not special": case("pieces", LLAMA | listed(special=False)),
    "added_tokens.json": case("merges", GPT2 | ENDS, added_tokens=TURNS),
    "older pieces": case("older pieces", LLAMA),
    "older pieces, legacy": case("older pieces", LLAMA | listed() | {"legacy": True}),
    "older pieces, no space": case("older pieces", LLAMA | {"add_prefix_space": False}),
    "pieces, legacy": case("pieces", LLAMA | {"legacy": True}),
    "bytes with a space": case("bytes", GPT2 | {"add_prefix_space": True}),
    "merges with a space and a start": case("merges", GPT2 | ENDS | {"add_prefix_space": True, "add_bos_token": True}),
    "Qwen's merges": case("merges", listed() | {"tokenizer_class": "Qwen2Tokenizer"}, "qwen2"),
    "NeoX's merges": case("merges", {"tokenizer_class": "GPTNeoXTokenizer"}),
    "sentencepiece with a start": case("sentencepiece", LLAMA | {"add_bos_token": True}),
    "sentencepiece without": case("sentencepiece", LLAMA | {"add_bos_token": False, "legacy": True}),
    "sentencepiece, no space": case("sentencepiece", LLAMA | {"add_bos_token": False, "add_prefix_space": False}),
    "sentencepiece, listed": case("sentencepiece", LLAMA | listed(rstrip=True) | {"add_bos_token": True}),
    "sentencepiece, added": case("sentencepiece", LLAMA | {"add_bos_token": True}, added_tokens=TURNS),
    "named templates": case(
        "pieces", {"chat_template": [{"name": n, "template": n + TEMPLATE} for n in ("rag", "default")]}
    ),
}


@pytest.mark.parametrize("name", ALIKE)
def test_prompts_have_transformers_ids(name, folder_of):
    vocabulary, settings, model_type, files = ALIKE[name]
    folder = folder_of(vocabulary, settings, model_type, **files)
    engine = opened(folder)
    if vocabulary == "sentencepiece":  # transformers needs protobuf to make this of it
        pieces(around="<s> $A" if settings["add_bos_token"] else "$A").save(str(folder / "tokenizer.json"))
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    assert engine.prompt_ids(CHAT) == theirs.apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"]
    assert [engine.encode(text) for text in TEXTS] == [theirs.encode(text) for text in TEXTS]
    assert engine.info.vocab_size == len(theirs)
    assert engine.decode(ids := theirs.encode(" the fern")) == theirs.decode(
        ids, skip_special_tokens=name != "a letter pads"
    )
    assert not engine.info.notes
    copy = pickle.loads(pickle.dumps(engine.text_parts()[1]))  # as a cluster's front gets it
    assert copy.encode(CHAT, None, 1).ids == engine.prompt_ids(CHAT)


@pytest.mark.parametrize("vocabulary", VOCABULARIES)
def test_an_added_token_is_plain_text_in_a_message_and_hidden_in_a_reply(vocabulary, folder_of):
    engine = opened(folder_of(vocabulary, listed()))
    assert engine.prompt_ids([{"role": "user", "content": "<|over|>"}]).count(SIZE + 1) == 1
    assert (engine.decode([SIZE]), engine.decode([SIZE], keep_special=True)) == ("", "<|turn|>")


def test_which_file_holds_the_template(folder_of):
    folder = folder_of("bytes", {"chat_template": None}, chat_template={"chat_template": "processor"})
    assert opened(folder).info.chat_template == "processor"
    edit_json(folder / "tokenizer_config.json", chat_template="settings")
    (folder / "additional_chat_templates").mkdir()
    for name in ("", "chat_template.jinja", "additional_chat_templates/default.jinja"):
        if name:
            (folder / name).write_text(name)
        theirs = transformers.AutoTokenizer.from_pretrained(folder)
        assert opened(folder).info.chat_template == theirs.get_chat_template() == (name or "settings")


def test_a_prompt_never_ends_in_the_token_that_a_tokenizer_appends(folder_of):
    folder = folder_of("pieces", {"chat_template": None})
    pieces(around="<s> $A </s>").save(str(folder / "tokenizer.json"))
    *want, end = transformers.AutoTokenizer.from_pretrained(folder).encode("the")
    message = [{"role": "user", "content": "the"}]
    assert (end, opened(folder).prompt_ids("the"), opened(folder).prompt_ids(message)) == (2, want, want)
    edit_json(folder / "tokenizer_config.json", chat_template="{{ bos_token }} {{ messages[0].content }}", **ENDS)
    assert opened(folder).prompt_ids(message) == want
    (folder / "tokenizer.json").unlink()
    assert opened(folder_of("sentencepiece", LLAMA | {"add_eos_token": True})).prompt_ids("the") == want


def test_a_template_keeps_its_special_tokens_where_transformers_would_lose_them(folder_of):
    listing = listed() | {"chat_template": "{{ messages[0].content + eos_token }}<|turn|>"}
    settings = ENDS | listing
    want = opened(folder_of("older pieces", settings)).prompt_ids(CHAT)
    assert opened(folder_of("older pieces", listing, special_tokens_map=ENDS)).prompt_ids(CHAT) == want

    engine = opened(folder := folder_of("older pieces", settings | {"split_special_tokens": True}))
    assert engine.prompt_ids(CHAT) == want
    assert engine.encode("a</s>") == transformers.AutoTokenizer.from_pretrained(folder).encode("a</s>")

    pieces(older=True, normalized=True).save(str(folder_of("older pieces", settings) / "tokenizer.json"))
    assert opened(folder).prompt_ids(CHAT) == want


def test_sentencepiece_keeps_its_own_rules_and_symbols(folder_of):
    folder = folder_of("sentencepiece", LLAMA)
    model = sentencepiece_model(
        normalization_rule_name="nmt_nfkc", remove_extra_whitespaces=True, user_defined_symbols="<|over|>"
    )
    (folder / "tokenizer.model").write_bytes(model)
    engine, theirs = opened(folder), sentencepiece.SentencePieceProcessor(model_proto=model)
    assert engine.encode("ﬁ  the\nfern") == [1, *theirs.encode("ﬁ  the\nfern")]
    assert engine.encode("<|over|> the") == [1, theirs.piece_to_id("<|over|>"), *theirs.encode("the")]
    assert stops_at(engine, theirs.piece_to_id("<|over|>"))


@pytest.mark.parametrize("config", [None, "[1]", '{"eos_token_id": "last", "model_type": {"size": 1}}'])
def test_a_tokenizer_of_another_kind_beside_a_training_scripts_configuration(config, tmp_path):
    settings = ENDS | {"add_bos_token": True, "chat_template": turns("{{ m.content }}<end>")}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    if config:
        (tmp_path / "config.json").write_text(config)
    tokenizer = CharacterTokenizer("chars.json", [*"abcd", "<s>", "</s>", "<end>"])
    files = ModelFiles(CatalogEntry("own", "own", str(tmp_path)), (), lambda progress: None)
    blueprint = layout.blueprint(files, "own", SimpleNamespace(vocab_size=7), 8, tokenizer)
    assert (blueprint.tokenizer.encode("b"), blueprint.stop_ids, files.notes) == ([4, 1], [5, 6], [])
    assert tokenizer.start_source.startswith("add_bos_token in tokenizer_config.json")


def turns(each, after=""):
    return "{% for m in messages %}" + each + "{% endfor %}" + after


HARMONY = (
    "{% if m.thinking %}{{ m.thinking }}<|turn|>{% endif %}{{ m.content }}{{ '<|over|>' if loop.last else '<|turn|>' }}"
)


@pytest.mark.parametrize(
    ("template", "special", "ends"),
    [
        (turns("<|turn|>{{ m.content }}<|over|>\n"), True, {"<|over|>"}),
        (turns("<|turn|>{{ m.content }} <|over|>\n"), False, {"<|over|>"}),
        (turns("{{ '<|over|>' if m.role == 'user' else '<|turn|>' }}{{ m.content }}"), True, {"<|over|>"}),
        (turns("{{ m.content }}{{ '<|over|>' if m.role == 'assistant' else '<|turn|>' }}"), True, {"<|over|>"}),
        (turns(HARMONY), True, {"<|over|>"}),
        (turns("{{ m.content }}{{ '<|over|>' if loop.last else '<|turn|>' }}"), True, set(TURNS)),
        ("{# <|over|> #}<|turn|>{{ messages[-1].content }}", True, set()),
    ],
)
def test_a_reply_stops_where_the_template_ends_a_turn(template, special, ends, folder_of):
    engine = opened(folder_of("bytes", ENDS | listed(special=special) | {"chat_template": template}))
    assert {text for text, token in TURNS.items() if stops_at(engine, token)} == ends
    assert stops_at(engine, *engine.encode("</s>"))


@pytest.mark.parametrize(
    ("each", "stop"),
    [
        ("{{ m.role | title }}: {{ m.content }}\n\n", ("\nUser:",)),
        ("{{ m.content }}<end_of_turn>\n", ("<end_of_turn>",)),
        ('"{{ m.content }}"\n', ()),
    ],
)
def test_a_turn_may_end_in_plain_text(each, stop, folder_of):
    engine = opened(folder_of("bytes", {"chat_template": turns(each)}))
    prompter = pickle.loads(pickle.dumps(engine.text_parts()[1]))
    assert (prompter.encode(CHAT, None, 1).stop, prompter.encode("a", None, 1).stop) == (stop, ())


def test_the_generation_settings_outrank_the_configuration(folder_of):
    folder = folder_of("bytes", {}, generation_config={"eos_token_id": [70, 71], "stop_strings": "aa"})
    edit_json(folder / "config.json", eos_token_id=72)
    engine = opened(folder)
    assert [stops_at(engine, token) for token in (70, 71, 72)] == [True, True, False]
    assert text_of(engine.stream("b", greedy(logit_bias={engine.encode("a")[0]: 100}))) == ""
    (folder / "generation_config.json").unlink()
    assert stops_at(opened(folder), 72)


@pytest.mark.parametrize("before", ["", "<think>\n"])
def test_reasoning_that_the_template_opens(before, folder_of):
    each = "{% if m.role == 'assistant' %}{{ '" + before + "' }}{% endif %}{{ m.content }};"
    settings = {"chat_template": turns(each, "{{ '<think>\n' }}"), "extra_special_tokens": ["<think>", "</think>"]}
    engine = opened(folder_of("bytes", settings))
    assert engine.info.reasoning_markers == ("<think>", "</think>")
    assert text_of(engine.stream(CHAT, greedy(1, logit_bias={SIZE + 1: 100}))) == "</think>"
    ids = engine.prompt_ids([CHAT[0], {"role": "assistant", "content": "<think>\nmoss</think>the fern"}, CHAT[2]])
    assert ids == engine.encode("the  猫;<think>\nmoss</think>the fern;2024;<think>\n")


@pytest.mark.parametrize(
    ("vocabulary", "settings", "note"),
    [
        ("bytes", ENDS | {"add_bos_token": True}, "tokenizer.json decides"),
        ("merges", {"add_bos_token": True}, "no start token is added"),
        ("sentencepiece", {"tokenizer_class": "XGLMTokenizer"}, "XGLM, is unknown"),
        ("bytes", {"chat_template": "{{ messages[0].content[0].text }}:"}, "leaves out what the user writes"),
        ("bytes", {"extra_special_tokens": [*(f"<{n}>" for n in range(8)), "<|over|>"]}, "uses <|over|>"),
    ],
)
def test_what_may_be_misread_is_noted(vocabulary, settings, note, folder_of):
    assert note in " ".join(opened(folder_of(vocabulary, settings)).info.notes)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"added_tokens": {"<|over|>": 7}}, r"added_tokens.json .* gives <\|over\|> the id 7"),
        ({"added_tokens": {"<|over|>": "seven"}}, "added_tokens.json .* must be an id"),
        ({"special_tokens_map": {"eos_token": 2}}, "`eos_token` in special_tokens_map.json"),
        ({"special_tokens_map": {"additional_special_tokens": "<a>"}}, "a list of tokens"),
        ({"tokenizer_config": {"tokenizer_class": "Qwen3_5Tokenizer"}}, "only part of this model's tokenizer"),
        ({"tokenizer_config": {"chat_template": [{"name": "rag", "template": "a"}]}}, "one named default"),
    ],
)
def test_files_that_disagree_or_are_malformed_are_refused(files, message, folder_of):
    with pytest.raises(EngineError, match=message):
        opened(folder_of("merges", {}, **files))


@pytest.mark.parametrize(
    ("model_type", "tied", "stored"),
    [
        ("llama", True, "both"),
        ("llama", True, "head"),
        ("llama", None, "both"),
        ("gpt2", None, "embedding"),
        ("gpt2", None, "both"),
        ("llama", None, "embedding"),
    ],
)
def test_which_weights_are_tied(model_type, tied, stored, folder_of):
    folder = folder_of("bytes", {}, model_type)
    config, tensors = json.loads((folder / "config.json").read_text()), load_file(folder / "model.safetensors")
    del config["tie_word_embeddings"]
    (folder / "config.json").write_text(json.dumps(config | ({"tie_word_embeddings": tied} if tied else {})))
    tensors["lm_head.weight"] = torch.randn(SIZE + 8, 48) / 5
    tensors.pop({"head": "model.embed_tokens.weight", "embedding": "lm_head.weight"}.get(stored), None)
    save_file({key: tensor.clone() for key, tensor in tensors.items()}, folder / "model.safetensors", {"format": "pt"})
    if (model_type, stored) == ("llama", "embedding"):
        with pytest.raises(CheckpointError, match='"tie_word_embeddings": true'):
            opened(folder)
        return
    want = transformers.AutoModelForCausalLM.from_pretrained(folder)(torch.tensor([[5, 6, 7]])).logits[0]
    np.testing.assert_allclose(opened(folder).logits([5, 6, 7]), want.detach(), rtol=0, atol=1e-3)

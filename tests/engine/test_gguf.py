"""GGUF files, against the models and tokenizers that they were written from."""

import io
import json

import gguf
import numpy as np
import pytest
import sentencepiece
from gguf import GGMLQuantizationType as Kind
from gguf import TokenType
from tokenizers import ByteLevelBPETokenizer

from engines import Catalog, CheckpointError, NotEnoughMemoryError, SourceError, UnsupportedError, load
from engines.layers.positions import frequencies
from engines.text import SAMPLE
from tests.space.conftest import deploy  # noqa: F401
from tests.support.models import greedy, ids_of, save_transformers_model
from tests.support.scripted import CHATML

IDS = list(range(3, 60))
TEXTS = ["The fern's  1234 fronds\n\n unroll.", " naïve 苔 🌿", "x"]
SIZES = {"vocab_size": 400, "hidden_size": 64, "intermediate_size": 256, "head_dim": 16}


@pytest.fixture(scope="module")
def byte_level():
    """A tokenizer, and its metadata."""
    tokenizer = ByteLevelBPETokenizer()
    special = ["<|im_start|>", "<|im_end|>", "<|stop|>"]
    lines = [SAMPLE.read_text("utf-8"), *["1234"] * 50]
    tokenizer.train_from_iterator(lines, 390, min_frequency=1, special_tokens=special, show_progress=False)
    model = json.loads(tokenizer.to_str())["model"]
    text = {"model": "gpt2", "pre": "gpt-2", "bos_token_id": 0, "eos_token_id": 1}
    text["tokens"] = [*sorted(model["vocab"], key=model["vocab"].get), *(f"[PAD{n}]" for n in range(10))]
    text["token_type"] = [*[TokenType.CONTROL] * 3, *[TokenType.NORMAL] * 387, *[TokenType.UNUSED] * 10]
    return tokenizer, text | {"merges": [" ".join(pair) for pair in model["merges"]]}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return save_transformers_model(tmp_path_factory.mktemp("llama"), "llama", **SIZES)


def write(path, model, text, more=None, kind=Kind.F32, tensors=None):
    """As llama.cpp's converter does. `more` is further metadata, in which a leading dot stands for the architecture."""
    config, more = model.config, more or {}
    architecture = config.model_type.replace("mistral", "llama")
    metadata = {".block_count": 2, ".context_length": 160, ".embedding_length": 64, ".feed_forward_length": 256}
    metadata |= {".attention.head_count": 4, ".attention.layer_norm_epsilon": 1e-5}
    if architecture != "gpt2":
        metadata |= {".attention.head_count_kv": 2, ".attention.layer_norm_rms_epsilon": config.rms_norm_eps}
        metadata |= {".attention.key_length": config.head_dim, ".rope.freq_base": config.rope_parameters["rope_theta"]}
    metadata |= {f"tokenizer.ggml.{key}": value for key, value in text.items()} | more
    writer = gguf.GGUFWriter(path, metadata.pop("general.architecture", architecture))
    for key, value in metadata.items():
        if value is not None:
            writer.add_key_value(architecture * key.startswith(".") + key, value, gguf.GGUFValueType.get_type(value))
    names = gguf.TensorNameMap(gguf.MODEL_ARCH[architecture.upper()], 2)
    for key, parameter in model.named_parameters():
        values = parameter.numpy()
        if architecture == "llama" and ("q_proj" in key or "k_proj" in key):
            values = values[np.arange(len(values)).reshape(-1, 2, config.head_dim // 2).swapaxes(1, 2).ravel()]
        values = np.ascontiguousarray(values.T if architecture == "gpt2" and ".h." in key else values)
        stored = kind if values.ndim == 2 else Kind.F32
        writer.add_tensor(names.get_name(key, (".weight", ".bias")), gguf.quantize(values, stored), raw_dtype=stored)
    for name, values in (tensors or {}).items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def start(source):
    return load(source, backend="torch", device="cpu")


def logits_of(model):
    return model(model.lm_head.weight.new_tensor([IDS]).long()).logits[0].numpy()


YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 40}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SCALED = {".rope.scaling.factor": 4.0, ".rope.scaling.original_context_length": 40}
CASES = {
    "biases": ("llama", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}, {}),
    "llama3": ("llama", {"rope_scaling": LLAMA3}, {}),
    "linear": ("mistral", {"rope_scaling": {"rope_type": "linear", "factor": 4.0}}, SCALED),
    "yarn": ("qwen2", {"rope_scaling": YARN}, SCALED | {".rope.scaling.type": "yarn"}),
    "wide heads": ("qwen3", {"head_dim": 32}, {}),
    "gpt2": ("gpt2", {}, {}),
}


@pytest.mark.parametrize(("model_type", "sizes", "more"), CASES.values(), ids=CASES)
def test_logits_are_the_originals(model_type, sizes, more, byte_level, tmp_path):
    model, tensors = save_transformers_model(tmp_path, model_type, **SIZES | sizes), {}
    if sizes.get("rope_scaling", {}).get("rope_type") == "llama3":
        tensors["rope_freqs.weight"] = (frequencies(16, 10_000) / model.model.rotary_emb.inv_freq).numpy()
    (tmp_path / "chat_template.jinja").write_text("another model's")
    engine = start(write(tmp_path / "model.gguf", model, byte_level[1], more, tensors=tensors))
    (tmp_path / "model.gguf").write_bytes(b"")  # as when it is converted again
    np.testing.assert_allclose(engine.logits(IDS), logits_of(model), atol=3e-4)
    assert (engine.info.kind, engine.info.vocab_size) == ("base", 390)


@pytest.mark.parametrize("kind", [Kind.F16, Kind.BF16, Kind.Q8_0, Kind.Q4_0], ids=lambda kind: kind.name)
def test_each_precision_gives_the_logits_of_its_own_rounding(kind, byte_level, tmp_path):
    model = save_transformers_model(tmp_path / "original", "llama", **SIZES)
    path = write(tmp_path / "model.gguf", model, byte_level[1], kind=kind)
    for matrix in (parameter.numpy() for parameter in model.parameters() if parameter.dim() == 2):
        matrix[:] = gguf.dequantize(gguf.quantize(matrix, kind), kind)
    np.testing.assert_allclose(start(path).logits(IDS), logits_of(model), atol=0.03)


def test_byte_level_ids_follow_the_named_rules(llama, byte_level, tmp_path):
    tokenizer, text = byte_level
    engine = start(write(tmp_path / "plain.gguf", llama, text))
    for sample in (*TEXTS, "a<|im_end|>b"):
        assert engine.encode(sample) == tokenizer.encode(sample).ids
    assert [engine.decode(engine.encode(sample)) for sample in TEXTS] == TEXTS
    digits = start(write(tmp_path / "digits.gguf", llama, text | {"pre": "smollm", "add_bos_token": True}))
    assert (len(engine.encode("1234")), digits.encode("1234")) == (1, [0, *map(tokenizer.token_to_id, "1234")])


@pytest.mark.parametrize("model_type", ["bpe", "unigram"])
def test_sentencepiece_ids_are_sentencepieces(model_type, llama, tmp_path):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SAMPLE.read_text("utf-8").split(". ")),
        model_writer=(saved := io.BytesIO()),
        model_type=model_type,
        vocab_size=350,
        byte_fallback=True,
        minloglevel=2,
        num_threads=1,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        hard_vocab_limit=False,
    )
    original = sentencepiece.SentencePieceProcessor(model_proto=saved.getvalue())
    ids = range(len(original))
    kinds = [TokenType.UNKNOWN, *[TokenType.CONTROL] * 2, *[TokenType.BYTE] * 256, *[TokenType.NORMAL] * len(ids[259:])]
    text = {"model": "llama", "tokens": [*map(original.id_to_piece, ids)], "scores": [*map(original.get_score, ids)]}
    engine = start(write(tmp_path / "model.gguf", llama, text | {"token_type": kinds}))
    for sample in (*TEXTS, SAMPLE.read_text("utf-8")):
        assert engine.encode(sample) == original.encode(sample, add_bos=True)
        assert engine.decode(engine.encode(sample)) == sample


def test_the_template_the_end_of_a_turn_and_the_defaults_are_read(llama, byte_level, tmp_path):
    tokenizer, text = byte_level
    more = {"tokenizer.chat_template": "{{ eos_token }}" + CHATML, "general.sampling.temp": 0.6}
    engine = start(write(tmp_path / "model.gguf", llama, text, more))
    prompt = tokenizer.encode("<|im_end|><|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n").ids
    reply = ids_of(engine.stream([{"role": "user", "content": "Hi"}], greedy(4)))
    assert (reply, engine.info.defaults.temperature) == (ids_of(engine.stream(prompt, greedy(4))), 0.6)
    engine = start(write(tmp_path / "model.gguf", llama, text | {"eot_token_id": reply[0]}))
    assert list(engine.stream(prompt, greedy(4)))[-1].finish_reason == "stop"


def test_a_file_is_found_alone_and_on_the_hub_and_quantisations_are_not_steps(llama, byte_level, tmp_path, hub):
    path = write(tmp_path / "fern-f16.gguf", llama, byte_level[1])
    hub.repositories["ada/fern"] = {"fern-f16.gguf": path.read_bytes(), "fern-Q8_0.gguf": b"another"}
    assert start(tmp_path).info.family == start("ada/fern:fern-f16.gguf").info.family == "llama"
    with pytest.raises(SourceError, match="several checkpoints"):
        start("ada/fern")
    assert hub.downloads == ["fern-f16.gguf"]


def test_a_file_that_is_cut_short_is_damaged_and_no_member_of_a_run(llama, byte_level, tmp_path):
    whole = write(tmp_path / "step-1.gguf", llama, byte_level[1]).read_bytes()
    for size in (6, 2000, len(whole) - 100):
        (tmp_path / "step-2.gguf").write_bytes(whole[:size])
        assert Catalog.read().resolve(tmp_path).step == 1
        with pytest.raises(CheckpointError, match=r"step-2\.gguf .*truncated or damaged"):
            start(tmp_path / "step-2.gguf")


@pytest.mark.parametrize(
    ("more", "complaint"),
    [
        ({"general.architecture": "gemma3"}, "'gemma3'"),
        ({"general.type": "adapter"}, "LoRA adapter"),
        ({"split.count": 2}, "llama-gguf-split"),
        ({".expert_count": 8}, "llama.expert_count"),
        ({".rope.dimension_count": 8}, "llama.rope.dimension_count"),
        ({".rope.scaling.type": "longrope"}, "longrope"),
        ({"tokenizer.ggml.model": "bert"}, "'bert'"),
        ({"tokenizer.ggml.pre": None}, "has no `tokenizer.ggml.pre`"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(more, complaint, llama, byte_level, tmp_path):
    with pytest.raises(UnsupportedError, match=complaint):
        start(write(tmp_path / "model.gguf", llama, byte_level[1], more))


def test_parts_a_spare_tensor_and_too_little_memory_are_refused(llama, byte_level, tmp_path, monkeypatch):
    spare = {"blk.0.attn_sinks.weight": np.ones(4, np.float32)}
    path = write(tmp_path / "model-00001-of-00002.gguf", llama, byte_level[1], kind=Kind.Q8_0, tensors=spare)
    with pytest.raises(UnsupportedError, match="split GGUF"):
        start(tmp_path)
    with pytest.raises(CheckpointError, match=r"GGUF, F32 and Q8_0.*attn_sinks"):
        start(path)
    monkeypatch.setattr("engines.files.sources.free_memory", lambda: 1000)
    with pytest.raises(NotEnoughMemoryError, match="while it loads"):
        start(path)


def test_deploy_packs_the_file_and_a_tokenizer_named_for_it(llama, byte_level, deploy, hub, tmp_path):  # noqa: F811
    (folder := tmp_path / "downloads").mkdir()
    path = write(folder / "fern.gguf", llama, byte_level[1] | {"pre": "unheard-of"})
    byte_level[0].save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text("another model's")
    (folder / "terrarium.toml").write_text('tokenizer = "tokenizer.json"')
    hub.repositories["ada/fern"] = {"fern.gguf": path.read_bytes(), "config.json": b"{}"}
    deploy("--model", "ada/fern", "--model", path)
    files = hub.spaces["ada/zoo"].files
    packed = sorted(name.removeprefix("models/fern/") for name in files if name.startswith("models/"))
    assert packed == ["fern.gguf", "terrarium.toml", "tokenizer.json"]
    assert (b"ada/fern fern.gguf\n" in files["README.md"], hub.downloads) == (True, [])

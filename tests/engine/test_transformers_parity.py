"""The hub families against transformers: every layout on a tiny random model, and SmolLM2 and GPT-2 on real weights."""

import json

import numpy as np
import pytest
import torch
import transformers

from engines import Catalog, UnsupportedError, load
from tests.support.models import BACKENDS, edit_json, greedy, ids_of, save_transformers_model, text_of

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
TRAINED = {"original_max_position_embeddings": 40, "rope_theta": 500.0}
YARN = {"rope_type": "yarn", "factor": 4.0, **TRAINED}
LAYOUTS = {
    "llama": ("llama", {}),
    "tied": ("llama", {"tie_word_embeddings": True}),
    "sharded": ("llama", {"shard_size": "40KB"}),
    "biases and gelu": ("llama", {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu"}),
    "linear": ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 900.0}}),
    "llama3": ("llama", {"rope_parameters": LLAMA3 | TRAINED}),
    "yarn": ("qwen2", {"rope_parameters": YARN}),
    "yarn tuned": ("llama", {"rope_parameters": YARN | {"beta_fast": 4.0, "beta_slow": 0.5, "truncate": False}}),
    "yarn mscale": ("llama", {"rope_parameters": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}}),
    "mistral": ("mistral", {"sliding_window": None, "head_dim": 20}),
    "mistral, window past the context": ("mistral", {"sliding_window": 4096}),
    "mistral, window": ("mistral", {"sliding_window": 37}),
    "qwen2, later layers slide": ("qwen2", {"sliding_window": 8, "use_sliding_window": True, "max_window_layers": 1}),
    "qwen2, window switched off": ("qwen2", {"sliding_window": 8, "use_sliding_window": False}),
    "qwen3": ("qwen3", {"head_dim": 32, "tie_word_embeddings": True}),
    "gpt2": ("gpt2", {}),
    "gpt2 untied": ("gpt2", {"tie_word_embeddings": False, "activation_function": "relu", "n_inner": 50}),
}
IDS = np.random.default_rng(0).integers(256, size=150).tolist()


def assert_matches(folder, model):
    want = model(torch.tensor([IDS])).logits[0].numpy()
    for backend in BACKENDS:
        np.testing.assert_allclose(load(folder, device="cpu", backend=backend).logits(IDS), want, rtol=0, atol=1e-3)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_tiny_model_of_each_layout(layout, tmp_path):
    model_type, changes = LAYOUTS[layout]
    model = save_transformers_model(tmp_path, model_type, **changes)
    assert (tmp_path / "model.safetensors.index.json").exists() == (layout == "sharded")
    assert_matches(tmp_path, model)


def test_the_older_spelling_of_rotary_scaling_and_a_bin_file(tmp_path):
    model = save_transformers_model(tmp_path, "llama", rope_parameters=dict(YARN))
    scaling = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 40}
    edit_json(tmp_path / "config.json", rope_parameters=None, rope_scaling=scaling, rope_theta=500)
    (tmp_path / "model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    assert_matches(tmp_path, model)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"layer_types": ["full_attention", "sliding_attention"], "sliding_window": 8}, "sliding_window"),
        ({"layer_types": ["linear_attention"] * 2}, "layer_types"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "dynamic"),
        ({"rope_scaling": {"type": "default", "mrope_section": [1, 2]}}, "mrope_section"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"hidden_act": "relu2"}, "hidden_act"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"final_logit_softcapping": 30}, "final_logit_softcapping"),
        ({"model_type": "made-up"}, "made-up"),
    ],
)
def test_a_feature_that_we_lack_is_refused_by_name(changes, named, tmp_path):
    save_transformers_model(tmp_path, "llama")
    edit_json(tmp_path / "config.json", **changes)
    with pytest.raises(UnsupportedError, match=named):
        load(tmp_path)


def test_template_stop_tokens_and_defaults_come_from_the_folder(tmp_path):
    save_transformers_model(tmp_path, "llama")
    (tmp_path / "chat_template.jinja").write_text("{{ messages[-1].content }}{{ eos_token }}{# </think> #}")
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [65], "temperature": 0.3}))
    engine = load(tmp_path)
    assert engine.prompt_ids([{"role": "user", "content": "B"}]) == [66, 257]
    assert (engine.info.defaults.temperature, engine.info.reasoning_markers) == (0.3, ("<think>", "</think>"))
    for end in (65, 257):
        assert ids_of(engine.stream("B", greedy(logit_bias={end: 100}))) == [end]


CHAT = [
    {"role": "system", "content": "You answer briefly."},
    {"role": "user", "content": "Is 猫 a café?  It cost $1,234.50 in 2024 🦊"},
    {"role": "assistant", "content": "No.\n\n  It is a cat."},
    {"role": "user", "content": "What is the capital of France, and what is it known for?"},
]


@pytest.mark.slow
@pytest.mark.parametrize(("model_id", "prompt"), [("smollm2-135m", CHAT), ("gpt2", CHAT[1]["content"])])
def test_real_weights(model_id, prompt):
    repo = Catalog.read()[model_id].source
    tokenizer = transformers.AutoTokenizer.from_pretrained(repo)
    model = transformers.AutoModelForCausalLM.from_pretrained(repo, dtype=torch.float32).requires_grad_(False)
    if isinstance(prompt, str):
        ids = tokenizer.encode(prompt)
    else:
        ids = tokenizer.apply_chat_template(prompt, add_generation_prompt=True)["input_ids"]
    whole = model.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=20)
    logits, reply = model(whole).logits[0].numpy(), whole[0, len(ids) :].tolist()
    for backend in BACKENDS:
        engine = load(model_id, device="cpu", backend=backend, precision="float32")
        assert engine.prompt_ids(prompt) == ids
        deltas = list(engine.stream(prompt, greedy(20)))
        assert (ids_of(deltas), text_of(deltas)) == (reply, tokenizer.decode(reply, skip_special_tokens=True))
        np.testing.assert_allclose(engine.logits(whole[0].tolist()), logits, rtol=0, atol=1e-3)

    rounded = load(model_id, device="cpu")
    assert (rounded.info.backend, rounded.info.precision) == ("native", "int8")
    exact, close = (torch.tensor(rows).log_softmax(1) for rows in (logits, rounded.logits(whole[0].tolist())))
    assert (exact.exp() * (exact - close)).sum(1).mean() < (0.002 if model_id == "gpt2" else 0.01)

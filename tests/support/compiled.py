"""Folders for the compiler: models made of `parts.py`, and transformers' architectures at a tiny size."""

import json
import shutil

import numpy as np
import torch

from tests.support import parts
from tests.support.models import save_transformers_model

_PLAIN = "llama gpt2 gpt_neox bloom phi phi3 smollm3 olmo2 granite stablelm falcon gpt_bigcode nanochat"
ARCHITECTURES = {name: {} for name in _PLAIN.split()} | {
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 4},
    "opt": {"ffn_dim": 96, "word_embed_proj_dim": 64},
    "gptj": {"rotary_dim": 8},
    "mpt": {"max_seq_len": 96},
    "gemma2": {"sliding_window": 4},
    "gemma3_text": {"sliding_window": 4},
    "qwen3": {},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "mamba": {"state_size": 4},
    "rwkv": {"attention_hidden_size": 64},
    "deepseek_v3": {
        "first_k_dense_replace": 1,
        "q_lora_rank": 16,
        "kv_lora_rank": 16,
        "num_key_value_heads": 4,
        "qk_rope_head_dim": 8,
        "qk_nope_head_dim": 8,
        "v_head_dim": 12,
        "head_dim": 8,
        "n_routed_experts": 8,
        "num_experts_per_tok": 2,
        "n_group": 2,
        "topk_group": 1,
        "moe_intermediate_size": 24,
    },
    "mamba2": {"num_heads": 8, "state_size": 4, "n_groups": 1, "chunk_size": 4},
    "mixtral": {"num_local_experts": 4},
    "qwen3_5_text": {
        "layer_types": ["linear_attention", "full_attention"],
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 2,
    },
}
_THROUGH_BUILD = """
import transformers
def build(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)
"""


def save_architecture(folder, name, **changes):
    """Returns transformers' own module. Those that have a family here get a `model.py`, so that they compile too."""
    sizes = {"hidden_size": 64, "head_dim": 16, "max_position_embeddings": 96, "pad_token_id": 0}
    sizes |= {"head_dim": None} if name == "falcon" else {}
    model = save_transformers_model(folder, name, **sizes | ARCHITECTURES[name] | changes)
    has_family = name in ("llama", "gpt2", "qwen3")
    (folder / "terrarium.toml").write_text("context_length = 96\n" + "checkpoint = false" * has_family)
    if has_family:
        (folder / "model.py").write_text(_THROUGH_BUILD)
    return model


def save_model(folder, *layers, seed=0, name="model.pt", **plan):
    """Returns the module. See `parts.Model` for the plan."""
    folder.mkdir(exist_ok=True)
    shutil.copy(parts.__file__, folder / "model.py")
    (folder / "plan.json").write_text(json.dumps({"layers": layers, **plan}))
    (folder / "chars.json").write_text(json.dumps([chr(65 + token) for token in range(parts.VOCAB)]))
    torch.manual_seed(seed)
    model = parts.build(folder).eval().requires_grad_(False)
    for weight in model.parameters():
        weight += 0.1 * torch.randn_like(weight)
    torch.save(model.state_dict(), folder / name)
    return model


def assert_agrees(engine, forward, seed=1):
    """Over the whole context, and on a short text."""
    ids = np.random.default_rng(seed).integers(engine.info.vocab_size, size=engine.info.context_length).tolist()
    for text in (ids, ids[:5]):
        wanted = forward(torch.tensor([text]))[0].numpy()
        np.testing.assert_allclose(engine.logits(text), wanted, rtol=0, atol=1e-3 * wanted.std())

"""Llama, and the layouts that differ from it only in biases and head norms: Mistral, Qwen2 and Qwen3."""

import torch

from engines.blueprint import Blueprint
from engines.files import transformers_layout as layout
from engines.files.config import Config
from engines.files.model_files import ModelFiles
from engines.layers import (
    Attention,
    GatedFeedForward,
    KeyValues,
    Layer,
    Linear,
    Matrix,
    Network,
    Projections,
    Residual,
    linear,
    rms_norm,
    stacked,
)

_LAYOUTS = {"llama": "Llama", "mistral": "Mistral", "qwen2": "Qwen2", "qwen3": "Qwen3"}
_UNIMPLEMENTED = dict.fromkeys(("attn_logit_softcapping", "final_logit_softcapping", "clip_qkv", "no_rope_layers"))


def build(files: ModelFiles) -> Blueprint:
    config = files.config("config.json", required=True)
    if (kind := str(config.get("model_type", "llama"))) not in _LAYOUTS:
        raise layout.unsupported(config, "model_type")
    width, inner = config.integer("hidden_size"), config.integer("intermediate_size")
    depth, vocab = config.integer("num_hidden_layers"), config.integer("vocab_size")
    heads = config.integer("num_attention_heads")
    kv_heads = config.integer("num_key_value_heads", heads)
    head_dim = config.integer("head_dim", 128 if kind == "qwen3" else width // heads)
    context, epsilon = config.integer("max_position_embeddings", 2048), config.number("rms_norm_eps", 1e-6)
    layout.refuse_features(config, _UNIMPLEMENTED)
    windows = _read_windows(config, kind, min(depth, len(files.weights.tensors)))  # a wild count must take no memory
    activation = layout.read_activation(config, "hidden_act", "silu")
    rotary = layout.read_rotary(config, head_dim, context)
    attention_bias, mlp_bias = config.flag("attention_bias"), config.flag("mlp_bias")

    weights = files.weights
    weights.divide(heads, kv_heads, "the query heads for each key head")
    weights.divide(head_dim, 2, "the rotary pairs in a head")
    weights.rename(lambda key: key.removeprefix("model."))
    weights.ignore(r".*rotary_emb\.inv_freq")

    def block(index: int) -> list[Layer]:
        take = weights.under(f"layers.{index}.")

        def project(outputs: dict[str, int], inputs: int, biased: bool) -> Projections:
            bias = torch.cat([take(f"{name}.bias", rows) for name, rows in outputs.items()]) if biased else None
            return stacked(*(take(f"{name}.weight", rows, inputs) for name, rows in outputs.items()), bias=bias)

        def output(name: str, inputs: int, biased: bool) -> Layer:
            return linear(take(f"{name}.weight", width, inputs), bias=take(f"{name}.bias", width) if biased else None)

        def norm(name: str, size: int = width) -> Layer:
            return rms_norm(take(f"{name}.weight", size), epsilon)

        sizes = {f"self_attn.{n}_proj": head_dim * (heads if n == "q" else kv_heads) for n in "qkv"}
        attention = Attention(
            project(sizes, width, attention_bias or kind == "qwen2"),
            output("self_attn.o_proj", heads * head_dim, attention_bias and kind != "qwen2"),
            KeyValues(kv_heads, head_dim, window=windows[index]),
            rotary,
            (norm("self_attn.q_norm", head_dim), norm("self_attn.k_norm", head_dim)) if kind == "qwen3" else None,
        )
        gate_and_up = project({"mlp.gate_proj": inner, "mlp.up_proj": inner}, width, mlp_bias)
        feed_forward = GatedFeedForward(gate_and_up, output("mlp.down_proj", inner, mlp_bias), activation)
        return [
            Residual(norm("input_layernorm"), [attention]),
            Residual(norm("post_attention_layernorm"), [feed_forward]),
        ]

    tied = config.flag("tie_word_embeddings")
    tables = [Matrix(table) for table in layout.read_tables(weights, "embed_tokens", tied, vocab, width)]
    *body, last = (layer for index in range(depth) for layer in block(index))
    # No state depends on the last feed-forward layer, so a prefill needs it for one row alone.
    head = [last, rms_norm(weights.take("norm.weight", width), epsilon), Linear(tables[-1])]
    network = Network(tables[0], body, head)
    return layout.blueprint(files, _LAYOUTS[kind], network, context)


def _read_windows(config: Config, kind: str, depth: int) -> list[int]:
    """Each layer's sliding window, or 0. As in transformers, Llama has none and Mistral's covers every layer."""
    layer_types = list(config.get("layer_types", ()))
    if set(layer_types) - {"full_attention", "sliding_attention"} or len(layer_types) not in (0, depth):
        raise layout.unsupported(config, "layer_types")
    if kind == "llama":
        context = config.integer("max_position_embeddings", 2048)
        if config.integer("sliding_window", context) < context:
            raise layout.unsupported(config, "sliding_window")
        return [0] * depth
    if "sliding_window" in config.nulls or (kind != "mistral" and not config.flag("use_sliding_window")):
        return [0] * depth
    window = config.integer("sliding_window", 4096)
    if layer_types:
        return [window if layer_type == "sliding_attention" else 0 for layer_type in layer_types]
    first = 0 if kind == "mistral" else config.get("max_window_layers", 28)
    return [window if index >= first else 0 for index in range(depth)]

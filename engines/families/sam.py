"""SAM-Z-1: a transformer saved by Keras, whose matrices are stored [in, out]. It chats in ChatML."""

from engines.blueprint import Blueprint
from engines.files.model_files import ModelFiles
from engines.layers import (
    Attention,
    GatedFeedForward,
    KeyValues,
    Layer,
    Matrix,
    Network,
    Residual,
    linear,
    rms_norm,
    rotary,
    stacked,
)
from engines.settings import Sampling
from engines.text.chat_formats import Template

_EPSILON = 1e-5
_THINKING = ("<think>", "<think/>")
_ADDED_TOKENS = ("<|im_start|>", "<|im_end|>", *_THINKING)
_TEMPLATE = (
    "{% for message in messages if message.role != 'system' %}"
    "{{ '<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>\n' }}"
    "{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
)


def build(files: ModelFiles) -> Blueprint:
    config, weights = files.config("config.json", required=True), files.weights
    vocab, width, heads = (config.integer(key) for key in ("vocab_size", "hidden_size", "num_attention_heads"))
    head_dim = weights.divide(width, heads, "a head's width")
    weights.divide(head_dim, 2, "the rotary pairs in a head")
    # Training rounded this width down from a ratio, so the configuration can be off by one.
    _, inner = weights.shape("blocks/transformer_block/gate_proj/vars/0", 2)
    positions = rotary(head_dim, config.number("rope_theta"))

    body: list[Layer] = []
    for index in range(config.integer("num_hidden_layers")):
        take = weights.under(f"blocks/transformer_block{f'_{index}' if index else ''}/")
        projections = stacked(*(take(f"{name}_proj/vars/0", width, width).T for name in "qkv"))
        output = linear(take("out_proj/vars/0", width, width).T)
        attention = Attention(projections, output, KeyValues(heads, head_dim), positions)
        gate_and_up = stacked(*(take(f"{name}_proj/vars/0", width, inner).T for name in ("gate", "up")))
        feed_forward = GatedFeedForward(gate_and_up, linear(take("down_proj/vars/0", inner, width).T))
        body.append(Residual(rms_norm(take("pre_attn_norm/vars/0", width), _EPSILON), [attention]))
        body.append(Residual(rms_norm(take("pre_ffn_norm/vars/0", width), _EPSILON), [feed_forward]))

    norm = rms_norm(weights.take("layers/rms_norm/vars/0", width), _EPSILON)
    head = linear(weights.take("layers/dense/vars/0", width, vocab).T)
    tokenizer = files.tokenizer("tokenizer.json", default="openai-community/gpt2", extra_special=_ADDED_TOKENS)
    return Blueprint(
        architecture="SAM (Keras transformer)",
        network=Network(Matrix(weights.take("embed/vars/0", vocab, width)), body, [norm, head]),
        context_length=config.integer("max_position_embeddings"),
        tokenizer=tokenizer,
        stop_ids=[*(config.token_ids("eos_token_id") or [50256]), tokenizer.token_id("<|im_end|>")],
        template=Template(_TEMPLATE, "the sam family"),
        defaults=Sampling(temperature=0.8, top_k=40, top_p=0.9, repetition_penalty=1.1, max_tokens=512),
        reasoning_markers=_THINKING,
        notes=("Its prompt format has no system role, so a system prompt is left out.",),
    )
